import { ByteReader, type ByteWriter, viewOf } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";
import { foreignProtocol } from "./foreign-protocol.js";
import { LENGTH_BYTES } from "./frames.js";
import { WriterPool } from "./writer-pool.js";

export interface FrameSink {
  /** Takes one frame. The reader starts after the type byte, and is valid only during the call. */
  frame(type: number, frame: ByteReader): void;
  /** A piece of the body that `expectBody` announced. It is part of the pushed chunk, not a copy. */
  body(piece: Buffer, isLast: boolean): void;
}

const NOTHING = new ByteReader();
const partialFrames = new WriterPool(1024, 16 * 1024 * 1024);

/**
 * Cuts a byte stream into frames. A frame within one chunk is read in place. Any other is gathered in a pooled
 * buffer, which grows with the bytes that arrive and not with the length that the peer claims.
 */
export class FrameDecoder {
  readonly #sink: FrameSink;
  readonly #maxFrameBytes: number;
  readonly #reader = new ByteReader();
  #partial: ByteWriter | undefined;
  #bodyBytesLeft = 0;
  #hasSeenFrame = false;
  #stopped = false;

  constructor(sink: FrameSink, maxFrameBytes: number) {
    this.#sink = sink;
    this.#maxFrameBytes = maxFrameBytes;
  }

  get isMidFrame(): boolean {
    return this.#partial !== undefined;
  }

  /** Decodes a chunk, and returns the bytes used: all, unless `stop` was called. After a throw, drop the decoder. */
  push(chunk: Buffer): number {
    const view = viewOf(chunk);
    const end = chunk.length;
    let at = 0;
    while (at < end && !this.#stopped) {
      if (this.#bodyBytesLeft > 0) {
        at = this.#passBody(chunk, at);
        continue;
      }
      const startsHere = this.#partial === undefined && end - at >= LENGTH_BYTES;
      const length = startsHere ? this.#lengthAt(chunk, view, at) : 0;
      if (startsHere && length <= end - at) {
        this.#deliver(chunk, view, at, length);
        at += length;
      } else {
        at = this.#gather(chunk, at);
      }
    }
    // Drop the reference to the chunk, so that an idle connection does not keep it in memory.
    this.#reader.bytes = NOTHING.bytes;
    this.#reader.view = NOTHING.view;
    return at;
  }

  /** Called from `frame`: the next `byteCount` bytes are a body, not frames. */
  expectBody(byteCount: number): void {
    this.#bodyBytesLeft = byteCount;
  }

  /** Stops delivering frames, even those left in the current chunk. */
  stop(): void {
    this.#stopped = true;
    if (this.#partial !== undefined) partialFrames.give(this.#partial);
    this.#partial = undefined;
  }

  #deliver(bytes: Buffer, view: DataView, at: number, length: number): void {
    const reader = this.#reader;
    // Storing a new object in an old one calls the garbage collector's bookkeeping, so it is done once for a chunk.
    if (reader.view !== view) {
      reader.bytes = bytes;
      reader.view = view;
    }
    reader.position = at + LENGTH_BYTES + 1;
    reader.end = at + length;
    this.#hasSeenFrame = true;
    this.#sink.frame(view.getUint8(at + LENGTH_BYTES), reader);
  }

  #passBody(chunk: Buffer, at: number): number {
    const end = Math.min(chunk.length, at + this.#bodyBytesLeft);
    this.#bodyBytesLeft -= end - at;
    this.#sink.body(chunk.subarray(at, end), this.#bodyBytesLeft === 0);
    return end;
  }

  #gather(chunk: Buffer, at: number): number {
    this.#partial ??= partialFrames.take();
    const partial = this.#partial;
    const end = Math.min(chunk.length, at + this.#bytesWanted(partial) - partial.position);
    partial.raw(chunk.subarray(at, end));
    if (partial.position === this.#bytesWanted(partial)) {
      this.#partial = undefined;
      this.#deliver(partial.bytes, partial.view, 0, partial.position);
      partialFrames.give(partial);
    }
    return end;
  }

  /** How many bytes to gather: the length field at first, and then the whole frame that it announces. */
  #bytesWanted({ bytes, view, position }: ByteWriter): number {
    if (position >= LENGTH_BYTES) return this.#lengthAt(bytes, view, 0);
    // A TLS alert is shorter than the 8-byte length field, so the first four bytes are checked on their own.
    if (position >= 4 && view.getInt32(0) !== 0) throw this.#badLength(bytes.subarray(0, position));
    return LENGTH_BYTES;
  }

  #lengthAt(bytes: Buffer, view: DataView, at: number): number {
    const length = view.getUint32(at + 4);
    if (view.getInt32(at) === 0 && length > LENGTH_BYTES && length <= this.#maxFrameBytes) return length;
    throw this.#badLength(bytes.subarray(at, at + LENGTH_BYTES));
  }

  #badLength(field: Buffer): RpcError {
    const foreign = this.#hasSeenFrame ? undefined : foreignProtocol(field);
    if (foreign) return foreign;
    if (field.length < LENGTH_BYTES || field.readInt32BE(0) !== 0 || field.readUInt32BE(4) <= LENGTH_BYTES) {
      return new RpcError(
        "PROTOCOL_ERROR",
        `The peer sent an invalid frame length: 0x${field.toString("hex")}`,
      );
    }
    return new RpcError(
      "LIMIT_EXCEEDED",
      `The peer sent a frame of ${field.readUInt32BE(4)} bytes, more than maxFrameBytes (${this.#maxFrameBytes})`,
    );
  }
}
