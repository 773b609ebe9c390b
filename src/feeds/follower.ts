import type { Caller } from "../calls/caller.js";
import type { Route } from "../calls/route.js";
import { type Abortable, onAbort, unwatchAbort, watchAbort } from "../common/abort-watch.js";
import { RpcError } from "../common/errors.js";
import { queueMicrotask } from "../common/event-loop.js";
import type { LogEntry } from "../common/log-entry.js";
import { checkOption, hasMethod, rules } from "../common/options.js";
import { Queue } from "../common/queue.js";
import type { AskOptions, Metadata } from "../common/ref.js";
import { quote } from "../common/text.js";
import { backoffMs } from "../common/waiting.js";
import { type Read, ReceivedStream } from "../dialects/native/streams/incoming.js";
import { quietly } from "../dialects/native/streams/sources.js";
import { codeOf, isBreak, mayPass } from "./failures.js";

const LONGEST_PAUSE_MS = 2000;
const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

export const positionRule = rules.integer(0, Number.MAX_SAFE_INTEGER);
const refRule = rules.rule("a ref, a group or what forKey gives", (value) => hasMethod(value, "ask"));
const messageRule = rules.rule(
  'an object, such as { type: "watch" }',
  (value) => Object.prototype.toString.call(value) === "[object Object]",
);

/** What a follower uses of a ref, a group or a key. */
export interface Feed {
  readonly name: string;
  readonly caller?: Caller;
  readonly route?: Route;
  ask(message: unknown, options: AskOptions): Promise<unknown>;
}

export interface FollowOptions {
  /** Start with the entry after this position. Default: the message's `after`, or the oldest entry. */
  readonly after?: number | undefined;
  /** Ends the following, with ABORTED. */
  readonly signal?: AbortSignal | undefined;
  /** Goes with each ask. */
  readonly metadata?: Metadata | undefined;
}

/**
 * Reads a feed through as many streams as it takes. It asks from the last entry that it gave out, so it
 * gives each entry once. It is no generator, because that could not be left while it waits for an entry.
 */
