import { constants, isAscii } from "node:buffer";
import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";

// Java's modified UTF-8 encodes each UTF-16 unit alone, and NUL as two bytes.

export const MAX_UTF_BYTES = 0xffff;
/** Up to these lengths a loop is quicker than a call into Node. */
const SHORT_READ = 12;
const SHORT_WRITE = 64;
const SHORT_SCAN = 256;

/** Reads a u16 byte count, then modified UTF-8. */
export function readUtf(reader: ByteReader): string {
  return readUtfBytes(reader, reader.u16());
}

/** Writes a u16 byte count, then modified UTF-8. */
export function writeUtf(writer: ByteWriter, text: string): void {
  if (writeShortAscii(writer, text)) return;
  const length = utfLength(text);
  if (length > MAX_UTF_BYTES) {
    throw new RpcError(
      "UNENCODABLE",
      `A name takes ${length} bytes, but a JVM reads ${MAX_UTF_BYTES} at most`,
    );
  }
  writer.u16(length);
  writeUtfBytes(writer, text, length);
}

export function readUtfBytes(reader: ByteReader, length: number): string {
  const start = reader.skip(length);
  const { bytes, position: end } = reader;
  if (length > constants.MAX_STRING_LENGTH) {
    throw new RpcError("LIMIT_EXCEEDED", `A string of ${length} bytes is longer than Node allows`);
  }
  if (!onlyAscii(reader, start, end)) return decodeUnits(bytes, start, end);
  if (length > SHORT_READ) return bytes.toString("latin1", start, end);
  let text = "";
  for (let at = start; at < end; at++) text += String.fromCharCode(bytes[at] as number);
  return text;
}

function onlyAscii({ bytes, view }: ByteReader, start: number, end: number): boolean {
  if (end - start > SHORT_SCAN) return isAscii(bytes.subarray(start, end));
  let bits = 0;
  let at = start;
  for (; at + 4 <= end; at += 4) bits |= view.getInt32(at, true);
  for (; at < end; at++) bits |= view.getUint8(at);
  return (bits & 0x80808080) === 0;
}

function decodeUnits(bytes: Buffer, start: number, end: number): string {
  const units = Buffer.allocUnsafe(2 * (end - start));
  let size = 0;
  for (let at = start; at < end; ) {
    let unit = bytes[at++] as number;
    if (unit >= 0x80) {
      if (unit < 0xc0 || unit >= 0xf0) throw malformed();
      let following = unit < 0xe0 ? 1 : 2;
      for (unit &= 0x1f; following > 0; following--) {
        const next = at < end ? (bytes[at++] as number) : 0;
        if ((next & 0xc0) !== 0x80) throw malformed();
        unit = (unit << 6) | (next & 0x3f);
      }
    }
    units[size++] = unit;
    units[size++] = unit >> 8;
  }
  return units.toString("utf16le", 0, size);
}

function malformed(): RpcError {
  return new RpcError("UNDECODABLE", "A string is not valid modified UTF-8");
}

/** Writes the count and the text in one pass. For any other text it writes nothing and returns false. */
export function writeShortAscii(writer: ByteWriter, text: string): boolean {
  const length = text.length;
  if (length > SHORT_WRITE) return false;
  writer.reserve(2 + length);
  const { bytes, position } = writer;
  for (let i = 0; i < length; i++) {
    const unit = text.charCodeAt(i);
    if (unit === 0 || unit >= 0x80) return false;
    bytes[position + 2 + i] = unit;
  }
  bytes[position] = 0;
  bytes[position + 1] = length;
  writer.position = position + 2 + length;
  return true;
}

export function utfLength(text: string): number {
  let length = text.length;
  if (Buffer.byteLength(text) === length && !text.includes("\0")) return length;
  for (let i = 0; i < text.length; i++) {
    const unit = text.charCodeAt(i);
    if (unit >= 0x800) length += 2;
    else if (unit >= 0x80 || unit === 0) length += 1;
  }
  return length;
}

/** `length` is the text's `utfLength`. */
export function writeUtfBytes(writer: ByteWriter, text: string, length: number): void {
  let at = writer.skip(length);
  const { bytes } = writer;
  if (length === text.length) {
    bytes.write(text, at, "latin1");
    return;
  }
  for (let i = 0; i < text.length; i++) {
    const unit = text.charCodeAt(i);
    if (unit > 0 && unit < 0x80) {
      bytes[at++] = unit;
      continue;
    }
    if (unit < 0x800) {
      bytes[at++] = 0xc0 | (unit >> 6);
    } else {
      bytes[at++] = 0xe0 | (unit >> 12);
      bytes[at++] = 0x80 | ((unit >> 6) & 0x3f);
    }
    bytes[at++] = 0x80 | (unit & 0x3f);
  }
}
