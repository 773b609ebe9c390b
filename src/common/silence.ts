/** What counts as silence, and what follows from it. */
export interface SilenceRule<T> {
  readonly timeoutMs: number;
  readonly checksPerTimeout: number;
  /** A count that changes with each sign of life. Nothing while none is expected. */
  progress(watched: T): number | undefined;
  /** Called at each check, with how many in a row have seen no progress. */
  checked(watched: T, silentChecks: number): void;
}

interface Reading {
  progress: number | undefined;
  silentChecks: number;
}

/**
 * Applies one rule to many connections under one timer, so that no message has to read a clock.
 *
 * It counts checks rather than time. A stall of our own event loop is then a single check, however long,
 * and the pipes are read before the next.
 */
export class SilenceWatch<T> {
  readonly #rule: SilenceRule<T>;
  readonly #readings = new Map<T, Reading>();
  #timer: NodeJS.Timeout | undefined;

  constructor(rule: SilenceRule<T>) {
    this.#rule = rule;
  }

  add(watched: T): void {
    const { timeoutMs, checksPerTimeout } = this.#rule;
    if (timeoutMs === Infinity) return;
    this.#readings.set(watched, { progress: undefined, silentChecks: 0 });
    this.#timer ??= setInterval(() => this.#check(), Math.ceil(timeoutMs / checksPerTimeout)).unref();
  }

  delete(watched: T): void {
    this.#readings.delete(watched);
    if (this.#readings.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  #check(): void {
    for (const [watched, last] of this.#readings) {
      const progress = this.#rule.progress(watched);
      last.silentChecks = progress !== undefined && progress === last.progress ? last.silentChecks + 1 : 0;
      last.progress = progress;
      this.#rule.checked(watched, last.silentChecks);
    }
  }
}
