import { RpcError } from "../common/errors.js";

export interface Limits {
  readonly maxDepth: number;
  readonly maxValues: number;
}

/** No `maxDepth` goes past this, so that neither our stack nor a JVM's can overflow. */
export const DEEPEST_VALUE = 200;
/** One level of a value may take several in the stream: a proxy, a tuple, an Option. */
export const DEEPEST_STREAM = 4 * DEEPEST_VALUE;

export function tooDeep(maxDepth: number): RpcError {
  return new RpcError("LIMIT_EXCEEDED", `The value is nested deeper than maxDepth (${maxDepth})`);
}

/** Counts values before they are made. */
export class Budget {
  readonly #maxValues: number;
  readonly #ceiling: number;
  #spent = 0;

  /** `justified` is how many values the size of the input can account for. */
  constructor(maxValues: number, justified: number = Number.POSITIVE_INFINITY) {
    this.#maxValues = maxValues;
    this.#ceiling = Math.min(maxValues, justified);
  }

  spend(count: number): void {
    this.check(count);
    this.#spent += count;
  }

  /** Refuses what `spend` would, but spends nothing. */
  check(count: number): void {
    const total = this.#spent + count;
    if (total <= this.#ceiling) return;
    throw new RpcError(
      "LIMIT_EXCEEDED",
      total > this.#maxValues
        ? `The message holds more values than maxValues (${this.#maxValues})`
        : `The message expands to more than ${this.#ceiling} values, out of all proportion to its size`,
    );
  }

  /** For text that is built from strings, which the stream may share any number of times. */
  spendOnText(text: string): void {
    this.spend(text.length >> 4);
  }

  /** The same for a key, which is only compared with others. */
  spendOnComparing(key: string): void {
    this.spend(key.length >> 10);
  }
}
