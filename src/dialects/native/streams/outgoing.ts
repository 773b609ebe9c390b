import { types } from "node:util";
import type { ByteWriter } from "../../../common/bytes.js";
import { CallScope, inScope } from "../../../common/call-scope.js";
import { clockMs } from "../../../common/clock.js";
import { messageOf, RpcError } from "../../../common/errors.js";
import type { ItemSink } from "../../../common/reply-streams.js";
import { currentTurn, nextTurn, setDeadline, Waiters } from "../../../common/waiting.js";
import type { StreamKeeper } from "../../../dispatch/inbox-message.js";
import type { Attached, StreamConnection, StreamDelegate, StreamEnd } from "./delegate.js";
import {
  chunkTooLarge,
  costOf,
  HEAD_BYTES,
  neverRead,
  StreamKind,
  sendFailure,
  sendSignal,
  startRecord,
  streamError,
  violation,
} from "./records.js";
import { quietly, type Source } from "./sources.js";

/** The largest piece of a chunk. Pieces are small, since without fragments nothing else can be sent during one. */
const PIECE_BYTES = 64 * 1024;
/** The bytes to allow for the headers in front of a piece. */
const HEAD_ROOM = 64;
/** A producer gives the event loop back after sending this much, or running this long. */
const TURN_BYTES = 128 * 1024;
const TURN_MS = 0.5;

/** `reason` is given if the stream was cut short, and not if its source ended or failed. */
type OnClosed = (reason: RpcError | undefined) => void;

/** The producing end: it pulls from a source for as long as the reader's credit lasts. */
export class OutgoingStream implements StreamEnd, ItemSink {
  /** The keyed endpoint whose reply holds the stream, if there is one. */
  keeper: StreamKeeper | undefined = undefined;
  readonly #delegate: StreamDelegate;
  readonly #connection: StreamConnection;
  readonly #id: number;
  readonly #source: Source;
  readonly #onClosed: OnClosed;
  /** Cancels the timeout for a stream that nobody reads. It is dropped at the first read, to free the timer. */
  #cancelDeadline: (() => void) | undefined;
  /** The async context in which the stream's items are produced. */
  readonly #scope = CallScope.current;
  readonly #credited = new Waiters();
  #state: "unread" | "running" | "closed" = "unread";
  /** The reader's credit. Any item may start while it is above 0, so an item larger than the window still travels. */
  #credit = 0;
  #turn = -1;
  #turnBytes = 0;
  #turnStart = 0;
  #onLost: ((reason: RpcError) => void) | undefined;

  constructor(delegate: StreamDelegate, id: number, source: Source, onClosed: OnClosed) {
    this.#delegate = delegate;
    this.#connection = delegate.connection;
    this.#id = id;
    this.#source = source;
    this.#onClosed = onClosed;
    const timeoutMs = delegate.limits.unreadStreamTimeoutMs;
    this.#cancelDeadline = setDeadline(timeoutMs, () => this.release(neverRead(timeoutMs)));
  }

  get isUnread(): boolean {
    return this.#state === "unread";
  }

