import type { LogEntry } from "../common/log-entry.js";
import { checkOptions, rules } from "../common/options.js";
import { type Feeds, unavailable } from "./feed.js";
import { MAX_LISTED, MAX_LISTED_BYTES, sizeOf } from "./limits.js";
import { checkListedBytes, tooManyToList } from "./map.js";
import type { Stored, StoredLog } from "./storage.js";
import type { Encoded } from "./store.js";
import type { Writer } from "./writer.js";
import { EMPTY_LOG, type LogBounds } from "./writes.js";

const READ_OPTIONS = { after: () => undefined, limit: rules.integer(1, MAX_LISTED) };

export class KeyLog<T> implements StoredLog<T> {
  readonly #writer: Writer;
  readonly #feeds: Feeds;
  readonly #name: string;
  readonly #keep: number;

  constructor(writer: Writer, feeds: Feeds, name: string, keep: number) {
    this.#writer = writer;
    this.#feeds = feeds;
    this.#name = name;
    this.#keep = keep;
  }

  get position(): number {
    return this.#bounds.last;
  }

  append(value: T | Stored<T>): number {
    const name = this.#name;
    const { state } = this.#writer;
    const encoded = state.database.encoding.encode(value);
    const growth = state.snapshot.logs.has(name) ? 0 : sizeOf(name);
    const writes = this.#writer.write(growth, sizeOf("", encoded));
    const last = this.position + 1;
    const first = Math.max(this.#bounds.first, last - this.#keep + 1);
    writes.append(name, last, encoded);
    writes.setBounds(name, { first, last }, growth);
    return last;
  }

  async read(options: Parameters<StoredLog<T>["read"]>[0] = {}): Promise<LogEntry<Stored<T>>[]> {
    checkOptions("read", options, READ_OPTIONS);
    const { state } = this.#writer;
    const { encoding, reader } = state.database;
    const after = this.#check(options.after);
    const last = Math.min(this.position, after + (options.limit ?? Infinity));
    if (last - after > MAX_LISTED) throw tooManyToList(this.#name);
    const uncommitted = state.uncommitted.map((writes) => writes.appends?.get(this.#name));
    const storedCount = Math.min(last, state.stored.logs.get(this.#name)?.last ?? 0) - after;
    const stored =
      storedCount > 0
        ? await reader.log(state.shard, state.key, this.#name, after, storedCount, MAX_LISTED_BYTES)
        : [];
    checkListedBytes(this.#name, stored);
    return Array.from({ length: last - after }, (_, index) => {
      const position = after + 1 + index;
      const row = stored[index];
      const value: Encoded | undefined =
        row?.position === position
          ? row.value
          : uncommitted.find((rows) => rows?.has(position))?.get(position);
      // The entry was trimmed while it was being read.
      if (!value) throw unavailable(this.#name, position - 1, this.#bounds);
      return { position, value: encoding.decode(value) as Stored<T> };
    });
  }

  follow(after?: number): AsyncIterable<LogEntry<Stored<T>>> {
    const follower = this.#feeds.follow(this.#name, this.#check(after), after === undefined);
    return follower as AsyncIterable<LogEntry<Stored<T>>>;
  }

  get #bounds(): LogBounds {
    return this.#writer.state.snapshot.logs.get(this.#name) ?? EMPTY_LOG;
  }

  /** Checks `after`, and returns the position to read on from. */
  #check(after: number | undefined): number {
    const bounds = this.#bounds;
    if (after === undefined) return bounds.first - 1;
    if (Number.isInteger(after) && after >= bounds.first - 1 && after <= bounds.last) return after;
    throw unavailable(this.#name, after, bounds);
  }
}
