import type { Ask, AskCarrier } from "../calls/ask.js";
import type { EndpointAddress } from "../common/address.js";
import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { type Delivery, ifPossible, messageOf, RpcError, withDelivery } from "../common/errors.js";
import type { DeadLetters } from "../common/events.js";
import type { KeepAlive } from "../common/keep-alive.js";
import type { Metadata, Peer } from "../common/ref.js";
import { Wakeups } from "../common/wakeups.js";
import type { InboxMessage, MessageSource } from "../dispatch/inbox-message.js";
import { Goodbye, type Numbered } from "../flow/goodbye.js";
import type { Backpressure } from "../flow/receive-credit.js";
import type { PeerIdentity } from "../transport/authenticator.js";
import type { ChannelListener } from "../transport/channel-listener.js";
import type { TransportClient } from "../transport/client.js";
import { highHalf } from "../transport/pending-table.js";
import { FrameType } from "../wire/frames.js";
import type { Payloads } from "./payloads.js";
import type { Snapshot } from "./snapshot.js";
import { type Fragments, LaneKind, Transmitter } from "./transmitter.js";
import { type ReplyReader, WrittenAsk } from "./written-ask.js";

// A dialect turns messages into frames and back: native/ between flintwire envs, and spark/ with a JVM.
// A connection knows one peer and one pipe. Dialling, queueing and redialling are up to src/peers.

/** What a connection is made with, in either dialect. */
export interface ConnectionSetup {
  readonly client: TransportClient;
  readonly peer: Peer;
  readonly payloads: Payloads;
  readonly letters: DeadLetters;
  readonly keepAlive: KeepAlive;
  /** Queues a peer's message in its inbox. Returns the backlog that it waits in, or undefined if it was refused. */
  deliver(message: InboxMessage): Backpressure<MessageSource> | undefined;
  closed(connection: Connection, reason: RpcError): void;
}

/** Whoever has messages waiting to be written to a connection. */
export interface MessageQueue {
  /** Writes the waiting messages to `endpoint`, or to all endpoints, that can now go. */
  flush(endpoint?: string): void;
  /** Called when the connection takes no more messages. */
  detach(connection: Connection, reason: RpcError): void;
}

/** With this much of an endpoint's replies unsent, the peer's further asks to it wait in the inbox. */
const CONGESTED_BYTES = 8 * 1024 * 1024;
/** Up to this many unsent bytes may be only a probe or a heartbeat, so the connection still counts as unused. */
const PROBE_BYTES = 1024;

/** A pipe whose peer is known. A subclass speaks one dialect over it. */
export abstract class Connection implements ChannelListener, MessageSource, AskCarrier, ReplyReader {
  abstract readonly dialect: "native" | "spark";
  /** Whether the peer acknowledges group and key sends, keeps such calls in order, and takes an idempotency key. */
  readonly hasRouting: boolean = false;
  readonly client: TransportClient;
  readonly peer: Peer;
  /** The outbox that sends over this connection, if one does. */
  outbox: MessageQueue | undefined;
  pendingAsks = 0;
  /** Counts the application messages in both directions, to tell whether the connection is in use. */
  activity = 0;
  /** Whether the peer has said that it is shutting down. */
  isPeerDraining = false;
  readonly transmitter: Transmitter;
  readonly goodbye = new Goodbye();
  protected readonly payloads: Payloads;
  /** How many of the peer's messages are queued or being handled. */
  #inProgress = 0;
  readonly #setup: ConnectionSetup;
  readonly #awaitingClear = new Wakeups<string>();
  readonly #flushOutbox = (endpoint: string): void => this.outbox?.flush(endpoint);

  constructor(setup: ConnectionSetup, fragments?: Fragments) {
    this.transmitter = new Transmitter(setup.client, this.goodbye, setup.keepAlive.toggle(), fragments);
    this.client = setup.client;
    this.peer = setup.peer;
    this.payloads = setup.payloads;
    this.#setup = setup;
  }

  /** Whether a message to the endpoint can be written now. If not, the outbox is flushed once one can. */
  abstract canWrite(endpoint: string): boolean;
  /**
   * `writeSend` and `writeAsk` take a value or a Snapshot (an encoded copy), and throw if it cannot be sent. A message
   * that must wait, for credit or for streams, is returned as a Snapshot, and the outbox is flushed once it can go.
   */
  abstract writeSend(
    to: EndpointAddress,
    message: unknown,
    metadata: Metadata | undefined,
  ): Snapshot | undefined;
  abstract writeAsk(
    to: EndpointAddress,
    message: unknown,
    metadata: Metadata | undefined,
    ask: Ask,
    timeoutMs: number,
  ): Snapshot | undefined;
  /** Prompts the peer to send something. */
  abstract probe(): void;
  /** Shows the peer that we are alive, if the dialect has a way to. */
  abstract heartbeat(): void;
  abstract request(idHigh: number, idLow: number, body: ByteReader): void;
  abstract oneWay(body: ByteReader): void;
  abstract readReply(ask: Ask, body: ByteReader): void;
  abstract readFailure(ask: Ask, text: string): void;
  abstract read(message: InboxMessage): void;
  abstract reply(message: InboxMessage, value: unknown): void;
  abstract replyThrown(message: InboxMessage, error: Error): void;
  abstract refuse(message: InboxMessage, error: RpcError): void;

