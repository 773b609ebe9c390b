import { AsyncResource } from "node:async_hooks";
import { clockMs } from "../common/clock.js";
import { setImmediate } from "../common/event-loop.js";
import { Queue } from "../common/queue.js";

/** How long handlers may keep the event loop before I/O and timers get a turn. */
const SLICE_MS = 1;
/**
 * How much each message from a socket adds to the handlers' time slice: about what queueing it would cost. Handlers
 * that are quicker than that then keep up with the socket, and never need the queue.
 */
const ARRIVAL_MS = 0.004;
const LONGEST_SLICE_MS = 4;

export interface Runnable {
  /** Whether this is in the loop's queue. Only the loop sets this field. */
  isScheduled: boolean;
  /** Runs one message or hook. */
  runNext(now: number): void;
}

/** Gives ready inboxes one message each, in turn, and yields to the event loop after each time slice. */
export class MessageLoop {
  readonly #ready = new Queue<Runnable>();
  /** The loop's own async context. Without it, a handler would see the AsyncLocalStorage of whoever woke the loop. */
  readonly #scope = new AsyncResource("flintwire.MessageLoop");
  #sliceEnd = 0;
  #latestSliceEnd = 0;
  /** Whether the event loop has yet to turn since the time slice began. */
  #awaitsTurn = false;
  #isRunning = false;
  #isWaking = false;
  #isHalted = false;

  /** Whether a message from a socket may skip the queue and be read in place. Call this for each such message. */
  admitsArrival(now: number): boolean {
    if (this.#awaitsTurn) this.#sliceEnd = Math.min(this.#sliceEnd + ARRIVAL_MS, this.#latestSliceEnd);
    return this.#ready.length === 0 && !this.#isRunning && this.#hasTime(now);
  }

  /** Queues an inbox for a turn, which never runs within the caller's stack. */
  schedule(inbox: Runnable): void {
    if (!inbox.isScheduled) this.#ready.push(inbox);
    inbox.isScheduled = true;
    if (this.#isRunning || this.#isWaking) return;
    this.#isWaking = true;
    void Promise.resolve().then(this.#wake);
  }

  /** Starts no message or hook ever again. */
  halt(): void {
    this.#isHalted = true;
    this.#sliceEnd = this.#latestSliceEnd = 0;
  }

  readonly #wake = (): void => this.#scope.runInAsyncScope(this.#runReady, this);

  #runReady(): void {
    this.#isWaking = false;
    this.#isRunning = true;
    try {
      while (this.#ready.length > 0) {
        const now = clockMs();
        if (!this.#hasTime(now)) break;
        const inbox = this.#ready.shift() as Runnable;
        inbox.isScheduled = false;
        inbox.runNext(now);
      }
    } finally {
      this.#isRunning = false;
    }
  }

  /**
   * Whether the time slice has time left. It counts wall time, so async handlers' work between awaits counts too. A
   * slice may span turns of the event loop, so that a light load needs no setImmediate in each turn.
   */
  #hasTime(now: number): boolean {
    if (now < this.#sliceEnd) return true;
    if (this.#awaitsTurn || this.#isHalted) return false;
    this.#sliceEnd = now + SLICE_MS;
    this.#latestSliceEnd = now + LONGEST_SLICE_MS;
    this.#awaitsTurn = true;
    setImmediate(this.#turned);
    return true;
  }

  readonly #turned = (): void => {
    this.#awaitsTurn = false;
    this.#sliceEnd = Math.min(this.#sliceEnd, clockMs() + SLICE_MS);
    if (this.#ready.length > 0) this.#wake();
  };
}
