import type { ByteReader, ByteWriter } from "../../common/bytes.js";
import { ifPossible, RpcError, withDelivery } from "../../common/errors.js";
import type { Metadata } from "../../common/ref.js";
import type { TransportClient } from "../../transport/client.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { PendingAsk } from "../calls/pending-ask.js";
import { type InboxMessage, OneWayMessage, RpcMessage } from "../dispatch/inbox-message.js";
import { Connection, unreadableReply } from "../remote/connection.js";
import type { Hello } from "../remote/hello.js";
import { reportLostSend, StreamedSend } from "../remote/lost-send.js";
import type { Outbox } from "../remote/outbox.js";
import { releaseStreams } from "../remote/payloads.js";
import type { RemotePeer } from "../remote/remote-peer.js";
import { RepeatedPrefix } from "../remote/repeated-prefix.js";
import type { RemoteServices } from "../remote/services.js";
import { parseFailure } from "../spark-dialect/failures.js";
import { readRpcError, writeRpcError } from "./errors.js";
import {
  Kind,
  Outcome,
  protocolError,
  readMetadata,
  readName,
  writeMetadata,
  writeName,
  writeTimeout,
} from "./protocol.js";
import { ReceiveCredit } from "./receive-credit.js";
import { AN_ASK, SendCredit } from "./send-credit.js";
import { ValueLink } from "./value-link.js";

/** A connection between two flintwire envs. */
export class NativeConnection extends Connection {
  readonly dialect = "native";
  readonly hello: Hello;
  readonly #values: ValueLink;
  readonly #sendCredit: SendCredit;
  readonly #receiveCredit: ReceiveCredit;
  readonly #names = new RepeatedPrefix(readName);
  /** The peer's asks that could still be cancelled, by request id. */
  #unanswered = new Map<number, InboxMessage>();
  #streamsGoFirst = false;

  constructor(
    services: RemoteServices,
    client: TransportClient,
    peer: RemotePeer,
    outbox: Outbox,
    hello: Hello,
  ) {
    super(services, client, peer);
    this.hello = hello;
    this.#values = new ValueLink(services, this, outbox.shapes, hello);
    this.#sendCredit = new SendCredit(hello.window, services.keepAlive);
    this.#receiveCredit = new ReceiveCredit(client, services.dispatcher.capacity.window);
  }

  override get isInUse(): boolean {
    return super.isInUse || this.#sendCredit.hasUnconfirmedSends || (this.#values.streams?.open ?? 0) > 0;
  }

  override get hasUndelivered(): boolean {
    return super.hasUndelivered || this.#sendCredit.hasUnconfirmedSends;
  }

  canWrite(target: EndpointRef): boolean {
    return this.#sendCredit.allows(target) && !this.isBacklogged;
  }

  writeAsk(ask: PendingAsk, message: unknown, timeoutMs: number): void {
    const writer = this.#startMessage(ask.target);
    try {
      writeTimeout(writer, timeoutMs);
      writeMetadata(writer, ask.metadata);
      this.#values.writeValue(writer, message);
      this.#sendCredit.spend(ask.target, writer.position, AN_ASK);
      this.transmitAsk(ask, writer);
    } finally {
      this.services.payloads.giveBack(writer);
    }
  }

  writeSend(target: EndpointRef, message: unknown, metadata: Metadata | undefined): void {
    const writer = this.#startMessage(target);
    try {
      writeMetadata(writer, metadata);
      const streamIds = this.#values.writeValue(writer, message);
      const sent = streamIds?.length ? this.#oweStreams(streamIds, target.name, message) : message;
      this.#sendCredit.spend(target, writer.position, sent);
      this.client.writeOneWay(writer);
      this.activity++;
    } finally {
      this.services.payloads.giveBack(writer);
    }
  }

  readReply(ask: PendingAsk, body: ByteReader): void {
    const values = this.#values;
    try {
      const outcome = body.u8();
      if (outcome === Outcome.value) ask.resolve(values.readValue(body));
      else if (outcome === Outcome.thrown) ask.reject(values.readThrown(body));
      else ask.reject(readRpcError(body, () => values.readValue(body)));
    } catch (error) {
      ask.reject(unreadableReply(error));
    }
  }

