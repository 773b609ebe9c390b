import { RpcError } from "../common/errors.js";
import { malformed } from "./format.js";

// V8 hashes the numbers and bigints in a Map or Set without a secret. A peer could so pick keys that all
// share a bucket, and buy seconds of work with 200 KB. The same hashes, computed first, reveal such keys.
// Should V8 change them, this check would pass those keys, but would still refuse no ordinary ones.

/** Ordinary keys average about 1. */
const MAX_COLLISIONS_PER_KEY = 512;
/** Fewer keys than this cannot reach that average. */
const FIRST_CHECKED_SIZE = 2 * MAX_COLLISIONS_PER_KEY;

const float = new Float64Array(1);
const floatBits = new BigUint64Array(float.buffer);

export function toSet(members: readonly unknown[]): Set<unknown> {
  refuseCollidingKeys(members, 1);
  const set = new Set<unknown>();
  for (const member of members) set.add(unrepeated(member, set));
  return set;
}

export function toMap(keysAndValues: readonly unknown[]): Map<unknown, unknown> {
  refuseCollidingKeys(keysAndValues, 2);
  const map = new Map<unknown, unknown>();
  for (let i = 0; i < keysAndValues.length; i += 2)
    map.set(unrepeated(keysAndValues[i], map), keysAndValues[i + 1]);
  return map;
}

function isNumeric(key: unknown): key is number | bigint {
  return typeof key === "number" || typeof key === "bigint";
}

/** Repeats would keep the table smaller, and so more crowded, than the one that was checked. */
function unrepeated(key: unknown, collection: { has(key: unknown): boolean }): unknown {
  if (isNumeric(key) && collection.has(key)) throw malformed("a Map or Set repeats a key");
  return key;
}

/** Checks every `stride`th item, as the keys of a hash table at each size that it grows through. */
function refuseCollidingKeys(items: readonly unknown[], stride: number): void {
  if (items.length <= FIRST_CHECKED_SIZE * stride) return;
  const hashes: number[] = [];
  for (let i = 0; i < items.length; i += stride) {
    const key = items[i];
    if (isNumeric(key)) hashes.push(hashOf(key));
  }
  for (let size = FIRST_CHECKED_SIZE; size < hashes.length * 2; size *= 2) {
    const buckets = new Uint32Array(size / 2);
    let collisions = 0;
    for (const hash of hashes.slice(0, size)) collisions += (buckets[hash % buckets.length] as number)++;
    if (collisions > size * MAX_COLLISIONS_PER_KEY) {
      throw new RpcError("LIMIT_EXCEEDED", "Too many keys of a Map or Set have colliding hashes");
    }
  }
}

export function hashOf(key: number | bigint): number {
  if (typeof key === "bigint") return hash64(BigInt.asUintN(64, key < 0n ? -key : key));
  if ((key | 0) === key) return hash32(key);
  float[0] = key;
  return hash64(floatBits[0] as bigint);
}

/** Thomas Wang's 32-bit mix. */
function hash32(key: number): number {
  let hash = Math.imul(key, 0x7fff) - 1;
  hash = Math.imul(hash ^ (hash >>> 12), 5);
  hash = Math.imul(hash ^ (hash >>> 4), 2057);
  return (hash ^ (hash >>> 16)) & 0x3fffffff;
}

/** Thomas Wang's mix from 64 bits to 32. */
function hash64(key: bigint): number {
  let hash = BigInt.asUintN(64, key * 0x3ffffn - 1n);
  hash = BigInt.asUintN(64, (hash ^ (hash >> 31n)) * 21n);
  hash = BigInt.asUintN(64, (hash ^ (hash >> 11n)) * 65n);
  return Number((hash ^ (hash >> 22n)) & 0x3fffffffn);
}
