import type { ByteReader } from "../../../common/bytes.js";
import { clockMs } from "../../../common/clock.js";
import { ifPossible, RpcError } from "../../../common/errors.js";
import { readerLeft } from "../../../common/reply-streams.js";
import { finishesWithin, Waiters } from "../../../common/waiting.js";
import type { StreamConnection, StreamDelegate, StreamEnd, StreamLimits, StreamOrigin } from "./delegate.js";
import { IncomingStream, ReceivedStream } from "./incoming.js";
import { OutgoingStream } from "./outgoing.js";
import { StreamKind, sendFailure, sendSignal, streamError, violation } from "./records.js";
import { Replies } from "./replies.js";
import { giveBack, takeStream } from "./sources.js";

const HIGHEST_ID = 2 ** 31 - 1;

interface Offer {
  readonly value: object;
  readonly stream: OutgoingStream;
}

/** The streams of one connection. Each side numbers those that it produces. */
export class StreamMux implements StreamDelegate {
  readonly connection: StreamConnection;
  readonly limits: StreamLimits;
  readonly #outgoing = new Map<number, Offer>();
  readonly #incoming = new Map<number, IncomingStream>();
  readonly #replies = new Replies();
  readonly #idle = new Waiters();
  readonly #noneOffered = new Waiters();
  #lastId = 0;
  #lastOfferAt = 0;
  #running = 0;
  #closedBy: RpcError | undefined;
  /** Gathers the streams of the item that is being discarded. */
  #found: StreamEnd[] | undefined;

  constructor(connection: StreamConnection, limits: StreamLimits) {
    this.connection = connection;
    this.limits = limits;
  }

  get open(): number {
    return this.#outgoing.size + this.#incoming.size;
  }

  get offersAny(): boolean {
    return this.#outgoing.size > 0;
  }

  /** How many streams are being read, in either direction, or were sent in a one-way message. */
  get running(): number {
    return this.#running;
  }

  /** Whether a message with this many streams must wait for others to close, and then could go. */
  mustWaitToOffer(count: number): boolean {
    const { maxOpenStreams } = this.limits;
    return count <= maxOpenStreams && this.#outgoing.size + count > maxOpenStreams;
  }

