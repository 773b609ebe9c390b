import { hash } from "../common/hash.js";
import {
  type AlarmQuery,
  type AlarmTimes,
  type Changes,
  type Encoded,
  type KeyCommit,
  type LoadedKey,
  NO_ROW,
  type Outcome,
  type Range,
  type Scope,
  type StateStore,
  type StoredAlarm,
  type StoredReply,
} from "../durable/store.js";
import type { CommitRows, Database, KeyWrite, Parameter } from "./database.js";
import { escapeText, unescapeText } from "./format.js";
import type { ChangeList, ReadName } from "./statements.js";

/** Every column that a read of state can give. Each read gives some of them. */
interface Row {
  /** The place in the list that was asked for. */
  readonly i: number;
  readonly key: string;
  readonly value: string;
  readonly note: string | null;
  readonly version: number;
  readonly logs: string | null;
  readonly map: string;
  readonly entry_key: string;
  readonly seq: number;
  readonly name: string | null;
  readonly set_for: number;
  readonly due_at: number;
  readonly failures: number;
  readonly error: string | null;
  readonly idempotency_key: string;
  readonly fingerprint: string;
  readonly expires_at: number;
}

/** Sorts after every key, since it is longer than any. An index can use a bound, and cannot use "no bound". */
const PAST_EVERY_KEY = "\u{10ffff}".repeat(129);

/** Turns the calls of a StateStore into rows, and back. */
export class SqlState implements StateStore {
  readonly #database: Database;

  constructor(database: Database) {
    this.#database = database;
  }

  commit(scope: Scope, commits: readonly KeyCommit[]): Promise<readonly Outcome[]> {
    const changes: CommitRows["changes"] = {};
    const keys = commits.map((commit): KeyWrite => {
      const { grant, expected, version, values, logs } = commit;
      const key = escapeText(commit.key);
      if (commit.changes) addChanges(changes, commit.key, commit.changes);
      const revision = Number(grant.revision);
      return { key, revision, expected, version, value: values.json, note: values.note, logs };
    });
    return this.#database.commit(scope, { keys, changes });
  }

  async load(scope: Scope, keys: readonly string[]): Promise<(LoadedKey | undefined)[]> {
    const rows = await this.#read("load_keys", scope, keyList(keys));
    const ownRows = rows.filter(({ name }) => name === null);
    const loaded = inOrder(keys, ownRows, (row) => {
      const alarms: StoredAlarm[] = [];
      return { version: row.version, values: encodedIn(row), logs: row.logs ?? undefined, alarms };
    });
    for (const row of rows) {
      if (row.name !== null) loaded[row.i]?.alarms.push({ ...alarmIn(row), message: encodedIn(row) });
    }
    return loaded;
  }

  async versions(scope: Scope, keys: readonly string[]): Promise<number[]> {
    const rows = await this.#read("get_versions", scope, keyList(keys));
    return inOrder(keys, rows, ({ version }) => version).map((version) => version ?? NO_ROW);
  }

