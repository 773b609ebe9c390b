const INITIAL_SLOTS = 4;
const KEPT_SLOTS = 4096;
const TWO_TO_THE_32 = 2 ** 32;

export function highHalf(id: number): number {
  return (id / TWO_TO_THE_32) | 0;
}

export function joinHalves(high: number, low: number): number {
  return high === 0 ? low >>> 0 : high * TWO_TO_THE_32 + (low >>> 0);
}

/**
 * Outstanding requests by id. It picks the ids itself, passing over those whose slot is taken, so
 * there is no hashing and no collision. An id is never used twice: a late reply finds nothing.
 */
export class PendingTable<T> {
  #ids: number[] = [];
  #values: (T | undefined)[] = [];
  #lastId = 0;
  #size = 0;

  constructor() {
    this.#allocate(INITIAL_SLOTS);
  }

  get size(): number {
    return this.#size;
  }

  add(value: T): number {
    if (this.#size * 2 >= this.#values.length) this.#grow();
    const mask = this.#values.length - 1;
    let id = this.#lastId + 1;
    while (this.#values[id & mask] !== undefined) id++;
    this.#lastId = id;
    this.#ids[id & mask] = id;
    this.#values[id & mask] = value;
    this.#size++;
    return id;
  }

  take(id: number): T | undefined {
    const slot = id & (this.#values.length - 1);
    const value = this.#values[slot];
    if (value === undefined || this.#ids[slot] !== id) return undefined;
    this.#values[slot] = undefined;
    if (--this.#size === 0 && this.#values.length > KEPT_SLOTS) this.#allocate(INITIAL_SLOTS);
    return value;
  }

  /** The ids of the outstanding requests, oldest first. */
  ids(): number[] {
    return this.#ids.filter((_, slot) => this.#values[slot] !== undefined).sort((a, b) => a - b);
  }

  #allocate(slots: number): void {
    this.#ids = new Array(slots).fill(0);
    this.#values = new Array(slots).fill(undefined);
  }

  #grow(): void {
    const ids = this.#ids;
    const values = this.#values;
    this.#allocate(values.length * 2);
    const mask = this.#values.length - 1;
    for (let slot = 0; slot < values.length; slot++) {
      if (values[slot] === undefined) continue;
      const id = ids[slot] as number;
      this.#ids[id & mask] = id;
      this.#values[id & mask] = values[slot];
    }
  }
}
