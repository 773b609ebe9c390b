// What a store adds to hold the state of durable endpoints. A store keeps rows and checks two conditions. It never
// looks inside a value, retries nothing and reads no clock.
//
// Keys and names are well-formed text, which may hold U+0000. They sort by code point, as their UTF-8 bytes do. A key,
// a map's key, an alarm's name and an idempotency key have up to 512 bytes, and a map's or a log's name up to 128.
// Times are whole milliseconds since 1970. Every number is a safe integer.

/** The keys of one durable endpoint in one cluster. */
export interface Scope {
  readonly cluster: string;
  readonly endpoint: string;
}

/**
 * A value as two JSON texts. A store gives both back unchanged, since the order of an object's fields counts.
 * Neither holds U+0000 or a lone surrogate, even as an escape.
 */
export interface Encoded {
  readonly json: string;
  /** What `json` lacks, such as which strings are Dates. Most values need none. */
  readonly note: string | undefined;
}

/** The version of a key that has no row. */
export const NO_ROW = 0;

/** The one row that each commit of a key writes. */
export interface KeyRow {
  /** Names the commit that wrote the row. No two commits share a version, and versions have no order. */
  readonly version: number;
  /** One object, with a field for each `storage.value`. */
  readonly values: Encoded;
  /** JSON with the positions that each log keeps, as `{"events":{"first":1,"last":7}}`. Absent with no logs. */
  readonly logs: string | undefined;
}

export interface AlarmTimes {
  readonly name: string;
  /** The time that the alarm was set for. */
  readonly at: number;
  /** The time of the next try, which is `at` until a try has failed. */
  readonly dueAt: number;
  readonly failures: number;
  /** The message of the last failure. It holds no U+0000. */
  readonly error: string | undefined;
}

export interface StoredAlarm extends AlarmTimes {
  readonly message: Encoded;
}

export interface LoadedKey extends KeyRow {
  readonly alarms: readonly StoredAlarm[];
}

/** The answer to an ask that had an idempotency key. */
export interface StoredReply {
  readonly idempotencyKey: string;
  /** A hash of the ask's message, in ASCII. */
  readonly fingerprint: string;
  readonly reply: Encoded;
  readonly expiresAt: number;
}

/** A shard's record among the cluster's entries: its whole key in the store, and its revision. */
export interface ShardGrant {
  readonly shard: number;
  readonly key: string;
  readonly revision: bigint;
}

/** The writes of one key besides its row. No list names a row twice, and no row is both written and deleted. */
export interface Changes {
  /** Deletes the key's earlier map entries, log entries and alarms. The rows below, and all replies, stay. */
  readonly clear: boolean;
  /** An entry without a value is deleted. */
  readonly entries: readonly {
    readonly map: string;
    readonly key: string;
    readonly value: Encoded | undefined;
  }[];
  /** New log entries. None has a position that is in use already. */
  readonly appends: readonly { readonly log: string; readonly position: number; readonly value: Encoded }[];
  /** Deletes a log's entries from position `from` up to, but not including, `to`. */
  readonly trims: readonly { readonly log: string; readonly from: number; readonly to: number }[];
  /** The alarms to write. Each replaces the alarm of its name. */
  readonly alarms: readonly StoredAlarm[];
  readonly deletedAlarms: readonly string[];
  /** The replies to write. Each replaces the reply of its idempotency key. */
  readonly replies: readonly StoredReply[];
}

/**
 * One key's part of a commit. With a `version` of NO_ROW the key has no row afterwards, and its changes are only
 * `clear` and `replies`. `expected` may then be NO_ROW too.
 */
export interface KeyCommit extends KeyRow {
  readonly key: string;
  /** The shard's record, which must still exist for the commit to apply. The keys of one shard share this object. */
  readonly grant: ShardGrant;
  /** The version that the key must have. */
  readonly expected: number;
  /** The key's other writes. Absent in the usual commit, which writes the key's row alone. */
  readonly changes: Changes | undefined;
}

/** One key's result. "fenced": this process no longer owns its shard. "conflict": the key has another version. */
export type Outcome = "committed" | "fenced" | "conflict";

/** The database rolled a commit back because of what it held, as for a constraint, and would do so again. */
export class CommitRefused extends Error {}

/** The database rolled a commit back because another transaction held a lock for too long. */
export class CommitBlocked extends Error {}

/** The texts from `from` up to, but not including, `to`. With `reverse`, the last `limit` of them, last first. */
export interface Range {
  readonly from: string;
  readonly to: string | undefined;
  readonly limit: number;
  readonly reverse: boolean;
}

export interface AlarmQuery {
  /** Only keys whose hash, modulo `count`, is wanted. A store keeps no shard, since `count` can be changed. */
  readonly shards?: { readonly count: number; readonly wanted: readonly number[] } | undefined;
  /** Only alarms whose `dueAt` is no later. Distant alarms must add nothing to the cost. */
  readonly dueBy?: number | undefined;
  /** Only alarms that have failed. */
  readonly failing?: boolean | undefined;
  readonly limit: number;
}

/**
 * A read sees every commit that has resolved, and all of a commit or none of it. A method that takes a list answers
 * in the list's order. Any call may fail, and none may hang for ever.
 */
export interface StateStore {
  /**
   * Writes, in one transaction that is on disk when this resolves, each key whose grant and version hold. It writes
   * nothing of the other keys. No key is listed twice, and commits of other keys may run at the same time.
   *
   * A grant's record cannot be deleted between its check and the end of the transaction, so the next owner loads all
   * that the last one committed. After any error but CommitRefused and CommitBlocked the commit may have landed, or
   * may yet land. The caller then sends it again, and settles a "conflict" by reading the version.
   */
  commit(scope: Scope, commits: readonly KeyCommit[]): Promise<readonly Outcome[]>;
  load(scope: Scope, keys: readonly string[]): Promise<readonly (LoadedKey | undefined)[]>;
  /** Reads the keys' versions. Owners check their last commits by it, to notice a database that has lost them. */
  versions(scope: Scope, keys: readonly string[]): Promise<readonly number[]>;
  getEntries(
    scope: Scope,
    wanted: readonly { readonly key: string; readonly map: string; readonly entryKey: string }[],
  ): Promise<readonly (Encoded | undefined)[]>;
  listEntries(
    scope: Scope,
    key: string,
    map: string,
    range: Range,
  ): Promise<readonly { readonly key: string; readonly value: Encoded }[]>;
  /** The first `limit` entries whose position is past `after`. */
  readLog(
    scope: Scope,
    key: string,
    log: string,
    after: number,
    limit: number,
  ): Promise<readonly { readonly position: number; readonly value: Encoded }[]>;
  /** Reads stored replies. It gives expired replies too, until they are deleted. */
  getReplies(
    scope: Scope,
    wanted: readonly { readonly key: string; readonly idempotencyKey: string }[],
  ): Promise<readonly (StoredReply | undefined)[]>;
  /** Deletes up to `limit` replies whose `expiresAt` is no later than `now`, and says how many. Every host calls it. */
  expireReplies(scope: Scope, now: number, limit: number): Promise<number>;
  /** Lists the alarms that match, the earliest `dueAt` first. */
  listAlarms(scope: Scope, query: AlarmQuery): Promise<readonly (AlarmTimes & { readonly key: string })[]>;
  /** Lists the keys that have a row, for the `flintwire` command. */
  listKeys(scope: Scope, range: Range): Promise<readonly string[]>;
  /** Lists the names of a key's maps that have entries, in order, for the `flintwire` command. */
  listMaps(scope: Scope, key: string): Promise<readonly string[]>;
}