  get identity(): PeerIdentity | undefined {
    return this.client.identity;
  }

  get isInUse(): boolean {
    const unsentBytes = this.client.unsentBytes + this.transmitter.scheduler.waitingBytes;
    return this.pendingAsks > 0 || this.#inProgress > 0 || unsentBytes > PROBE_BYTES;
  }

  /** A counter that changes with each fragment that arrives. It is undefined while no fragment is expected. */
  get fragmentProgress(): number | undefined {
    return undefined;
  }

  isCongested(endpoint: string): boolean {
    const { scheduler } = this.transmitter;
    if (scheduler.waitingBytes <= CONGESTED_BYTES) return false;
    if (scheduler.waitingBytes > this.client.maxUnsentBytes) return true;
    return (scheduler.waitingIn(LaneKind.replies + endpoint) ?? 0) > CONGESTED_BYTES;
  }

  whenClear(endpoint: string, resume: () => void): void {
    this.#awaitingClear.add(endpoint, resume);
    this.transmitter.scheduler.awaitTurn(LaneKind.replies + endpoint, () =>
      this.#awaitingClear.wake(endpoint),
    );
  }

  /** Resolves when no reply or stream is still to be made. A new stream gets `graceMs` to find its reader. */
  async whenQuiet(_graceMs: number): Promise<void> {}

  drained(): void {
    this.transmitter.scheduler.run();
  }

  deliveryOf(message: Numbered): Delivery {
    return this.goodbye.deliveryOf(message);
  }

  withdraw(): Delivery {
    return "unknown";
  }

  abandon(ask: Ask, _reason: RpcError): void {
    this.client.removeRpc(ask.requestId);
    this.askEnded();
  }

  askEnded(): void {
    this.pendingAsks--;
    this.activity++;
  }

  finished(_message: InboxMessage): void {
    this.#inProgress--;
    this.activity++;
  }

  /** Tells the peer that new messages will be refused, if the dialect has a way to. */
  announceDrain(): void {}

  closeUnused(reason: RpcError): void {
    void this.end(reason);
  }

  /** Closes after what was written has gone out. What still waits for its turn is dropped. */
  end(reason: RpcError): Promise<void> {
    return this.ending(reason, this.client.end(reason));
  }

  closed(reason: RpcError): void {
    this.transmitter.scheduler.clear();
    this.#setup.closed(this, reason);
    this.outbox?.detach(this, reason);
  }

  /** Drops the frames that still wait to be written, once the transport has begun to close the pipe. */
  ending(reason: RpcError, ended: Promise<void>): Promise<void> {
    this.transmitter.scheduler.clear();
    this.outbox?.detach(this, reason);
    return ended;
  }

  /** Whether our messages in this queue for the link can be written now. If not, the outbox is flushed later. */
  protected takeTurn(lane: string): boolean {
    return this.transmitter.takeTurn(LaneKind.messages, lane, this.#flushOutbox);
  }

  protected transmitAsk(lane: string, ask: Ask, body: ByteWriter): void {
    const id = this.client.addRpc(new WrittenAsk(this, ask));
    ask.carrier = this;
    ask.requestId = id;
    this.pendingAsks++;
    if (!this.client.isOpen) return;
    this.transmitter.transmit(LaneKind.messages, lane, FrameType.RpcRequest, highHalf(id), id | 0, body, ask);
  }

  protected transmitSend(lane: string, body: ByteWriter, send?: Numbered): void {
    this.transmitter.transmit(LaneKind.messages, lane, FrameType.OneWayMessage, 0, 0, body, send);
  }

  transmitReply({ endpoint, idHigh, idLow }: InboxMessage, body: ByteWriter): void {
    this.transmitter.transmit(LaneKind.replies, endpoint, FrameType.RpcResponse, idHigh, idLow, body);
  }

  /** Queues one of the peer's messages in its inbox. The content is the rest of `body`. */
  protected deliver(message: InboxMessage, body: ByteReader): Backpressure<MessageSource> | undefined {
    message.hold(body);
    this.#inProgress++;
    return this.#setup.deliver(message);
  }

  /** Refuses a message without queueing it in an inbox. */
  protected turnAway(message: InboxMessage, body: ByteReader, reason: RpcError): void {
    message.hold(body);
    this.#inProgress++;
    message.refuse(withDelivery(reason, "not-handled"));
  }

  /** Makes a dead letter of one of our sends. `sent` is its value or its Snapshot. */
  protected reportLost(endpoint: string, sent: unknown, error: RpcError): void {
    const message = ifPossible(() => this.payloads.restore(sent));
    this.#setup.letters.deadLetter({ direction: "outgoing", peer: this.peer, endpoint, message, error });
  }

  reportRefused(endpoint: string, message: unknown, error: RpcError): void {
    this.#setup.letters.deadLetter({ direction: "incoming", peer: this.peer, endpoint, message, error });
  }
}

export function unreadableReply(error: unknown): RpcError {
  const code = error instanceof RpcError ? error.code : "UNDECODABLE";
  return new RpcError(code, `The reply cannot be read: ${messageOf(error)}`, { delivery: "handled" });
}
