import type { ByteReader, ByteWriter } from "../../../common/bytes.js";
import type { RpcError } from "../../../common/errors.js";
import type { StreamGate } from "../../../common/reply-streams.js";
import type { StreamKeeper } from "../../../dispatch/inbox-message.js";
import type { StreamWindows } from "../../../flow/stream-window.js";
import type { Handles } from "../handles.js";

/** What went with a value beside its payload. */
export interface Attached {
  readonly streamIds: readonly number[];
  /** The size of the buffers sent to a thread outside the encoded value. Undefined if nothing was sent that way. */
  readonly handleBytes: number | undefined;
}

export interface StreamLimits {
  /** The most streams that may be open on one connection, in each direction. */
  readonly maxOpenStreams: number;
  readonly unreadStreamTimeoutMs: number;
}

/** What streams need from a native connection. */
export interface StreamConnection {
  /** Lends a writer that already holds the kind byte of a stream record. */
  startRecord(): ByteWriter;
  /** Sends the record and takes the writer back. A producer gives its stream's id, and its records take turns. */
  sendRecord(writer: ByteWriter, producedId?: number): void;
  dropRecord(writer: ByteWriter): void;
  /** Encodes a value, which must come last in its record. */
  writeValue(writer: ByteWriter, value: unknown): Attached | undefined;
  /** Like `writeValue`, for a value that many streams send at once. It is encoded only for the first. */
  writeShared(writer: ByteWriter, value: object): Attached | undefined;
  /** Takes the objects that a thread sent beside the arriving record, for a value that may be decoded later. */
  takeHandles?(): Handles | undefined;
  readValue(reader: ByteReader, handles: readonly object[] | undefined): unknown;
  /** Releases the streams inside an item that will never be sent. */
  releaseStreamsIn(value: unknown): void;
  writeThrown(writer: ByteWriter, thrown: unknown): void;
  readThrown(reader: ByteReader): unknown;
  readonly maxRecordBytes: number;
  /** How many of a stream's bytes wait to be written. */
  waitingBytes(id: number): number;
  /** Resolves when the stream's waiting bytes have been written, or the connection has closed. */
  whenWritten(id: number): Promise<void>;
  readonly windows: StreamWindows;
  /** Called when a stream that we produce has closed. */
  streamClosed?(): void;
  /** Keeps the process open, until `release`. */
  hold(): void;
  release(): void;
}

/** The ask whose reply holds a stream. */
export interface StreamOrigin {
  readonly requestId: number;
  /** Fires the signal of the handler that replied. */
  abort(reason: RpcError): void;
  readonly keeper: StreamKeeper | undefined;
  readonly gate: StreamGate | undefined;
}

/** Either end of a stream. */
export interface StreamEnd {
  /** Gives the stream up, and tells the other end. */
  release(reason: RpcError): void;
}

/** What the streams of one connection share. */
export interface StreamDelegate {
  readonly connection: StreamConnection;
  readonly limits: StreamLimits;
  /** Decodes an item that nobody will see, and releases the streams in it. */
  discard(decode: () => void): void;
  started(): void;
  stopped(): void;
}
