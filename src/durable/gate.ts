import { Queue } from "../common/queue.js";

interface Hold {
  readonly ticket: number;
  readonly passed: Promise<void>;
  readonly resolve: () => void;
  readonly reject: (error: Error) => void;
}

/**
 * Nothing leaves a key before every write ahead of it has been committed, so nobody hears of state that may yet be
 * lost. Each set of writes takes a ticket, and what wants to leave waits for the latest ticket. If some writes are
 * lost, all that waits behind them fails, and the gate stays broken.
 */
export class Gate {
  #issued = 0;
  #released = 0;
  #brokenFrom = Infinity;
  #error: Error | undefined;
  #holds: Queue<Hold> | undefined;

  lock(): number {
    return ++this.#issued;
  }

  /** Says that the writes of this ticket, and of all before it, have been committed. */
  release(ticket: number): void {
    this.#released = ticket;
    while ((this.#holds?.peek()?.ticket ?? Infinity) <= ticket) this.#holds?.shift()?.resolve();
  }

  /** Says that the writes of this ticket are lost. By default, nothing at all passes from now on. */
  break(error: Error, ticket = 0): void {
    this.#brokenFrom = Math.min(this.#brokenFrom, ticket);
    this.#error = error;
    for (const hold of this.#holds?.takeAll() ?? []) {
      if (hold.ticket >= ticket) hold.reject(error);
      else this.#holds?.push(hold);
    }
  }

  /** Nothing if the way is clear, so that a handler which only reads costs no promise. */
  wait(): Promise<void> | undefined {
    const ticket = this.#issued;
    if (ticket >= this.#brokenFrom) return Promise.reject(this.#error);
    if (ticket <= this.#released) return undefined;
    this.#holds ??= new Queue();
    const last = this.#holds.length > 0 ? this.#holds.at(this.#holds.length - 1) : undefined;
    if (last?.ticket === ticket) return last.passed;
    let resolve!: Hold["resolve"];
    let reject!: Hold["reject"];
    const passed = new Promise<void>((pass, fail) => {
      resolve = pass;
      reject = fail;
    });
    this.#holds.push({ ticket, passed, resolve, reject });
    return passed;
  }
}
