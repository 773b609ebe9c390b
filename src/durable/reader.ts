import { clockMs } from "../common/clock.js";
import { messageOf } from "../common/errors.js";
import { backoffMs, pause } from "../common/waiting.js";
import { batched } from "./batcher.js";
import { MiB, sizeOfRows } from "./limits.js";
import { type Shard, storeFailed } from "./shard.js";
import type { Encoded, LoadedKey, Range, Scope, StateStore, StoredReply } from "./store.js";

const READS_IN_BATCH = 256;
/** The most rows in one query. A row's size is unknown until it is read, and may be 1 MiB, so this bounds the bytes. */
const ROWS_IN_PAGE = 64;
export const LONGEST_RETRY_MS = 1000;
/** How long a failing read is retried: longer than a database failover, and shorter than a key's start may take. */
const GIVE_UP_AFTER_MS = 20_000;

/** Reads the store for one durable endpoint. Reads of different keys share a query, and a failed one is retried. */
export class Reader {
  readonly #store: StateStore;
  readonly #scope: Scope;
  readonly #load: (key: string) => Promise<LoadedKey | undefined>;
  readonly #entry: (wanted: { key: string; map: string; entryKey: string }) => Promise<Encoded | undefined>;
  readonly #reply: (wanted: { key: string; idempotencyKey: string }) => Promise<StoredReply | undefined>;

  constructor(store: StateStore, scope: Scope) {
    this.#store = store;
    this.#scope = scope;
    this.#load = batched(READS_IN_BATCH, (keys) => store.load(scope, keys));
    this.#entry = batched(READS_IN_BATCH, (wanted) => store.getEntries(scope, wanted));
    this.#reply = batched(READS_IN_BATCH, (wanted) => store.getReplies(scope, wanted));
  }

  load(shard: Shard, key: string): Promise<LoadedKey | undefined> {
    return persist(shard, () => this.#load(key));
  }

  entry(shard: Shard, key: string, map: string, entryKey: string): Promise<Encoded | undefined> {
    return persist(shard, () => this.#entry({ key, map, entryKey }));
  }

  reply(shard: Shard, key: string, idempotencyKey: string): Promise<StoredReply | undefined> {
    return persist(shard, () => this.#reply({ key, idempotencyKey }));
  }

  /** Reads a range of a map's entries. It stops early once it has more than `maxBytes`. */
  entries(
    shard: Shard,
    key: string,
    map: string,
    range: Range,
    maxBytes: number,
  ): ReturnType<StateStore["listEntries"]> {
    return inPages(shard, range.limit, maxBytes, (limit, last) => {
      const rest = last && (range.reverse ? { to: last.key } : { from: `${last.key}\0` });
      return this.#store.listEntries(this.#scope, key, map, { ...range, ...rest, limit });
    });
  }

  /** Reads a log's entries past `after`. It stops early once it has more than `maxBytes`. */
  log(
    shard: Shard,
    key: string,
    log: string,
    after: number,
    limit: number,
    maxBytes = MiB,
  ): ReturnType<StateStore["readLog"]> {
    return inPages(shard, limit, maxBytes, (count, last) =>
      this.#store.readLog(this.#scope, key, log, last?.position ?? after, count),
    );
  }
}

async function inPages<Row extends { readonly value: Encoded }>(
  shard: Shard,
  limit: number,
  maxBytes: number,
  readPage: (count: number, last: Row | undefined) => Promise<readonly Row[]>,
): Promise<readonly Row[]> {
  const rows: Row[] = [];
  for (let bytes = 0; rows.length < limit && bytes <= maxBytes; ) {
    const count = Math.min(limit - rows.length, ROWS_IN_PAGE);
    const page = await persist(shard, () => readPage(count, rows.at(-1)));
    rows.push(...page);
    if (page.length < count) break;
    bytes += sizeOfRows(page);
  }
  return rows;
}

async function persist<T>(shard: Shard, read: () => Promise<T>): Promise<T> {
  const startedAt = clockMs();
  for (let failures = 0; ; failures++) {
    try {
      return await read();
    } catch (cause) {
      if (shard.check() || clockMs() - startedAt > GIVE_UP_AFTER_MS) {
        throw storeFailed(`The key's state could not be read: ${messageOf(cause)}`, cause);
      }
      await pause(backoffMs(failures, LONGEST_RETRY_MS), shard.signal);
    }
  }
}
