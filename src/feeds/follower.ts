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
import { copyOf } from "./copy.js";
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
  /** A signal that ends the following. A `for await` loop then throws ABORTED. */
  readonly signal?: AbortSignal | undefined;
  /** The metadata to send with each ask. */
  readonly metadata?: Metadata | undefined;
}

/**
 * Reads a feed, and asks for a new stream whenever one breaks. It asks from the last entry that it gave out, so it
 * gives each entry once. It is not a generator, which could not be stopped while it waits for an entry.
 */
export class Follower implements AsyncIterableIterator<LogEntry>, Abortable, Read {
  readonly #feed: Feed;
  readonly #message: object;
  readonly #metadata: Metadata | undefined;
  /** The signals that end this follower. The last fires when its env shuts down. */
  readonly #signals: readonly (AbortSignal | undefined)[];
  /** The callbacks of the oldest pending `next()`. Few callers have more than one, so the rest are kept apart. */
  #resolve: Read["resolve"] | undefined;
  #reject: Read["reject"] | undefined;
  #laterReads: Queue<Read> | undefined;
  #after: number | undefined;
  #stream: AsyncIterator<unknown> | undefined;
  /** The current stream again, if it comes over a connection and so can be read without promises. */
  #received: ReceivedStream | undefined;
  /** Ends the ask or the pause that is in progress. */
  #interrupt: (() => void) | undefined;
  #stopWatchingOwner: (() => void) | undefined;
  #hasOpened = false;
  #failures = 0;
  #isOver = false;
  /** The error that ended the follower, kept until a `next()` has rejected with it. */
  #failure: { readonly thrown: unknown } | undefined;
  #onEnd: (() => void) | undefined;

  constructor(
    feed: Feed,
    message: { readonly after?: number },
    { after, signal, metadata }: FollowOptions,
    requestSignal?: AbortSignal,
  ) {
    checkOption("ref of a feed", feed, refRule);
    checkOption("message of a feed", message, messageRule);
    if (message.after !== undefined) checkOption("message.after", message.after, positionRule);
    this.#feed = feed;
    this.#message = copyOf({ ...message });
    this.#after = after ?? message.after;
    this.#metadata = metadata && { ...metadata };
    this.#signals = [signal, requestSignal, feed.caller?.shuttingDown];
  }

  /** Whether a signal has fired, or the env is shutting down. */
  get isAborted(): boolean {
    return this.#signals.some((signal) => signal?.aborted);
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
      if (this.#resolve) {
        this.#laterReads ??= new Queue();
        this.#laterReads.push({ resolve, reject } as Read);
        return;
      }
      this.#resolve = resolve as Read["resolve"];
      this.#reject = reject;
      if (this.#isOver) this.#endReads();
      else this.#pull();
    });
  }

  async return(): Promise<IteratorResult<LogEntry>> {
    this.#end(undefined);
    return DONE;
  }

  /** Ends the follower with an error. It is called when the caller's signal fires, or the env shuts down. */
  abort(reason: unknown): void {
    const following = `Following ${quote(this.#feed.name)}`;
    const thrown = this.#signals.slice(0, -1).some((signal) => signal?.aborted)
      ? new RpcError("ABORTED", `${following} was aborted`, { delivery: "unknown", cause: reason })
      : new RpcError("ENV_STOPPED", `${following} ended: its env is shutting down`, { delivery: "unknown" });
    this.#end({ thrown });
  }

  /** Asks the feed once for a stream. `next()` calls this by itself if there is no stream. */
  async open(timeoutMs?: number): Promise<void> {
    for (const signal of this.#signals) this.#watch(signal);
    if (this.#isOver) return;
    const ownerLost = this.#feed.route?.ownerLost;
    // Send a copy, since a local handler gets the message itself and may change it.
    const message = copyOf(
      this.#after === undefined ? this.#message : { ...this.#message, after: this.#after },
    );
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

  /** Gets the entry for the oldest `next()`. It avoids promises, which would live long and slow garbage collection. */
  #pull(): void {
    if (this.#isOver) return;
    if (this.#received) ReceivedStream.read(this.#received, this);
    else void this.#pullByPromise();
  }

  async #pullByPromise(): Promise<void> {
    try {
      if (this.#stream) return this.resolve(await this.#stream.next());
      await this.open();
      this.#pull();
    } catch (thrown) {
      this.reject(thrown);
    }
  }

  /** Takes the stream's next result. */
  resolve(result: IteratorResult<unknown>): void {
    try {
      if (result.done) this.#end(undefined);
      else this.#advanceTo(result.value);
    } catch (thrown) {
      this.#end({ thrown });
    }
    if (this.#isOver) return;
    this.#resolve?.(result);
    this.#dropRead();
    if (this.#resolve) queueMicrotask(this.#pull.bind(this));
  }

  /** Takes the failure of the stream, or of the ask for it. */
  reject(thrown: unknown): void {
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
      throw this.#notAFeed(
        `it gave position ${position}, which is not after ${this.#after}. Pass the message's \`after\` on, as in log.follow(after)`,
      );
    this.#after = position;
    this.#failures = 0;
  }

  /** Whether to retry after an error. A feed never reached mostly fails at once, since the ref may be wrong. */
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
    for (const signal of this.#signals) if (signal) unwatchAbort(signal, this);
    this.#interrupt?.();
    this.#dropStream();
    this.#endReads();
    this.#onEnd?.();
  }

  #dropRead(): void {
    const next = this.#laterReads?.shift();
    this.#resolve = next?.resolve;
    this.#reject = next?.reject;
  }

  #endReads(): void {
    for (; this.#resolve; this.#dropRead()) {
      if (this.#failure) this.#reject?.(this.#failure.thrown);
      else this.#resolve(DONE);
      this.#failure = undefined;
    }
  }

  #notAFeed(problem: string): RpcError {
    const text = `${quote(this.#feed.name)} cannot be followed: ${problem}`;
    return new RpcError("INVALID_MESSAGE", text, { delivery: "handled" });
  }
}

/** Fails the stream when the key's owner loses its lease. A frozen owner sends nothing, not even an error. */
function releaseWhen(ownerLost: AbortSignal, stream: ReceivedStream): (() => void) | undefined {
  const release = (): void =>
    ReceivedStream.release(stream, new RpcError("NOT_OWNER", "The key's owner has lost its lease"));
  return ownerLost.aborted ? void release() : onAbort(ownerLost, release);
}
