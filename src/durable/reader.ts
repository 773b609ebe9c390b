import { clockMs } from "../common/clock.js";
import { messageOf } from "../common/errors.js";
import { backoffMs, pause } from "../common/waiting.js";
import { batched } from "./batcher.js";
import { type Shard, storeFailed } from "./shard.js";
import type { Encoded, LoadedKey, Range, Scope, StateStore, StoredReply } from "./store.js";

const READS_IN_BATCH = 256;
export const LONGEST_RETRY_MS = 1000;
/** Longer than a failover, and shorter than a start may take. */
const GIVE_UP_AFTER_MS = 20_000;

/** Reads for the keys of one name. Reads of different keys share a query, and one that fails is tried again. */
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

  entries(shard: Shard, key: string, map: string, range: Range): ReturnType<StateStore["listEntries"]> {
    return persist(shard, () => this.#store.listEntries(this.#scope, key, map, range));
  }

  log(
    shard: Shard,
    key: string,
    log: string,
    after: number,
    limit: number,
  ): ReturnType<StateStore["readLog"]> {
    return persist(shard, () => this.#store.readLog(this.#scope, key, log, after, limit));
  }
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
