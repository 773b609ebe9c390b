import { hash, mix } from "../common/hash.js";

// Which shard a key is in, and which host should own a shard. Both are part of the stored format:
// two processes that hashed a key differently would each own it.

export function shardOf(key: string, shards: number): number {
  return hash(key) % shards;
}

/**
 * The shards of the keyed endpoint `name` that `host` should own, among the members with the ids `hosts`.
 * Each goes to the host that weighs most for it (rendezvous hashing), so a change moves no other shard.
 */
export function shardsFor(host: string, hosts: readonly string[], name: string, shards: number): Set<number> {
  const assigned = new Set<number>();
  if (!hosts.includes(host)) return assigned;
  const own = hash(host);
  const rivals = hosts.map((id) => ({ hash: hash(id), winsTies: id < host }));
  for (let shard = 0; shard < shards; shard++) {
    const seed = hash(`${name}/${shard}`);
    const weight = mix(seed ^ own);
    // The search stops at the first heavier host, and so takes only a few steps however many hosts there are.
    const isBeaten = rivals.some((rival) =>
      rival.hash === own ? rival.winsTies : mix(seed ^ rival.hash) > weight,
    );
    if (!isBeaten) assigned.add(shard);
  }
  return assigned;
}
