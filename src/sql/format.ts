import { RpcError } from "../common/errors.js";

// What a cluster writes to a SQL database. docs/store-format.md describes it, and it must keep opening.

export const FORMAT = 1;

/** How long a change is kept for the watches, in revisions. A revision is a microsecond, so this is 5 minutes. */
export const KEPT_REVISIONS = 300_000_000;

export type ColumnType = "text" | "json" | "bigint";
export type Columns = Readonly<Record<string, ColumnType>>;

/** The little in which the SQL of Postgres and of SQLite differ. */
export interface Dialect {
  table(name: string): string;
  /** A text column sorts by its bytes, and a JSON column gives its text back unchanged. */
  readonly types: Readonly<Record<ColumnType, string>>;
  /** The database's clock, in milliseconds since 1970. It moves on within a transaction. */
  readonly now: string;
  /** The rows `r`, one for each object of the JSON array in `parameter`. */
  rows(parameter: string, columns: Columns): string;
  /** The rows `t` of a table that meet `condition`, looked up by index for each of the rows `r` in turn. */
  lookUp(rows: string, table: string, condition: string): string;
  /** Deletes the rows `t` that a `lookUp` finds. */
  deleteFound(table: string, lookUp: string): string;
  /** The kind of index that holds texts of any length. */
  readonly anyLength: string;
  /** What follows an index of times, so that the planner does not use it for a lookup by key. */
  onlyForTimes(column: string): string;
}

/** The statements that make an empty store. The last one marks it as whole. */
export function createTables({
  table,
  anyLength,
  onlyForTimes,
  types: { text, json, bigint },
}: Dialect): string[] {
  const create = (name: string, ...columns: string[]): string =>
    `CREATE TABLE ${table(name)} (\n  ${columns.join(",\n  ")}\n)`;
  const createState = (name: string, primaryKey: string[], ...columns: string[]): string =>
    create(
      name,
      ...["cluster", "endpoint", "key"].map((column) => `${column} ${text} NOT NULL`),
      ...columns,
      `PRIMARY KEY (${["cluster", "endpoint", "key", ...primaryKey].join(", ")})`,
    );
  const index = (name: string, on: string, time: string, where = onlyForTimes(time)): string =>
    `CREATE INDEX flintwire_${name} ON ${table(on)} (cluster, endpoint, ${time}) ${where}`;
  const value = [`value ${json} NOT NULL`, `note ${text}`];
  const required = (type: string, ...names: string[]): string[] =>
    names.map((name) => `${name} ${type} NOT NULL`);
  return [
    create("store", ...required(bigint, "format", "revision")),
    create("leases", `id ${text} PRIMARY KEY`, ...required(bigint, "ttl_ms", "expires_at")),
    create("records", ...required(text, "key", "value"), `revision ${bigint} PRIMARY KEY`, `lease ${text}`),
    // Records are written one at a time, so their keys stay unique without a constraint.
    `CREATE INDEX flintwire_records_by_key ON ${table("records")} ${anyLength}(key)`,
    `CREATE INDEX flintwire_records_by_lease ON ${table("records")} (lease)`,
    create("changes", `revision ${bigint} PRIMARY KEY`, `key ${text} NOT NULL`, `value ${text}`),
    createState("keys", [], `version ${bigint} NOT NULL`, ...value, `logs ${text}`),
    createState("map_entries", ["map", "entry_key"], ...required(text, "map", "entry_key"), ...value),
    createState("log_entries", ["log", "seq"], `log ${text} NOT NULL`, `seq ${bigint} NOT NULL`, ...value),
    createState(
      "alarms",
      ["name"],
      `name ${text} NOT NULL`,
      ...required(bigint, "key_hash", "set_for", "due_at", "failures"),
      `error ${text}`,
      ...value,
    ),
    index("alarms_due", "alarms", "due_at"),
    index("alarms_failing", "alarms", "due_at", "WHERE failures > 0"),
    createState(
      "replies",
      ["idempotency_key"],
      ...required(text, "idempotency_key", "fingerprint"),
      `expires_at ${bigint} NOT NULL`,
      ...value,
    ),
    index("replies_expiring", "replies", "expires_at"),
    `INSERT INTO ${table("changes")} VALUES (0, '', NULL)`,
    `INSERT INTO ${table("store")} VALUES (${FORMAT}, 0)`,
  ];
}

/** `place` names the schema or the database in which `format` was read. */
export function checkFormat(format: number | undefined, place: string): void {
  if (format === FORMAT) return;
  if (format === undefined || !(format > FORMAT)) {
    throw new RpcError("UNDECODABLE", `The store in ${place} is damaged: it has no format number`);
  }
  const text = `${place} is in format ${format}, and this flintwire reads format ${FORMAT}`;
  throw new RpcError("UNDECODABLE", `The store was made by a newer release: ${text}. Upgrade flintwire`);
}

/** Postgres cannot hold U+0000, so U+0001 escapes it, and itself. Texts keep their order and their prefixes. */
export function escapeText(text: string): string {
  if (!text.includes("\0") && !text.includes("\x01")) return text;
  return text.replaceAll("\x01", "\x01\x02").replaceAll("\0", "\x01\x01");
}

export function unescapeText(text: string): string {
  if (!text.includes("\x01")) return text;
  return text.replaceAll("\x01\x01", "\0").replaceAll("\x01\x02", "\x01");
}