export class Follower implements AsyncIterableIterator<LogEntry>, Abortable {
  readonly #feed: Feed;
  readonly #message: object;
  readonly #metadata: Metadata | undefined;
  readonly #signal: AbortSignal | undefined;
  readonly #shuttingDown: AbortSignal | undefined;
  readonly #reads = new Queue<Read>();
  readonly #pulled: Read = {
    resolve: (result) => this.#give(result),
    reject: (thrown) => this.#recover(thrown),
  };
  #after: number | undefined;
  #stream: AsyncIterator<unknown> | undefined;
  /** The same stream, if it comes over a connection. */
  #received: ReceivedStream | undefined;
  /** Ends the ask or the pause that is in progress. */
  #interrupt: (() => void) | undefined;
  #stopWatchingOwner: (() => void) | undefined;
  #hasOpened = false;
  #failures = 0;
  #isOver = false;
  /** Why it is over, until a read has been told. */
  #failure: { readonly thrown: unknown } | undefined;
  #onEnd: (() => void) | undefined;

  constructor(feed: Feed, message: { readonly after?: number }, { after, signal, metadata }: FollowOptions) {
    checkOption("ref of a feed", feed, refRule);
    checkOption("message of a feed", message, messageRule);
    if (message.after !== undefined) checkOption("message.after", message.after, positionRule);
    this.#feed = feed;
    this.#message = { ...message };
    this.#after = after ?? message.after;
    this.#metadata = metadata && { ...metadata };
    this.#signal = signal;
    this.#shuttingDown = feed.caller?.shuttingDown;
  }

  whenOver(listener: () => void): void {
    if (this.#isOver) listener();
    else this.#onEnd = listener;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<LogEntry>> {
    return new Promise((resolve, reject) => {
      this.#reads.push({ resolve, reject } as Read);
      if (this.#isOver) this.#endReads();
      else if (this.#reads.length === 1) this.#pull();
    });
  }

  async return(): Promise<IteratorResult<LogEntry>> {
    this.#end(undefined);
    return DONE;
  }

  /** The caller's signal has fired, or the env is shutting down. */
  abort(reason: unknown): void {
    const following = `Following ${quote(this.#feed.name)}`;
    const thrown = this.#signal?.aborted
      ? new RpcError("ABORTED", `${following} was aborted`, { delivery: "unknown", cause: reason })
      : new RpcError("ENV_STOPPED", `${following} ended: its env is shutting down`, { delivery: "unknown" });
    this.#end({ thrown });
  }

  /** Asks once for a stream. A read does this by itself if there is none. */
  async open(timeoutMs?: number): Promise<void> {
    this.#watch(this.#signal);
    this.#watch(this.#shuttingDown);
    if (this.#isOver) return;
    const ownerLost = this.#feed.route?.ownerLost;
    const message =
      this.#after === undefined ? { ...this.#message } : { ...this.#message, after: this.#after };
    const controller = new AbortController();
    this.#interrupt = () => controller.abort();
    const reply = await this.#feed.ask(message, {
      signal: controller.signal,
      metadata: this.#metadata,
      waitForPeer: this.#hasOpened,
      timeoutMs,
    });
    this.#interrupt = undefined;
    if (!hasMethod(reply, Symbol.asyncIterator)) throw this.#notAFeed("its reply is not a stream");
    if (reply instanceof ReceivedStream) {
      this.#received = reply;
      ReceivedStream.keepNarrow(reply);
      if (ownerLost) this.#stopWatchingOwner = releaseWhen(ownerLost, reply);
    }
    this.#stream = (reply as AsyncIterable<unknown>)[Symbol.asyncIterator]();
    this.#hasOpened = true;
    if (this.#isOver) this.#dropStream();
  }

  #watch(signal: AbortSignal | undefined): void {
    if (!signal || this.#isOver) return;
    if (signal.aborted) this.abort(signal.reason);
    else watchAbort(signal, this);
  }

  /** Gets the entry for the oldest read. Each promise on this path would live long enough to slow the collector. */
  #pull(): void {
    const { resolve, reject } = this.#pulled;
    const stream = this.#stream;
    if (this.#isOver) return;
    if (this.#received) ReceivedStream.read(this.#received, this.#pulled);
    else if (stream)
      new Promise<IteratorResult<unknown>>((next) => next(stream.next())).then(resolve, reject);
    else this.open().then(() => this.#pull(), reject);
  }

  #give(result: IteratorResult<unknown>): void {
    try {
      if (result.done) this.#end(undefined);
      else this.#advanceTo(result.value);
    } catch (thrown) {
      this.#end({ thrown });
    }
    if (this.#isOver) return;
    this.#reads.shift()?.resolve(result);
    if (this.#reads.length > 0) queueMicrotask(() => this.#pull());
  }

  #recover(thrown: unknown): void {
    if (this.#isOver || !this.#shouldAskAgain(thrown)) {
      this.#end({ thrown });
      return;
    }
    this.#dropStream();
    // The timer holds the process open, as the stream did.
    const timer = setTimeout(() => this.#pull(), backoffMs(this.#failures++, LONGEST_PAUSE_MS));
    this.#interrupt = () => clearTimeout(timer);
  }

  #advanceTo(entry: unknown): void {
    const position = (entry as Partial<LogEntry> | undefined)?.position as number;
    if (!Number.isSafeInteger(position) || position < 0)
      throw this.#notAFeed("an item is not { position, value } with a whole number as its position");
    if (this.#after !== undefined && position <= this.#after)
      throw this.#notAFeed(`it gave position ${position}, which is not after ${this.#after}`);
    this.#after = position;
    this.#failures = 0;
  }

  /** A feed that was never reached fails as an ask would, since the ref may be wrong. */
  #shouldAskAgain(thrown: unknown): boolean {
    if (this.#feed.route?.refusal) return false;
    if (!this.#hasOpened) return isBreak(thrown);
    return mayPass(thrown) || codeOf(thrown) === "ENDPOINT_NOT_FOUND";
  }

  #dropStream(): void {
    const stream = this.#stream;
    this.#stopWatchingOwner?.();
    this.#stream = this.#received = this.#stopWatchingOwner = undefined;
    if (stream) void quietly(() => stream.return?.());
  }

  #end(failure: { readonly thrown: unknown } | undefined): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#failure = failure;
    if (this.#signal) unwatchAbort(this.#signal, this);
    if (this.#shuttingDown) unwatchAbort(this.#shuttingDown, this);
    this.#interrupt?.();
    this.#dropStream();
    this.#endReads();
    this.#onEnd?.();
  }

  #endReads(): void {
    for (const read of this.#reads.takeAll()) {
      if (this.#failure) read.reject(this.#failure.thrown);
      else read.resolve(DONE);
      this.#failure = undefined;
    }
  }

  #notAFeed(problem: string): RpcError {
    const text = `${quote(this.#feed.name)} cannot be followed: ${problem}`;
    return new RpcError("INVALID_MESSAGE", text, { delivery: "handled" });
  }
}

/** An owner that is frozen or cut off sends nothing, so its stream would wait for the liveness timeout. */
function releaseWhen(ownerLost: AbortSignal, stream: ReceivedStream): (() => void) | undefined {
  const release = (): void =>
    ReceivedStream.release(stream, new RpcError("NOT_OWNER", "The key's owner has lost its lease"));
  return ownerLost.aborted ? void release() : onAbort(ownerLost, release);
}