  get #isClosed(): boolean {
    return this.#state === "closed";
  }

  get #isBacklogged(): boolean {
    return this.#connection.waitingBytes(this.#id) >= PIECE_BYTES;
  }

  /** Counts the stream as running even before it is read. `onLost` is called if it is cut short. */
  trackSent(onLost: (reason: RpcError) => void): void {
    this.#onLost = onLost;
    this.#delegate.started();
  }

  start(credit: number): void {
    if (!this.isUnread) throw violation(`stream ${this.#id} was started twice`);
    this.#state = "running";
    this.#credit = credit;
    this.#cancelDeadline?.();
    this.#cancelDeadline = undefined;
    if (!this.#onLost) this.#delegate.started();
    void inScope(this.#scope, () => this.#pump());
  }

  grant(credit: number): void {
    if (this.isUnread) throw violation(`stream ${this.#id} got credit before its start`);
    this.#credit += credit;
    this.#credited.wake();
  }

  release(reason: RpcError): void {
    if (this.#isClosed) return;
    sendFailure(this.#connection, this.#id, reason);
    this.stop(reason);
  }

  /** Stops the source, for a reader that cannot be told. */
  stop(reason: RpcError): void {
    if (this.#isClosed) return;
    this.cancel(reason);
    this.#onLost?.(reason);
  }

  /** Stops the source, for a reader that has left. Nothing is lost, since it wants no more. */
  cancel(reason: RpcError): void {
    if (this.#isClosed) return;
    this.close(reason);
    void quietly(() => inScope(this.#scope, () => this.#source.stop(reason)));
  }

  /** Closes the stream without stopping its source. */
  close(reason?: RpcError): void {
    const wasRunning = this.#state === "running" || this.#onLost !== undefined;
    this.#state = "closed";
    this.#cancelDeadline?.();
    this.#credited.wake();
    this.#onClosed(reason);
    if (wasRunning) this.#delegate.stopped();
  }

  take(item: object): boolean {
    this.keeper?.checkFence();
    if (!this.#isClosed) this.#sendItem(item, true);
    return !this.#isClosed && this.#credit > 0 && this.#turnBytes < TURN_BYTES && !this.#isBacklogged;
  }

  async #pump(): Promise<void> {
    // Wait a turn first: the source is the user's code, which must not run while the socket is being read.
    await this.#giveWay();
    const source = this.#source;
    try {
      while (this.#isReady(true) || (await this.#whenReady(true))) {
        const { done, value } = await (source.pushTo ? source.pushTo(this) : source.next());
        this.keeper?.checkFence();
        if (this.#isClosed) return this.#discard(value);
        if (done) return this.#end();
        if (source.pushTo) continue;
        if (!isChunk(value)) this.#sendItem(value, false);
        else if (source.isBytes) await this.#sendBytes(value);
        else await this.#sendChunk(value);
      }
    } catch (thrown) {
      if (!this.#isClosed) this.#sendThrown(thrown);
    }
  }

  #isReady(needsCredit: boolean): boolean {
    if (this.#isClosed || (needsCredit && this.#credit <= 0)) return false;
    return !this.#isBacklogged && !this.#isTurnOver();
  }

  /** Waits until the next item may be sent. Returns false if the stream closed meanwhile. */
  async #whenReady(needsCredit: boolean): Promise<boolean> {
    if (this.#isTurnOver()) await this.#giveWay();
    while (!this.#isClosed) {
      if (needsCredit && this.#credit <= 0) await this.#credited.wait();
      else if (this.#isBacklogged) await this.#connection.whenWritten(this.#id);
      else return true;
    }
    return false;
  }

  #isTurnOver(): boolean {
    if (this.#turn === currentTurn())
      return this.#turnBytes >= TURN_BYTES || clockMs() - this.#turnStart >= TURN_MS;
    // A source that waited for its item has given the event loop back already.
    this.#startTurn();
    return false;
  }

  async #giveWay(): Promise<void> {
    await nextTurn();
    this.#startTurn();
  }

  #startTurn(): void {
    this.#turn = currentTurn();
    this.#turnBytes = 0;
    this.#turnStart = clockMs();
  }

  #sendItem(value: unknown, isShared: boolean): void {
    const connection = this.#connection;
    const writer = startRecord(connection, StreamKind.ITEM, this.#id);
    const start = writer.position;
    let kind: number = StreamKind.ITEM;
    try {
      const attached = isShared
        ? connection.writeShared(writer, value as object)
        : this.#write(writer, value);
      // Objects passed beside a record to a thread may be large, so they cost the same extra credit as nested streams.
      if (attached?.streamIds.length || attached?.handleBytes !== undefined)
        kind = StreamKind.ITEM_WITH_STREAMS;
    } catch (thrown) {
      connection.dropRecord(writer);
      this.release(unsendable("an item", thrown));
      return;
    }
    writer.view.setUint8(start - HEAD_BYTES, kind);
    const cost = costOf(kind, writer.position - start);
    this.#credit -= cost;
    this.#turnBytes += cost;
    connection.sendRecord(writer, this.#id);
  }

  #write(writer: ByteWriter, value: unknown): Attached | undefined {
    return this.#scope ? this.#writeInScope(writer, value) : this.#connection.writeValue(writer, value);
  }

  /** Encodes an item in the call's async context, so that streams nested in it belong to the same call. */
  #writeInScope(writer: ByteWriter, value: unknown): Attached | undefined {
    return inScope(this.#scope, () => this.#connection.writeValue(writer, value));
  }

  get #pieceBytes(): number {
    return Math.min(PIECE_BYTES, this.#connection.maxRecordBytes - HEAD_ROOM);
  }

  /** Sends bytes in pieces, which the reader gets as separate chunks. */
  async #sendBytes(bytes: Uint8Array): Promise<void> {
    const size = this.#pieceBytes;
    for (let at = 0; at < bytes.length; at += size) {
      if (at > 0 && !this.#isReady(true) && !(await this.#whenReady(true))) return;
      const piece = bytes.subarray(at, at + size);
      this.#startChunk(StreamKind.BUFFER, piece.length, piece);
    }
  }

  /** Sends one chunk in pieces, which the reader joins again. The first piece spends the credit for all. */
  async #sendChunk(chunk: Uint8Array): Promise<void> {
    const { length } = chunk;
    const { maxRecordBytes } = this.#connection;
    if (length > maxRecordBytes) return this.release(chunkTooLarge(length, maxRecordBytes));
    const size = this.#pieceBytes;
    this.#startChunk(
      Buffer.isBuffer(chunk) ? StreamKind.BUFFER : StreamKind.UINT8_ARRAY,
      length,
      chunk.subarray(0, size),
    );
    for (let at = size; at < length; at += size) {
      if (!this.#isReady(false) && !(await this.#whenReady(false))) return;
      const piece = chunk.subarray(at, at + size);
      const writer = startRecord(this.#connection, StreamKind.MORE, this.#id);
      writer.raw(piece);
      this.#turnBytes += piece.length;
      this.#connection.sendRecord(writer, this.#id);
    }
  }

  #startChunk(kind: number, byteCount: number, piece: Uint8Array): void {
    const writer = startRecord(this.#connection, kind, this.#id);
    writer.i32(byteCount);
    writer.raw(piece);
    this.#credit -= costOf(kind, byteCount);
    this.#turnBytes += costOf(kind, piece.length);
    this.#connection.sendRecord(writer, this.#id);
  }

  #end(): Promise<void> {
    sendSignal(this.#connection, StreamKind.END, this.#id);
    return this.#closeOnceWritten();
  }

  /** Closes the stream once its last record is written, so that the reader never sees over `maxOpenStreams` open. */
  async #closeOnceWritten(): Promise<void> {
    if (this.#connection.waitingBytes(this.#id) > 0) await this.#connection.whenWritten(this.#id);
    if (!this.#isClosed) this.close();
  }

  #sendThrown(thrown: unknown): void {
    const writer = startRecord(this.#connection, StreamKind.THROWN, this.#id);
    try {
      this.#connection.writeThrown(writer, thrown);
    } catch (failure) {
      this.#connection.dropRecord(writer);
      this.release(unsendable("its error", failure));
      return;
    }
    this.#connection.sendRecord(writer, this.#id);
    void this.#closeOnceWritten();
  }

  /** Releases the streams inside an item that came too late to be sent. Only encoding the item finds them. */
  #discard(value: unknown): void {
    if (typeof value !== "object" || value === null || isChunk(value)) return;
    this.#connection.releaseStreamsIn(value);
  }
}

function isChunk(value: unknown): value is Uint8Array {
  return types.isUint8Array(value);
}

function unsendable(what: string, thrown: unknown): RpcError {
  const code = thrown instanceof RpcError ? thrown.code : "UNENCODABLE";
  return streamError(code, `The stream's producer could not send ${what}: ${messageOf(thrown)}`);
}