  async getEntries(
    scope: Scope,
    wanted: readonly { readonly key: string; readonly map: string; readonly entryKey: string }[],
  ): Promise<(Encoded | undefined)[]> {
    const list = wanted.map(({ key, map, entryKey }, i) => ({
      i,
      key: escapeText(key),
      map: escapeText(map),
      entry_key: escapeText(entryKey),
    }));
    return inOrder(wanted, await this.#read("get_entries", scope, JSON.stringify(list)), encodedIn);
  }

  async listEntries(
    scope: Scope,
    key: string,
    map: string,
    range: Range,
  ): Promise<{ key: string; value: Encoded }[]> {
    const name = range.reverse ? "list_entries_reversed" : "list_entries";
    const rows = await this.#read(name, scope, escapeText(key), escapeText(map), ...boundsOf(range));
    return rows.map((row) => ({ key: unescapeText(row.entry_key), value: encodedIn(row) }));
  }

  async readLog(
    scope: Scope,
    key: string,
    log: string,
    after: number,
    limit: number,
  ): Promise<{ position: number; value: Encoded }[]> {
    const rows = await this.#read("read_log", scope, escapeText(key), escapeText(log), after, limit);
    return rows.map((row) => ({ position: row.seq, value: encodedIn(row) }));
  }

  async getReplies(
    scope: Scope,
    wanted: readonly { readonly key: string; readonly idempotencyKey: string }[],
  ): Promise<(StoredReply | undefined)[]> {
    const list = wanted.map(({ key, idempotencyKey }, i) => ({
      i,
      key: escapeText(key),
      idempotency_key: escapeText(idempotencyKey),
    }));
    return inOrder(wanted, await this.#read("get_replies", scope, JSON.stringify(list)), (row) => ({
      idempotencyKey: unescapeText(row.idempotency_key),
      fingerprint: row.fingerprint,
      reply: encodedIn(row),
      expiresAt: row.expires_at,
    }));
  }

  expireReplies(scope: Scope, now: number, limit: number): Promise<number> {
    return this.#database.expireReplies(scope, now, limit);
  }

  async listAlarms(scope: Scope, query: AlarmQuery): Promise<(AlarmTimes & { key: string })[]> {
    const { dueBy = Number.MAX_SAFE_INTEGER, failing, limit } = query;
    const shards = query.shards ? JSON.stringify(query.shards.wanted.map((shard) => ({ shard }))) : null;
    const rows = await this.#read(
      failing ? "list_failing_alarms" : "list_alarms",
      scope,
      shards,
      dueBy,
      limit,
      query.shards?.count ?? 1,
    );
    return rows.map((row) => ({ key: unescapeText(row.key), ...alarmIn(row) }));
  }

  async listKeys(scope: Scope, range: Range): Promise<string[]> {
    const rows = await this.#read(
      range.reverse ? "list_keys_reversed" : "list_keys",
      scope,
      ...boundsOf(range),
    );
    return rows.map(({ key }) => unescapeText(key));
  }

  async listMaps(scope: Scope, key: string): Promise<string[]> {
    return (await this.#read("list_maps", scope, escapeText(key))).map(({ map }) => unescapeText(map));
  }

  #read(name: ReadName, { cluster, endpoint }: Scope, ...parameters: Parameter[]): Promise<Row[]> {
    return this.#database.read(name, [cluster, endpoint, ...parameters]);
  }
}

function addChanges(lists: CommitRows["changes"], unescapedKey: string, changes: Changes): void {
  const key = escapeText(unescapedKey);
  const add = (list: ChangeList, columns: object, value?: Encoded): void => {
    lists[list] ??= [];
    const row = { key, ...columns, value: value?.json, note: value?.note };
    lists[list].push(row);
  };
  if (changes.clear) add("clears", {});
  for (const { map, key: entryKey, value } of changes.entries) {
    add(
      value ? "entries" : "deletedEntries",
      { map: escapeText(map), entry_key: escapeText(entryKey) },
      value,
    );
  }
  for (const { log, position, value } of changes.appends) {
    add("appends", { log: escapeText(log), seq: position }, value);
  }
  for (const { log, from, to } of changes.trims) {
    add("trims", { log: escapeText(log), from_seq: from, to_seq: to });
  }
  for (const { name, at, dueAt, failures, error, message } of changes.alarms) {
    const times = { set_for: at, due_at: dueAt, failures };
    add(
      "alarms",
      { name: escapeText(name), key_hash: hash(unescapedKey), ...times, error: error?.toWellFormed() },
      message,
    );
  }
  for (const name of changes.deletedAlarms) add("deletedAlarms", { name: escapeText(name) });
  for (const { idempotencyKey, fingerprint, expiresAt, reply } of changes.replies) {
    add(
      "replies",
      { idempotency_key: escapeText(idempotencyKey), fingerprint, expires_at: expiresAt },
      reply,
    );
  }
}

function keyList(keys: readonly string[]): string {
  return JSON.stringify(keys.map((key, i) => ({ i, key: escapeText(key) })));
}

function boundsOf({ from, to = PAST_EVERY_KEY, limit }: Range): Parameter[] {
  return [escapeText(from), escapeText(to), limit];
}

/** An answer for each item that was asked for, or undefined where no row was found. */
function inOrder<T>(
  asked: readonly unknown[],
  rows: readonly Row[],
  read: (row: Row) => T,
): (T | undefined)[] {
  const answers = asked.map((): T | undefined => undefined);
  for (const row of rows) answers[row.i] = read(row);
  return answers;
}

function encodedIn({ value, note }: Row): Encoded {
  return { json: value, note: note ?? undefined };
}

function alarmIn({ name, set_for: at, due_at: dueAt, failures, error }: Row): AlarmTimes {
  return { name: unescapeText(name as string), at, dueAt, failures, error: error ?? undefined };
}
