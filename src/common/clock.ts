import { realHrtime } from "./event-loop.js";

/** Milliseconds on a clock that never goes back. `performance.now()` would load ten modules at every start. */
export function clockMs(): number {
  const time = process.hrtime();
  return time[0] * 1000 + time[1] / 1e6;
}

/** A time by `clockMs`, as another thread would read it. The two differ while a test fakes this thread's clock. */
export function forOtherThreads(timeMs: number): number {
  if (process.hrtime === realHrtime) return timeMs;
  return timeMs - clockMs() + Number(realHrtime.bigint()) / 1e6;
}

/** Clears a timer and frees Node's list for its duration, which Node does at once only for a ref'd timer. */
export function cancelTimer(timer: NodeJS.Timeout): void {
  clearTimeout(timer.ref());
}

/** The time, for a part that a test can run on a clock of its own. */
export interface Clock {
  now(): number;
  /** Runs `action` after `ms`. Returns a function that cancels it. */
  after(ms: number, action: () => void): () => void;
}

export const systemClock: Clock = {
  now: clockMs,
  after(ms, action) {
    const timer = setTimeout(action, ms).unref();
    return () => cancelTimer(timer);
  },
};
