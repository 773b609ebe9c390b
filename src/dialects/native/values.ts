import { EndpointRef } from "../../calls/endpoint-ref.js";
import { ShapeTable } from "../../codec/index.js";
import { formatAddress, parseAddress } from "../../common/address.js";
import { type ByteReader, ByteWriter } from "../../common/bytes.js";
import { inScope } from "../../common/call-scope.js";
import { systemClock } from "../../common/clock.js";
import { ifPossible, RpcError } from "../../common/errors.js";
import { queueMicrotask } from "../../common/event-loop.js";
import type { KeepAlive } from "../../common/keep-alive.js";
import { LIMITS, type Limits } from "../../common/limits.js";
import { readerLeft } from "../../common/reply-streams.js";
import type { InboxMessage } from "../../dispatch/inbox-message.js";
import { asHandlerError } from "../../dispatch/outcomes.js";
import type { LinkWindow } from "../../flow/link-window.js";
import { type Growth, StreamWindows } from "../../flow/stream-window.js";
import { FrameType } from "../../wire/frames.js";
import type { Connection } from "../connection.js";
import { type Payloads, releaseStreams } from "../payloads.js";
import type { RefResolver } from "../refs.js";
import { Snapshot } from "../snapshot.js";
import { LaneKind } from "../transmitter.js";
import { portableForms } from "./errors.js";
import type { HandleExchange, Handles } from "./handles.js";
import type { Capability } from "./hello.js";
import { RecordKind, readName, writeName } from "./protocol.js";
import type { Attached, StreamConnection, StreamLimits } from "./streams/delegate.js";
import { StreamMux } from "./streams/mux.js";
import { isStream } from "./streams/sources.js";

type SizeLimits = Pick<Limits, "maxShapes" | "maxMessageBytes">;

export interface ValuesSetup {
  readonly payloads: Payloads;
  readonly keepAlive: KeepAlive;
  readonly limits: SizeLimits & StreamLimits & Pick<Limits, "streamWindowBytes">;
  /** The peer's limits. `capabilities` is absent if the peer is in this process, and so has them all. */
  readonly theirLimits: SizeLimits & { readonly capabilities?: readonly Capability[] };
  /** The env's table of object shapes (field lists, each sent as a number) that queued messages were encoded with. */
  readonly shapes: ShapeTable;
  /** Converts refs for the peer. A connection to a thread has `handles` instead, which pass refs beside the bytes. */
  readonly refs?: RefResolver;
  readonly handles?: HandleExchange;
  /** What the windows of the env's streams may grow by. Absent if all have one fixed size. */
  readonly streamBudget?: Growth["budget"] | undefined;
}

const Attachment = { sender: 0, receiver: 1, third: 2, stream: 3, handle: 4 } as const;
const MAX_ATTACHMENTS = 0xffff;
/** The default `maxOpenStreams` of a peer without the "many-streams" capability. */
const FEW_STREAMS = 1024;
/** The size of the flag before a payload, which says whether attachments follow. */
export const FLAG_BYTES = 1;
/** More than any one attachment takes: a ref with the longest name and address. */
export const MAX_ATTACHMENT_BYTES = 2048;

/**
 * Writes and reads values on one native connection: a flag, the payload, and then any refs and streams.
 *
 * Refs and streams are kept out of the payload because they alone depend on the connection. A payload can so be encoded
 * before a connection exists, and streams can be released without decoding the payload.
 */
export class NativeValues implements StreamConnection {
  readonly maxRecordBytes: number;
  /** The connection's streams. This is undefined until the first stream is sent or received. */
  streams: StreamMux | undefined;
  readonly shapes: ShapeTable;
  readonly windows: StreamWindows;
  readonly #setup: ValuesSetup;
  readonly #connection: Connection;
  readonly #theirShapes: ShapeTable;
  /** The endpoints whose next send waits for other streams to close. */
  #awaitingStreams: Set<string> | undefined;
  /** The shared values that have been encoded since the last microtask. */
  #shared: Map<object, Snapshot> | undefined;
  #shapesSent = 0;
  #closeReason: RpcError | undefined;

