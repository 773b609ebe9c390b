import { ByteWriter } from "../common/bytes.js";
import { messageOf, RpcError } from "../common/errors.js";
import { nextTick, setImmediate } from "../common/event-loop.js";
import { Queue } from "../common/queue.js";
import type { Pipe } from "../pipes/pipe.js";
import { FrameType, type Header, writeHeader, writeRpcHeader } from "../wire/frames.js";
import { WriterPool } from "../wire/writer-pool.js";
import type { StreamCipher } from "./authenticator.js";
import type { OutgoingBody } from "./managed-buffer.js";

/** What a FrameWriter reports. Neither method is ever called from inside a write. */
export interface WriterEvents {
  drained(): void;
  close(reason: RpcError): void;
}

/**
 * The size at which a batch of frames is written early, so that the peer can start on it while we make the next. Nobody
 * awaits a one-way frame, so those count only by their bytes.
 */
const BATCH_FRAMES = 64;
const BATCH_BYTES = 64 * 1024;
/** From this size a payload's memory is taken rather than copied. */
const LARGE_PAYLOAD_BYTES = 128 * 1024;

const slabs = new WriterPool(16 * 1024, 4 * 1024 * 1024);
const largePayloads = new WriterPool(LARGE_PAYLOAD_BYTES, 16 * 1024 * 1024);

interface Write {
  readonly bytes: Buffer;
  sent(): void;
}

/** Bytes that wait behind a body, or a body that waits for its turn. */
type QueuedWrite = Write | (() => void);

function pooled(writer: ByteWriter, pool: WriterPool): Write {
  return { bytes: writer.bytes.subarray(0, writer.position), sent: () => pool.give(writer) };
}

/** Moves a large payload's memory out of its writer, which goes on with other memory. */
function takeFrom(payload: ByteWriter): Write {
  const taken = largePayloads.take();
  taken.swapBytes(payload);
  taken.position = payload.position;
  return pooled(taken, largePayloads);
}

/**
 * The sending half of a connection. Frames gather in a pooled buffer, the slab, and leave in one write. A stream's
 * body has the pipe to itself while it is sent, and all else waits behind it in order.
 */
export class FrameWriter {
  /** The bytes written so far, including frames that are still queued. */
  bytesQueued = 0;
  /** The bytes that the operating system has taken so far. */
  bytesSent = 0;
  readonly #pipe: Pipe;
  readonly #cipher: StreamCipher | undefined;
  readonly #maxUnsentBytes: number;
  readonly #events: WriterEvents;
  #state: "open" | "ending" | "closed" = "open";
  #slab: ByteWriter | undefined;
  #framesInSlab = 0;
  #writesInFlight = 0;
  #flushIsScheduled = false;
  #isHeld = false;
  #followsRead = false;
  #wantsDrain = false;
  /** The writes that wait behind a stream's body. The queue exists only while a body is being sent. */
  #waiting: Queue<QueuedWrite> | undefined;

  constructor(pipe: Pipe, cipher: StreamCipher | undefined, maxUnsentBytes: number, events: WriterEvents) {
    this.#pipe = pipe;
    this.#cipher = cipher;
    this.#maxUnsentBytes = maxUnsentBytes;
    this.#events = events;
  }

  get unsentBytes(): number {
    return this.#state === "closed" ? 0 : this.bytesQueued - this.bytesSent;
  }

  /** Writes a request, a response or a one-way message. A one-way message ignores the id. */
  rpc(type: number, idHigh: number, idLow: number, payload: ByteWriter): void {
    const slab = this.#slabForFrame();
    if (slab === undefined) return;
    const start = slab.position;
    writeRpcHeader(slab, type, idHigh, idLow, payload.position);
    if (type !== FrameType.OneWayMessage) this.#framesInSlab++;
    this.#finishFrame(slab, start, payload);
  }

  /** Like `rpc`, for a payload of `head` and then `bytes`. `bytes` must never change afterwards. */
  shared(type: number, idHigh: number, idLow: number, head: ByteWriter | undefined, bytes: Buffer): void {
    const slab = this.#slabForFrame();
    if (slab === undefined) return;
    const start = slab.position;
    writeRpcHeader(slab, type, idHigh, idLow, (head?.position ?? 0) + bytes.length);
    if (type !== FrameType.OneWayMessage) this.#framesInSlab++;
    if (head) slab.range(head, 0, head.position);
    if (bytes.length < BATCH_BYTES) {
      slab.raw(bytes);
      this.#finishFrame(slab, start, undefined);
    } else this.#finishLargeFrame(slab, start, { bytes, sent() {} });
  }

  frame(header: Header, payload?: ByteWriter): void {
    const slab = this.#slabForFrame();
    if (slab === undefined) return;
    const start = slab.position;
    writeHeader(slab, header, payload?.position);
    this.#framesInSlab++;
    this.#finishFrame(slab, start, payload);
  }

