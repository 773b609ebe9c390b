import { Queue } from "../../common/queue.js";

/** How long handlers may keep the event loop before I/O and timers get a turn. */
const SLICE_MS = 2;

export interface Runnable {
  /** Belongs to the loop. */
  isScheduled: boolean;
  /** Runs one message or hook. */
  runNext(): void;
}

/** Gives ready inboxes one message each, in turn, and yields to the event loop after every slice. */
export class MessageLoop {
  readonly #ready = new Queue<Runnable>();
  /** When this turn's slice ends, or 0 if it has not begun. */
  #sliceEnd = 0;
  #isRunning = false;
  #isWaking = false;

  /** Whether a message that has just arrived may skip the queue, and be read straight off the socket. */
  admitsNow(now: number): boolean {
    return this.#ready.length === 0 && !this.#isRunning && this.#hasTime(now);
  }

  /** Never runs it within the caller's stack. */
  schedule(inbox: Runnable): void {
    if (inbox.isScheduled) return;
    inbox.isScheduled = true;
    this.#ready.push(inbox);
    if (this.#isRunning || this.#isWaking) return;
    this.#isWaking = true;
    void Promise.resolve().then(this.#wake);
  }

  readonly #wake = (): void => {
    this.#isWaking = false;
    this.#isRunning = true;
    try {
      while (this.#ready.length > 0 && this.#hasTime(performance.now())) {
        const inbox = this.#ready.shift() as Runnable;
        inbox.isScheduled = false;
        inbox.runNext();
      }
    } finally {
      this.#isRunning = false;
    }
  };

  /** Wall time, so that what async handlers do between their awaits counts too. */
  #hasTime(now: number): boolean {
    if (this.#sliceEnd !== 0) return now < this.#sliceEnd;
    this.#sliceEnd = now + SLICE_MS;
    setImmediate(this.#nextTurn);
    return true;
  }

  readonly #nextTurn = (): void => {
    this.#sliceEnd = 0;
    if (this.#ready.length > 0) this.#wake();
  };
}
