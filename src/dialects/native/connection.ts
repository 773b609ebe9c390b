import type { Ask } from "../../calls/ask.js";
import type { EndpointAddress } from "../../common/address.js";
import type { ByteReader, ByteWriter } from "../../common/bytes.js";
import { ifPossible, RpcError, withDelivery } from "../../common/errors.js";
import type { Metadata } from "../../common/ref.js";
import { InboxMessage } from "../../dispatch/inbox-message.js";
import { PendingTable } from "../../transport/pending-table.js";
import { Connection, type ConnectionSetup, unreadableReply } from "../connection.js";
import { RepeatedPrefix } from "../repeated-prefix.js";
import { LARGEST_IN_PAGE, Snapshot } from "../snapshot.js";
import { parseFailure } from "../spark/failures.js";
import { NativeAnswers } from "./answers.js";
import { NativeClosing } from "./closing.js";
import { type CreditSetup, NativeCredit } from "./credit.js";
import { readRpcError, writeRpcError } from "./errors.js";
import { NativeFragments } from "./fragments.js";
import {
  Outcome,
  protocolError,
  RecordKind,
  readMetadata,
  readName,
  writeMetadata,
  writeName,
  writeTimeout,
} from "./protocol.js";
import { readRouted, writeRouted } from "./routed.js";
import { SentMessage } from "./sent.js";
import { releaseIfUnread } from "./streams/sources.js";
import { FLAG_BYTES, MAX_ATTACHMENT_BYTES, NativeValues, type ValuesSetup } from "./values.js";

export interface NativeSetup extends ConnectionSetup, ValuesSetup, CreditSetup {
  readonly limits: ValuesSetup["limits"];
}

/** A connection between two flintwire envs. */
export class NativeConnection extends Connection {
  readonly dialect = "native";
  override readonly hasRouting: boolean;
  readonly #isThread: boolean;
  readonly #values: NativeValues;
  readonly #answers: NativeAnswers;
  readonly #credit: NativeCredit;
  readonly #fragments: NativeFragments | undefined;
  readonly #closing: NativeClosing;
  readonly #names = new RepeatedPrefix(readName);
  /** The peer's asks that could still be cancelled, by request id. */
  readonly #unanswered = new PendingTable<InboxMessage>();
  #isClosed = false;

  constructor(setup: NativeSetup) {
    const { client, limits, theirLimits } = setup;
    const isThread = setup.handles !== undefined;
    const fragments = isThread
      ? undefined
      : new NativeFragments(client, limits.maxMessageBytes, theirLimits.maxMessageBytes);
    super(setup, fragments);
    this.hasRouting = theirLimits.capabilities?.includes("routing") ?? true;
    this.#isThread = isThread;
    this.#fragments = fragments;
    this.#values = new NativeValues(setup, this, fragments?.window);
    this.#answers = new NativeAnswers(this, this.#values, setup.payloads);
    this.#credit = new NativeCredit(setup, this, fragments?.window);
    this.#closing = new NativeClosing(this, this.#credit);
  }

