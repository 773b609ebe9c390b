import type { Columns, ColumnType, Dialect } from "./format.js";

// The SQL that Postgres and SQLite share. A statement about state has the cluster and the endpoint as $1 and $2.
// A list of rows is one JSON parameter.

interface Read {
  readonly parameters: readonly ColumnType[];
  readonly sql: string;
}

const VALUE = "CAST(t.value AS text) AS value, t.note";
const IN_SCOPE = "t.cluster = $1 AND t.endpoint = $2";

/** Joins the stored rows `t` to the listed rows `r`, by their key and `columns`. */
export function matching(...columns: string[]): string {
  return [IN_SCOPE, ...["key", ...columns].map((column) => `t.${column} = r.${column}`)].join(" AND ");
}

export function readsOf({ table, rows, lookUp, now }: Dialect) {
  const read = (sql: string, ...parameters: ColumnType[]): Read => ({ sql, parameters });
  const readState = (sql: string, ...more: ColumnType[]): Read => read(sql, "text", "text", ...more);
  /** The rows of a table that the list in $3 names by their key and `columns`. `r.i` is the place in the list. */
  const listed = (name: string, ...columns: string[]): string => {
    const types = Object.fromEntries(["key", ...columns].map((column) => [column, "text"] as const));
    return lookUp(rows("$3", { i: "bigint", ...types }), table(name), matching(...columns));
  };
  const listKeys = (order: string): Read =>
    readState(
      `SELECT t.key FROM ${table("keys")} t WHERE ${IN_SCOPE} AND t.key >= $3 AND t.key < $4
       ORDER BY t.key ${order} LIMIT $5`,
      "text",
      "text",
      "bigint",
    );
  const listEntries = (order: string): Read =>
    readState(
      `SELECT t.entry_key, ${VALUE} FROM ${table("map_entries")} t
       WHERE ${IN_SCOPE} AND t.key = $3 AND t.map = $4 AND t.entry_key >= $5 AND t.entry_key < $6
       ORDER BY t.entry_key ${order} LIMIT $7`,
      "text",
      "text",
      "text",
      "text",
      "bigint",
    );
  const listAlarms = (condition: string): Read =>
    readState(
      `SELECT t.key, t.name, t.set_for, t.due_at, t.failures, t.error FROM ${table("alarms")} t
       WHERE ${IN_SCOPE} AND t.due_at <= $4 AND ${condition}
       AND ($3 IS NULL OR t.key_hash % $6 IN (SELECT shard FROM ${rows("$3", { shard: "bigint" })}))
       ORDER BY t.due_at LIMIT $5`,
      "json",
      "bigint",
      "bigint",
      "bigint",
    );
  const overdue = `(SELECT count(*) FROM ${table("leases")} WHERE expires_at < ${now}) AS overdue`;
  return {
    // The row without a key has the revision at which the records were read.
    list_records: read(
      `SELECT NULL AS key, NULL AS value, revision, ${overdue} FROM ${table("store")}
       UNION ALL
       SELECT key, value, revision, 0 FROM ${table("records")} WHERE substr(key, 1, length($1)) = $1`,
      "text",
    ),
    list_changes: read(
      `SELECT key, value, revision, ${overdue} FROM ${table("changes")}
       WHERE revision >= $1 ORDER BY revision LIMIT $2`,
      "bigint",
      "bigint",
    ),
    // One statement, so that a key and its alarms are of one commit. A key's own row has no name.
    load_keys: readState(
      `SELECT r.i, ${VALUE}, t.version, t.logs,
         NULL AS name, NULL AS set_for, NULL AS due_at, NULL AS failures, NULL AS error FROM ${listed("keys")}
       UNION ALL
       SELECT r.i, ${VALUE}, NULL, NULL, t.name, t.set_for, t.due_at, t.failures, t.error FROM ${listed("alarms")}`,
      "json",
    ),
    get_versions: readState(`SELECT r.i, t.version FROM ${listed("keys")}`, "json"),
    get_entries: readState(`SELECT r.i, ${VALUE} FROM ${listed("map_entries", "map", "entry_key")}`, "json"),
    get_replies: readState(
      `SELECT r.i, t.idempotency_key, t.fingerprint, t.expires_at, ${VALUE}
       FROM ${listed("replies", "idempotency_key")}`,
      "json",
    ),
    read_log: readState(
      `SELECT t.seq, ${VALUE} FROM ${table("log_entries")} t
       WHERE ${IN_SCOPE} AND t.key = $3 AND t.log = $4 AND t.seq > $5 ORDER BY t.seq LIMIT $6`,
      "text",
      "text",
      "bigint",
      "bigint",
    ),
    list_maps: readState(
      `SELECT DISTINCT t.map FROM ${table("map_entries")} t WHERE ${IN_SCOPE} AND t.key = $3 ORDER BY t.map`,
      "text",
    ),
    list_keys: listKeys("ASC"),
    list_keys_reversed: listKeys("DESC"),
    list_entries: listEntries("ASC"),
    list_entries_reversed: listEntries("DESC"),
    list_alarms: listAlarms("true"),
    list_failing_alarms: listAlarms("t.failures > 0"),
  } satisfies Record<string, Read>;
}

