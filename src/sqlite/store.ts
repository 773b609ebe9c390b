import type { ClusterStore } from "../cluster/store.js";
import { RpcError } from "../common/errors.js";
import { checkOption, hasMethod, rules } from "../common/options.js";
import { nextTurn } from "../common/waiting.js";
import { CommitRefused, NO_ROW, type Outcome, type Scope } from "../durable/store.js";
import type { CommitRows, Database, KeyWrite, Parameter, RecordRow, RecordWrite } from "../sql/database.js";
import { checkFormat, createTables, type Dialect, KEPT_REVISIONS } from "../sql/format.js";
import { CHANGE_LISTS, changesOf, type ReadName, readsOf } from "../sql/statements.js";
import { SqlStore } from "../sql/store.js";
import { Connection, type SqliteDatabase, whenUnlocked } from "./connection.js";

/**
 * A store in a SQLite file, for the members, owners and state of clusters on one machine. Each process opens the
 * file, and gives the store a connection that nothing else uses. Close it after the cluster has been left.
 *
 * @example
 * import { DatabaseSync } from "node:sqlite";
 * const cluster = await joinCluster(env, { name: "shop", store: sqliteStore(new DatabaseSync("shop.db")) });
 */
export function sqliteStore(database: SqliteDatabase): ClusterStore {
  const isDatabase = (value: unknown): boolean => hasMethod(value, "exec") && hasMethod(value, "prepare");
  const expected = "an open database of node:sqlite, better-sqlite3 or libsql";
  checkOption("database for sqliteStore", database, rules.rule(expected, isDatabase));
  return new SqlStore(new SqliteFile(new Connection(database)));
}

const NOW = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)";
const DIALECT: Dialect = {
  table: (name) => `flintwire_${name}`,
  types: { text: "TEXT", json: "TEXT", bigint: "INTEGER" },
  now: NOW,
  rows(parameter, columns) {
    const fields = Object.keys(columns).map((name) => `item.value ->> '${name}' AS ${name}`);
    return `(SELECT ${fields.join(", ")} FROM json_each(${parameter}) item) r`;
  },
  // SQLite keeps the order of a CROSS JOIN.
  lookUp: (rows, table, condition) => `${rows} CROSS JOIN ${table} t ON ${condition}`,
  deleteFound: (table, lookUp) => `DELETE FROM ${table} WHERE rowid IN (SELECT t.rowid FROM ${lookUp})`,
  anyLength: "",
  onlyForTimes: () => "",
};
const READS = readsOf(DIALECT);
const CHANGES = CHANGE_LISTS.map((list) => ({ list, statements: changesOf(list, DIALECT, "$3") }));
const THE_KEY = "cluster = $1 AND endpoint = $2 AND key = $3";

/** A renewal tries for the lock more often than other writes, so that it gets it first. */
const PAUSE_MS = { renewal: 1, other: 20 };
/** SQLITE_TOOBIG and SQLITE_CONSTRAINT. Each driver gives the code in a field of its own. */
const REFUSED = /^(18|19|SQLITE_(TOOBIG|CONSTRAINT).*)$/;

class SqliteFile implements Database {
  readonly pollMs = 50;
  readonly #sql: Connection;
  #exists = false;
  #isSetUp = false;

  constructor(connection: Connection) {
    this.#sql = connection;
  }

  read<Row>(name: ReadName, parameters: readonly Parameter[]): Promise<Row[]> {
    const attempt = (): Row[] =>
      this.#exists || this.#check() ? this.#sql.all(READS[name].sql, ...parameters) : [];
    return whenUnlocked(attempt, PAUSE_MS.other);
  }

