import { onAbort } from "./abort-watch.js";
import { cancelTimer } from "./clock.js";
import { clearImmediate, clearRealTimeout, setImmediate, setRealTimeout } from "./event-loop.js";

/** Callers waiting for the same moment. It costs nothing until one waits. */
export class Waiters {
  #promise: Promise<void> | undefined;
  #resolve: (() => void) | undefined;

  wait(): Promise<void> {
    this.#promise ??= new Promise((resolve) => {
      this.#resolve = resolve;
    });
    return this.#promise;
  }

  wake(): void {
    if (!this.#resolve) return;
    this.#resolve();
    this.#promise = undefined;
    this.#resolve = undefined;
  }
}

export function nextTurn(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve));
}

let turn = 0;
let isCountingTurn = false;

function endTurn(): void {
  turn++;
  isCountingTurn = false;
}

/** A number that has changed once the event loop has come round. All who ask in one turn share one immediate. */
export function currentTurn(): number {
  if (!isCountingTurn) setImmediate(endTurn);
  isCountingTurn = true;
  return turn;
}

/**
 * Calls `expire` after `ms` (never, for Infinity), and returns a function that cancels that.
 * Sockets are read first, so that a stall of our own does not count against a peer.
 */
export function setDeadline(ms: number, expire: () => void): () => void {
  if (ms === Infinity) return () => {};
  let immediate: NodeJS.Immediate | undefined;
  const timer = setTimeout(() => {
    immediate = setImmediate(expire);
  }, ms).unref();
  return () => {
    cancelTimer(timer);
    clearImmediate(immediate);
  };
}

/** Resolves after `ms`, or as soon as `signal` fires. It does not hold the process open. */
export function pause(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const end = (): void => {
      clearTimeout(timer);
      stopListening();
      resolve();
    };
    const timer = setTimeout(end, ms).unref();
    const stopListening = onAbort(signal, end);
  });
}

const FIRST_DELAY_MS = 100;

/** Doubles with each failure up to `maxMs`. Half of it is random, so that peers do not retry in step. */
export function backoffMs(failures: number, maxMs: number): number {
  return (Math.min(FIRST_DELAY_MS * 2 ** failures, maxMs) * (1 + Math.random())) / 2;
}

/** Whether `work` ends in time. It is not stopped if it does not. The time is real, so that a test's shutdown ends. */
export function finishesWithin(timeoutMs: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve, reject) => {
    // As for any deadline, sockets are read first.
    const giveUp = (): unknown => setImmediate(resolve, false);
    const timer = timeoutMs === Infinity ? undefined : setRealTimeout(giveUp, timeoutMs).unref();
    work.finally(() => clearRealTimeout(timer)).then(() => resolve(true), reject);
  });
}
