/** One entry of a log, as its followers get it. */
export interface LogEntry<T = unknown> {
  /** Counts up from 1, and is never used twice. */
  readonly position: number;
  /** What was appended. */
  readonly value: T;
}
