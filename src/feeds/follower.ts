import type { Caller } from "../calls/caller.js";
import type { Route } from "../calls/route.js";
import { type Abortable, onAbort, unwatchAbort, watchAbort } from "../common/abort-watch.js";
import { RpcError } from "../common/errors.js";
import type { LogEntry } from "../common/log-entry.js";
import { checkOption, hasMethod, rules } from "../common/options.js";
import { Queue } from "../common/queue.js";
import type { AskOptions, Metadata } from "../common/ref.js";
import { quote } from "../common/text.js";
import { backoffMs } from "../common/waiting.js";
import { ReceivedStream } from "../dialects/native/streams/incoming.js";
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

interface Read {
  resolve(result: IteratorResult<LogEntry>): void;
  reject(thrown: unknown): void;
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
  #after: number | undefined;
  #stream: AsyncIterator<unknown> | undefined;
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
      this.#reads.push({ resolve, reject });
      if (this.#isOver) this.#endReads();
      else if (this.#reads.length === 1) void this.#serveReads();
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

  async #serveReads(): Promise<void> {
    while (this.#reads.length > 0) {
      try {
        if (!this.#stream) await this.open();
        const result = await this.#stream?.next();
        if (!result || result.done || this.#isOver) return this.#end(undefined);
        this.#advanceTo(result.value);
        this.#reads.shift()?.resolve(result as IteratorResult<LogEntry>);
      } catch (thrown) {
        if (this.#isOver || !this.#shouldAskAgain(thrown)) return this.#end({ thrown });
        this.#dropStream();
        await this.#pause();
      }
    }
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

  /** Its timer holds the process open, as the stream did. */
  #pause(): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, backoffMs(this.#failures++, LONGEST_PAUSE_MS));
      this.#interrupt = () => clearTimeout(timer);
    });
  }

  #dropStream(): void {
    const stream = this.#stream;
    this.#stopWatchingOwner?.();
    this.#stream = this.#stopWatchingOwner = undefined;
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
