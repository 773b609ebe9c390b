import { RpcError } from "./errors.js";

// Both cursors expose their fields, so that a codec's inner loop can work on them directly.

const NO_BYTES = Buffer.alloc(0);
const INITIAL_CAPACITY = 16 * 1024;
const KEPT_CAPACITY = 4 * 1024 * 1024;
/** Up to this length a loop is quicker than a call into Node. */
const SHORT_COPY = 160;
/** From this size, handing memory on costs less than copying it. */
const LARGE_BYTES = 64 * 1024;

export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** A Buffer over the same memory. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

interface Utf8Methods {
  utf8Write(this: Buffer, text: string, start: number, room: number): number;
  utf8Slice(this: Buffer, start: number, end: number): string;
}

// Node does not document these two, in which `write` and `toString` end. They skip the sorting out of arguments,
// which is much of what a short text costs.
const { utf8Write, utf8Slice } = Buffer.prototype as Utf8Methods;

/** Writes as much of `text` as fits in `room` bytes, and returns how many it took. */
export function writeUtf8At(bytes: Buffer, text: string, start: number, room: number): number {
  return utf8Write.call(bytes, text, start, room);
}

export function readUtf8At(bytes: Buffer, start: number, end: number): string {
  return utf8Slice.call(bytes, start, end);
}

/** Reads big-endian values from `bytes`, between `position` and `end`. */
export class ByteReader {
  bytes: Buffer;
  view: DataView;
  position = 0;
  end: number;
  /** Whether this reader alone has `bytes`, and they will not change, so that they may be kept without a copy. */
  isOwned = false;

  static owning(bytes: Uint8Array): ByteReader {
    const reader = new ByteReader(bytes);
    reader.isOwned = true;
    return reader;
  }

  constructor(bytes: Uint8Array = NO_BYTES) {
    this.bytes = asBuffer(bytes);
    this.view = viewOf(bytes);
    this.end = bytes.length;
  }

  get remaining(): number {
    return this.end - this.position;
  }

  /** Moves past `count` bytes, and returns where they start. */
  skip(count: number): number {
    const start = this.position;
    if (!(count >= 0 && count <= this.end - start)) throw truncated(count, this.end - start);
    this.position = start + count;
    return start;
  }

  u8(): number {
    return this.view.getUint8(this.skip(1));
  }

  u16(): number {
    return this.view.getUint16(this.skip(2));
  }

  i32(): number {
    return this.view.getInt32(this.skip(4));
  }

  u32(): number {
    return this.view.getUint32(this.skip(4));
  }

  i64(): bigint {
    return this.view.getBigInt64(this.skip(8));
  }

  /** The next `count` bytes, not copied. */
  slice(count: number): Buffer {
    return this.bytes.subarray(this.skip(count), this.position);
  }

  /** The next `count` bytes, safe to keep. They are copied unless they are nearly all of an owned buffer. */
  copy(count: number): Buffer {
    const bytes = this.slice(count);
    return this.isOwned && count * 8 > this.bytes.length * 7 ? bytes : Buffer.from(bytes);
  }

  /** An i32 length, then UTF-8. */
  string(): string {
    return readUtf8At(this.bytes, this.skip(this.i32()), this.position);
  }
}

function truncated(wanted: number, left: number): RpcError {
  return new RpcError("UNDECODABLE", `The data claims ${wanted} more bytes, but ${left} are left`);
}

/** Writes big-endian values. `bytes` and `view` are replaced as it grows; positions stay valid. */
export class ByteWriter {
  bytes: Buffer;
  view: DataView;
  position = 0;
  /** Growing past this many bytes is refused. */
  readonly maxBytes: number;

  constructor(capacity: number = INITIAL_CAPACITY, maxBytes: number = Number.POSITIVE_INFINITY) {
    this.bytes = Buffer.allocUnsafeSlow(Math.min(capacity, maxBytes));
    this.view = viewOf(this.bytes);
    this.maxBytes = maxBytes;
  }

