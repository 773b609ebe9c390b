import type { RpcError } from "../common/errors.js";
import type { LogEntry } from "../common/log-entry.js";
import { IS_COMMITTED, type ItemSink, PUSH_TO, type Pushing } from "../common/reply-streams.js";
import { quote } from "../common/text.js";
import { Refusal } from "../dispatch/outcomes.js";
import type { KeyState } from "./key-state.js";
import { MiB, sizeOf } from "./limits.js";
import { storeFailed } from "./shard.js";
import type { Encoded } from "./store.js";
import { EMPTY_LOG, type LogBounds, type Writes } from "./writes.js";

type Step = IteratorResult<LogEntry<unknown>, undefined>;

const DONE: Step = Object.freeze({ done: true, value: undefined });
/** The cache limits: for the entries that one log's followers share, and for all logs of one durable endpoint. */
const FEED_CACHE_BYTES = MiB;
const ALL_CACHES_BYTES = 32 * MiB;
const PAGE_BYTES = FEED_CACHE_BYTES / 4;
const FIRST_PAGE_ENTRIES = 32;
const MAX_PAGE_ENTRIES = 512;

export function unavailable(log: string, after: unknown, { first, last }: LogBounds): RpcError {
  let problem = "A position is a whole number from 0";
  if (Number.isInteger(after) && (after as number) > last) problem = `Position ${after} is past the end`;
  else if (Number.isInteger(after) && (after as number) >= 0)
    problem = `Entry ${(after as number) + 1} is no longer kept`;
  const text = `${problem}: log ${quote(log)} can be read after any position from ${first - 1} to ${last}`;
  return new Refusal("POSITION_UNAVAILABLE", text, { delivery: "handled" });
}

/** The logs of one key that have followers. */
export class Feeds {
  readonly state: KeyState;
  /** The bytes in the log caches of all the keys of this durable endpoint. */
  readonly cached: { bytes: number };
  /** The error that every follower has been ended with, once the key has stopped or failed. */
  endedBy: RpcError | undefined;
  #feeds: Map<string, Feed> | undefined;
  #endpoint: { readonly draining: AbortSignal } | undefined;

  constructor(state: KeyState, cached: { bytes: number }) {
    this.state = state;
    this.cached = cached;
  }

  /** Makes a follower of a log. With `isFromOldest`, it skips entries that are trimmed before its first read. */
  follow(log: string, after: number, isFromOldest: boolean): AsyncIterable<LogEntry<unknown>> {
    this.#feeds ??= new Map();
    this.#listen();
    const feeds = this.#feeds;
    const feed = feeds.get(log) ?? new Feed(this, log, () => feeds.delete(log));
    feeds.set(log, feed);
    return new Follower(feed, after, isFromOldest);
  }

  /** Ends the followers as soon as this endpoint begins to stop, so that they ask the key's next endpoint. */
  endWhen(endpoint: { readonly draining: AbortSignal }): void {
    this.#endpoint = endpoint;
    if (this.#feeds) this.#listen();
  }

  committed({ appends }: Writes): void {
    if (!appends || this.endedBy) return;
    for (const [log, entries] of appends) this.#feeds?.get(log)?.publish(entries);
  }

  end(reason: RpcError): void {
    this.endedBy ??= reason;
    for (const feed of this.#feeds?.values() ?? []) feed.end();
  }

  /** Starts to listen for the endpoint's stop. That waits for the first follower, since a signal is costly to make. */
  #listen(): void {
    const draining = this.#endpoint?.draining;
    this.#endpoint = undefined;
    const end = (): void =>
      this.end(new Refusal("NOT_OWNER", "The key has stopped or moved", { delivery: "unknown" }));
    if (draining?.aborted) end();
    else draining?.addEventListener("abort", end);
  }
}

/** One log's followers, and the entries that they share. It has at most one query under way. */
class Feed {
  readonly owner: Feeds;
  readonly log: string;
  /** The followers that wait for the next commit or query, in the order in which they came. */
  readonly waiting = new Set<Follower>();
  followers = 0;
  readonly #emptied: () => void;
  /** The cached entries by position, oldest added first. An entry is decoded once, for its first reader. */
  readonly #cache = new Map<number, { readonly value: Encoded; step?: Step }>();
  #cachedBytes = 0;
  #pageEntries = FIRST_PAGE_ENTRIES;
  #isReading = false;

  constructor(owner: Feeds, log: string, emptied: () => void) {
    this.owner = owner;
    this.log = log;
    this.#emptied = emptied;
  }

  /** The log's first and last committed positions. Followers see no uncommitted entry. */
  get bounds(): LogBounds {
    return this.owner.state.stored.logs.get(this.log) ?? EMPTY_LOG;
  }

