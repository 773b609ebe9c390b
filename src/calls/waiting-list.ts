import { Queue } from "../common/queue.js";
import type { Load } from "../flow/load.js";

/** A message that cannot go yet. */
export interface Waiting {
  /** The bytes that it takes while it waits. */
  readonly size: number;
  /** The list that the message is in. Only that list sets this field. */
  list: object | undefined;
}

/** The count and size of the messages in several lists that share one limit. */
export interface WaitingTotal {
  messages: number;
  bytes: number;
}

/** Messages that wait in order, for a connection, a member or an owner, and how much they come to. */
export class WaitingList<T extends Waiting> implements Load {
  messages = 0;
  bytes = 0;
  readonly #queue = new Queue<T>();
  /** The size of the messages that have been removed and are still in the queue. */
  #goneBytes = 0;
  readonly #total: WaitingTotal | undefined;

  constructor(total: WaitingTotal | undefined) {
    this.#total = total;
  }

  push(message: T): void {
    message.list = this;
    this.#queue.push(message);
    this.#count(1, message.size);
  }

  peek(): T | undefined {
    while (this.#queue.length > 0 && this.#queue.peek()?.list !== this) this.#dropFirst();
    return this.#queue.peek();
  }

  remove(message: T): void {
    message.list = undefined;
    this.#count(-1, -message.size);
    this.#goneBytes += message.size;
    if (this.#queue.peek() === message) this.#dropFirst();
    // Compact the queue, or a list whose head is stuck would keep every ask that timed out in it.
    else if (this.#queue.length > 2 * this.messages || this.#goneBytes > this.bytes) {
      for (const kept of this.takeAll()) this.push(kept);
    }
  }

  takeAll(): T[] {
    const all = this.#queue.takeAll().filter((message) => message.list === this);
    for (const message of all) message.list = undefined;
    this.#count(-this.messages, -this.bytes);
    this.#goneBytes = 0;
    return all;
  }

  #count(messages: number, bytes: number): void {
    this.messages += messages;
    this.bytes += bytes;
    if (!this.#total) return;
    this.#total.messages += messages;
    this.#total.bytes += bytes;
  }

  #dropFirst(): void {
    this.#goneBytes -= (this.#queue.shift() as T).size;
  }
}
