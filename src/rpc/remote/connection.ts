import type { ByteReader, ByteWriter } from "../../common/bytes.js";
import { messageOf, RpcError } from "../../common/errors.js";
import type { Metadata } from "../../common/ref.js";
import type { PeerIdentity } from "../../transport/authenticator.js";
import type { TransportClient } from "../../transport/client.js";
import type { ChannelListener } from "../../transport/frame-handler.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { PendingAsk, ReplyReader } from "../calls/pending-ask.js";
import type { InboxMessage, MessageSource } from "../dispatch/inbox-message.js";
import type { Outbox } from "./outbox.js";
import type { RemotePeer } from "./remote-peer.js";
import type { RemoteServices } from "./services.js";

/** With this much unsent, our own messages wait in the Outbox. */
const BACKLOGGED_BYTES = 1024 * 1024;
/** With this much, so do the peer's asks, in their inboxes. */
const CONGESTED_BYTES = 8 * BACKLOGGED_BYTES;
/** This little may be only a probe or a heartbeat, which is no use of the connection. */
const PROBE_BYTES = 1024;

/** An identified RPC socket. A subclass speaks one dialect over it. */
export abstract class Connection implements ChannelListener, MessageSource, ReplyReader {
  abstract readonly dialect: "native" | "spark";
  readonly delivery = "unknown";
  readonly client: TransportClient;
  readonly peer: RemotePeer;
  /** The Outbox that sends over this connection, if one does. */
  outbox: Outbox | undefined;
  pendingAsks = 0;
  /** Goes up with each application message, either way. */
  activity = 0;
  protected readonly services: RemoteServices;
  /** The peer's messages that are queued or being handled. */
  protected inProgress = 0;
  #awaitingClear: (() => void)[] | undefined;

  constructor(services: RemoteServices, client: TransportClient, peer: RemotePeer) {
    this.services = services;
    this.client = client;
    this.peer = peer;
  }

  /** When this says no, the Outbox is flushed as soon as that may have changed. */
  abstract canWrite(target: EndpointRef): boolean;
  /** Both take a value or a Snapshot, and throw if it cannot travel. */
  abstract writeAsk(ask: PendingAsk, message: unknown, timeoutMs: number): void;
  abstract writeSend(target: EndpointRef, message: unknown, metadata: Metadata | undefined): void;
  /** Prompts the peer to send something. */
  abstract probe(): void;
  /** Shows the peer that we are alive, if the dialect has a way to. */
  abstract heartbeat(): void;
  abstract request(idHigh: number, idLow: number, body: ByteReader): void;
  abstract oneWay(body: ByteReader): void;
  abstract readReply(ask: PendingAsk, body: ByteReader): void;
  abstract readFailure(ask: PendingAsk, text: string): void;
  abstract read(message: InboxMessage): void;
  abstract reply(message: InboxMessage, value: unknown): void;
  abstract replyThrown(message: InboxMessage, error: Error): void;
  abstract refuse(message: InboxMessage, error: RpcError): void;

  get identity(): PeerIdentity | undefined {
    return this.client.identity;
  }

  get isInUse(): boolean {
    return this.pendingAsks > 0 || this.inProgress > 0 || this.client.unsentBytes > PROBE_BYTES;
  }

  /** Whether closing now might lose something that was sent. */
  get hasUndelivered(): boolean {
    return this.client.unsentBytes > 0;
  }

  get isCongested(): boolean {
    return this.client.unsentBytes > CONGESTED_BYTES && this.client.isOpen;
  }

  /** When this says yes, `drained` follows. */
  get isBacklogged(): boolean {
    if (this.client.unsentBytes < BACKLOGGED_BYTES) return false;
    this.client.wantDrain();
    return true;
  }

  whenClear(resume: () => void): void {
    this.#awaitingClear ??= [];
    this.#awaitingClear.push(resume);
    this.client.wantDrain();
  }

  /** Resolves when no reply or stream is still to be written. */
  async whenQuiet(): Promise<void> {}

  drained(): void {
    this.#resumeInboxes();
    this.outbox?.flush();
  }

  abandon(ask: PendingAsk, _reason: RpcError): void {
    this.client.removeRpc(ask.requestId);
    this.askEnded();
  }

  askEnded(): void {
    this.pendingAsks--;
    this.activity++;
  }

  finished(_message: InboxMessage): void {
    this.inProgress--;
    this.activity++;
  }

  /** Closes after what was written has gone out. */
  end(reason: RpcError): Promise<void> {
    const ended = this.client.end(reason);
    this.outbox?.detach(this, reason);
    return ended;
  }

  closed(reason: RpcError): void {
    this.#resumeInboxes();
    this.services.peers.remove(this, reason);
    this.outbox?.detach(this, reason);
  }

  protected transmitAsk(ask: PendingAsk, body: ByteWriter): void {
    ask.carrier = this;
    ask.requestId = this.client.writeRpc(body, ask);
    this.pendingAsks++;
  }

  protected reportRefused(endpoint: string, message: unknown, error: RpcError): void {
    this.services.events.deadLetter({ direction: "incoming", peer: this.peer, endpoint, message, error });
  }

  #resumeInboxes(): void {
    const waiting = this.#awaitingClear;
    this.#awaitingClear = undefined;
    for (const resume of waiting ?? []) resume();
  }
}

export function unreadableReply(error: unknown): RpcError {
  const code = error instanceof RpcError ? error.code : "UNDECODABLE";
  return new RpcError(code, `The reply cannot be read: ${messageOf(error)}`, { delivery: "handled" });
}
