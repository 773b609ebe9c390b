import type { RpcError } from "../../common/errors.js";
import { Queue } from "../../common/queue.js";
import { Waiters } from "../../common/waiting.js";
import type { KeepAlive } from "../keep-alive.js";
import { isStream, releaseStream } from "../streams/index.js";
import { streamError } from "../streams/records.js";

/** Credit goes back in parts of the window, so that the producer need not stop while it travels. */
const GRANTS_PER_WINDOW = 4;
const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

interface Item {
  readonly value: unknown;
  readonly cost: number;
}

interface Producer {
  grant(bytes: number): void;
  cancel(): void;
}

export function readerLeft(): RpcError {
  return streamError("ABORTED", "The stream's reader has left");
}

/** The reading end of a stream from another thread: it grants credit, and keeps what that buys. */
export class StreamReader {
  /** The stream as the user gets it. */
  readonly iterator: AsyncIterableIterator<unknown> = {
    next: () => this.#read(),
    return: async () => this.#leave(),
    [Symbol.asyncIterator]: () => this.iterator,
  };
  isStarted = false;
  readonly #windowBytes: number;
  readonly #keepAlive: KeepAlive;
  readonly #producer: Producer;
  readonly #items = new Queue<Item>();
  readonly #changed = new Waiters();
  /** Credit that the producer is due: at first the whole window, and then the cost of what was read. */
  #owed: number;
  #hasEnded = false;
  #failure: { readonly thrown: unknown } | undefined;

  constructor(windowBytes: number, keepAlive: KeepAlive, producer: Producer) {
    this.#windowBytes = windowBytes;
    this.#keepAlive = keepAlive;
    this.#producer = producer;
    this.#owed = windowBytes;
  }

  push(item: Item): void {
    this.#items.push(item);
    this.#changed.wake();
  }

  /** What has arrived is still read first. */
  end(failure: { readonly thrown: unknown } | undefined): void {
    this.#hasEnded = true;
    this.#failure = failure;
    this.#changed.wake();
  }

  async #read(): Promise<IteratorResult<unknown>> {
    this.isStarted = true;
    for (;;) {
      if (!this.#hasEnded && this.#owed * GRANTS_PER_WINDOW >= this.#windowBytes) {
        this.#producer.grant(this.#owed);
        this.#owed = 0;
      }
      const item = this.#items.shift();
      if (item) {
        this.#owed += item.cost;
        return { done: false, value: item.value };
      }
      if (this.#failure) throw this.#failure.thrown;
      if (this.#hasEnded) return DONE;
      this.#keepAlive.hold();
      await this.#changed.wait();
      this.#keepAlive.release();
    }
  }

  #leave(): IteratorResult<unknown> {
    if (!this.#hasEnded) this.#producer.cancel();
    for (const { value } of this.#items.takeAll()) {
      if (typeof value === "object" && value !== null && isStream(value)) releaseStream(value, readerLeft());
    }
    // A later reader must not take a stream that was cut short for a whole one.
    if (!this.isStarted) this.end({ thrown: streamError("ABORTED", "The stream was released unread") });
    return DONE;
  }
}
