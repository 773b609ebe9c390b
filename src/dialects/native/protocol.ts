import { MAX_METADATA_ENTRIES, MAX_NAME_BYTES } from "../../calls/call-options.js";
import { type ByteReader, type ByteWriter, readUtf8At } from "../../common/bytes.js";
import { RpcError } from "../../common/errors.js";
import type { Metadata } from "../../common/ref.js";

// The layout of the native dialect. docs/protocol.md describes it in full.

/** The first byte of a request or a one-way frame. A one-way frame of an unknown kind is ignored. */
export const RecordKind = {
  message: 0,
  shapes: 1,
  credit: 2,
  cancel: 3,
  ping: 4,
  heartbeat: 5,
  bounce: 6,
  stream: 7,
  goodbye: 8,
  closing: 9,
  fragment: 10,
  mark: 11,
  receipt: 12,
  borrow: 13,
  loan: 14,
  recall: 15,
  // A request of this kind is written only to a peer with the "routing" capability.
  routed: 16,
} as const;

/** What a `closing` record says. */
export const Closing = { draining: 0, offer: 1, decline: 2 } as const;

/** The first byte of a response. */
export const Outcome = { value: 0, thrown: 1, refused: 2, declined: 3 } as const;

const SHORT_NAME = 48;
const LONGEST_TIMEOUT_MS = 0xffff_ffff;

export function protocolError(problem: string): RpcError {
  return new RpcError("PROTOCOL_ERROR", `The peer broke the native protocol: ${problem}`);
}

export function writeName(writer: ByteWriter, name: string): void {
  if (writeAsciiName(writer, name)) return;
  const length = Buffer.byteLength(name);
  if (length > MAX_NAME_BYTES)
    throw new RpcError("UNENCODABLE", `An endpoint name is over ${MAX_NAME_BYTES} bytes`);
  writer.u16(length);
  const at = writer.skip(length);
  writer.bytes.write(name, at);
}

export function readName(reader: ByteReader): string {
  const length = reader.u16();
  if (length > MAX_NAME_BYTES) throw protocolError(`an endpoint name of ${length} bytes`);
  return readUtf8At(reader.bytes, reader.skip(length), reader.position);
}

/** Writes a short ASCII name with a loop, which is faster than a call into Node. Returns false for any other name. */
function writeAsciiName(writer: ByteWriter, name: string): boolean {
  const { length } = name;
  if (length > SHORT_NAME) return false;
  writer.reserve(2 + length);
  const { bytes, view, position } = writer;
  for (let i = 0; i < length; i++) {
    const char = name.charCodeAt(i);
    if (char > 0x7f) return false;
    bytes[position + 2 + i] = char;
  }
  view.setUint16(position, length);
  writer.position = position + 2 + length;
  return true;
}

/** Writes a timeout in whole milliseconds, with 0 for no limit. */
export function writeTimeout(writer: ByteWriter, timeoutMs: number): void {
  writer.i32(timeoutMs > LONGEST_TIMEOUT_MS ? 0 : Math.ceil(timeoutMs));
}

export function writeMetadata(writer: ByteWriter, metadata: Metadata | undefined): void {
  if (metadata === undefined) {
    writer.u8(0);
    return;
  }
  const entries = Object.entries(metadata);
  writer.u8(entries.length);
  for (const [key, value] of entries) {
    writer.string(key);
    writer.string(value);
  }
}

export function readMetadata(reader: ByteReader): Metadata | undefined {
  const length = reader.u8();
  if (length === 0) return undefined;
  if (length > MAX_METADATA_ENTRIES)
    throw new RpcError("LIMIT_EXCEEDED", `The message has ${length} metadata entries`);
  return Object.fromEntries(Array.from({ length }, () => [reader.string(), reader.string()]));
}