  /** Makes room for `count` more bytes. */
  reserve(count: number): void {
    if (this.position + count > this.bytes.length) this.#grow(this.position + count);
  }

  /** Reserves and moves past `count` bytes, and returns where they start. */
  skip(count: number): number {
    const start = this.position;
    const end = start + count;
    if (end > this.bytes.length) this.#grow(end);
    this.position = end;
    return start;
  }

  u8(value: number): void {
    const at = this.position;
    if (at >= this.bytes.length) this.#grow(at + 1);
    this.position = at + 1;
    this.bytes[at] = value;
  }

  u16(value: number): void {
    const at = this.skip(2);
    this.view.setUint16(at, value);
  }

  /** Writes a 32-bit integer, signed or unsigned. */
  i32(value: number): void {
    const at = this.skip(4);
    this.view.setInt32(at, value);
  }

  i64(value: bigint): void {
    const at = this.skip(8);
    this.view.setBigInt64(at, value);
  }

  raw(bytes: Uint8Array): void {
    const at = this.skip(bytes.length);
    this.bytes.set(bytes, at);
  }

  /** Copies a range of another cursor's bytes. */
  range(source: ByteReader | ByteWriter, start: number, end: number): void {
    const length = end - start;
    const at = this.skip(length);
    if (length > SHORT_COPY) {
      source.bytes.copy(this.bytes, at, start, end);
      return;
    }
    const from = source.view;
    const to = this.view;
    if (length < 8) {
      for (let i = 0; i < length; i++) to.setUint8(at + i, from.getUint8(start + i));
      return;
    }
    // The last step overlaps the one before, so that no bytes are left over.
    const last = length - 8;
    for (let i = 0; ; i += 8) {
      const offset = Math.min(i, last);
      to.setInt32(at + offset, from.getInt32(start + offset, true), true);
      to.setInt32(at + offset + 4, from.getInt32(start + offset + 4, true), true);
      if (i >= last) return;
    }
  }

  /** An i32 length, then UTF-8. */
  string(text: string): void {
    const length = Buffer.byteLength(text);
    this.i32(length);
    const at = this.skip(length);
    writeUtf8At(this.bytes, text, at, length);
  }

  /** A copy of what was written. */
  toBuffer(): Buffer {
    return Buffer.from(this.bytes.subarray(0, this.position));
  }

  /** What was written, to keep. A large message takes the writer's memory, so call `reset` next. */
  take(): Buffer {
    const { bytes, position } = this;
    if (position < LARGE_BYTES || position * 2 < bytes.length) return this.toBuffer();
    this.position = 0;
    this.#replace(INITIAL_CAPACITY);
    return bytes.subarray(0, position);
  }

  /** Starts again, and lets go of the memory that an unusually large message needed. */
  reset(): void {
    this.position = 0;
    if (this.bytes.length > KEPT_CAPACITY) this.#replace(INITIAL_CAPACITY);
  }

  /** Trades memory with `other`, which moves a large message without copying it. Positions stay. */
  swapBytes(other: ByteWriter): void {
    const mine = this.bytes;
    this.#adopt(other.bytes);
    other.#adopt(mine);
  }

  #adopt(bytes: Buffer): void {
    this.bytes = bytes.length > this.maxBytes ? bytes.subarray(0, this.maxBytes) : bytes;
    this.view = viewOf(this.bytes);
  }

  #grow(needed: number): void {
    if (needed > this.maxBytes) {
      throw new RpcError("LIMIT_EXCEEDED", `The message is larger than maxMessageBytes (${this.maxBytes})`);
    }
    this.#replace(Math.min(Math.max(needed + 256, this.bytes.length * 2), this.maxBytes));
  }

  #replace(capacity: number): void {
    const bytes = Buffer.allocUnsafeSlow(capacity);
    this.bytes.copy(bytes, 0, 0, this.position);
    this.bytes = bytes;
    this.view = viewOf(bytes);
  }
}
