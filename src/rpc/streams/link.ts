import type { ByteReader, ByteWriter } from "../../common/bytes.js";
import type { RpcError } from "../../common/errors.js";

export interface StreamLimits {
  /** Per connection and direction. */
  readonly maxOpenStreams: number;
  /** The credit that a reader grants each stream. */
  readonly streamWindowBytes: number;
  readonly unreadStreamTimeoutMs: number;
}

/** What streams need from a native connection. */
export interface StreamLink {
  /** Lends a writer that already holds the kind byte of a stream record. */
  startRecord(): ByteWriter;
  /** Sends the record, unless the connection has closed, and takes the writer back. */
  sendRecord(writer: ByteWriter): void;
  dropRecord(writer: ByteWriter): void;
  /** The value must come last in its record. */
  writeValue(writer: ByteWriter, value: unknown): void;
  readValue(reader: ByteReader): unknown;
  writeThrown(writer: ByteWriter, thrown: unknown): void;
  readThrown(reader: ByteReader): unknown;
  readonly maxRecordBytes: number;
  /** The socket has much unsent. The connection calls `StreamMux.drained` when that is over. */
  readonly isBacklogged: boolean;
  /** Keeps the process open, until `release`. */
  hold(): void;
  release(): void;
}

/** The ask whose reply holds a stream. */
export interface StreamOrigin {
  readonly requestId: number;
  /** Fires the signal of the handler that replied. */
  abort(reason: RpcError): void;
}

/** Either end of a stream. */
export interface StreamEnd {
  /** Gives the stream up, and tells the other end. */
  release(reason: RpcError): void;
}

/** What the streams of one connection share. */
export interface StreamHost {
  readonly link: StreamLink;
  readonly limits: StreamLimits;
  whenDrained(): Promise<void>;
  /** Runs an encode or a decode, and returns the streams that it came across. */
  streamsIn(action: () => void): readonly StreamEnd[];
  /** The same for an item that nobody will see, whose streams are released. */
  discard(action: () => void): void;
  started(): void;
  stopped(): void;
}
