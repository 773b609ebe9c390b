const CALLS_PER_RETRY = 5;
const FREE_RETRIES_PER_SECOND = 10;
const WINDOW_SECONDS = 10;

/** Over any ten seconds, allows a retry for every five calls, and ten a second on top. */
export class RetryBudget {
  /** For each of the last ten seconds, the number of calls made, minus five for each retry. */
  readonly #balances = new Array<number>(WINDOW_SECONDS).fill(0);
  #second = 0;

  deposit(nowMs: number): void {
    (this.#balances[this.#slotAt(nowMs)] as number)++;
  }

  /** Whether a retry may be made. If so, it is counted. */
  withdraw(nowMs: number): boolean {
    const slot = this.#slotAt(nowMs);
    const earned = this.#balances.reduce((sum, each) => sum + each) / CALLS_PER_RETRY;
    if (earned + FREE_RETRIES_PER_SECOND * WINDOW_SECONDS < 1) return false;
    (this.#balances[slot] as number) -= CALLS_PER_RETRY;
    return true;
  }

  #slotAt(nowMs: number): number {
    const second = Math.max(this.#second, Math.floor(nowMs / 1000));
    const stale = Math.min(second - this.#second, WINDOW_SECONDS);
    for (let i = 0; i < stale; i++) this.#balances[(second - i + WINDOW_SECONDS) % WINDOW_SECONDS] = 0;
    this.#second = second;
    return second % WINDOW_SECONDS;
  }
}
