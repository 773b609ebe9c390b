import { clockMs } from "../common/clock.js";
import type { RpcError } from "../common/errors.js";
import { clearRealTimeout, setRealTimeout } from "../common/event-loop.js";
import { backoffMs } from "../common/waiting.js";

/** The least pause after a failed dial. Without it, calls to a dead peer would dial thousands of times a second. */
const SHORTEST_PAUSE_MS = 20;

/** Runs one dial at a time for an Outbox, and backs off between those that fail. */
export class Redialler {
  readonly #dial: () => Promise<void>;
  readonly #failed: (error: RpcError) => boolean;
  readonly #maxDelayMs: number;
  #currentDial: Promise<void> | undefined;
  #cancelPause: (() => void) | undefined;
  #failures = 0;
  #earliestDialAt = 0;

  /** `failed` says whether anything still waits for the peer. */
  constructor(dial: () => Promise<void>, failed: (error: RpcError) => boolean, maxDelayMs: number) {
    this.#dial = dial;
    this.#failed = failed;
    this.#maxDelayMs = maxDelayMs;
  }

  /** Dials, unless a dial is under way. `urgent` cuts a backoff short, for a call without `waitForPeer`. */
  start(urgent: boolean): void {
    if (this.#currentDial || (this.#cancelPause && !urgent)) return;
    const waitMs = this.#earliestDialAt - clockMs();
    // This pause uses real timers, because a test with fake timers would never advance it.
    if (waitMs > 0) this.#dialAfter(Math.min(waitMs, SHORTEST_PAUSE_MS), setRealTimeout, clearRealTimeout);
    else this.#dialNow();
  }

  succeeded(): void {
    this.#currentDial = undefined;
    this.cancel();
  }

  /** Stops redialling. A dial in progress goes on, or calls with short timeouts could never connect. */
  cancel(): void {
    this.#failures = 0;
    this.#endPause();
  }

  #dialNow(): void {
    this.#endPause();
    const dial = this.#dial();
    this.#currentDial = dial;
    dial.catch((error: RpcError) => {
      if (this.#currentDial !== dial) return;
      this.#currentDial = undefined;
      this.#earliestDialAt = clockMs() + SHORTEST_PAUSE_MS;
      // Do not schedule a dial if nothing waits, or if the `failed` callback has caused one already.
      if (!this.#failed(error) || this.#currentDial || this.#cancelPause) return;
      this.#dialAfter(backoffMs(this.#failures++, this.#maxDelayMs));
    });
  }

  #dialAfter(ms: number, set = setTimeout, clear = clearTimeout): void {
    this.#endPause();
    const timer = set(() => this.#dialNow(), ms);
    this.#cancelPause = () => clear(timer);
  }

  #endPause(): void {
    this.#cancelPause?.();
    this.#cancelPause = undefined;
  }
}
