import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import { quote } from "../common/text.js";
import { entryKeyRule, MAX_LISTED, MAX_LISTED_BYTES, pastLimit, sizeOf, sizeOfRows } from "./limits.js";
import { isInRange, type ListOptions, rangeOf, selectRange } from "./ranges.js";
import type { Stored, StoredMap } from "./storage.js";
import type { Encoded } from "./store.js";
import type { Writer } from "./writer.js";

const LIST_OPTIONS = {
  prefix: entryKeyRule,
  after: entryKeyRule,
  limit: rules.integer(1, MAX_LISTED),
  reverse: rules.boolean,
};

/** The error for a list with no `limit` and too many entries, which is never cut short in silence. */
export function tooManyToList(name: string): RpcError {
  const text = `${quote(name)} has more than ${MAX_LISTED} such entries. Read them in pages, with limit and after`;
  return new RpcError("LIMIT_EXCEEDED", text);
}

export function checkListedBytes(name: string, rows: readonly { readonly value: Encoded }[]): void {
  if (sizeOfRows(rows) <= MAX_LISTED_BYTES) return;
  throw pastLimit(
    `These entries of ${quote(name)}`,
    MAX_LISTED_BYTES,
    "Read fewer at a time, with limit and after",
  );
}

export class KeyMap<T> implements StoredMap<T> {
  readonly #writer: Writer;
  readonly #name: string;

  constructor(writer: Writer, name: string) {
    this.#writer = writer;
    this.#name = name;
  }

  async get(key: string): Promise<Stored<T> | undefined> {
    checkOption("key of a map", key, entryKeyRule);
    const value = await this.#find(key);
    return value && this.#decode(value);
  }

  async list(options: ListOptions = {}): Promise<[string, Stored<T>][]> {
    checkOptions("list", options, LIST_OPTIONS);
    const { state } = this.#writer;
    const range = rangeOf(options, options.limit ?? MAX_LISTED + 1);
    const entries = new Map<string, Encoded | undefined>();
    let hasStored = state.stored.mayHaveEntries;
    for (const writes of state.uncommitted) {
      for (const [key, value] of writes.entries?.get(this.#name) ?? []) {
        if (!entries.has(key) && isInRange(key, range)) entries.set(key, value);
      }
      if (writes.clear) {
        hasStored = false;
        break;
      }
    }
    if (hasStored) {
      // Read one more row for each uncommitted deletion, since each may hide a stored entry.
      const limit = range.limit + [...entries.values()].filter((value) => !value).length;
      const stored = await state.database.reader.entries(
        state.shard,
        state.key,
        this.#name,
        {
          ...range,
          limit,
        },
        MAX_LISTED_BYTES,
      );
      checkListedBytes(this.#name, stored);
      for (const { key, value } of stored) if (!entries.has(key)) entries.set(key, value);
    }
    const keys = selectRange(
      [...entries.keys()].filter((key) => entries.get(key)),
      range,
    );
    if (keys.length > MAX_LISTED) throw tooManyToList(this.#name);
    return keys.map((key) => [key, this.#decode(entries.get(key) as Encoded)]);
  }

  set(key: string, value: T | Stored<T>): void {
    checkOption("key of a map", key, entryKeyRule);
    const encoded = this.#writer.state.database.encoding.encode(value);
    const writes = this.#writer.write(0, sizeOf(key, encoded));
    writes.setEntry(this.#name, key, encoded);
    if (!writes.snapshot.mayHaveEntries) writes.snapshot = { ...writes.snapshot, mayHaveEntries: true };
  }

  delete(key: string): void {
    checkOption("key of a map", key, entryKeyRule);
    const { state } = this.#writer;
    this.#writer.check(0, sizeOf(key));
    if (state.snapshot.mayHaveEntries) state.write().setEntry(this.#name, key, undefined);
  }

  #find(key: string): Encoded | undefined | Promise<Encoded | undefined> {
    const { state } = this.#writer;
    for (const writes of state.uncommitted) {
      const entries = writes.entries?.get(this.#name);
      if (entries?.has(key) || writes.clear) return entries?.get(key);
    }
    if (!state.stored.mayHaveEntries) return undefined;
    return state.database.reader.entry(state.shard, state.key, this.#name, key);
  }

  #decode(value: Encoded): Stored<T> {
    return this.#writer.state.database.encoding.decode(value) as Stored<T>;
  }
}