  /** Takes a stream that a message is about to carry, and returns its id. Nothing is read from it yet. */
  offer(value: object, origin?: StreamOrigin): number {
    if (this.#closedBy) throw this.#closedBy;
    if (this.#outgoing.size >= this.limits.maxOpenStreams) throw this.#tooManyStreams();
    const id = this.#nextId();
    const stream: OutgoingStream = new OutgoingStream(this, id, takeStream(value, origin?.gate), (reason) => {
      this.#outgoing.delete(id);
      if (!this.offersAny) this.#noneOffered.wake();
      if (origin) this.#replies.remove(origin, stream, reason);
      this.connection.streamClosed?.();
    });
    this.#outgoing.set(id, { value, stream });
    this.#lastOfferAt = clockMs();
    if (origin) this.#replies.add(origin, stream);
    return id;
  }

  /** Undoes `offer`. The stream is untouched: the caller may offer it again, or release it. */
  withdraw(id: number): void {
    const offer = this.#outgoing.get(id);
    if (!offer?.stream.isUnread) return;
    offer.stream.close();
    giveBack(offer.value);
  }

  /**
   * Tracks the streams of a one-way message, whose sender has no reply to wait for. They keep the process open and
   * delay a shutdown even before their first read. `onLost` is called for each that is cut short.
   */
  trackSent(ids: readonly number[], onLost: (reason: RpcError) => void): void {
    for (const id of ids) this.#outgoing.get(id)?.stream.trackSent(onLost);
  }

  /** Releases the unread streams of a reply whose asker has given up. */
  abandon(requestId: number): void {
    for (const stream of this.#replies.unread(requestId)) {
      stream.release(streamError("ABORTED", "The stream was released: its asker had given up"));
    }
  }

  accept(id: number): AsyncIterable<unknown> {
    if (this.#incoming.has(id)) throw violation(`stream ${id} came in two messages`);
    if (this.#incoming.size >= this.limits.maxOpenStreams) {
      sendSignal(this.connection, StreamKind.CANCEL, id);
      throw this.#tooManyStreams();
    }
    const stream = new IncomingStream(this, id, () => this.#incoming.delete(id));
    this.#incoming.set(id, stream);
    if (this.#closedBy) stream.cut(this.#closedBy);
    this.#found?.push(stream);
    return new ReceivedStream(stream);
  }

  /**
   * Takes a stream record. A record for an unknown stream is no error: it may have been sent before the stream
   * ended.
   */
  receive(body: ByteReader): void {
    try {
      const kind = body.u8();
      const id = body.u32();
      if (kind <= StreamKind.CANCEL) this.#fromReader(kind, id, body);
      else if (kind <= StreamKind.FAILED) this.#fromProducer(kind, id, body);
      else throw violation(`its kind ${kind} is unknown`);
    } catch (thrown) {
      throw thrown instanceof RpcError && thrown.code === "UNDECODABLE"
        ? violation("it is cut short")
        : thrown;
    }
  }

  /** Resolves when no stream runs, and the newest has had `graceMs` for its first read, which may be on its way. */
  async whenIdle(graceMs: number): Promise<void> {
    // Loop until no new stream has been made, since the items of a running stream may hold further streams.
    for (let seenId: number | undefined; seenId !== this.#lastId; ) {
      seenId = this.#lastId;
      const leftMs = this.#lastOfferAt + graceMs - clockMs();
      if (this.offersAny && leftMs > 0) await finishesWithin(leftMs, this.whenNoneOffered());
      if (this.#running > 0) await this.#idle.wait();
    }
  }

  async whenNoneOffered(): Promise<void> {
    if (this.offersAny) await this.#noneOffered.wait();
  }

  close(reason: RpcError): void {
    this.#closedBy ??= reason;
    for (const stream of this.#incoming.values()) stream.cut(reason);
    for (const { stream } of this.#outgoing.values()) stream.stop(reason);
  }

  discard(decode: () => void): void {
    const found: StreamEnd[] = [];
    this.#found = found;
    // The item is being discarded, so a failure to decode it is ignored.
    ifPossible(decode);
    this.#found = undefined;
    for (const stream of found) stream.release(readerLeft());
  }

  started(): void {
    if (this.#running++ === 0) this.connection.hold();
  }

  stopped(): void {
    if (--this.#running > 0) return;
    this.connection.release();
    this.#idle.wake();
  }

  #fromReader(kind: number, id: number, body: ByteReader): void {
    const stream = this.#outgoing.get(id)?.stream;
    if (kind === StreamKind.CANCEL) {
      stream?.cancel(readerLeft());
      return;
    }
    const credit = body.u32();
    if (kind === StreamKind.CREDIT) stream?.grant(credit);
    else if (stream) stream.start(credit);
    else sendFailure(this.connection, id, this.#alreadyReleased());
  }

  #fromProducer(kind: number, id: number, body: ByteReader): void {
    const stream = this.#incoming.get(id);
    if (stream) stream.receive(kind, body);
    else if (kind === StreamKind.ITEM_WITH_STREAMS)
      this.discard(() => this.connection.readValue(body, this.connection.takeHandles?.()?.values));
  }

  #nextId(): number {
    do this.#lastId = (this.#lastId % HIGHEST_ID) + 1;
    while (this.#outgoing.has(this.#lastId));
    return this.#lastId;
  }

  #tooManyStreams(): RpcError {
    const { maxOpenStreams } = this.limits;
    return new RpcError(
      "LIMIT_EXCEEDED",
      `The connection already has maxOpenStreams (${maxOpenStreams}) open`,
    );
  }

  #alreadyReleased(): RpcError {
    const limit = `its sender's unreadStreamTimeoutMs (${this.limits.unreadStreamTimeoutMs})`;
    return streamError(
      "TIMEOUT",
      `The stream was released before this read, which may have come after ${limit}`,
    );
  }
}
