import { ShapeTable } from "../../codec/index.js";
import { formatAddress, parseAddress } from "../../common/address.js";
import { type ByteReader, ByteWriter } from "../../common/bytes.js";
import { ifPossible, RpcError } from "../../common/errors.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import { asHandlerError } from "../dispatch/outcomes.js";
import type { Connection } from "../remote/connection.js";
import type { Hello } from "../remote/hello.js";
import { releaseStreams, Snapshot } from "../remote/payloads.js";
import { exportRef } from "../remote/refs.js";
import type { RemoteServices } from "../remote/services.js";
import { isStream, type StreamLink, StreamMux } from "../streams/index.js";
import { portableForms } from "./errors.js";
import { Kind, readName, writeName } from "./protocol.js";

const Attachment = { sender: 0, receiver: 1, third: 2, stream: 3 } as const;
const MAX_ATTACHMENTS = 0xffff;

/**
 * Values on one native connection: a flag, the payload, and then any refs and streams.
 *
 * Those are kept out of the payload because they alone depend on the connection. A payload can so be
 * encoded before there is one, and streams can be released without decoding it.
 */
export class ValueLink implements StreamLink {
  readonly maxRecordBytes: number;
  /** Made with the first stream. */
  streams: StreamMux | undefined;
  readonly #services: RemoteServices;
  readonly #connection: Connection;
  readonly #hello: Hello;
  readonly #ourShapes: ShapeTable;
  readonly #theirShapes: ShapeTable;
  #shapesSent = 0;
  #closeReason: RpcError | undefined;

  constructor(services: RemoteServices, connection: Connection, shapes: ShapeTable, hello: Hello) {
    const { maxShapes, maxMessageBytes } = services.settings;
    this.maxRecordBytes = Math.min(maxMessageBytes, hello.maxMessageBytes);
    this.#services = services;
    this.#connection = connection;
    this.#hello = hello;
    this.#ourShapes = hello.maxShapes < maxShapes ? new ShapeTable(hello.maxShapes) : shapes;
    this.#theirShapes = new ShapeTable(maxShapes);
  }

  get isBacklogged(): boolean {
    return this.#connection.isBacklogged;
  }

