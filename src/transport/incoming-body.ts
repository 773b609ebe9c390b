import { Readable } from "node:stream";
import { RpcError } from "../common/errors.js";
import { nextTick } from "../common/event-loop.js";

/** The bytes of a stream or an upload. It ends after exactly `byteCount` of them, or fails. */
export type IncomingBody = Readable & { readonly byteCount: number };

/** @internal */
export interface ReadControl {
  pauseReading(): void;
  resumeReading(): void;
}

const BUFFERED_BYTES = 1024 * 1024;

/**
 * @internal An incoming body as a Readable. While its reader lags, the socket is paused. If its reader destroys
 * it, the rest is read and dropped, since the next frame lies behind it.
 */
export class BodyStream extends Readable {
  readonly byteCount: number;
  /** Pauses and resumes the socket. It is undefined once the socket has moved on to other frames. */
  #socket: ReadControl | undefined;
  #received = 0;
  #onOffSocket: (() => void) | undefined;

  constructor(byteCount: number, socket: ReadControl) {
    super({ highWaterMark: BUFFERED_BYTES });
    this.byteCount = byteCount;
    // Ignore errors here, or a peer could crash a process whose reader has yet to add its own listener.
    this.on("error", () => {});
    if (byteCount === 0) this.push(null);
    else this.#socket = socket;
  }

  receive(piece: Buffer, isLast: boolean): void {
    this.#received += piece.length;
    const hasRoom = this.destroyed || this.push(piece);
    if (isLast) {
      this.#letGoOfSocket();
      if (!this.destroyed) this.push(null);
    } else if (!hasRoom) {
      this.#socket?.pauseReading();
    }
  }

  /** Calls back once the body has fully arrived or is destroyed, whether or not it was read. */
  whenOffSocket(callback: () => void): void {
    if (this.#socket) this.#onOffSocket = callback;
    else callback();
  }

  cutShort(reason: RpcError): void {
    const message = `The transfer was cut after ${this.#received} of ${this.byteCount} bytes. ${reason.message}`;
    this.destroy(new RpcError("STREAM_FAILED", message, { delivery: "handled", cause: reason }));
  }

  override _read(): void {
    this.#socket?.resumeReading();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#letGoOfSocket();
    done(error);
  }

  #letGoOfSocket(): void {
    this.#socket?.resumeReading();
    this.#socket = undefined;
    if (this.#onOffSocket) nextTick(this.#onOffSocket);
    this.#onOffSocket = undefined;
  }
}
