import type { ByteReader, ByteWriter } from "../../../common/bytes.js";
import { ERROR_CODES, RpcError, type RpcErrorCode } from "../../../common/errors.js";
import { printable } from "../../../common/text.js";
import type { StreamConnection } from "./delegate.js";

// The bytes of stream records, and the costs that both ends count alike. See docs/protocol.md.

export const StreamKind = {
  // The kinds of record that a stream's reader sends.
  START: 0,
  CREDIT: 1,
  CANCEL: 2,
  // The kinds of record that a stream's producer sends.
  ITEM: 3,
  ITEM_WITH_STREAMS: 4,
  BUFFER: 5,
  UINT8_ARRAY: 6,
  MORE: 7,
  END: 8,
  THROWN: 9,
  FAILED: 10,
} as const;

/** The size of a stream record's header: its kind, and the stream's id. */
export const HEAD_BYTES = 5;

/** The extra credit that each item costs, so that a window bounds memory even for tiny items. */
const ITEM_SURCHARGE = 256;
/** The extra credit for an item with streams in it, so that a producer cannot open too many ahead of its reader. */
const NESTING_SURCHARGE = 32 * 1024;
/** The longest failure text, chosen to fit the smallest record that a connection may allow. */
const LONGEST_FAILURE_TEXT = 300;

export function costOf(kind: number, byteCount: number): number {
  return byteCount + (kind === StreamKind.ITEM_WITH_STREAMS ? NESTING_SURCHARGE : ITEM_SURCHARGE);
}

export function startRecord(connection: StreamConnection, kind: number, id: number): ByteWriter {
  const writer = connection.startRecord();
  writer.u8(kind);
  writer.i32(id);
  return writer;
}

export function sendSignal(connection: StreamConnection, kind: number, id: number, credit?: number): void {
  const writer = startRecord(connection, kind, id);
  if (credit !== undefined) writer.i32(credit);
  connection.sendRecord(writer, kind > StreamKind.CANCEL ? id : undefined);
}

export function sendFailure(connection: StreamConnection, id: number, { code, message }: RpcError): void {
  const writer = startRecord(connection, StreamKind.FAILED, id);
  writer.string(code);
  writer.string(message.slice(0, LONGEST_FAILURE_TEXT));
  connection.sendRecord(writer, id);
}

export function readFailure(body: ByteReader): RpcError {
  const sent = body.string();
  const code = ERROR_CODES.find((known) => known === sent) ?? "STREAM_FAILED";
  return streamError(code, printable(body.string()));
}

/** Makes a stream's error. Its delivery is "unknown", since the message may have been handled, so nobody retries. */
export function streamError(code: RpcErrorCode, message: string): RpcError {
  return new RpcError(code, message, { delivery: "unknown" });
}

export function neverRead(timeoutMs: number): RpcError {
  return streamError(
    "TIMEOUT",
    `The stream was released: nobody began to read it within unreadStreamTimeoutMs (${timeoutMs})`,
  );
}

export function chunkTooLarge(byteCount: number, maxBytes: number): RpcError {
  return streamError(
    "LIMIT_EXCEEDED",
    `A stream item of ${byteCount} bytes is larger than maxMessageBytes (${maxBytes})`,
  );
}

export function violation(problem: string): RpcError {
  return streamError("PROTOCOL_ERROR", `Bad stream record: ${problem}`);
}