  /**
   * Sends a header and a body at the pace of the pipe, and says whether all of it went. A body that
   * fails part way closes the connection: the peer was promised its size and cannot be told otherwise.
   */
  async transfer(header: Header, body: OutgoingBody): Promise<boolean> {
    if (this.#state !== "open") return false;
    this.#seal();
    const waiting = this.#waiting;
    if (waiting) await new Promise<void>((start) => waiting.push(start));
    else this.#waiting = new Queue();
    try {
      const head = new ByteWriter(64);
      writeHeader(head, header, "byteCount" in header ? 0 : body.size);
      if (!(await this.#sendPiece(head.toBuffer()))) return false;
      for await (const piece of body.pieces) if (!(await this.#sendPiece(piece))) return false;
      return true;
    } catch (cause) {
      this.#events.close(new RpcError("STREAM_FAILED", `A transfer failed: ${messageOf(cause)}`, { cause }));
      return false;
    } finally {
      this.#releaseWaiting();
    }
  }

  /** Tells the writer that the caller will `flush` in this turn, so that no flush need be scheduled. */
  hold(): void {
    this.#isHeld = true;
    this.#followsRead = true;
  }

  flush(): void {
    this.#isHeld = false;
    this.#flushIfPipeIsFree();
  }

  wantDrain(): void {
    if (this.#wantsDrain) return;
    this.#wantsDrain = true;
    if (this.unsentBytes === 0) setImmediate(() => this.#reportDrain());
  }

  /** Sends what is queued, then FIN. */
  end(): void {
    if (this.#state !== "open") return;
    this.#state = "ending";
    this.#seal();
    if (!this.#waiting) this.#pipe.end();
  }

  /** Drops what is queued. A body in progress stops when its write is cancelled. */
  close(): void {
    this.#state = "closed";
    if (this.#slab) slabs.give(this.#slab);
    this.#slab = undefined;
  }

  #slabForFrame(): ByteWriter | undefined {
    if (this.#state !== "open") return undefined;
    if (this.bytesQueued - this.bytesSent > this.#maxUnsentBytes) return this.#overflow();
    this.#slab ??= slabs.take();
    return this.#slab;
  }

  #overflow(): undefined {
    this.close();
    const message = `The peer is not reading: more than maxUnsentBytes (${this.#maxUnsentBytes}) wait for it`;
    nextTick(() => this.#events.close(new RpcError("OVERLOADED", message)));
  }

  #finishFrame(slab: ByteWriter, start: number, payload: ByteWriter | undefined): void {
    if (payload !== undefined && payload.position >= LARGE_PAYLOAD_BYTES) {
      this.#finishLargeFrame(slab, start, takeFrom(payload));
      return;
    }
    if (payload !== undefined) slab.range(payload, 0, payload.position);
    this.bytesQueued += slab.position - start;
    if (slab.position >= BATCH_BYTES || this.#pipe.hasCheapWrites) this.#seal();
    else if (this.#framesInSlab >= BATCH_FRAMES) this.#flushIfPipeIsFree();
    else if (!this.#isHeld && !this.#flushIsScheduled) this.#scheduleFlush();
  }

  #finishLargeFrame(slab: ByteWriter, start: number, rest: Write): void {
    this.bytesQueued += slab.position - start + rest.bytes.length;
    this.#pipe.together(() => {
      this.#seal();
      this.#send(rest);
    });
  }

  #scheduleFlush(): void {
    this.#flushIsScheduled = true;
    // Frames written in answer to a read are all here once its promises have run, so they are flushed sooner.
    if (this.#followsRead) nextTick(this.#scheduledFlush);
    else setImmediate(this.#scheduledFlush);
    this.#followsRead = false;
  }

  readonly #scheduledFlush = (): void => {
    this.#flushIsScheduled = false;
    this.#flushIfPipeIsFree();
  };

  /** Flushes unless the pipe is busy. Otherwise each small frame would wait in a pooled buffer of its own. */
  #flushIfPipeIsFree(): void {
    const isBusy = this.#writesInFlight > 0 && this.#pipe.unsentBytes > 0;
    if (!isBusy && this.#waiting === undefined) this.#seal();
  }

  #seal(): void {
    const slab = this.#slab;
    if (slab === undefined) return;
    this.#slab = undefined;
    this.#framesInSlab = 0;
    this.#send(pooled(slab, slabs));
  }

  #send(write: Write): void {
    if (this.#waiting) this.#waiting.push(write);
    else this.#writeNow(write);
  }

  #writeNow({ bytes, sent }: Write): void {
    if (this.#state !== "closed") this.#write(bytes, sent);
  }

  #sendPiece(piece: Buffer): Promise<boolean> | boolean {
    if (this.#state === "closed") return false;
    this.bytesQueued += piece.length;
    return new Promise((resolve) => this.#write(piece, resolve));
  }

  #write(bytes: Buffer, done: (wasSent: boolean) => void): void {
    this.#writesInFlight++;
    this.#pipe.write(this.#cipher ? this.#cipher.encrypt(bytes) : bytes, (error) => {
      this.#writesInFlight--;
      const wasSent = !error && this.#state !== "closed";
      done(wasSent);
      if (!wasSent) return;
      this.bytesSent += bytes.length;
      this.#flushIfPipeIsFree();
      this.#reportDrain();
    });
  }

  /** Writes the frames that waited behind a stream's body, up to the next body. */
  #releaseWaiting(): void {
    for (let next = this.#waiting?.shift(); next; next = this.#waiting?.shift()) {
      if (typeof next === "function") {
        next();
        return;
      }
      this.#writeNow(next);
    }
    this.#waiting = undefined;
    this.#seal();
    if (this.#state === "ending") this.#pipe.end();
  }

  #reportDrain(): void {
    if (!this.#wantsDrain || this.unsentBytes > 0 || this.#state === "closed") return;
    this.#wantsDrain = false;
    this.#events.drained();
  }
}

let staging: ByteWriter | undefined;

/** Copies `bytes` into a shared writer. Write the result at once, since the next call reuses it. */
export function asPayload(bytes: Uint8Array): ByteWriter {
  staging ??= new ByteWriter();
  staging.reset();
  staging.raw(bytes);
  return staging;
}