  override get isInUse(): boolean {
    const hasOpenWork = (this.#values.streams?.open ?? 0) > 0 || this.fragmentProgress !== undefined;
    return super.isInUse || this.#credit.outgoing.isInUse || hasOpenWork;
  }

  override get fragmentProgress(): number | undefined {
    return this.#fragments?.arriving.progress;
  }

  canWrite(endpoint: string): boolean {
    const credit = this.#credit;
    if (this.goodbye.state !== "open" || !credit.outgoing.allows(endpoint)) return false;
    return endpoint === credit.justLent || this.takeTurn(endpoint);
  }

  writeAsk(
    { name }: EndpointAddress,
    message: unknown,
    metadata: Metadata | undefined,
    ask: Ask,
    timeoutMs: number,
  ): Snapshot | undefined {
    const routed = this.hasRouting ? ask.routed : undefined;
    const writer = this.#startMessage(name, routed ? RecordKind.routed : RecordKind.message);
    try {
      if (routed) writeRouted(writer, routed);
      writeTimeout(writer, timeoutMs);
      writeMetadata(writer, metadata);
      const attachments = this.#writePayload(writer, name, message, routed?.isSend === true);
      if (attachments instanceof Snapshot) return attachments;
      const attached = this.#values.finishValue(writer, attachments);
      this.#credit.outgoing.spend(name, writer.position + (attached?.handleBytes ?? 0), undefined);
      this.transmitAsk(name, ask, writer);
      if (routed?.isSend && attached?.streamIds.length)
        this.#values.mux.trackSent(attached.streamIds, routed.streamLost.bind(routed));
      return undefined;
    } finally {
      this.payloads.giveBack(writer);
    }
  }

  writeSend(
    { name }: EndpointAddress,
    message: unknown,
    metadata: Metadata | undefined,
  ): Snapshot | undefined {
    const writer = this.#startMessage(name, RecordKind.message);
    try {
      writeMetadata(writer, metadata);
      const start = writer.position + FLAG_BYTES;
      const attachments = this.#writePayload(writer, name, message, true);
      if (attachments instanceof Snapshot) return attachments;
      const end = writer.position;
      const attached = this.#values.finishValue(writer, attachments);
      const size = writer.position + (attached?.handleBytes ?? 0);
      let sent: SentMessage;
      // On a connection to a thread, the env's thread reports lost sends, so no copy is kept here.
      if (typeof message !== "object" || message instanceof Snapshot || this.#isThread) {
        sent = new SentMessage(name, this.#isThread ? undefined : message);
        this.transmitSend(name, writer, sent);
      } else if (!attachments && size <= LARGEST_IN_PAGE) {
        sent = new SentMessage(name, Snapshot.from(writer, start, undefined, this.#values.shapes));
        this.transmitSend(name, writer, sent);
      } else {
        const body = writer.take();
        sent = new SentMessage(
          name,
          Snapshot.of(body.subarray(start, end), attachments, this.#values.shapes),
        );
        this.transmitter.transmitShared(name, body, sent);
      }
      this.#credit.outgoing.spend(name, size, sent);
      if (attached?.streamIds.length) {
        this.#values.mux.trackSent(attached.streamIds, (reason) => this.#lose(sent, reason));
      }
      this.activity++;
      return undefined;
    } finally {
      this.payloads.giveBack(writer);
    }
  }

  readReply(ask: Ask, body: ByteReader): void {
    const values = this.#values;
    try {
      const outcome = body.u8();
      if (outcome === Outcome.declined && ask.routed) ask.routed.wasDeclined = true;
      if (outcome === Outcome.value) ask.resolve(values.readNow(body));
      else if (outcome === Outcome.thrown) ask.reject(values.readThrown(body));
      else ask.reject(readRpcError(body, () => values.readNow(body)));
    } catch (error) {
      ask.reject(unreadableReply(error));
    }
  }

  readFailure(ask: Ask, text: string): void {
    ask.reject(parseFailure(text));
  }

  override abandon(ask: Ask, reason: RpcError): void {
    // Keep waiting for a thread's late reply, because objects sent beside it must still be taken.
    if (!this.#isThread) super.abandon(ask, reason);
    const record = this.payloads.startRecord(RecordKind.cancel);
    record.i32(ask.requestId);
    record.u8(reason.code === "TIMEOUT" ? 1 : 0);
    if (this.#isThread) writeRpcError(record, reason, this.#values.maxRecordBytes);
    if (ask.serial === 0 && ask.target) this.transmitter.transmitBehind(ask.target.name, record);
    else this.client.writeOneWay(record);
    this.payloads.giveBack(record);
  }

  probe(): void {
    this.#signal(RecordKind.ping);
  }

  heartbeat(): void {
    this.#signal(RecordKind.heartbeat);
  }

  request(idHigh: number, idLow: number, body: ByteReader): void {
    const size = body.remaining;
    const kind = body.u8();
    if (kind !== RecordKind.message && kind !== RecordKind.routed)
      throw protocolError("a request of an unknown kind");
    const name = this.#names.read(body);
    const message =
      kind === RecordKind.routed ? readRouted(this, name, body) : new InboxMessage(this, name, "ask");
    message.idHigh = idHigh;
    message.idLow = idLow;
    message.timeoutMs = body.u32();
    this.#post(message, body, size);
    // A send is handled even if its sender leaves.
    if (message.finished || !message.wantsReply) return;
    // If the peer reuses an open ask's id, abort the earlier ask, since nothing could cancel it afterwards.
    this.#unanswered.set(idLow, message)?.abort(protocolError("two open asks with one id"));
  }

  oneWay(body: ByteReader): void {
    const size = body.remaining;
    const kind = body.u8();
    if (kind === RecordKind.message)
      this.#post(new InboxMessage(this, this.#names.read(body), "send"), body, size);
    else this.#receiveControl(kind, body);
  }

  read(message: InboxMessage): void {
    const body = message.takeBody();
    if (!body) return;
    message.metadata = readMetadata(body);
    message.content = this.#values.readValue(body, message.attachments, message);
  }

  reply(message: InboxMessage, value: unknown): void {
    this.#answers.reply(message, value);
  }

  replyThrown(message: InboxMessage, error: Error): void {
    this.#answers.replyThrown(message, error);
  }

  handlerThrew(message: InboxMessage): void {
    message.attachments?.forEach(releaseIfUnread);
  }

  detached(message: InboxMessage): void {
    this.#answers.acknowledge(message);
  }

  refuse(message: InboxMessage, error: RpcError): void {
    this.#answers.refuse(message, error, this.#isClosed);
  }

  override finished(message: InboxMessage): void {
    super.finished(message);
    if (!message.wantsReply) this.#answers.acknowledge(message);
    const unanswered = this.#unanswered;
    if (unanswered.size > 0 && unanswered.get(message.idLow) === message) unanswered.take(message.idLow);
  }

  override async whenQuiet(graceMs: number): Promise<void> {
    await this.#values.streams?.whenIdle(graceMs);
  }

  /** Resolves when none of our streams is left, whether or not it is being read. */
  async whenStreamsEnd(): Promise<void> {
    await this.#values.streams?.whenNoneOffered();
  }

  get offersStreams(): boolean {
    return this.#values.streams?.offersAny === true;
  }

  override announceDrain(): void {
    this.#closing.announceDrain();
  }

  override closeUnused(reason: RpcError): void {
    this.#closing.closeUnused(reason);
  }

  override end(reason: RpcError): Promise<void> {
    return this.#closing.end(reason);
  }

  override closed(reason: RpcError): void {
    this.#isClosed = true;
    this.#credit.incoming.close();
    this.#fragments?.arriving.clear();
    this.#values.close(reason);
    super.closed(reason);
    this.#credit.outgoing.close((sent) => this.#lose(sent, reason));
    const uncertain = withDelivery(reason, "unknown");
    for (const message of this.#unanswered.values()) message.abort(uncertain);
  }

  /** Encodes a message. Returns its refs and streams, or an encoded copy of it (a Snapshot) if it has to wait. */
  #writePayload(
    writer: ByteWriter,
    endpoint: string,
    message: unknown,
    isSend: boolean,
  ): readonly object[] | Snapshot | undefined {
    const start = writer.position + FLAG_BYTES;
    // A Snapshot is checked before it is copied into the frame, since it may have to go on waiting.
    if (message instanceof Snapshot) {
      if (!this.#mayGo(endpoint, start + message.size, message.attachments, isSend)) return message;
    }
    const attachments = this.#values.writePayload(writer, message);
    if (this.#mayGo(endpoint, writer.position, attachments, isSend)) return attachments;
    return Snapshot.from(writer, start, attachments, this.#values.shapes);
  }

  #mayGo(
    endpoint: string,
    size: number,
    attachments: readonly object[] | undefined,
    isSend: boolean,
  ): boolean {
    const { maxRecordBytes } = this.#values;
    // An oversized message does not wait for credit, so that writing it fails at once.
    if (size > maxRecordBytes || this.#isThread) return true;
    if (!attachments) return this.#credit.outgoing.covers(endpoint, size, isSend);
    if (isSend && !this.#values.hasRoomForStreams(endpoint, attachments)) return false;
    const mostBytes = Math.min(size + attachments.length * MAX_ATTACHMENT_BYTES, maxRecordBytes);
    return this.#credit.outgoing.covers(endpoint, mostBytes, isSend);
  }

  #lose(sent: SentMessage, reason: RpcError): void {
    if (sent.isReported) return;
    sent.isReported = true;
    // While the connection is open, an unwritten message will still be written, so its delivery is unknown.
    const error = withDelivery(reason, this.#isClosed ? this.deliveryOf(sent) : "unknown");
    this.reportLost(sent.endpoint, sent.content, error);
  }

  #post(message: InboxMessage, body: ByteReader, size: number): void {
    const { incoming } = this.#credit;
    const handles = this.#values.takeHandles();
    message.attachments = handles?.values;
    const account = incoming.charge(message.endpoint, size + (handles?.byteCount ?? 0));
    // Our own threads write at once, and take credit only as a sign to slow down.
    if (!this.#isThread && incoming.isOverdrawn(account)) throw protocolError("a message beyond its credit");
    if (this.goodbye.accept()) {
      const refusal = this.#answers.refusedSequences?.refusalFor(message);
      const backlog = refusal ? void this.turnAway(message, body, refusal) : this.deliver(message, body);
      incoming.admitted(account, backlog, this, message.wantsReply);
      return;
    }
    this.turnAway(message, body, this.client.closeReason as RpcError);
    // Return the credit now, or the sender would report this refused send as a dead letter twice.
    incoming.payAll();
  }

  #receiveControl(kind: number, record: ByteReader): void {
    switch (kind) {
      case RecordKind.stream:
        this.activity++;
        this.#values.mux.receive(record);
        break;
      case RecordKind.shapes:
        this.#values.readShapes(record);
        break;
      case RecordKind.cancel:
        this.#receiveCancel(record);
        break;
      case RecordKind.ping:
        if (this.transmitter.hasRoom) this.heartbeat();
        break;
      case RecordKind.bounce:
        this.#receiveBounce(record);
        break;
      case RecordKind.goodbye:
        this.#closing.receiveGoodbye(record);
        break;
      case RecordKind.closing:
        this.#closing.receiveNotice(record.u8());
        break;
      case RecordKind.fragment:
        this.#fragments?.receive(record);
        break;
      case RecordKind.mark:
        this.#fragments?.receiveMark();
        break;
      case RecordKind.receipt:
        this.#fragments?.receiveReceipt();
        this.transmitter.scheduler.run();
        break;
      default:
        this.#credit.receive(kind, record);
    }
  }

  #receiveCancel(record: ByteReader): void {
    const requestId = record.i32();
    const [code, what] =
      record.u8() === 1 ? (["TIMEOUT", "timed out"] as const) : (["ABORTED", "aborted"] as const);
    const reason = this.#isThread
      ? readRpcError(record)
      : new RpcError(code, `The caller ${what}`, { delivery: "unknown" });
    this.#values.streams?.abandon(requestId);
    this.#unanswered.get(requestId)?.abort(reason);
  }

  #receiveBounce(record: ByteReader): void {
    const endpoint = readName(record);
    const error = readRpcError(record);
    const message = ifPossible(() => this.#values.readNow(record));
    this.reportLost(endpoint, message, error);
  }

  #startMessage(endpoint: string, kind: number): ByteWriter {
    const writer = this.payloads.startRecord(kind);
    writeName(writer, endpoint);
    return writer;
  }

  #signal(kind: number): void {
    const record = this.payloads.startRecord(kind);
    this.client.writeOneWay(record);
    this.payloads.giveBack(record);
  }
}
