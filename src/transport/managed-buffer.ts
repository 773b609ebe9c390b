import type { FileHandle } from "node:fs/promises";
import { asBuffer } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import { WriterPool } from "../wire/writer-pool.js";
import { bytesRule } from "./options.js";

export interface ManagedBufferOptions {
  /** Called when the transport is done with the buffer, whether or not it was sent. */
  readonly onRelease?: (() => unknown) | undefined;
}

export interface FileSegmentOptions extends ManagedBufferOptions {
  /** Where in the file the bytes start. Default: 0. */
  readonly offset?: number | undefined;
  /** How many bytes to send. Default: up to where the file ends when it is sent. */
  readonly length?: number | undefined;
}

/** @internal A buffer that is ready to be sent. */
export interface OutgoingBody {
  readonly size: number;
  /** Exactly `size` bytes, or an error. A piece is valid until the next is asked for. */
  readonly pieces: Iterable<Buffer> | AsyncIterable<Buffer>;
}

type BodyUser = (body: OutgoingBody) => Promise<void>;

const PIECE_BYTES = 1024 * 1024;
/**
 * Where a piece starts in its buffer, to be on a page boundary. A large allocation starts 16 bytes into a page, and on
 * AMD EPYC the kernel's copy to that offset doubled the sender's CPU time.
 */
const PIECE_START = 4096 - 16;
const filePieces = new WriterPool(PIECE_START + PIECE_BYTES, 5 * PIECE_BYTES);
const byteCountRule = rules.integer(0, Number.MAX_SAFE_INTEGER);

/** Bytes to serve or upload, in memory or in a file. Whoever is handed one releases it. */
export class ManagedBuffer {
  readonly #source: Buffer | string | FileHandle;
  readonly #options: FileSegmentOptions;

  private constructor(source: Buffer | string | FileHandle, options: FileSegmentOptions) {
    this.#source = source;
    this.#options = options;
  }

  /** Wraps bytes in memory. They are not copied, so leave them unchanged until the buffer is released. */
  static fromBytes(bytes: Uint8Array, options: ManagedBufferOptions = {}): ManagedBuffer {
    checkOption("bytes", bytes, bytesRule);
    checkOptions("ManagedBuffer.fromBytes", options, { onRelease: rules.function });
    return new ManagedBuffer(asBuffer(bytes), options);
  }

  /** Wraps a file. A path is opened only while it is being sent. A handle is closed when the buffer is released. */
  static fromFile(file: string | FileHandle, options: FileSegmentOptions = {}): ManagedBuffer {
    const isHandle = typeof (file as Partial<FileHandle> | undefined)?.stat === "function";
    if (!isHandle) checkOption("file", file, rules.string);
    checkOptions("ManagedBuffer.fromFile", options, {
      offset: byteCountRule,
      length: byteCountRule,
      onRelease: rules.function,
    });
    return new ManagedBuffer(file, options);
  }

  async release(): Promise<void> {
    const source = this.#source;
    try {
      await this.#options.onRelease?.();
    } finally {
      if (typeof source !== "string" && !Buffer.isBuffer(source)) await source.close();
    }
  }

  /** @internal Keeps the bytes open while `send` runs. */
  async open(send: BodyUser): Promise<void> {
    const source = this.#source;
    if (Buffer.isBuffer(source)) return send({ size: source.length, pieces: piecesOfMemory(source) });
    if (typeof source !== "string") return send(await this.#segmentOf(source));
    const { open, constants } = process.getBuiltinModule("node:fs/promises");
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const file = await open(source, constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      await send(await this.#segmentOf(file));
    } finally {
      await file.close();
    }
  }

  async #segmentOf(file: FileHandle): Promise<OutgoingBody> {
    const stats = await file.stat();
    if (!stats.isFile()) throw new RpcError("STREAM_NOT_FOUND", "It is not a regular file");
    const { offset = 0, length = Math.max(stats.size - offset, 0) } = this.#options;
    if (offset + length > stats.size) {
      const problem = `The segment ends at byte ${offset + length}, but the file has only ${stats.size}`;
      throw new RpcError("STREAM_FAILED", problem);
    }
    return { size: length, pieces: piecesOfFile(file, offset, offset + length) };
  }
}

/** @internal Releases a buffer and ignores any failure, which must not stop the rest of a clean-up. */
export function releaseQuietly(buffer: ManagedBuffer): Promise<void> {
  return buffer.release().catch(() => {});
}

function* piecesOfMemory(bytes: Buffer): Iterable<Buffer> {
  for (let at = 0; at < bytes.length; at += PIECE_BYTES) yield bytes.subarray(at, at + PIECE_BYTES);
}

/** Yields a file's bytes in pieces. Two buffers take turns: one is read into while the other is being written. */
async function* piecesOfFile(file: FileHandle, start: number, end: number): AsyncIterable<Buffer> {
  if (start === end) return;
  let [filling, spare] = [filePieces.take(), filePieces.take()];
  const readFrom = (position: number): Promise<{ bytesRead: number }> => {
    const read = file.read(filling.bytes, PIECE_START, Math.min(PIECE_BYTES, end - position), position);
    // The read may fail before it is awaited, which must not count as an unhandled rejection.
    read.catch(() => {});
    return read;
  };
  let reading = readFrom(start);
  try {
    for (let position = start; position < end; ) {
      const { bytesRead } = await reading;
      if (bytesRead === 0) {
        throw new RpcError(
          "STREAM_FAILED",
          `The file shrank to ${position} bytes or fewer while it was sent`,
        );
      }
      const piece = filling.bytes.subarray(PIECE_START, PIECE_START + bytesRead);
      position += bytesRead;
      [filling, spare] = [spare, filling];
      if (position < end) reading = readFrom(position);
      yield piece;
    }
  } finally {
    await Promise.allSettled([reading]);
    filePieces.give(filling);
    filePieces.give(spare);
  }
}
