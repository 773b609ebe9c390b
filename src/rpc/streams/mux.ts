import type { ByteReader } from "../../common/bytes.js";
import { RpcError } from "../../common/errors.js";
import { Waiters } from "../../common/waiting.js";
import { IncomingStream, ReceivedStream } from "./incoming.js";
import type { StreamEnd, StreamHost, StreamLimits, StreamLink, StreamOrigin } from "./link.js";
import { OutgoingStream } from "./outgoing.js";
import { Kind, sendFailure, sendSignal, streamError, violation } from "./records.js";
import { Replies } from "./replies.js";
import { giveBack, takeStream } from "./sources.js";

const HIGHEST_ID = 2 ** 31 - 1;

interface Offer {
  readonly value: object;
  readonly stream: OutgoingStream;
}

/** The streams of one connection. Each side numbers those that it produces. */
export class StreamMux implements StreamHost {
  readonly link: StreamLink;
  readonly limits: StreamLimits;
  readonly #outgoing = new Map<number, Offer>();
  readonly #incoming = new Map<number, IncomingStream>();
  readonly #replies = new Replies();
  readonly #drained = new Waiters();
  readonly #idle = new Waiters();
  #lastId = 0;
  #running = 0;
  #closedBy: RpcError | undefined;
  /** Gathers the streams of the item that is being encoded or decoded. */
  #found: StreamEnd[] | undefined;

  constructor(link: StreamLink, limits: StreamLimits) {
    this.link = link;
    this.limits = limits;
  }

  get open(): number {
    return this.#outgoing.size + this.#incoming.size;
  }

  /** The streams that are being read, either way, or are owed. */
  get running(): number {
    return this.#running;
  }

  /** Takes a stream that a message is about to carry, and returns its id. Nothing is read from it yet. */
  offer(value: object, origin?: StreamOrigin): number {
    if (this.#closedBy) throw this.#closedBy;
    if (this.#outgoing.size >= this.limits.maxOpenStreams) throw this.#tooManyStreams();
    const id = this.#nextId();
    const stream: OutgoingStream = new OutgoingStream(this, id, takeStream(value), (reason) => {
      this.#outgoing.delete(id);
      if (origin) this.#replies.remove(origin, stream, reason);
    });
    this.#outgoing.set(id, { value, stream });
    if (origin) this.#replies.add(origin, stream);
    this.#found?.push(stream);
    return id;
  }

  /** Undoes an offer. The stream is untouched: the caller may offer it again, or release it. */
  withdraw(id: number): void {
    const offer = this.#outgoing.get(id);
    if (!offer?.stream.isUnread) return;
    offer.stream.close();
    giveBack(offer.value);
  }

  /**
   * For the streams of a one-way message, whose sender has no reply to wait for. They hold the process and
   * a shutdown even before their first read, and `onLost` hears of each that is cut short.
   */
  owe(ids: readonly number[], onLost: (reason: RpcError) => void): void {
    for (const id of ids) this.#outgoing.get(id)?.stream.owe(onLost);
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
      sendSignal(this.link, Kind.CANCEL, id);
      throw this.#tooManyStreams();
    }
    const stream = new IncomingStream(this, id, () => this.#incoming.delete(id));
    this.#incoming.set(id, stream);
    if (this.#closedBy) stream.cut(this.#closedBy);
    this.#found?.push(stream);
    return new ReceivedStream(stream);
  }

  /** Takes a stream record. One for an unknown stream is no fault: it may have crossed that stream's end. */
  receive(body: ByteReader): void {
    try {
      const kind = body.u8();
      const id = body.u32();
      if (kind <= Kind.CANCEL) this.#fromReader(kind, id, body);
      else if (kind <= Kind.FAILED) this.#fromProducer(kind, id, body);
      else throw violation(`its kind ${kind} is unknown`);
    } catch (thrown) {
      throw thrown instanceof RpcError && thrown.code === "UNDECODABLE"
        ? violation("it is cut short")
        : thrown;
    }
  }

  drained(): void {
    this.#drained.wake();
  }

  whenIdle(): Promise<void> {
    return this.#running === 0 ? Promise.resolve() : this.#idle.wait();
  }

  close(reason: RpcError): void {
    this.#closedBy ??= reason;
    for (const stream of this.#incoming.values()) stream.cut(reason);
    for (const { stream } of this.#outgoing.values()) stream.stop(reason);
    this.#drained.wake();
  }

  whenDrained(): Promise<void> {
    return this.#drained.wait();
  }

  streamsIn(action: () => void): readonly StreamEnd[] {
    const outer = this.#found;
    const found: StreamEnd[] = [];
    this.#found = found;
    try {
      action();
    } finally {
      this.#found = outer;
    }
    return found;
  }

  discard(action: () => void): void {
    const found = this.streamsIn(() => {
      try {
        action();
      } catch {
        // Nobody wants the item, so nobody minds that it is a bad one.
      }
    });
    for (const stream of found) stream.release(readerLeft());
  }

  started(): void {
    if (this.#running++ === 0) this.link.hold();
  }

  stopped(): void {
    if (--this.#running > 0) return;
    this.link.release();
    this.#idle.wake();
  }

  #fromReader(kind: number, id: number, body: ByteReader): void {
    const stream = this.#outgoing.get(id)?.stream;
    if (kind === Kind.CANCEL) {
      stream?.cancel(readerLeft());
      return;
    }
    const credit = body.u32();
    if (kind === Kind.CREDIT) stream?.grant(credit);
    else if (stream) stream.start(credit);
    else sendFailure(this.link, id, this.#alreadyReleased());
  }

  #fromProducer(kind: number, id: number, body: ByteReader): void {
    const stream = this.#incoming.get(id);
    if (stream) stream.receive(kind, body);
    else if (kind === Kind.ITEM_WITH_STREAMS) this.discard(() => this.link.readValue(body));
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

function readerLeft(): RpcError {
  return streamError("ABORTED", "The stream's reader has left");
}
