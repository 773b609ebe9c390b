interface Loaded {
  readonly pendingAsks: number;
  readonly failureRate: number;
}

/** Failure rates that differ by less than this count as alike. */
const RATE_MARGIN = 0.05;

/**
 * The less loaded of two different candidates, drawn at random. It costs the same however many there are.
 * A candidate that fails quickly looks idle, so the second never wins over one that fails less often.
 */
export function lessLoadedOfTwo<T extends Loaded>(candidates: readonly T[]): T | undefined {
  const { length } = candidates;
  if (length < 2) return candidates[0];
  const at = Math.floor(Math.random() * length);
  const first = candidates[at] as T;
  const second = candidates[(at + 1 + Math.floor(Math.random() * (length - 1))) % length] as T;
  const failsMore = second.failureRate > first.failureRate + RATE_MARGIN;
  return second.pendingAsks < first.pendingAsks && !failsMore ? second : first;
}