  constructor(setup: ValuesSetup, connection: Connection, link: LinkWindow | undefined) {
    const { limits, theirLimits, streamBudget: budget } = setup;
    const growth = budget && link && { clock: systemClock, link, budget };
    this.windows = new StreamWindows(limits.streamWindowBytes, !budget, growth);
    this.maxRecordBytes = Math.min(limits.maxMessageBytes, theirLimits.maxMessageBytes);
    this.#setup = setup;
    this.#connection = connection;
    this.shapes =
      theirLimits.maxShapes < limits.maxShapes ? new ShapeTable(theirLimits.maxShapes) : setup.shapes;
    this.#theirShapes = new ShapeTable(limits.maxShapes);
  }

  get mux(): StreamMux {
    if (!this.streams) {
      this.streams = new StreamMux(this, streamLimitsOf(this.#setup));
      if (this.#closeReason) this.streams.close(this.#closeReason);
    }
    return this.streams;
  }

  /** Encodes a value or a Snapshot. Unless this throws, the caller must send the record. */
  writeValue(writer: ByteWriter, value: unknown, replyTo?: InboxMessage): Attached | undefined {
    return this.finishValue(writer, this.writePayload(writer, value), replyTo);
  }

  writeShared(writer: ByteWriter, value: object): Attached | undefined {
    return this.writeValue(writer, this.#shared?.get(value) ?? this.#share(value));
  }

  /** The first half of `writeValue`, after which the record may still be dropped. Returns the refs and streams. */
  writePayload(writer: ByteWriter, value: unknown): readonly object[] | undefined {
    const flagAt = writer.position;
    writer.u8(0);
    const attachments =
      value instanceof Snapshot
        ? this.#writeSnapshot(writer, value)
        : this.#setup.payloads.codec.encode(writer, value, this.shapes);
    if (attachments) writer.view.setUint8(flagAt, 1);
    return attachments;
  }

  finishValue(
    writer: ByteWriter,
    attachments: readonly object[] | undefined,
    replyTo?: InboxMessage,
  ): Attached | undefined {
    const attached = attachments && this.#writeAttachments(writer, attachments, replyTo);
    if (!attached) this.#checkSize(writer);
    if (this.shapes.count > this.#shapesSent) this.#sendShapes();
    return attached;
  }

  /** Whether a send's streams can be opened now. If not, the outbox is flushed once they can. */
  hasRoomForStreams(endpoint: string, attachments: readonly object[]): boolean {
    if (!this.streams?.mustWaitToOffer(attachments.filter(isStream).length)) return true;
    this.#awaitingStreams ??= new Set();
    this.#awaitingStreams.add(endpoint);
    return false;
  }

  /** Resumes the sends that wait for a stream to close, in a microtask, since another write may be under way. */
  streamClosed(): void {
    if (this.#awaitingStreams?.size) queueMicrotask(() => this.#resumeSends());
  }

  takeHandles(): Handles | undefined {
    return this.#setup.handles?.take();
  }

  /** Reads a value as its frame arrives. */
  readNow(reader: ByteReader): unknown {
    return this.readValue(reader, this.takeHandles()?.values);
  }

  /** Decodes a value. Its attachments are noted on `message`, so that a refusal can release their streams. */
  readValue(reader: ByteReader, handles: readonly object[] | undefined, message?: InboxMessage): unknown {
    const { codec } = this.#setup.payloads;
    if (reader.u8() === 0) return codec.decode(reader, this.#theirShapes, undefined);
    const attachments: object[] = [];
    try {
      this.#readAttachments(reader, handles, attachments);
      if (message) message.attachments = attachments;
      return codec.decode(reader, this.#theirShapes, attachments);
    } catch (error) {
      releaseStreams(attachments, new RpcError("UNDECODABLE", "The message with this stream cannot be read"));
      throw error;
    }
  }

  /** Passes over a value, and releases its streams. */
  discardValue(reader: ByteReader, handles: readonly object[] | undefined, reason: RpcError): void {
    const attachments: object[] = [];
    ifPossible(() => reader.u8() !== 0 && this.#readAttachments(reader, handles, attachments));
    releaseStreams(attachments, reason);
  }

  releaseStreamsIn(value: unknown): void {
    const snapshot = ifPossible(() => this.#setup.payloads.snapshot(value, undefined));
    releaseStreams(snapshot?.attachments, readerLeft());
  }

  writeThrown(writer: ByteWriter, thrown: unknown): void {
    const canTravel = (value: unknown): boolean => this.#setup.payloads.isPlain(value);
    for (const form of portableForms(asHandlerError(thrown), canTravel)) {
      if (this.tryWriteValue(writer, form)) return;
    }
    this.writeValue(writer, undefined);
  }

  readThrown(reader: ByteReader): unknown {
    return asHandlerError(this.readNow(reader));
  }

  tryWriteValue(writer: ByteWriter, value: unknown): boolean {
    const start = writer.position;
    try {
      this.writeValue(writer, value);
      return true;
    } catch {
      writer.position = start;
      return false;
    }
  }

  readShapes(reader: ByteReader): void {
    this.#theirShapes.readDefinitions(reader);
  }

  startRecord(): ByteWriter {
    return this.#setup.payloads.startRecord(RecordKind.stream);
  }

  sendRecord(writer: ByteWriter, producedId?: number): void {
    const { client, transmitter } = this.#connection;
    this.#connection.activity++;
    if (producedId === undefined) client.writeOneWay(writer);
    // Closing drops the queued items, so send no more after that, or the stream would end with a hole.
    else if (client.isOpen)
      transmitter.transmit(LaneKind.stream, producedId, FrameType.OneWayMessage, 0, 0, writer);
    this.dropRecord(writer);
  }

  waitingBytes(id: number): number {
    const { scheduler } = this.#connection.transmitter;
    return scheduler.waitingBytes && (scheduler.waitingIn(id) ?? 0);
  }

  whenWritten(id: number): Promise<void> {
    return new Promise((resolve) => this.#connection.transmitter.scheduler.awaitTurn(id, resolve));
  }

  dropRecord(writer: ByteWriter): void {
    this.#setup.payloads.giveBack(writer);
  }

  hold(): void {
    this.#setup.keepAlive.hold();
  }

  release(): void {
    this.#setup.keepAlive.release();
  }

  close(reason: RpcError): void {
    this.#closeReason = reason;
    this.streams?.close(reason);
  }

  /** Resumes waiting sends until no more streams can be opened, so the cost does not grow with how many wait. */
  #resumeSends(): void {
    const waiting = this.#awaitingStreams ?? new Set();
    // An endpoint that must go on waiting is added to the set again, so the loop is bounded by this count.
    let left = waiting.size;
    for (const endpoint of waiting) {
      if (left-- === 0 || this.mux.mustWaitToOffer(1)) return;
      waiting.delete(endpoint);
      this.#connection.outbox?.flush(endpoint);
    }
  }

  #share(value: object): Snapshot {
    const snapshot = this.#setup.payloads.snapshot(value, this.shapes);
    if (!this.#shared) {
      this.#shared = new Map();
      queueMicrotask(() => {
        this.#shared = undefined;
      });
    }
    this.#shared.set(value, snapshot);
    return snapshot;
  }

  #writeSnapshot(writer: ByteWriter, snapshot: Snapshot): readonly object[] | undefined {
    const { payloads } = this.#setup;
    if (snapshot.shapes !== this.shapes) {
      return payloads.codec.encode(writer, payloads.restore(snapshot), this.shapes);
    }
    snapshot.writeTo(writer);
    return snapshot.attachments;
  }

  #checkSize(writer: ByteWriter): void {
    if (writer.position <= this.maxRecordBytes) return;
    const limit = `the peer's maxMessageBytes (${this.maxRecordBytes})`;
    throw new RpcError("LIMIT_EXCEEDED", `A message of ${writer.position} bytes is larger than ${limit}`);
  }

  /** Sends new object shapes (lists of field names) in their own frame, which no timeout or full inbox can drop. */
  #sendShapes(): void {
    const writer = new ByteWriter(256);
    writer.u8(RecordKind.shapes);
    this.shapes.writeDefinitions(writer, this.#shapesSent);
    this.#shapesSent = this.shapes.count;
    this.#connection.client.writeOneWay(writer);
  }

  #writeAttachments(writer: ByteWriter, attachments: readonly object[], replyTo?: InboxMessage): Attached {
    if (attachments.length > MAX_ATTACHMENTS) {
      throw new RpcError("LIMIT_EXCEEDED", `A message may hold ${MAX_ATTACHMENTS} refs and streams at most`);
    }
    const { refs, handles } = this.#setup;
    const start = writer.position;
    const streamIds: number[] = [];
    const beside: object[] = [];
    try {
      for (const attachment of attachments) {
        if (isStream(attachment)) {
          const origin = replyTo && {
            requestId: replyTo.idLow,
            abort: replyTo.abort.bind(replyTo),
            keeper: replyTo.streamKeeper,
            gate: replyTo.gate,
          };
          const id = inScope(replyTo?.scope, () => this.mux.offer(attachment, origin));
          streamIds.push(id);
          writer.u8(Attachment.stream);
          writer.i32(id);
        } else if (handles) {
          writer.u8(Attachment.handle);
          writer.u16(beside.push(attachment) - 1);
        } else if (refs && attachment instanceof EndpointRef) {
          writeRef(writer, attachment, refs);
        } else {
          throw new RpcError("UNENCODABLE", "A JavaObject can be sent only in the Spark dialect");
        }
      }
      writer.i32(writer.position - start);
      this.#checkSize(writer);
      return { streamIds, handleBytes: beside.length > 0 ? handles?.send(beside) : undefined };
    } catch (error) {
      for (const id of streamIds) this.mux.withdraw(id);
      releaseStreams(attachments, error as RpcError);
      throw error;
    }
  }

  /** Reads a value's refs and streams, and narrows the reader to the payload. */
  #readAttachments(reader: ByteReader, handles: readonly object[] | undefined, attachments: object[]): void {
    const { position: payloadStart } = reader;
    reader.skip(reader.remaining - 4);
    const trailerEnd = reader.position;
    const trailerStart = trailerEnd - reader.u32();
    if (trailerStart < payloadStart) throw malformed();
    reader.position = trailerStart;
    reader.end = trailerEnd;
    while (reader.remaining > 0) {
      if (attachments.length === MAX_ATTACHMENTS) throw malformed();
      attachments.push(this.#readAttachment(reader, handles));
    }
    reader.position = payloadStart;
    reader.end = trailerStart;
  }

  #readAttachment(reader: ByteReader, handles: readonly object[] | undefined): object {
    const kind = reader.u8();
    if (kind === Attachment.stream) return this.mux.accept(reader.u32());
    if (kind === Attachment.handle) {
      const handle = handles?.[reader.u16()];
      if (!handle) throw malformed();
      return handle;
    }
    const { refs } = this.#setup;
    if (!refs || kind > Attachment.third) throw malformed();
    const name = readName(reader);
    if (kind === Attachment.sender) return refs.ofPeer(name);
    if (kind === Attachment.receiver) return refs.local(name);
    const address = parseAddress(reader.string());
    if (!address) throw malformed();
    return refs.at(name, address);
  }
}

/** The stream limits for this peer. An older peer takes fewer streams, so sends must wait rather than be refused. */
function streamLimitsOf({ limits, theirLimits }: ValuesSetup): StreamLimits {
  const takesMany = theirLimits.capabilities?.includes("many-streams") ?? true;
  const isDefault = limits.maxOpenStreams === LIMITS.maxOpenStreams[0];
  return takesMany || !isDefault ? limits : { ...limits, maxOpenStreams: FEW_STREAMS };
}

function writeRef(writer: ByteWriter, ref: EndpointRef, refs: RefResolver): void {
  const home = refs.export(ref);
  writer.u8(Attachment[home]);
  writeName(writer, ref.name);
  if (home === "third" && ref.address) writer.string(formatAddress(ref.address));
}

function malformed(): RpcError {
  return new RpcError("UNDECODABLE", "The message's list of refs and streams is malformed");
}