  readFailure(ask: PendingAsk, text: string): void {
    ask.reject(parseFailure(text));
  }

  override abandon(ask: PendingAsk, reason: RpcError): void {
    super.abandon(ask, reason);
    this.#control(Kind.cancel, (record) => {
      record.i32(ask.requestId);
      record.u8(reason.code === "TIMEOUT" ? 1 : 0);
    });
  }

  probe(): void {
    this.#control(Kind.ping);
  }

  heartbeat(): void {
    this.#control(Kind.heartbeat);
  }

  request(idHigh: number, idLow: number, body: ByteReader): void {
    const size = body.remaining;
    if (body.u8() !== Kind.message) throw protocolError("a request of an unknown kind");
    const message = new RpcMessage(this, this.#names.read(body));
    message.idHigh = idHigh;
    message.idLow = idLow;
    message.timeoutMs = body.u32();
    this.#post(message, body, size);
    if (message.finished) return;
    // Nothing could cancel an earlier ask with this id any more, not even the loss of its caller.
    this.#unanswered.get(idLow)?.abort(protocolError("two open asks with one id"));
    this.#unanswered.set(idLow, message);
  }

  oneWay(body: ByteReader): void {
    const size = body.remaining;
    const kind = body.u8();
    if (kind === Kind.message) this.#post(new OneWayMessage(this, this.#names.read(body)), body, size);
    else this.#receiveControl(kind, body);
  }

  read(message: InboxMessage): void {
    const body = message.takeBody();
    if (!body) return;
    message.metadata = readMetadata(body);
    message.content = this.#values.readValue(body, message);
  }

  reply(message: InboxMessage, value: unknown): void {
    const writer = this.#start(Outcome.value);
    try {
      this.#values.writeValue(writer, value, message);
      this.client.writeResponse(message.idHigh, message.idLow, writer);
    } finally {
      this.services.payloads.giveBack(writer);
    }
    // The asker may have left while the handler ran, and will never read a stream in this reply.
    if (message.abortReason) this.#values.streams?.abandon(message.idLow);
  }

  replyThrown(message: InboxMessage, error: Error): void {
    this.#respond(message, Outcome.thrown, (writer) => this.#values.writeThrown(writer, error));
  }

  refuse(message: InboxMessage, error: RpcError): void {
    if (message.wantsReply) {
      const body = message.takeBody();
      if (body) {
        ifPossible(() => readMetadata(body));
        this.#values.discardValue(body, error);
      }
      this.#respond(message, Outcome.refused, (writer) => this.#writeRefusal(writer, error, error.cause));
    } else {
      ifPossible(() => this.read(message));
      this.reportRefused(message.endpoint, message.content, error);
      this.#control(Kind.bounce, (record) => {
        writeName(record, message.endpoint);
        this.#writeRefusal(record, error, message.attachments ? undefined : message.content);
      });
    }
    if (error.delivery === "not-handled") releaseStreams(message.attachments, error);
  }

  override finished(message: InboxMessage): void {
    super.finished(message);
    const unanswered = this.#unanswered;
    if (unanswered.size === 0 || unanswered.get(message.idLow) !== message) return;
    unanswered.delete(message.idLow);
    // An old Map makes each new table in old space, where it keeps finished messages from being collected young.
    if (unanswered.size === 0) this.#unanswered = new Map();
  }

  override async whenQuiet(): Promise<void> {
    await this.#values.streams?.whenIdle();
  }

  override drained(): void {
    const { streams } = this.#values;
    streams?.drained();
    // Streams wake by promise, and would always find the socket refilled by a busy Outbox.
    this.#streamsGoFirst = !this.#streamsGoFirst;
    if (this.#streamsGoFirst && streams?.open) setImmediate(() => super.drained());
    else super.drained();
  }

  override end(reason: RpcError): Promise<void> {
    this.#receiveCredit.payAll();
    this.#control(Kind.goodbye, (record) => record.u8(reason.code === "CONNECTION_IDLE" ? 1 : 0));
    return super.end(reason);
  }

  override closed(reason: RpcError): void {
    const uncertain = withDelivery(reason, "unknown");
    this.#receiveCredit.close();
    this.#values.close(reason);
    super.closed(reason);
    this.#sendCredit.close((endpoint, sent) => {
      if (sent instanceof StreamedSend) sent.lose(uncertain);
      else reportLostSend(this.services, this.peer, endpoint, sent, uncertain);
    });
    for (const message of this.#unanswered.values()) message.abort(uncertain);
  }

  #oweStreams(ids: readonly number[], endpoint: string, message: unknown): StreamedSend {
    const send = new StreamedSend((error) =>
      reportLostSend(this.services, this.peer, endpoint, message, error),
    );
    this.#values.mux.owe(ids, (reason) => send.lose(withDelivery(reason, "unknown")));
    return send;
  }

  #post(message: InboxMessage, body: ByteReader, size: number): void {
    const account = this.#receiveCredit.charge(message.endpoint, size);
    message.hold(body);
    this.inProgress++;
    const { dispatcher, peers } = this.services;
    const inbox = dispatcher.post(message, peers.creditedLimit, account.inbox);
    this.#receiveCredit.admitted(account, inbox, message);
  }

  #receiveControl(kind: number, record: ByteReader): void {
    switch (kind) {
      case Kind.stream:
        this.activity++;
        this.#values.mux.receive(record);
        break;
      case Kind.credit:
        this.#sendCredit.receive(record);
        this.outbox?.flush();
        break;
      case Kind.shapes:
        this.#values.readShapes(record);
        break;
      case Kind.cancel:
        this.#receiveCancel(record.i32(), record.u8() === 1);
        break;
      case Kind.ping:
        if (!this.isBacklogged) this.heartbeat();
        break;
      case Kind.bounce:
        this.#receiveBounce(record);
        break;
      case Kind.goodbye:
        this.#receiveGoodbye(record.u8() === 1);
        break;
    }
  }

  #receiveCancel(requestId: number, timedOut: boolean): void {
    this.#values.streams?.abandon(requestId);
    const [code, what] = timedOut ? (["TIMEOUT", "timed out"] as const) : (["ABORTED", "aborted"] as const);
    this.#unanswered.get(requestId)?.abort(new RpcError(code, `The caller ${what}`, { delivery: "unknown" }));
  }

  #receiveBounce(record: ByteReader): void {
    const endpoint = readName(record);
    const error = readRpcError(record);
    const message = ifPossible(() => this.#values.readValue(record));
    reportLostSend(this.services, this.peer, endpoint, message, error);
  }

  #receiveGoodbye(wasIdle: boolean): void {
    this.#receiveCredit.payAll();
    const reason = wasIdle
      ? new RpcError("CONNECTION_IDLE", `Peer ${this.peer.id} closed the connection because it was idle`)
      : new RpcError("CONNECTION_CLOSED", `Peer ${this.peer.id} shut down`);
    void super.end(reason);
  }

  #writeRefusal(writer: ByteWriter, error: RpcError, detail: unknown): void {
    writeRpcError(writer, error, this.#values.maxRecordBytes);
    if (!this.#values.tryWriteValue(writer, detail)) this.#values.writeValue(writer, undefined);
  }

  #start(firstByte: number): ByteWriter {
    const writer = this.services.payloads.borrow();
    writer.u8(firstByte);
    return writer;
  }

  #startMessage(target: EndpointRef): ByteWriter {
    const writer = this.#start(Kind.message);
    writeName(writer, target.name);
    return writer;
  }

  #respond(message: InboxMessage, outcome: number, write: (writer: ByteWriter) => void): void {
    const writer = this.#start(outcome);
    write(writer);
    this.client.writeResponse(message.idHigh, message.idLow, writer);
    this.services.payloads.giveBack(writer);
  }

  /** A record too large for the smallest maxMessageBytes, such as the bounce of a long name, is left out. */
  #control(kind: number, write?: (record: ByteWriter) => void): void {
    const record = this.#start(kind);
    ifPossible(() => {
      write?.(record);
      this.client.writeOneWay(record);
    });
    this.services.payloads.giveBack(record);
  }
}
