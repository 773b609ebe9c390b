import { randomUUID } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import { recorder } from "../support/envs.js";

/** Records a watch. `listing` is its first batch, and `changes` has what came after. */
export async function watching(store, prefix) {
  const stop = new AbortController();
  const batches = store.watch(prefix, stop.signal)[Symbol.asyncIterator]();
  const { value: listing } = await batches.next();
  const changes = recorder();
  const ended = (async () => {
    for await (const batch of { [Symbol.asyncIterator]: () => batches }) batch.forEach(changes.push);
  })().catch((error) => error);
  onTestFinished(() => stop.abort());
  return { listing, changes, ended, stop: () => stop.abort() };
}

/** What every store must do. */
export function storeSuite(getStore, shortestLeaseMs) {
  const fresh = () => ({ store: getStore(), prefix: `/suite/${randomUUID()}/` });

  test("of many that create one key, one wins, and all are told which", async () => {
    const { store, prefix } = fresh();
    const entries = await Promise.all(
      Array.from({ length: 20 }, (_, i) => store.create(`${prefix}k`, `v${i}`)),
    );
    expect(entries).toEqual(Array(20).fill(entries[0]));
    expect(entries[0]).toEqual({
      key: `${prefix}k`,
      value: expect.stringMatching(/^v\d+$/),
      revision: expect.any(BigInt),
    });
  });

  test("a key that is made again has a higher revision, which an old delete does not touch", async () => {
    const { store, prefix } = fresh();
    const first = await store.create(`${prefix}k`, "first");
    await store.delete(first.key, first.revision);
    const second = await store.create(first.key, "second");
    await store.delete(first.key, first.revision);
    expect(second.revision).toBeGreaterThan(first.revision);
    expect((await watching(store, prefix)).listing).toEqual([second]);
  });

  test("a key may be long, as that of a group with a long name is", async () => {
    const { store, prefix } = fresh();
    const entry = await store.create(prefix + Array.from({ length: 300 }, () => randomUUID()).join(), "v");
    expect(await store.create(entry.key, "again")).toEqual(entry);
    expect((await watching(store, prefix)).listing).toEqual([entry]);
  });

  test("a watch lists its prefix alone, and then gives each change in order", async () => {
    const { store, prefix } = fresh();
    const before = await store.create(`${prefix}é/😀`, "ü\n");
    await store.create(`${prefix.slice(0, -1)}0`, "next door");
    const { listing, changes, ended, stop } = await watching(store, prefix);
    const empty = await store.create(`${prefix}empty`, "");
    await store.create(prefix.slice(0, -1), "next door");
    await store.delete(before.key, before.revision);
    expect(listing).toEqual([before]);
    expect(await changes.reach(2)).toEqual([empty, { key: before.key }]);
    stop();
    expect(await ended).toBeUndefined();
  });

  test("a watch misses nothing that happens before its listing is read", async () => {
    const { store, prefix } = fresh();
    const stop = new AbortController();
    const batches = store.watch(prefix, stop.signal)[Symbol.asyncIterator]();
    await batches.next();
    const entry = await store.create(`${prefix}k`, "v");
    expect((await batches.next()).value).toEqual([entry]);
    stop.abort();
    expect((await batches.next()).done).toBe(true);
  });

  test("a revoked lease takes its keys, and can be neither renewed nor used", async () => {
    const { store, prefix } = fresh();
    const lease = await store.grantLease(60_000);
    const kept = await store.create(`${prefix}kept`, "v");
    await store.create(`${prefix}leased`, "v", lease);
    expect(await store.renewLease(lease)).toBe(true);
    await store.revokeLease(lease);
    await store.revokeLease(lease);
    expect(await store.renewLease(lease)).toBe(false);
    await expect(store.create(`${prefix}late`, "v", lease)).rejects.toThrow(/lease (was )?not found/);
    expect((await watching(store, prefix)).listing).toEqual([kept]);
  });

  test("a watch gives deletions in their order, and those of a lease in the order of their keys", async () => {
    const { store, prefix } = fresh();
    const lease = await store.grantLease(60_000);
    const entries = [];
    for (const key of ["shards/9", "z", "shards/10", "members/m", "Z", "a"]) {
      entries.push(await store.create(prefix + key, "v", lease));
    }
    const { changes } = await watching(store, prefix);
    for (const { key, revision } of [entries[1], entries[5]]) await store.delete(key, revision);
    await store.revokeLease(lease);
    const keys = (await changes.reach(6)).map(({ key }) => key.slice(prefix.length));
    expect(keys).toEqual(["z", "a", "Z", "members/m", "shards/10", "shards/9"]);
  });

  test("a lease expires, and no sooner than its time after the last renewal was sent", async () => {
    const { store, prefix } = fresh();
    const { changes } = await watching(store, prefix);
    // Not whole seconds, which etcd would round down if it were let.
    const ttlMs = shortestLeaseMs * 1.3;
    const lease = await store.grantLease(ttlMs);
    await store.create(`${prefix}k`, "v", lease);
    await changes.reach(1);
    const sentAt = performance.now();
    expect(await store.renewLease(lease)).toBe(true);
    expect((await changes.reach(2))[1]).toEqual({ key: `${prefix}k` });
    expect(performance.now() - sentAt).toBeGreaterThanOrEqual(ttlMs);
    expect(await store.renewLease(lease)).toBe(false);
  });
}