  /** The entry at `position`, or nothing if the follower must wait for it. */
  stepAt(position: number): Step | undefined {
    const { endedBy, state } = this.owner;
    if (endedBy) throw endedBy;
    const cached = this.#cache.get(position);
    if (cached) {
      cached.step ??= frozen({
        done: false,
        value: { position, value: state.database.encoding.decode(cached.value) },
      });
      return cached.step;
    }
    const { bounds } = this;
    if (position < bounds.first) throw unavailable(this.log, position - 1, bounds);
    if (position <= bounds.last && !this.#isReading) void this.#readFrom(position);
    return undefined;
  }

  publish(entries: Iterable<readonly [number, Encoded]>): void {
    this.#add(entries);
    this.#wake();
  }

  leave(follower: Follower): void {
    this.waiting.delete(follower);
    if (--this.followers > 0) return;
    this.#evictTo(0);
    this.#emptied();
  }

  end(): void {
    this.#evictTo(0);
    this.#wake();
  }

  async #readFrom(position: number): Promise<void> {
    const { state } = this.owner;
    const most = Math.min(this.#pageEntries, this.bounds.last - position + 1);
    let count = 1;
    while (count < most && !this.#cache.has(position + count)) count++;
    this.#isReading = true;
    try {
      const page = await state.database.reader.log(state.shard, state.key, this.log, position - 1, count);
      if (page[0]?.position !== position && position >= this.bounds.first) {
        // Wait for pending commits: one may have trimmed the entry in the database, with its answer still on the way.
        await state.gate.wait();
        if (position >= this.bounds.first)
          throw storeFailed(`Entry ${position} of ${quote(this.log)} is not in the store`);
      }
      const largest = Math.max(1, ...page.map(({ value }) => sizeOf("", value)));
      this.#pageEntries = Math.min(Math.ceil(PAGE_BYTES / largest), MAX_PAGE_ENTRIES);
      if (this.followers > 0 && !this.owner.endedBy) this.#add(page.map((row) => [row.position, row.value]));
    } catch (error) {
      for (const follower of this.waiting) if (follower.position + 1 === position) follower.fail(error);
    }
    this.#isReading = false;
    this.#wake();
  }

  /** Caches entries. It evicts first, so that new entries stay until more come, however large they are. */
  #add(entries: Iterable<readonly [number, Encoded]>): void {
    this.#evictTo(this.owner.cached.bytes > ALL_CACHES_BYTES ? 0 : FEED_CACHE_BYTES);
    for (const [position, value] of entries) {
      if (this.#cache.has(position)) continue;
      this.#cache.set(position, { value });
      this.#count(sizeOf("", value));
    }
  }

  #evictTo(bytes: number): void {
    for (const [position, { value }] of this.#cache) {
      if (this.#cachedBytes <= bytes) return;
      this.#cache.delete(position);
      this.#count(-sizeOf("", value));
    }
  }

  #count(bytes: number): void {
    this.#cachedBytes += bytes;
    this.owner.cached.bytes += bytes;
  }

  #wake(): void {
    for (const follower of this.waiting) follower.advance();
  }
}

/** One reader of a log, which keeps only a position. It is not a generator, whose `return` would wait for an entry. */
class Follower implements AsyncIterableIterator<LogEntry<unknown>, undefined>, Pushing {
  /** The position of the last entry that this follower was given. */
  position: number;
  #feed: Feed | undefined;
  #isFromOldest: boolean;
  #resolve: ((step: Step) => void) | undefined;
  #reject: ((error: unknown) => void) | undefined;
  #pending: Promise<Step> | undefined;
  #sink: ItemSink | undefined;
  /** Whether this follower is in its feed's `waiting` set, where it stays while its stream can take more. */
  #isWaiting = false;

  constructor(feed: Feed, after: number, isFromOldest: boolean) {
    this.#feed = feed;
    this.position = after;
    this.#isFromOldest = isFromOldest;
    feed.followers++;
  }

  get [IS_COMMITTED](): boolean {
    return true;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<Step> {
    return this.#read(undefined);
  }

  [PUSH_TO](sink: ItemSink): Promise<Step> {
    return this.#read(sink);
  }

  async return(): Promise<Step> {
    this.#resolve?.(DONE);
    this.#leave();
    return DONE;
  }

  /** Gives the waiting read the entries that are at hand. */
  advance(): void {
    try {
      // Read `#feed` again each time, since the stream may end this follower as it takes an entry.
      for (let feed = this.#feed; feed; feed = this.#feed) {
        if (this.#isFromOldest) this.position = Math.max(this.position, feed.bounds.first - 1);
        const step = feed.stepAt(this.position + 1);
        if (!step) return void this.#setWaiting(feed, true);
        this.position++;
        this.#isFromOldest = false;
        if (this.#sink?.take(step.value as object)) continue;
        this.#setWaiting(feed, false);
        this.#resolve?.(step);
        this.#pending = this.#resolve = this.#reject = undefined;
        return;
      }
    } catch (error) {
      this.fail(error);
    }
  }

  fail(error: unknown): void {
    this.#reject?.(error);
    this.#leave();
  }

  #read(sink: ItemSink | undefined): Promise<Step> {
    if (this.#pending) return this.#pending.then(() => this.#read(sink));
    if (!this.#feed) return Promise.resolve(DONE);
    const step = new Promise<Step>((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.#pending = step;
    this.#sink = sink;
    this.advance();
    return step;
  }

  #setWaiting({ waiting }: Feed, isWaiting: boolean): void {
    if (isWaiting === this.#isWaiting) return;
    this.#isWaiting = isWaiting;
    if (isWaiting) waiting.add(this);
    else waiting.delete(this);
  }

  #leave(): void {
    this.#feed?.leave(this);
    this.#feed = this.#pending = this.#resolve = this.#reject = undefined;
  }
}

/** Freezes arrays and plain objects at any depth. Followers share an entry, so none may change it. */
function frozen<T>(value: T): T {
  if (Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype)) {
    for (const field of Object.values(Object.freeze(value) as object)) frozen(field);
  }
  return value;
}
