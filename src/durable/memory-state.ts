import { hash } from "../common/hash.js";
import { selectRange } from "./ranges.js";
import {
  type AlarmQuery,
  type AlarmTimes,
  type Changes,
  type Encoded,
  type KeyCommit,
  type KeyRow,
  type LoadedKey,
  NO_ROW,
  type Outcome,
  type Range,
  type Scope,
  type StateStore,
  type StoredAlarm,
  type StoredReply,
} from "./store.js";

/** A map whose values are collections, and which keeps none that is empty. */
class Table<Id, Row> {
  readonly groups = new Map<string, Map<Id, Row>>();

  get(group: string, id: Id): Row | undefined {
    return this.groups.get(group)?.get(id);
  }

  set(group: string, id: Id, row: Row | undefined): void {
    const rows = this.groups.get(group) ?? new Map<Id, Row>();
    if (row === undefined) rows.delete(id);
    else rows.set(id, row);
    if (rows.size === 0) this.groups.delete(group);
    else this.groups.set(group, rows);
  }
}

interface MemoryKey {
  row: KeyRow;
  readonly entries: Table<string, Encoded>;
  readonly logs: Table<number, Encoded>;
}

/** The rows of one scope. Alarms and replies are grouped by key. */
class Rows {
  readonly keys = new Map<string, MemoryKey>();
  readonly alarms = new Table<string, StoredAlarm>();
  readonly replies = new Table<string, StoredReply>();
}

/** The part of `memoryStore()` that holds the state of durable endpoints. */
export class MemoryState implements StateStore {
  readonly #holds: (key: string, revision: bigint) => boolean;
  readonly #scopes = new Map<string, Rows>();

  /** `holds` says whether the store has an entry with this key and revision. */
  constructor(holds: (key: string, revision: bigint) => boolean) {
    this.#holds = holds;
  }

  async commit(scope: Scope, commits: readonly KeyCommit[]): Promise<Outcome[]> {
    const rows = this.#rowsOf(scope);
    return commits.map(({ key, grant, expected, version, values, logs, changes }) => {
      const before = rows.keys.get(key);
      if (!this.#holds(grant.key, grant.revision)) return "fenced";
      if ((before?.row.version ?? NO_ROW) !== expected) return "conflict";
      const row = { version, values, logs };
      const kept = changes?.clear ? undefined : before;
      const after = kept ?? { row, entries: new Table(), logs: new Table() };
      after.row = row;
      if (version === NO_ROW) rows.keys.delete(key);
      else rows.keys.set(key, after);
      if (changes) apply(rows, key, after, changes);
      return "committed";
    });
  }

  async load(scope: Scope, keys: readonly string[]): Promise<(LoadedKey | undefined)[]> {
    const rows = this.#rowsOf(scope);
    return keys.map((key) => {
      const row = rows.keys.get(key)?.row;
      return row && { ...row, alarms: [...(rows.alarms.groups.get(key)?.values() ?? [])] };
    });
  }

  async versions(scope: Scope, keys: readonly string[]): Promise<number[]> {
    return keys.map((key) => this.#rowsOf(scope).keys.get(key)?.row.version ?? NO_ROW);
  }

  async getEntries(
    scope: Scope,
    wanted: Parameters<StateStore["getEntries"]>[1],
  ): Promise<(Encoded | undefined)[]> {
    const { keys } = this.#rowsOf(scope);
    return wanted.map(({ key, map, entryKey }) => keys.get(key)?.entries.get(map, entryKey));
  }

  async listEntries(
    scope: Scope,
    key: string,
    map: string,
    range: Range,
  ): ReturnType<StateStore["listEntries"]> {
    const entries = this.#rowsOf(scope).keys.get(key)?.entries.groups.get(map);
    if (!entries) return [];
    return selectRange(entries.keys(), range).map((key) => ({ key, value: entries.get(key) as Encoded }));
  }

  async readLog(
    scope: Scope,
    key: string,
    log: string,
    after: number,
    limit: number,
  ): ReturnType<StateStore["readLog"]> {
    const entries = this.#rowsOf(scope).keys.get(key)?.logs.groups.get(log);
    const page: { position: number; value: Encoded }[] = [];
    const oldest = entries?.keys().next().value ?? 0;
    for (let position = Math.max(after + 1, oldest); page.length < limit; position++) {
      const value = entries?.get(position);
      if (!value) break;
      page.push({ position, value });
    }
    return page;
  }

  async getReplies(
    scope: Scope,
    wanted: Parameters<StateStore["getReplies"]>[1],
  ): Promise<(StoredReply | undefined)[]> {
    const { replies } = this.#rowsOf(scope);
    return wanted.map(({ key, idempotencyKey }) => replies.get(key, idempotencyKey));
  }

  async expireReplies(scope: Scope, now: number, limit: number): Promise<number> {
    const { replies } = this.#rowsOf(scope);
    let count = 0;
    for (const [key, group] of replies.groups) {
      for (const { idempotencyKey, expiresAt } of group.values()) {
        if (count === limit) return count;
        if (expiresAt > now) continue;
        replies.set(key, idempotencyKey, undefined);
        count++;
      }
    }
    return count;
  }

  async listAlarms(scope: Scope, query: AlarmQuery): Promise<(AlarmTimes & { key: string })[]> {
    const { alarms } = this.#rowsOf(scope);
    const { shards, dueBy = Infinity, failing, limit } = query;
    const wanted = new Set(shards?.wanted);
    return [...alarms.groups]
      .filter(([key]) => !shards || wanted.has(hash(key) % shards.count))
      .flatMap(([key, group]) => [...group.values()].map(({ message: _, ...times }) => ({ key, ...times })))
      .filter(({ dueAt, failures }) => dueAt <= dueBy && (!failing || failures > 0))
      .sort((a, b) => a.dueAt - b.dueAt)
      .slice(0, limit);
  }

  async listKeys(scope: Scope, range: Range): Promise<string[]> {
    return selectRange(this.#rowsOf(scope).keys.keys(), range);
  }

  async listMaps(scope: Scope, key: string): Promise<string[]> {
    const names = this.#rowsOf(scope).keys.get(key)?.entries.groups.keys() ?? [];
    return selectRange(names, { from: "", to: undefined, limit: Infinity, reverse: false });
  }

  #rowsOf({ cluster, endpoint }: Scope): Rows {
    const name = `${cluster}/${endpoint}`;
    const rows = this.#scopes.get(name) ?? new Rows();
    this.#scopes.set(name, rows);
    return rows;
  }
}

function apply({ alarms, replies }: Rows, key: string, { entries, logs }: MemoryKey, changes: Changes): void {
  if (changes.clear) alarms.groups.delete(key);
  for (const entry of changes.entries) entries.set(entry.map, entry.key, entry.value);
  for (const { log, from, to } of changes.trims) {
    for (let position = from; position < to; position++) logs.set(log, position, undefined);
  }
  for (const { log, position, value } of changes.appends) logs.set(log, position, value);
  for (const name of changes.deletedAlarms) alarms.set(key, name, undefined);
  for (const alarm of changes.alarms) alarms.set(key, alarm.name, alarm);
  for (const reply of changes.replies) replies.set(key, reply.idempotencyKey, reply);
}
