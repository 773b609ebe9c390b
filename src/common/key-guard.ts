import { RpcError } from "./errors.js";

// V8 hashes numbers and bigints without a secret, and long strings by their length alone. A peer could so
// pick keys that all share a bucket, and buy seconds of work with 200 KB. The same hashes, computed first,
// reveal such keys. Should V8 change them, this check would pass those keys, but refuse no ordinary ones.

export const LONGEST_HASHED_STRING = 16_383;
/** Long keys of one length are limited, since V8 compares each with all the earlier ones. */
const MAX_LONG_KEYS_OF_ONE_LENGTH = 128;
/** The most hash collisions allowed for each key, on average. Ordinary keys have about 1. */
const MAX_COLLISIONS_PER_KEY = 512;
/** Smaller tables are not checked, since they cannot exceed `MAX_COLLISIONS_PER_KEY`. */
const FIRST_CHECKED_SIZE = 2 * MAX_COLLISIONS_PER_KEY;

const float = new Float64Array(1);
const floatBits = new BigUint64Array(float.buffer);

export type Table = Set<unknown> | Map<unknown, unknown>;

/** Refuses the keys that would make one message's hash tables take quadratic time to fill. */
export class KeyGuard {
  /** Long keys are counted over the whole message, because V8 keeps all objects' field names in one table. */
  readonly #longKeysByLength = new Map<number, number>();

  admitText({ length }: string): void {
    if (length <= LONGEST_HASHED_STRING) return;
    const count = (this.#longKeysByLength.get(length) ?? 0) + 1;
    if (count > MAX_LONG_KEYS_OF_ONE_LENGTH)
      throw tooManyKeys(`of ${length} characters have colliding hashes`);
    this.#longKeysByLength.set(length, count);
  }

  /** `items` are a Set's members, or a Map's keys and values in turn. */
  fill(table: Table, items: readonly unknown[]): Table {
    const stride = table instanceof Map ? 2 : 1;
    refuseCollidingNumbers(items, stride);
    let repeats = 0;
    for (let i = 0; i < items.length; i += stride) {
      const key = items[i];
      const { size } = table;
      if (typeof key === "string") this.admitText(key);
      if (table instanceof Map) table.set(key, items[i + 1]);
      else table.add(key);
      // A JVM's 1 and 1.0 are one key here. Many such would leave the table more crowded than the checked one.
      if (table.size === size && isNumeric(key) && ++repeats > FIRST_CHECKED_SIZE)
        throw tooManyKeys("of a Map or Set are repeated");
    }
    return table;
  }
}

function tooManyKeys(fault: string): RpcError {
  return new RpcError("LIMIT_EXCEEDED", `Too many keys ${fault}`);
}

function isNumeric(key: unknown): key is number | bigint {
  return typeof key === "number" || typeof key === "bigint";
}

/** Checks every `stride`th item, as the keys of a hash table at each size that it grows through. */
function refuseCollidingNumbers(items: readonly unknown[], stride: number): void {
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
    if (collisions > size * MAX_COLLISIONS_PER_KEY)
      throw tooManyKeys("of a Map or Set have colliding hashes");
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
