const INITIAL_SLOTS = 4;
/** A table shrinks no further than this, so that steady bursts do not make it grow again each time. */
const KEPT_SLOTS = 1024;
const TWO_TO_THE_32 = 2 ** 32;

export function highHalf(id: number): number {
  return (id / TWO_TO_THE_32) | 0;
}

export function joinHalves(high: number, low: number): number {
  return high === 0 ? low >>> 0 : high * TWO_TO_THE_32 + (low >>> 0);
}

/**
 * Outstanding requests by id. Ids mostly count up, so the low bits of one are its slot, and nothing is hashed.
 *
 * A Map would also hold memory: V8 gives a long-lived one new tables in old space as it changes, and each
 * discarded table keeps its requests alive until the next full collection.
 */
export class PendingTable<T> {
  #ids: number[] = [];
  #values: (T | undefined)[] = [];
  /** The requests whose slot was taken. */
  #displaced: Map<number, T> | undefined;
  #lastId = 0;
  #size = 0;

  constructor() {
    this.#resize(INITIAL_SLOTS);
  }

  get size(): number {
    return this.#size;
  }

  /** How many slots the table has now. */
  get capacity(): number {
    return this.#values.length;
  }

  /** Picks an id whose slot is free. An id is never used twice, so a late reply finds nothing. */
  add(value: T): number {
    this.#countOneMore();
    const mask = this.#values.length - 1;
    let id = this.#lastId + 1;
    while (this.#values[id & mask] !== undefined) id++;
    this.#lastId = id;
    this.#put(id, value);
    return id;
  }

  /** Adds a request under an id that was picked elsewhere. Returns the request that had that id, if one did. */
  set(id: number, value: T): T | undefined {
    const earlier = this.take(id);
    this.#countOneMore();
    this.#put(id, value);
    return earlier;
  }

  get(id: number): T | undefined {
    const slot = id & (this.#values.length - 1);
    return (this.#ids[slot] === id ? this.#values[slot] : undefined) ?? this.#displaced?.get(id);
  }

  take(id: number): T | undefined {
    const value = this.get(id);
    if (value === undefined) return undefined;
    if (!this.#displaced?.delete(id)) this.#values[id & (this.#values.length - 1)] = undefined;
    else if (this.#displaced.size === 0) this.#displaced = undefined;
    const slots = this.#values.length;
    if (--this.#size * 8 < slots && slots > KEPT_SLOTS) this.#resize(slots / 2);
    return value;
  }

  /** The ids of the outstanding requests, in the order that they were picked, even where 32 bits have wrapped round. */
  ids(): number[] {
    const inSlots = this.#ids.filter((_, slot) => this.#values[slot] !== undefined);
    return [...inSlots, ...(this.#displaced?.keys() ?? [])].sort((a, b) => (a - b) | 0);
  }

  /** The requests in the order of `ids`. One that is taken before its turn is passed over. */
  *values(): Generator<T> {
    for (const id of this.ids()) {
      const value = this.get(id);
      if (value !== undefined) yield value;
    }
  }

  #countOneMore(): void {
    if (this.#size * 2 >= this.#values.length) this.#resize(this.#values.length * 2);
    this.#size++;
  }

  #put(id: number, value: T): void {
    const slot = id & (this.#values.length - 1);
    if (this.#values[slot] === undefined) {
      this.#ids[slot] = id;
      this.#values[slot] = value;
    } else this.#displaced = (this.#displaced ?? new Map<number, T>()).set(id, value);
  }

  #resize(slots: number): void {
    const ids = this.#ids;
    const values = this.#values;
    this.#ids = new Array(slots).fill(0);
    this.#values = new Array(slots).fill(undefined);
    for (let slot = 0; slot < values.length; slot++) {
      const value = values[slot];
      if (value !== undefined) this.#put(ids[slot] as number, value);
    }
  }
}
