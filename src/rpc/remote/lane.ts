import type { RpcError } from "../../common/errors.js";
import { Queue } from "../../common/queue.js";
import type { Metadata } from "../../common/ref.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { AskCarrier, PendingAsk } from "../calls/pending-ask.js";
import type { Load } from "../dispatch/capacity.js";
import { releaseStreams, type Snapshot } from "./payloads.js";

/** A message that cannot be written yet. */
export class OutboxMessage implements AskCarrier {
  readonly delivery = "not-handled";
  readonly target: EndpointRef;
  readonly snapshot: Snapshot;
  readonly metadata: Metadata | undefined;
  readonly ask: PendingAsk | undefined;
  /** When its ask times out. */
  readonly dueAt: number;
  lane: Lane | undefined = undefined;

  constructor(
    target: EndpointRef,
    snapshot: Snapshot,
    metadata: Metadata | undefined,
    ask: PendingAsk | undefined,
    dueAt: number,
  ) {
    this.target = target;
    this.snapshot = snapshot;
    this.metadata = metadata && { ...metadata };
    this.ask = ask;
    this.dueAt = dueAt;
    if (!ask) return;
    ask.carrier = this;
    ask.useMetadata(this.metadata);
  }

  abandon(_ask: PendingAsk, reason: RpcError): void {
    releaseStreams(this.snapshot.attachments, reason);
    this.lane?.withdraw(this);
  }
}

/** Messages that must stay in order, and how much they come to. */
export class Lane implements Load {
  messages = 0;
  bytes = 0;
  readonly #queue = new Queue<OutboxMessage>();
  readonly #shrunk: () => void;
  #goneBytes = 0;

  constructor(shrunk: () => void) {
    this.#shrunk = shrunk;
  }

  push(message: OutboxMessage): void {
    message.lane = this;
    this.#queue.push(message);
    this.messages++;
    this.bytes += message.snapshot.bytes.length;
  }

  peek(): OutboxMessage | undefined {
    while (this.#queue.length > 0 && this.#queue.peek()?.lane !== this) this.#queue.shift();
    return this.#queue.peek();
  }

  /** The message stays in the queue, marked as gone, until it gets to the front. */
  remove(message: OutboxMessage): void {
    message.lane = undefined;
    this.messages--;
    this.bytes -= message.snapshot.bytes.length;
    this.#goneBytes += message.snapshot.bytes.length;
  }

  withdraw(message: OutboxMessage): void {
    this.remove(message);
    // A lane that never moves would otherwise keep every ask that timed out in it.
    if (this.#queue.length > 2 * this.messages || this.#goneBytes > this.bytes) {
      for (const kept of this.takeAll()) this.push(kept);
    }
    this.#shrunk();
  }

  takeAll(): OutboxMessage[] {
    const all = this.#queue.takeAll().filter((message) => message.lane === this);
    for (const message of all) message.lane = undefined;
    this.messages = this.bytes = this.#goneBytes = 0;
    return all;
  }
}