  get mux(): StreamMux {
    if (!this.streams) {
      this.streams = new StreamMux(this, this.#services.settings);
      if (this.#closeReason) this.streams.close(this.#closeReason);
    }
    return this.streams;
  }

  /** Takes a value or a Snapshot. If it returns, the record must be sent. Returns the ids of any streams. */
  writeValue(writer: ByteWriter, value: unknown, replyTo?: InboxMessage): readonly number[] | undefined {
    const flagAt = writer.position;
    writer.u8(0);
    const attachments =
      value instanceof Snapshot
        ? this.#writeSnapshot(writer, value)
        : this.#services.payloads.codec.encode(writer, value, this.#ourShapes);
    let streamIds: readonly number[] | undefined;
    if (attachments) {
      writer.view.setUint8(flagAt, 1);
      streamIds = this.#writeAttachments(writer, attachments, replyTo);
    } else this.#checkSize(writer);
    if (this.#ourShapes.count > this.#shapesSent) this.#sendShapes();
    return streamIds;
  }

  /** The value's `message` keeps its attachments, so that their streams can be released if it is refused. */
  readValue(reader: ByteReader, message?: InboxMessage): unknown {
    const { codec } = this.#services.payloads;
    if (reader.u8() === 0) return codec.decode(reader, this.#theirShapes, undefined);
    const attachments: unknown[] = [];
    try {
      this.#readAttachments(reader, attachments);
      if (message) message.attachments = attachments;
      return codec.decode(reader, this.#theirShapes, attachments);
    } catch (error) {
      releaseStreams(attachments, new RpcError("UNDECODABLE", "The message with this stream cannot be read"));
      throw error;
    }
  }

  /** Passes over a value, and releases its streams. */
  discardValue(reader: ByteReader, reason: RpcError): void {
    const attachments: unknown[] = [];
    ifPossible(() => reader.u8() !== 0 && this.#readAttachments(reader, attachments));
    releaseStreams(attachments, reason);
  }

  writeThrown(writer: ByteWriter, thrown: unknown): void {
    const { payloads } = this.#services;
    const canTravel = (value: unknown): boolean =>
      ifPossible(() => payloads.snapshot(value, undefined).attachments === undefined) === true;
    for (const form of portableForms(asHandlerError(thrown), canTravel)) {
      if (this.tryWriteValue(writer, form)) return;
    }
    this.writeValue(writer, undefined);
  }

  readThrown(reader: ByteReader): unknown {
    return asHandlerError(this.readValue(reader));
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
    const writer = this.#services.payloads.borrow();
    writer.u8(Kind.stream);
    return writer;
  }

  sendRecord(writer: ByteWriter): void {
    this.#connection.activity++;
    this.#connection.client.writeOneWay(writer);
    this.dropRecord(writer);
  }

  dropRecord(writer: ByteWriter): void {
    this.#services.payloads.giveBack(writer);
  }

  hold(): void {
    this.#services.keepAlive.hold();
  }

  release(): void {
    this.#services.keepAlive.release();
  }

  close(reason: RpcError): void {
    this.#closeReason = reason;
    this.streams?.close(reason);
  }

  #writeSnapshot(writer: ByteWriter, snapshot: Snapshot): readonly unknown[] | undefined {
    const { payloads } = this.#services;
    if (snapshot.shapes !== this.#ourShapes) {
      return payloads.codec.encode(writer, payloads.restore(snapshot), this.#ourShapes);
    }
    writer.raw(snapshot.bytes);
    return snapshot.attachments;
  }

  #checkSize(writer: ByteWriter): void {
    if (writer.position <= this.maxRecordBytes) return;
    const limit = `the peer's maxMessageBytes (${this.maxRecordBytes})`;
    throw new RpcError("LIMIT_EXCEEDED", `A message of ${writer.position} bytes is larger than ${limit}`);
  }

  /** In frames of their own, which no timeout or full inbox can drop or reorder. */
  #sendShapes(): void {
    const writer = new ByteWriter(256);
    writer.u8(Kind.shapes);
    this.#ourShapes.writeDefinitions(writer, this.#shapesSent);
    this.#shapesSent = this.#ourShapes.count;
    this.#connection.client.writeOneWay(writer);
  }

  #writeAttachments(writer: ByteWriter, attachments: readonly unknown[], replyTo?: InboxMessage): number[] {
    if (attachments.length > MAX_ATTACHMENTS) {
      throw new RpcError("LIMIT_EXCEEDED", `A message may hold ${MAX_ATTACHMENTS} refs and streams at most`);
    }
    const start = writer.position;
    const offered: number[] = [];
    try {
      for (const attachment of attachments as object[]) {
        if (attachment instanceof EndpointRef) {
          this.#writeRef(writer, attachment);
        } else if (isStream(attachment)) {
          const origin = replyTo && { requestId: replyTo.idLow, abort: replyTo.abort.bind(replyTo) };
          const id = this.mux.offer(attachment, origin);
          offered.push(id);
          writer.u8(Attachment.stream);
          writer.i32(id);
        } else {
          throw new RpcError("UNENCODABLE", "A JavaObject can be sent only in the Spark dialect");
        }
      }
      writer.i32(writer.position - start);
      this.#checkSize(writer);
      return offered;
    } catch (error) {
      for (const id of offered) this.mux.withdraw(id);
      releaseStreams(attachments, error as RpcError);
      throw error;
    }
  }

  #writeRef(writer: ByteWriter, ref: EndpointRef): void {
    const owner = exportRef(this.#services, ref, this.#connection.peer);
    writer.u8(Attachment[owner]);
    writeName(writer, ref.name);
    if (owner === "third" && ref.address) writer.string(formatAddress(ref.address));
  }

  /** Leaves the reader on the payload alone. */
  #readAttachments(reader: ByteReader, attachments: unknown[]): void {
    const { position: payloadStart } = reader;
    reader.skip(reader.remaining - 4);
    const trailerEnd = reader.position;
    const trailerStart = trailerEnd - reader.u32();
    if (trailerStart < payloadStart) throw malformed();
    reader.position = trailerStart;
    reader.end = trailerEnd;
    while (reader.remaining > 0) {
      if (attachments.length === MAX_ATTACHMENTS) throw malformed();
      attachments.push(this.#readAttachment(reader));
    }
    reader.position = payloadStart;
    reader.end = trailerStart;
  }

  #readAttachment(reader: ByteReader): unknown {
    const kind = reader.u8();
    if (kind === Attachment.stream) return this.mux.accept(reader.u32());
    const name = readName(reader);
    const { outbox } = this.#connection.peer.state;
    if (kind === Attachment.sender)
      return new EndpointRef(outbox, name, this.#hello.address ?? outbox.address);
    if (kind === Attachment.receiver) return this.#services.local.ref(name);
    const address = kind === Attachment.third ? parseAddress(reader.string()) : undefined;
    if (!address) throw malformed();
    return this.#services.peers.refTo({ name, address });
  }
}

function malformed(): RpcError {
  return new RpcError("UNDECODABLE", "The message's list of refs and streams is malformed");
}