export type ReadName = keyof ReturnType<typeof readsOf>;

/** The lists of rows that a commit may have besides its keys' own, in the order in which they are applied. */
export const CHANGE_LISTS = [
  "clears",
  "entries",
  "deletedEntries",
  "appends",
  "trims",
  "alarms",
  "deletedAlarms",
  "replies",
] as const;

export type ChangeList = (typeof CHANGE_LISTS)[number];

/** The statements that apply one of a commit's lists, which is in `parameter`. */
export function changesOf(list: ChangeList, dialect: Dialect, parameter: string): string[] {
  const { table, lookUp, deleteFound } = dialect;
  const rows = (columns: Columns): string => dialect.rows(parameter, { key: "text", ...columns });
  const remove = (name: string, columns: Columns, condition = matching(...Object.keys(columns))): string =>
    deleteFound(table(name), lookUp(rows(columns), table(name), condition));
  const upsert = (name: string, primaryKey: Columns, more: Columns = {}): string => {
    const others: Columns = { ...more, value: "json", note: "text" };
    const names = Object.keys({ ...primaryKey, ...others }).join(", ");
    const updates = Object.keys(others).map((column) => `${column} = excluded.${column}`);
    // Without a WHERE, SQLite would read ON as part of a join.
    return `INSERT INTO ${table(name)} (cluster, endpoint, key, ${names})
      SELECT $1, $2, key, ${names} FROM ${rows({ ...primaryKey, ...others })} WHERE true
      ON CONFLICT (cluster, endpoint, key, ${Object.keys(primaryKey).join(", ")})
      DO UPDATE SET ${updates.join(", ")}`;
  };
  switch (list) {
    case "clears":
      return ["map_entries", "log_entries", "alarms"].map((name) => remove(name, {}));
    case "entries":
      return [upsert("map_entries", { map: "text", entry_key: "text" })];
    case "deletedEntries":
      return [remove("map_entries", { map: "text", entry_key: "text" })];
    case "appends":
      return [upsert("log_entries", { log: "text", seq: "bigint" })];
    case "trims": {
      const inRange = `${matching("log")} AND t.seq >= r.from_seq AND t.seq < r.to_seq`;
      return [remove("log_entries", { log: "text", from_seq: "bigint", to_seq: "bigint" }, inRange)];
    }
    case "alarms": {
      const times: Columns = { set_for: "bigint", due_at: "bigint", failures: "bigint" };
      return [upsert("alarms", { name: "text" }, { key_hash: "bigint", ...times, error: "text" })];
    }
    case "deletedAlarms":
      return [remove("alarms", { name: "text" })];
    case "replies":
      return [upsert("replies", { idempotency_key: "text" }, { fingerprint: "text", expires_at: "bigint" })];
  }
}
