import { messageOf, RpcError } from "../../common/errors.js";
import { setDeadline, Waiters } from "../../common/waiting.js";
import type { KeepAlive } from "../keep-alive.js";
import type { StreamLimits } from "../streams/index.js";
import { neverRead, streamError } from "../streams/records.js";
import { quietly, releaseStream, type Source, takeStream } from "../streams/sources.js";
import { type Link, sizeOf } from "./link.js";
import type { Packet, StreamNotices } from "./protocol.js";
import { readerLeft, StreamReader } from "./stream-reader.js";
import type { ThreadValues } from "./values.js";

/** What an item costs beyond its bytes, so that a window holds a modest number of tiny ones. */
const ITEM_BYTES = 1024;

/** The streams in one reply. They share their handler's signal, which fires only when all are over. */
export interface ReplyStreams {
  open: number;
  cutShort?: RpcError | undefined;
  abort(reason: RpcError): void;
}

interface Offer {
  readonly source: Source;
  readonly reply: ReplyStreams | undefined;
  readonly credited: Waiters;
  readonly cancelDeadline: () => void;
  /** Undefined until the first read. */
  credit: number | undefined;
}

function costOf(item: Packet): number {
  return ITEM_BYTES + sizeOf(item);
}

/** The streams between two threads. A producer runs at most one window ahead of its reader. */
export class ThreadStreams {
  /** Called whenever a stream is over. */
  onClosed: (() => void) | undefined;
  readonly #link: Link<StreamNotices>;
  readonly #values: ThreadValues;
  readonly #limits: StreamLimits;
  readonly #keepAlive: KeepAlive;
  readonly #offers = new Map<number, Offer>();
  readonly #arriving = new Map<number, StreamReader>();
  #lastId = 0;

  constructor(link: Link<StreamNotices>, values: ThreadValues, limits: StreamLimits, keepAlive: KeepAlive) {
    this.#link = link;
    this.#values = values;
    this.#limits = limits;
    this.#keepAlive = keepAlive;
  }

  readonly notices: StreamNotices = {
    streamCredit: (id, bytes) => this.#credit(id, bytes),
    streamCancelled: (id) => this.#withdraw(id, readerLeft()),
    streamItem: (id, packet) => {
      const item = { value: this.#values.unpack(packet), cost: costOf(packet) };
      this.#arriving.get(id)?.push(item);
    },
    streamEnded: (id, failure) => this.#end(id, failure && { thrown: this.#values.unpackFailure(failure) }),
  };

  /** The streams that the other thread is still producing. */
  get arriving(): number {
    return this.#arriving.size;
  }

  offer(stream: object, reply: ReplyStreams | undefined): number {
    const { maxOpenStreams, unreadStreamTimeoutMs } = this.#limits;
    if (this.#offers.size >= maxOpenStreams) {
      throw new RpcError("LIMIT_EXCEEDED", `The thread already has maxOpenStreams (${maxOpenStreams}) open`);
    }
    const source = takeStream(stream);
    const id = ++this.#lastId;
    const cancelDeadline = setDeadline(unreadStreamTimeoutMs, () =>
      this.#fail(id, neverRead(unreadStreamTimeoutMs)),
    );
    this.#offers.set(id, { source, reply, cancelDeadline, credited: new Waiters(), credit: undefined });
    if (reply) reply.open++;
    return id;
  }

  accept(id: number): AsyncIterable<unknown> {
    const reader = new StreamReader(this.#limits.streamWindowBytes, this.#keepAlive, {
      grant: (bytes) => this.#link.tell("streamCredit", id, bytes),
      cancel: () => {
        this.#link.tell("streamCancelled", id);
        this.#end(id, undefined);
      },
    });
    this.#arriving.set(id, reader);
    return reader.iterator;
  }

  /** For a stream that a failed handler was sent. One that it began to read, or passed on, lives on. */
  releaseIfUnread(id: number): void {
    const reader = this.#arriving.get(id);
    if (reader && !reader.isStarted) releaseStream(reader.iterator, readerLeft());
  }

  close(reason: RpcError): void {
    for (const id of this.#arriving.keys()) this.#end(id, { thrown: reason });
    for (const id of this.#offers.keys()) this.#withdraw(id, reason);
  }

  #end(id: number, failure: { readonly thrown: unknown } | undefined): void {
    this.#arriving.get(id)?.end(failure);
    if (this.#arriving.delete(id)) this.onClosed?.();
  }

  #credit(id: number, bytes: number): void {
    const offer = this.#offers.get(id);
    if (!offer) return;
    const isFirst = offer.credit === undefined;
    offer.credit = (offer.credit ?? 0) + bytes;
    offer.credited.wake();
    if (isFirst) void this.#pump(id, offer);
  }

  async #pump(id: number, offer: Offer): Promise<void> {
    offer.cancelDeadline();
    try {
      while (this.#offers.has(id)) {
        if ((offer.credit ?? 0) <= 0) {
          await offer.credited.wait();
          continue;
        }
        const { done, value } = await offer.source.next();
        if (!this.#offers.has(id)) return;
        if (!done) this.#sendItem(id, offer, value);
        else if (this.#forget(id)) this.#link.tell("streamEnded", id, undefined);
      }
    } catch (thrown) {
      if (this.#forget(id)) this.#link.tell("streamEnded", id, this.#values.packFailure(thrown));
    }
  }

  #sendItem(id: number, offer: Offer, value: unknown): void {
    try {
      const packet = this.#values.pack(value);
      offer.credit = (offer.credit ?? 0) - costOf(packet);
      this.#link.tell("streamItem", id, packet);
    } catch (cause) {
      this.#fail(id, streamError("UNENCODABLE", `An item of the stream cannot be sent: ${messageOf(cause)}`));
    }
  }

  #fail(id: number, reason: RpcError): void {
    this.#link.tell("streamEnded", id, this.#values.packFailure(reason));
    this.#withdraw(id, reason);
  }

  #withdraw(id: number, reason: RpcError): void {
    const offer = this.#forget(id, reason);
    if (offer) void quietly(() => offer.source.stop(reason));
  }

  #forget(id: number, cutShort?: RpcError): Offer | undefined {
    const offer = this.#offers.get(id);
    if (!offer) return undefined;
    this.#offers.delete(id);
    offer.cancelDeadline();
    offer.credited.wake();
    const { reply } = offer;
    if (reply) {
      reply.cutShort ??= cutShort;
      if (--reply.open === 0 && reply.cutShort) reply.abort(reply.cutShort);
    }
    return offer;
  }
}
