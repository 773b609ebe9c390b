import type { Ask, AskCarrier, Attempt } from "../calls/ask.js";
import type { Waiting } from "../calls/waiting-list.js";
import type { EndpointAddress } from "../common/address.js";
import { clockMs } from "../common/clock.js";
import type { Delivery, RpcError } from "../common/errors.js";
import type { Metadata } from "../common/ref.js";
import { releaseStreams } from "../dialects/payloads.js";
import type { Snapshot } from "../dialects/snapshot.js";

export interface OutboxMessageDelegate {
  /** Why the last dial failed. It is cleared when a connection is made. */
  readonly lastFailure: RpcError | undefined;
  /** Removes a message from its queue, because its caller has given up. */
  withdraw(message: OutboxMessage): void;
}

/** A message that cannot be written yet. */
export class OutboxMessage implements AskCarrier, Waiting {
  readonly target: EndpointAddress;
  readonly snapshot: Snapshot;
  readonly metadata: Metadata | undefined;
  readonly ask: Attempt | undefined;
  list: object | undefined = undefined;
  readonly #delegate: OutboxMessageDelegate;
  readonly #dueAt: number;

  constructor(
    delegate: OutboxMessageDelegate,
    target: EndpointAddress,
    snapshot: Snapshot,
    metadata: Metadata | undefined,
    ask: Attempt | undefined,
    dueAt: number,
  ) {
    this.target = target;
    this.snapshot = snapshot;
    this.metadata = metadata && { ...metadata };
    this.ask = ask;
    this.#delegate = delegate;
    this.#dueAt = dueAt;
    if (!ask) return;
    ask.carrier = this;
    ask.metadata = this.metadata;
  }

  get size(): number {
    return this.snapshot.size;
  }

  get remainingMs(): number {
    return this.#dueAt === Infinity ? Infinity : this.#dueAt - clockMs();
  }

  /** Whether the message is one-way. A group's or a key's send also has an `ask`, to hear of a refusal. */
  get isSend(): boolean {
    return this.ask === undefined || this.ask.routed?.isSend === true;
  }

  get waitsForPeer(): boolean {
    return this.ask?.options?.waitForPeer === true;
  }

  get obstacle(): RpcError | undefined {
    return this.list && this.#delegate.lastFailure;
  }

  withdraw(): Delivery {
    return "not-handled";
  }

  abandon(_ask: Ask, reason: RpcError): void {
    releaseStreams(this.snapshot.attachments, reason);
    this.#delegate.withdraw(this);
  }
}
