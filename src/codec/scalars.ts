import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { BIN8, EXT8, Extension, FIXEXT1, FLOAT64, INT16, INT32, INT64, malformed, UINT8 } from "./format.js";

/** Every kind of binary data but Buffer. The index is on the wire. */
export const BINARY_KINDS = [
  ArrayBuffer,
  DataView,
  Uint8Array,
  Uint8ClampedArray,
  Int8Array,
  Uint16Array,
  Int16Array,
  Uint32Array,
  Int32Array,
  Float32Array,
  Float64Array,
  BigUint64Array,
  BigInt64Array,
] as const;

/** `first8` is the first byte of the form with an 8-bit length; the 16 and 32-bit forms follow it. */
function writeLength(writer: ByteWriter, first8: number, length: number): void {
  if (length <= 0xff) {
    writer.u16((first8 << 8) | length);
  } else if (length <= 0xffff) {
    writer.u8(first8 + 1);
    writer.u16(length);
  } else {
    writer.u8(first8 + 2);
    writer.i32(length);
  }
}

/** The head of an array or a map. */
export function writeCount(writer: ByteWriter, fix: number, first16: number, count: number): void {
  if (count < 16) {
    writer.u8(fix | count);
  } else if (count <= 0xffff) {
    writer.u8(first16);
    writer.u16(count);
  } else {
    writer.u8(first16 + 1);
    writer.i32(count);
  }
}

export function writeExtensionHead(writer: ByteWriter, type: number, length: number): void {
  const log2 = 31 - Math.clz32(length);
  if (length <= 16 && length === 1 << log2) writer.u8(FIXEXT1 + log2);
  else writeLength(writer, EXT8, length);
  writer.u8(type);
}

export function writeNumber(writer: ByteWriter, value: number): void {
  if ((value | 0) !== value || Object.is(value, -0)) {
    const at = writer.skip(9);
    writer.view.setUint8(at, FLOAT64);
    writer.view.setFloat64(at + 1, value);
  } else if (value >= -32 && value < 0x80) {
    writer.u8(value);
  } else if (value > 0 && value <= 0xff) {
    writer.u16((UINT8 << 8) | value);
  } else if (value >= -0x8000 && value < 0x8000) {
    const at = writer.skip(3);
    writer.view.setUint8(at, INT16);
    writer.view.setInt16(at + 1, value);
  } else {
    const at = writer.skip(5);
    writer.view.setUint8(at, INT32);
    writer.view.setInt32(at + 1, value);
  }
}

export function writeBigInt(writer: ByteWriter, value: bigint): void {
  if (BigInt.asIntN(64, value) === value) {
    writer.u8(INT64);
    writer.i64(value);
    return;
  }
  // Hexadecimal is the one conversion of a bigint that takes linear time.
  const digits = (value < 0n ? -value : value).toString(16);
  const magnitude = Buffer.from(digits.length % 2 === 0 ? digits : `0${digits}`, "hex");
  writeExtensionHead(writer, Extension.BIGINT, 1 + magnitude.length);
  writer.u8(value < 0n ? 1 : 0);
  writer.raw(magnitude);
}

export function readBigInt(reader: ByteReader, length: number): bigint {
  const sign = reader.u8();
  if (length < 2 || sign > 1) throw malformed("a bigint needs a sign of 0 or 1, and digits");
  const magnitude = BigInt(`0x${reader.slice(length - 1).toString("hex")}`);
  return sign === 1 ? -magnitude : magnitude;
}

export function writeDate(writer: ByteWriter, date: Date): void {
  const time = date.getTime();
  writeExtensionHead(writer, Extension.DATE, 8);
  const at = writer.skip(8);
  writer.view.setFloat64(at, time);
}

export function writeBinary(writer: ByteWriter, value: ArrayBuffer | ArrayBufferView): void {
  if (Buffer.isBuffer(value)) {
    writeLength(writer, BIN8, value.length);
    writer.raw(value);
    return;
  }
  // By name, because a value from another realm is no instance of our classes.
  const name = (value as Uint8Array)[Symbol.toStringTag];
  const kind = BINARY_KINDS.findIndex((candidate) => candidate.name === name);
  if (kind < 0) throw new TypeError(`an instance of ${name} cannot travel`);
  const bytes = ArrayBuffer.isView(value)
    ? new Uint8Array(value.buffer, value.byteOffset, value.byteLength)
    : new Uint8Array(value);
  writeExtensionHead(writer, Extension.BINARY, 1 + bytes.length);
  writer.u8(kind);
  writer.raw(bytes);
}

export function readBinary(reader: ByteReader, length: number): ArrayBuffer | ArrayBufferView {
  const kind = BINARY_KINDS[reader.u8()];
  if (!kind) throw malformed("unknown kind of binary data");
  const { buffer } = new Uint8Array(reader.slice(length - 1));
  return kind === ArrayBuffer ? buffer : new (kind as new (buffer: ArrayBuffer) => ArrayBufferView)(buffer);
}
