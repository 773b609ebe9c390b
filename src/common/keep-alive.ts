import { clearRealInterval, setRealInterval } from "./event-loop.js";

const A_LONG_TIME_MS = 2 ** 30;

/** Holds the process open while the env has work. Its sockets and timers do not, so an idle env lets go. */
export class KeepAlive {
  readonly #handle = setRealInterval(() => {}, A_LONG_TIME_MS).unref();
  #holds = 0;

  hold(): void {
    if (this.#holds === 0) this.#handle.ref();
    // The hold is counted last, so that a stack overflow in `ref` leaves none behind.
    this.#holds++;
  }

  release(): void {
    if (--this.#holds === 0) this.#handle.unref();
  }

  /** Returns a switch that holds the process open while it is set to true. */
  toggle(): (held: boolean) => void {
    let holding = false;
    return (held) => {
      if (held === holding) return;
      holding = held;
      if (held) this.hold();
      else this.release();
    };
  }

  close(): void {
    clearRealInterval(this.#handle);
  }
}
