import type { ByteReader } from "../../../common/bytes.js";
import { RpcError, withDelivery } from "../../../common/errors.js";
import { Queue } from "../../../common/queue.js";
import { setDeadline } from "../../../common/waiting.js";
import type { StreamWindow } from "../../../flow/stream-window.js";
import { type Arrival, Arrivals, readerOf } from "./arrivals.js";
import type { StreamDelegate, StreamEnd } from "./delegate.js";
import {
  chunkTooLarge,
  costOf,
  neverRead,
  readFailure,
  StreamKind,
  sendSignal,
  streamError,
  violation,
} from "./records.js";

const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

/** Gets the outcome of one read. */
export interface Read {
  resolve(result: IteratorResult<unknown>): void;
  reject(thrown: unknown): void;
}

/** What a read gets once the items are used up. */
type Ending = "done" | "left" | { readonly thrown: unknown };

type OnEnded = (failure: { readonly thrown: unknown } | undefined) => void;

/** A stream as the user gets it. */
export class ReceivedStream implements AsyncIterable<unknown> {
  readonly #stream: IncomingStream;

  constructor(stream: IncomingStream) {
    this.#stream = stream;
  }

  static isStarted(received: ReceivedStream): boolean {
    return received.#stream.isStarted;
  }

  /** Calls `ended` as soon as no more items can arrive, with the stream's failure if it has one. */
  static whenEnded(received: ReceivedStream, ended: OnEnded): void {
    received.#stream.whenEnded(ended);
  }

  /** Reads without a promise. `read` may be called at once, or while a socket is being read, and must not throw. */
  static read(received: ReceivedStream, read: Read): void {
    received.#stream.read(read);
  }

  /** Keeps the stream's window from growing, so that a stalled reader costs little. Call it before the first read. */
  static keepNarrow(received: ReceivedStream): void {
    received.#stream.staysNarrow = true;
  }

  static release(received: ReceivedStream, reason: RpcError): void {
    received.#stream.release(reason);
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<unknown> {
    const stream = this.#stream;
    if (stream.wasLeft)
      throw streamError("STREAM_FAILED", "The stream was stopped when its first reader left");
    return {
      next: () => new Promise((resolve, reject) => stream.read({ resolve, reject })),
      return: async () => {
        stream.leave();
        return DONE;
      },
      [Symbol.asyncIterator]() {
        return this;
      },
    };
  }
}

/** The reading end of a stream. It grants the producer credit, and buffers the items that arrive. */
export class IncomingStream implements StreamEnd {
  staysNarrow = false;
  readonly #delegate: StreamDelegate;
  readonly #id: number;
  readonly #onClosed: () => void;
  /** Cancels the timeout for a stream that nobody reads. It is dropped at the first read, to free the timer. */
  #cancelDeadline: (() => void) | undefined;
  /** The oldest read that waits. Few readers have more than one, so the rest are kept apart. */
  #read: Read | undefined;
  #laterReads: Queue<Read> | undefined;
  /** How far the producer may run ahead. It is made at the first read. */
  #window: StreamWindow | undefined;
  /** The items that wait to be read. It is made for the first item that has to be buffered. */
  #arrivals: Arrivals | undefined;
  #ending: Ending | undefined;
  #awaitingEnd: OnEnded[] | undefined;
  /** What the producer may still spend, as far as its records have arrived. */
  #credit = 0;

  constructor(delegate: StreamDelegate, id: number, onClosed: () => void) {
    this.#delegate = delegate;
    this.#id = id;
    this.#onClosed = onClosed;
    const timeoutMs = delegate.limits.unreadStreamTimeoutMs;
    this.#cancelDeadline = setDeadline(timeoutMs, () => this.release(neverRead(timeoutMs)));
  }

  get isStarted(): boolean {
    return this.#window !== undefined;
  }

  get wasLeft(): boolean {
    return this.#ending === "left";
  }

  read(read: Read): void {
    if (!this.isStarted && !this.#ending) this.#start();
    if (this.#read) {
      this.#laterReads ??= new Queue();
      this.#laterReads.push(read);
    } else this.#read = read;
    this.#serveReads();
  }

  whenEnded(ended: OnEnded): void {
    if (this.#ending) ended(typeof this.#ending === "object" ? this.#ending : undefined);
    else this.#awaitingEnd = [...(this.#awaitingEnd ?? []), ended];
  }

  leave(): void {
    this.#cancel("left");
  }

  release(reason: RpcError): void {
    this.#cancel({ thrown: withDelivery(reason, "unknown") });
  }

  /** Fails the stream, because no more items can arrive. Items that have arrived are still read first. */
  cut(reason: RpcError): void {
    this.#end({ thrown: withDelivery(reason, "unknown") });
  }

  receive(kind: number, body: ByteReader): void {
    const arrivals = this.#arrivals;
    if (kind === StreamKind.FAILED) this.cut(readFailure(body));
    else if (!this.isStarted) throw violation(`stream ${this.#id} was not started`);
    else if (kind === StreamKind.MORE) this.#buffer().continue(body);
    else if (arrivals?.isMidChunk) throw violation(`a chunk of stream ${this.#id} is unfinished`);
    else if (kind === StreamKind.END) this.#end("done");
    else if (kind === StreamKind.THROWN) this.#end({ thrown: this.#readThrown(body) });
    else if (kind === StreamKind.BUFFER || kind === StreamKind.UINT8_ARRAY)
      this.#admit(kind, body.u32(), body);
    else this.#admit(kind, body.remaining, body);
    this.#serveReads();
  }

  #start(): void {
    this.#window = this.#delegate.connection.windows.open(this.staysNarrow);
    this.#cancelDeadline?.();
    this.#cancelDeadline = undefined;
    this.#delegate.started();
    this.#grant(StreamKind.START, this.#window.size);
  }

  #buffer(): Arrivals {
    this.#arrivals ??= new Arrivals((this.#window as StreamWindow).size);
    return this.#arrivals;
  }

