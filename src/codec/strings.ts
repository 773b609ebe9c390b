import { type ByteReader, type ByteWriter, readUtf8At, writeUtf8At } from "../common/bytes.js";
import { Extension, FIXSTR, malformed, STR8, STR16, STR32 } from "./format.js";
import { writeExtensionHead } from "./scalars.js";

/** Up to this length a loop is quicker than a call into Node. It is also the most that a fixstr holds. */
const SHORT = 31;
const MAX_BYTES_PER_CHAR = 3;
const LONGEST_HEAD = 5;
const RECENT_BITS = 10;
const WORDS_IN_SLOT = (SHORT + 1) / 4;
/** Multiplying by this mixes every bit of a hash into its top bits. */
const GOLDEN_RATIO = 0x9e3779b1;

/** Short strings seen lately, by hash. Keys, message types and states repeat, and then cost no allocation. */
const recent: string[] = new Array(2 ** RECENT_BITS).fill("");
/** The bytes of each of those strings. Words compare several times as fast as characters. */
const recentWords = new Int32Array(2 ** RECENT_BITS * WORDS_IN_SLOT);

export function writeString(writer: ByteWriter, text: string): void {
  if (text.length > SHORT || !writeShortAscii(writer, text)) writeUtf8(writer, text);
}

function writeShortAscii(writer: ByteWriter, text: string): boolean {
  const { length } = text;
  writer.reserve(1 + length);
  const { bytes, position } = writer;
  let bits = 0;
  for (let i = 0; i < length; i++) {
    const char = text.charCodeAt(i);
    bits |= char;
    bytes[position + 1 + i] = char;
  }
  if (bits > 0x7f) return false;
  bytes[position] = FIXSTR | length;
  writer.position = position + 1 + length;
  return true;
}

function writeUtf8(writer: ByteWriter, text: string): void {
  const start = writer.position;
  // With room for the worst case, the text need not be measured first.
  const worstCase = text.length * MAX_BYTES_PER_CHAR;
  const room = start + LONGEST_HEAD + worstCase <= writer.bytes.length ? worstCase : Buffer.byteLength(text);
  const head = room <= 0xff ? 2 : room <= 0xffff ? 3 : LONGEST_HEAD;
  writer.reserve(head + room);
  const { bytes, view } = writer;
  const length = writeUtf8At(bytes, text, start + head, room);
  if (length !== text.length && !text.isWellFormed()) {
    writeUtf16(writer, text);
    return;
  }
  bytes[start] = head === 2 ? STR8 : head === 3 ? STR16 : STR32;
  if (head === 2) view.setUint8(start + 1, length);
  else if (head === 3) view.setUint16(start + 1, length);
  else view.setUint32(start + 1, length);
  writer.position = start + head + length;
}

/** UTF-8 cannot hold a lone surrogate. */
function writeUtf16(writer: ByteWriter, text: string): void {
  writeExtensionHead(writer, Extension.UTF16, text.length * 2);
  const at = writer.skip(text.length * 2);
  writer.bytes.write(text, at, text.length * 2, "utf16le");
}

export function readUtf16(reader: ByteReader, length: number): string {
  if (length % 2 !== 0) throw malformed("a UTF-16 string has an odd length");
  return reader.bytes.toString("utf16le", reader.skip(length), reader.position);
}

export function readShortString(reader: ByteReader, length: number): string {
  const start = reader.skip(length);
  const { view } = reader;
  const words = length >> 2;
  // The tail has the length in its top byte, and below that the bytes that fill no word.
  let tail = 0;
  for (let i = words * 4; i < length; i++) tail = (tail << 8) | view.getUint8(start + i);
  tail |= length << 24;
  let hash = Math.imul(tail, GOLDEN_RATIO);
  for (let i = 0; i < words; i++) hash = Math.imul(hash ^ view.getInt32(start + i * 4, true), GOLDEN_RATIO);
  const slot = hash >>> (32 - RECENT_BITS);
  const at = slot * WORDS_IN_SLOT;
  let difference = (recentWords[at] as number) ^ tail;
  for (let i = 0; i < words; i++)
    difference |= (recentWords[at + 1 + i] as number) ^ view.getInt32(start + i * 4, true);
  return difference === 0 ? (recent[slot] as string) : remember(reader, start, slot, tail);
}

function remember(
  { bytes, view, position: end }: ByteReader,
  start: number,
  slot: number,
  tail: number,
): string {
  const text = decodeUtf8(bytes, start, end);
  let at = slot * WORDS_IN_SLOT;
  recent[slot] = text;
  recentWords[at] = tail;
  for (let i = start; i + 4 <= end; i += 4) recentWords[++at] = view.getInt32(i, true);
  return text;
}

export function readString(reader: ByteReader, length: number): string {
  return decodeUtf8(reader.bytes, reader.skip(length), reader.position);
}

function decodeUtf8(bytes: Buffer, start: number, end: number): string {
  const text = readUtf8At(bytes, start, end);
  // Node puts U+FFFD for a bad sequence, so only a text with that character needs the check.
  if (
    text.includes("\ufffd") &&
    !process.getBuiltinModule("node:buffer").isUtf8(bytes.subarray(start, end))
  ) {
    throw malformed("a string is not UTF-8");
  }
  return text;
}
