const FAILURES_IN_A_ROW = 5;
const FIRST_EJECTION_MS = 5000;
const LONGEST_EJECTION_MS = 300_000;

/** Counts one member's failures, and says when and for how long it should be left out. */
export class EjectionHistory {
  #failures = 0;
  #lastMs = 0;
  #lastEndedAt = -Infinity;

  answered(): void {
    this.#failures = 0;
  }

  /** Counts a failure. Returns true if the member has now failed often enough to be left out for a while. */
  failed(): boolean {
    return ++this.#failures >= FAILURES_IN_A_ROW;
  }

  /** Returns how long to leave the member out this time: twice as long as last time, unless that was long ago. */
  eject(nowMs: number): number {
    const isForgiven = nowMs - this.#lastEndedAt > LONGEST_EJECTION_MS;
    this.#lastMs = isForgiven ? FIRST_EJECTION_MS : Math.min(2 * this.#lastMs, LONGEST_EJECTION_MS);
    this.#lastEndedAt = nowMs + this.#lastMs;
    this.#failures = 0;
    return this.#lastMs;
  }
}