  #takeRead(): Read | undefined {
    const read = this.#read;
    this.#read = this.#laterReads?.shift();
    return read;
  }

  #grant(kind: number, credit: number): void {
    this.#credit += credit;
    sendSignal(this.#delegate.connection, kind, this.#id, credit);
  }

  #admit(kind: number, byteCount: number, body: ByteReader): void {
    if (this.#credit <= 0) throw violation(`stream ${this.#id} ran past its credit`);
    this.#credit -= costOf(kind, byteCount);
    const { connection } = this.#delegate;
    if (byteCount > connection.maxRecordBytes) {
      sendSignal(connection, StreamKind.CANCEL, this.#id);
      this.cut(chunkTooLarge(byteCount, connection.maxRecordBytes));
      return;
    }
    const handles = connection.takeHandles?.()?.values;
    // A read waits only when nothing is buffered, so its value needs no copy.
    const read = kind === StreamKind.ITEM ? this.#takeRead() : undefined;
    if (read) this.#deliver(read, kind, body, handles);
    else this.#buffer().start(kind, byteCount, body, handles);
  }

  #readThrown(body: ByteReader): unknown {
    try {
      return this.#delegate.connection.readThrown(body);
    } catch (failure) {
      return asStreamFailure(failure);
    }
  }

  #serveReads(): void {
    while (this.#read) {
      const arrival = this.#arrivals?.shift();
      const ending = this.#ending;
      if (!arrival && !ending) return;
      const read = this.#takeRead() as Read;
      if (arrival) this.#deliver(read, arrival.kind, readerOf(arrival), arrival.handles);
      else if (typeof ending === "object") read.reject(ending.thrown);
      else read.resolve(DONE);
    }
  }

  #deliver(read: Read, kind: number, item: ByteReader, handles: Arrival["handles"]): void {
    const cost = costOf(kind, item.remaining);
    try {
      read.resolve({ done: false, value: this.#valueOf(kind, item, handles) });
    } catch (failure) {
      const thrown = asStreamFailure(failure);
      read.reject(thrown);
      this.#cancel({ thrown });
    }
    const credit = this.#ending ? 0 : this.#window?.read(cost);
    if (credit) this.#grant(StreamKind.CREDIT, credit);
  }

  #valueOf(kind: number, item: ByteReader, handles: Arrival["handles"]): unknown {
    if (kind === StreamKind.BUFFER) return item.slice(item.remaining);
    if (kind === StreamKind.UINT8_ARRAY)
      return new Uint8Array(item.bytes.buffer, item.bytes.byteOffset, item.remaining);
    return this.#delegate.connection.readValue(item, handles);
  }

  /** Ends the stream from this side, and drops what it had buffered. */
  #cancel(ending: Ending): void {
    const hadEnded = this.#ending !== undefined;
    if (!hadEnded) sendSignal(this.#delegate.connection, StreamKind.CANCEL, this.#id);
    const hadItems = this.#dropArrivals();
    if (!hadEnded) this.#end(ending);
    else if (hadItems || this.#ending === "done") this.#ending = ending;
  }

  #dropArrivals(): boolean {
    let hadItems = false;
    for (let arrival = this.#arrivals?.shift(); arrival; arrival = this.#arrivals?.shift()) {
      hadItems = true;
      const { kind, handles } = arrival;
      const item = readerOf(arrival);
      if (kind === StreamKind.ITEM_WITH_STREAMS)
        this.#delegate.discard(() => this.#valueOf(kind, item, handles));
    }
    return hadItems;
  }

  #end(ending: Ending): void {
    if (this.#ending) return;
    this.#ending = ending;
    this.#cancelDeadline?.();
    this.#arrivals?.dropPartial();
    this.#window?.close();
    this.#onClosed();
    for (const ended of this.#awaitingEnd ?? []) this.whenEnded(ended);
    if (this.isStarted) this.#delegate.stopped();
    this.#serveReads();
  }
}

function asStreamFailure(failure: unknown): unknown {
  return failure instanceof RpcError ? withDelivery(failure, "unknown") : failure;
}