  async grantLease(id: string, ttlMs: number): Promise<void> {
    await this.#write(() =>
      this.#sql.run(`INSERT INTO flintwire_leases VALUES ($1, $2, ${NOW} + $2)`, id, ttlMs),
    );
  }

  renewLease(id: string): Promise<boolean> {
    const renew = `UPDATE flintwire_leases SET expires_at = ${NOW} + ttl_ms WHERE id = $1 AND expires_at >= ${NOW}`;
    return this.#write(() => this.#sql.run(renew, id) > 0, PAUSE_MS.renewal);
  }

  writeRecords(writes: readonly RecordWrite[]): Promise<(RecordRow | null)[]> {
    return this.#write(() => {
      const expired = this.#sql.all<{ id: string }>(
        `SELECT id FROM flintwire_leases WHERE expires_at < ${NOW}`,
      );
      for (const { id } of expired) this.#endLease(id);
      const rows = writes.map((write) => this.#writeRecord(write));
      this.#sql.run(`DELETE FROM flintwire_changes WHERE revision < (
        SELECT max(revision) FROM flintwire_changes
        WHERE revision < (SELECT revision FROM flintwire_store) - ${KEPT_REVISIONS})`);
      return rows;
    });
  }

  async commit(scope: Scope, rows: CommitRows): Promise<Outcome[]> {
    try {
      return await this.#write(() => this.#commit(scope, rows));
    } catch (error) {
      const { message, cause } = error as Error;
      const { code, errcode } = (cause ?? {}) as { code?: string; errcode?: number };
      throw REFUSED.test(String(errcode ? errcode & 0xff : code)) ? new CommitRefused(message) : error;
    }
  }

  expireReplies({ cluster, endpoint }: Scope, now: number, limit: number): Promise<number> {
    const expire = `DELETE FROM flintwire_replies WHERE rowid IN (
      SELECT rowid FROM flintwire_replies WHERE cluster = $1 AND endpoint = $2 AND expires_at <= $3 LIMIT $4)`;
    return this.#write(() => this.#sql.run(expire, cluster, endpoint, now, limit));
  }

  async #write<T>(work: () => T, longestPauseMs = PAUSE_MS.other): Promise<T> {
    // A write blocks until it is on disk. With a turn before each, a chain of them starves no timer or socket.
    await nextTurn();
    return whenUnlocked(() => {
      if (!this.#isSetUp) this.#setUp();
      return this.#sql.transaction(() => {
        this.#checkFormat();
        return work();
      });
    }, longestPauseMs);
  }

  /** Whether the store exists. It writes nothing. */
  #check(): boolean {
    this.#sql.exec("PRAGMA busy_timeout = 0");
    if (this.#sql.all("SELECT 1 FROM sqlite_master WHERE name = 'flintwire_store'").length === 0)
      return false;
    this.#checkFormat();
    this.#exists = true;
    return true;
  }

  #checkFormat(): void {
    const [row] = this.#sql.all<{ format: number }>("SELECT format FROM flintwire_store");
    checkFormat(row?.format, "the SQLite database");
  }

  #setUp(): void {
    const exists = this.#check();
    const pragma = (name: string): unknown =>
      this.#sql.all<Record<string, unknown>>(`PRAGMA ${name}`)[0]?.[name];
    const needs = (what: string): RpcError => new RpcError("INVALID_OPTION", `sqliteStore needs ${what}`);
    if (pragma("encoding") !== "UTF-8") throw needs("a database in UTF-8");
    this.#sql.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON");
    if (pragma("journal_mode") !== "wal") {
      throw needs(
        "a database in a file on a local disk. Is its path set? For one in memory, use memoryStore()",
      );
    }
    if (!exists)
      this.#sql.transaction(() => this.#check() || this.#sql.exec(createTables(DIALECT).join(";\n")));
    this.#isSetUp = true;
  }

  #writeRecord(write: RecordWrite): RecordRow | null {
    if (write.op === "create") return this.#create(write.key, write.value, write.lease ?? null);
    if (write.op === "revoke") this.#endLease(write.lease);
    else this.#delete(write.key, write.revision);
    return null;
  }

  #create(key: string, value: string, lease: string | null): RecordRow | null {
    const [existing] = this.#sql.all<RecordRow>("SELECT * FROM flintwire_records WHERE key = $1", key);
    if (existing) return existing;
    if (lease !== null && !this.#sql.all("SELECT 1 FROM flintwire_leases WHERE id = $1", lease)[0])
      return null;
    const revision = this.#noteChange(key, value);
    this.#sql.run("INSERT INTO flintwire_records VALUES ($1, $2, $3, $4)", key, value, revision, lease);
    return { key, value, revision };
  }

  #delete(key: string, revision: number): void {
    const deleted = this.#sql.run(
      "DELETE FROM flintwire_records WHERE key = $1 AND revision = $2",
      key,
      revision,
    );
    if (deleted > 0) this.#noteChange(key, null);
  }

  #endLease(id: string): void {
    this.#sql.run("DELETE FROM flintwire_leases WHERE id = $1", id);
    const records = this.#sql.all<RecordRow>(
      "SELECT * FROM flintwire_records WHERE lease = $1 ORDER BY key",
      id,
    );
    for (const { key, revision } of records) this.#delete(key, revision);
  }

  /** Gives the change's revision. Revisions keep up with the clock, so that none is given twice after a restore. */
  #noteChange(key: string, value: string | null): number {
    this.#sql.run(`UPDATE flintwire_store SET revision = max(revision + 1, ${NOW} * 1000)`);
    const [{ revision }] = this.#sql.all("SELECT revision FROM flintwire_store") as [{ revision: number }];
    this.#sql.run("INSERT INTO flintwire_changes VALUES ($1, $2, $3)", revision, key, value);
    return revision;
  }

  #commit(scope: Scope, { keys, changes }: CommitRows): Outcome[] {
    const grants = JSON.stringify([...new Set(keys.map(({ revision }) => revision))]);
    const findHeld =
      "SELECT revision FROM flintwire_records WHERE revision IN (SELECT value FROM json_each($1))";
    const held = new Set(this.#sql.all<RecordRow>(findHeld, grants).map(({ revision }) => revision));
    const outcomes = keys.map((write): Outcome => {
      if (!held.has(write.revision)) return "fenced";
      return this.#writeKey(scope, write) ? "committed" : "conflict";
    });
    const skipped = new Set(keys.filter((_, index) => outcomes[index] !== "committed").map(({ key }) => key));
    for (const { list, statements } of CHANGES) {
      const rows = changes[list]?.filter(({ key }) => !skipped.has(key));
      if (!rows) continue;
      for (const sql of statements) this.#sql.run(sql, scope.cluster, scope.endpoint, JSON.stringify(rows));
    }
    return outcomes;
  }

  /** Whether the key had the version that was expected. */
  #writeKey({ cluster, endpoint }: Scope, write: KeyWrite): boolean {
    const { key, expected, version, value, note = null, logs = null } = write;
    const changesOne = (sql: string): boolean =>
      this.#sql.run(sql, cluster, endpoint, key, expected, version, value, note, logs) === 1;
    if (expected === NO_ROW && version === NO_ROW) {
      return !this.#sql.all(`SELECT 1 FROM flintwire_keys WHERE ${THE_KEY}`, cluster, endpoint, key)[0];
    }
    if (expected === NO_ROW) {
      return changesOne(
        "INSERT INTO flintwire_keys VALUES ($1, $2, $3, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
      );
    }
    if (version === NO_ROW) return changesOne(`DELETE FROM flintwire_keys WHERE ${THE_KEY} AND version = $4`);
    return changesOne(
      `UPDATE flintwire_keys SET version = $5, value = $6, note = $7, logs = $8 WHERE ${THE_KEY} AND version = $4`,
    );
  }
}
