/** A seeded source of choices: a Weyl sequence through MurmurHash3's finalizer. */
export class Random {
  #state;

  constructor(seed) {
    this.#state = seed | 0;
  }

  /** A whole number from 0 up to, and not including, `bound`. */
  below(bound) {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let bits = Math.imul(this.#state ^ (this.#state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return Math.floor((((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32) * bound);
  }

  between(least, most) {
    return least + this.below(most - least + 1);
  }

  oneIn(count) {
    return this.below(count) === 0;
  }

  pick(items) {
    return items[this.below(items.length)];
  }

  /** Deals every item once, in a new order each time round. */
  *deal(items) {
    for (;;) {
      const left = [...items];
      while (left.length > 0) yield left.splice(this.below(left.length), 1)[0];
    }
  }

  /** A seed for another generator, whose use then leaves this one's choices alone. */
  seed() {
    return this.below(2 ** 32);
  }
}

/** The SEED environment variable, or else `fallback`. */
export function chosenSeed(fallback) {
  const text = process.env.SEED || String(fallback);
  if (!/^\d{1,10}$/.test(text) || Number(text) >= 2 ** 32) {
    throw new Error(`SEED must be a whole number below 2^32, not "${text}"`);
  }
  return Number(text);
}
