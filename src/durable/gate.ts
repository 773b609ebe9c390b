import { Queue } from "../common/queue.js";

interface Hold {
  readonly ticket: number;
  readonly passed: Promise<void>;
  readonly resolve: () => void;
  readonly reject: (error: Error) => void;
}

/**
 * Holds back a key's replies and stream items until every earlier write is committed, so nobody hears of state that may
 * yet be lost. Each set of writes takes a rising number, its "ticket", and a reply waits for the latest. If some writes
 * are lost, all that waits behind them fails, as does all that comes later.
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

  /** Notes that the writes numbered `ticket`, and all before them, have been committed. */
  release(ticket: number): void {
    this.#released = ticket;
    while ((this.#holds?.peek()?.ticket ?? Infinity) <= ticket) this.#holds?.shift()?.resolve();
  }

  /** Notes that the writes numbered `ticket` are lost, and fails what waits for them. By default, all waits fail. */
  break(error: Error, ticket = 0): void {
    this.#brokenFrom = Math.min(this.#brokenFrom, ticket);
    this.#error = error;
    for (const hold of this.#holds?.takeAll() ?? []) {
      if (hold.ticket >= ticket) hold.reject(error);
      else this.#holds?.push(hold);
    }
  }

  /** Resolves once all writes so far are committed. Undefined if they are already, so a read costs no promise. */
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
