export interface Slotted {
  /** The item's index in the bag that holds it. Only that bag sets this field. */
  slot: number;
}

/** A set in no order, whose items know their place in it. A Set would hash each one, which is slow for new objects. */
export class Bag<T extends Slotted> {
  readonly #items: T[] = [];

  get size(): number {
    return this.#items.length;
  }

  /** The items themselves, not copied. Their order changes when any is deleted. */
  get items(): readonly T[] {
    return this.#items;
  }

  add(item: T): void {
    item.slot = this.#items.push(item) - 1;
  }

  delete(item: T): void {
    const { slot } = item;
    if (slot >= this.#items.length || this.#items[slot] !== item) return;
    const last = this.#items.pop() as T;
    if (last === item) return;
    this.#items[slot] = last;
    last.slot = slot;
  }

  toArray(): T[] {
    return [...this.#items];
  }
}
