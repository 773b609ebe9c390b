import { checkOption, rules } from "../common/options.js";
import { NO_ROW } from "../durable/store.js";
import {
  type Columns,
  type ColumnType,
  createTables,
  type Dialect,
  FORMAT,
  KEPT_REVISIONS,
} from "../sql/format.js";
import { CHANGE_LISTS, changesOf, matching, readsOf } from "../sql/statements.js";

// Every call of the store is one statement, which runs one of the routines here. So a call takes one round trip,
// keeps its plans and needs no session. A write commits inside its procedure, before Postgres hears from the client
// again, so a client that freezes holds no lock.

export const DEFAULT_SCHEMA = "flintwire";

export const schemaRule = rules.rule(
  '1 to 63 lower-case ASCII letters, digits or "_", with no digit or "pg_" first',
  (name) => typeof name === "string" && /^(?!pg_)[a-z_][a-z\d_]{0,62}$/.test(name),
);

/** Postgres gives up waiting for a lock before the client gives up waiting for Postgres. */
const LOCK_TIMEOUT_MS = 4000;
const LEASE_LOCK_TIMEOUT_MS = 1500;

/** A plan is kept while its table grows, so it must look rows up by index even if the table is empty now. */
const PLANNER_SETTINGS = Object.entries({
  enable_seqscan: "off",
  enable_bitmapscan: "off",
  jit: "off",
  plan_cache_mode: "force_generic_plan",
});

/** The SQL that creates an empty store in `schema`, for a role that may do so to run. */
export function postgresSql(schema: string = DEFAULT_SCHEMA): string {
  checkOption("schema", schema, schemaRule);
  return `-- A flintwire store, in format ${FORMAT}. Run this once, in one transaction. Then, for the application's role:
--   GRANT USAGE ON SCHEMA "${schema}" TO app;
--   GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "${schema}" TO app;

${createStore(schema)}`;
}

export function createStore(schema: string): string {
  const dialect = dialectOf(schema);
  const tables = createTables(dialect);
  const statements = [
    // Even with IF NOT EXISTS, CREATE SCHEMA needs a privilege that the schema's owner may lack.
    `DO $$ BEGIN IF to_regnamespace('"${schema}"') IS NULL THEN CREATE SCHEMA "${schema}"; END IF; END $$`,
    ...tables.slice(0, -1),
    // Room in each page lets a key's next version stay there, and leave the index alone.
    `ALTER TABLE ${dialect.table("keys")} SET (fillfactor = 70)`,
    ...readFunctions(dialect),
    ...leaseProcedures(dialect),
    ...recordProcedures(dialect),
    ...stateProcedures(dialect),
    ...tables.slice(-1),
  ];
  return statements.map((statement) => `${statement};\n`).join("\n");
}

function dialectOf(schema: string): Dialect {
  return {
    table: (name) => `"${schema}".${name}`,
    types: { text: 'text COLLATE "C"', json: "json", bigint: "bigint" },
    now: "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
    rows: rowsOf,
    // With OFFSET the planner cannot turn the join around, as it would for a table that it takes to be small.
    lookUp: (rows, table, condition) =>
      `${rows}, LATERAL (SELECT ctid, * FROM ${table} t WHERE ${condition} OFFSET 0) t`,
    deleteFound: (table, lookUp) =>
      `DELETE FROM ${table} WHERE ctid = ANY (ARRAY(SELECT t.ctid FROM ${lookUp}))`,
    anyLength: "USING hash ",
    onlyForTimes: (column) => `WHERE ${column} IS NOT NULL`,
  };
}

function rowsOf(parameter: string, columns: Columns, where = ""): string {
  const entries = Object.entries(columns);
  const selected = entries.map(([name, type]) => (type === "json" ? `${name}::json` : name));
  const declared = entries.map(([name, type]) => `${name} ${type === "json" ? "text" : type}`);
  return `(SELECT ${selected.join(", ")}
    FROM json_to_recordset(${parameter}) AS item (${declared.join(", ")})${where}) r`;
}

function readFunctions(dialect: Dialect): string[] {
  const settings = [...PLANNER_SETTINGS, ["enable_sort", "off"], ["lock_timeout", LOCK_TIMEOUT_MS]];
  return Object.entries(readsOf(dialect)).map(
    ([name, { parameters, sql }]) => `CREATE FUNCTION ${dialect.table(name)}(${parameters.join(", ")})
RETURNS SETOF json LANGUAGE plpgsql ${settings.map(([setting, to]) => `SET ${setting} = ${to}`).join(" ")} AS $$
BEGIN
  IF pg_is_in_recovery() THEN
    RAISE read_only_sql_transaction USING MESSAGE = 'this server is a standby, and may lack recent commits';
  END IF;
  RETURN QUERY SELECT to_json(found_row) FROM (${sql}) found_row;
END $$`,
  );
}

interface Procedure {
  readonly parameters: readonly ColumnType[];
  readonly variables?: string;
  readonly lockTimeoutMs?: number;
  /** It leaves its answer in `result`. */
  readonly body: string;
}

function procedure(name: string, { parameters, variables = "", lockTimeoutMs, body }: Procedure): string {
  const settings = [
    ...PLANNER_SETTINGS,
    ["lock_timeout", lockTimeoutMs ?? LOCK_TIMEOUT_MS],
    // Only a warning tells the client that a commit did not wait for its standby.
    ["client_min_messages", "warning"],
  ];
  return `CREATE PROCEDURE ${name}(${parameters.join(", ")}, INOUT result json) LANGUAGE plpgsql AS $$
DECLARE ${variables}
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  PERFORM ${settings.map(([setting, to]) => `set_config('${setting}', '${to}', true)`).join(",\n    ")};
  IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
    SET LOCAL synchronous_commit = on;
  END IF;
  ${body}
  COMMIT;
END $$`;
}

function leaseProcedures({ table, now }: Dialect): string[] {
  return [
    procedure(table("grant_lease"), {
      parameters: ["text", "bigint"],
      body: `-- With this lock, only one of the grants that are tried can be left waiting for a standby that has gone.
  PERFORM FROM ${table("store")} FOR UPDATE;
  INSERT INTO ${table("leases")} VALUES ($1, $2, ${now} + $2);`,
    }),
    procedure(table("renew_lease"), {
      parameters: ["text"],
      lockTimeoutMs: LEASE_LOCK_TIMEOUT_MS,
      body: `-- The clock is read once the lock is held, so that a renewal that waited revives nothing.
  PERFORM FROM ${table("leases")} WHERE id = $1 FOR UPDATE;
  UPDATE ${table("leases")} SET expires_at = ${now} + ttl_ms WHERE id = $1 AND expires_at >= ${now};
  result := to_json(FOUND);`,
    }),
  ];
}

function recordProcedures({ table, now }: Dialect): string[] {
  const [records, changes, leases] = [table("records"), table("changes"), table("leases")];
  const noteChange = (key: string, value: string): string =>
    `head := head + 1; INSERT INTO ${changes} VALUES (head, ${key}, ${value});`;
  const writes = "json_to_recordset($1) AS w (op text, key text, value text, revision bigint, lease text)";
  return [
    procedure(table("write_records"), {
      parameters: ["json"],
      variables:
        "head bigint; start bigint; expired text[]; step record; gone text; answer json; answers json[] := '{}';",
      body: `SELECT revision INTO head FROM ${table("store")} FOR UPDATE;
  -- Revisions keep up with the clock, so that none is given twice if the database goes back in time.
  head := greatest(head, ${now} * 1000);
  start := head;
  expired := ARRAY(SELECT id FROM ${leases} WHERE expires_at < ${now} FOR UPDATE SKIP LOCKED);
  -- Records are locked in the order in which a commit locks its grants, so that the two cannot deadlock.
  PERFORM FROM ${records} WHERE revision = ANY (ARRAY(
    SELECT w.revision FROM ${writes}
    UNION ALL
    SELECT revision FROM ${records} WHERE lease = ANY (expired || ARRAY(SELECT w.lease FROM ${writes} WHERE w.op = 'revoke'))
  )) ORDER BY revision FOR UPDATE;
  FOR step IN
    SELECT 'expire' AS op, NULL AS key, NULL AS value, NULL AS revision, unnest(expired) COLLATE "default" AS lease
    UNION ALL SELECT * FROM ${writes}
  LOOP
    answer := NULL;
    IF step.op = 'create' THEN
      IF NOT EXISTS (SELECT FROM ${records} WHERE key = step.key)
        AND (step.lease IS NULL OR EXISTS (SELECT FROM ${leases} WHERE id = step.lease)) THEN
        ${noteChange("step.key", "step.value")}
        INSERT INTO ${records} VALUES (step.key, step.value, head, step.lease);
      END IF;
      SELECT to_json(r) INTO answer FROM ${records} r WHERE key = step.key;
    ELSIF step.op = 'delete' THEN
      DELETE FROM ${records} WHERE key = step.key AND revision = step.revision;
      IF FOUND THEN ${noteChange("step.key", "NULL")} END IF;
    ELSE
      DELETE FROM ${leases} WHERE id = step.lease;
      FOR gone IN
        WITH deleted AS (DELETE FROM ${records} WHERE lease = step.lease RETURNING key)
        SELECT key FROM deleted ORDER BY key
      LOOP ${noteChange("gone", "NULL")} END LOOP;
    END IF;
    IF step.op <> 'expire' THEN answers := array_append(answers, answer); END IF;
  END LOOP;
  IF head > start THEN
    UPDATE ${table("store")} SET revision = head;
    DELETE FROM ${changes}
    WHERE revision < (SELECT max(revision) FROM ${changes} WHERE revision < head - ${KEPT_REVISIONS});
  END IF;
  result := to_json(answers);`,
    }),
  ];
}

function stateProcedures(dialect: Dialect): string[] {
  const { table, lookUp } = dialect;
  const keys = table("keys");
  const written = rowsOf("$4", {
    key: "text",
    revision: "bigint",
    expected: "bigint",
    version: "bigint",
    value: "json",
    note: "text",
    logs: "text",
  });
  const listed = `listed AS MATERIALIZED (SELECT *, revision = ANY (held) AS is_held FROM ${written})`;
  const asExpected = lookUp("listed r", keys, `${matching()} AND t.version = r.expected`);
  // The version is compared again, since another commit may change the row after it was found.
  const isFound = "stored.ctid = t.ctid AND stored.version = r.expected";
  const ofWrittenKeys: Dialect = {
    ...dialect,
    rows: (parameter, columns) => rowsOf(parameter, columns, " WHERE key <> ALL (skipped)"),
  };
  const changes = CHANGE_LISTS.map((list, index) => {
    const parameter = `$${5 + index}`;
    const statements = changesOf(list, ofWrittenKeys, parameter);
    return `IF ${parameter} IS NOT NULL THEN\n    ${statements.join(";\n    ")};\n  END IF;`;
  });
  return [
    // It takes the scope, the revisions of the grants, the keys' rows, and then each list of changes.
    procedure(table("commit_keys"), {
      parameters: ["text", "text", "text", "json", ...CHANGE_LISTS.map(() => "json" as const)],
      variables: "grants bigint[] := $3; held bigint[]; skipped text[];",
      body: `held := ARRAY(
    SELECT revision FROM ${table("records")} WHERE revision = ANY (grants) ORDER BY revision FOR KEY SHARE);
  WITH ${listed},
  updated AS (
    UPDATE ${keys} stored SET version = r.version, value = r.value, note = r.note, logs = r.logs
    FROM ${asExpected}
    WHERE r.is_held AND r.expected <> ${NO_ROW} AND r.version <> ${NO_ROW} AND ${isFound} RETURNING r.key)
  SELECT ARRAY(SELECT key FROM listed EXCEPT TABLE updated) INTO skipped;
  -- The usual commit only updates rows, and is spared this statement.
  IF skipped <> '{}' THEN
    WITH ${listed},
    inserted AS (
      INSERT INTO ${keys} (cluster, endpoint, key, version, value, note, logs)
      SELECT $1, $2, key, version, value, note, logs FROM listed r
      WHERE r.is_held AND r.expected = ${NO_ROW} AND r.version <> ${NO_ROW}
      ON CONFLICT DO NOTHING RETURNING key),
    deleted AS (
      DELETE FROM ${keys} stored USING ${asExpected}
      WHERE r.is_held AND r.version = ${NO_ROW} AND ${isFound} RETURNING r.key),
    absent AS (
      SELECT key FROM listed r WHERE r.is_held AND r.expected = ${NO_ROW} AND r.version = ${NO_ROW}
      AND NOT EXISTS (SELECT FROM ${keys} t WHERE ${matching()} OFFSET 0))
    SELECT ARRAY(
      SELECT unnest(skipped) EXCEPT (TABLE inserted UNION ALL TABLE deleted UNION ALL TABLE absent)
    ) INTO skipped;
  END IF;
  ${changes.join("\n  ")}
  result := json_build_object('skipped', skipped, 'held', CASE WHEN skipped <> '{}' THEN held END);`,
    }),
    procedure(table("expire_replies"), {
      parameters: ["text", "text", "bigint", "bigint"],
      body: `WITH deleted AS (
    DELETE FROM ${table("replies")} WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${table("replies")} WHERE cluster = $1 AND endpoint = $2 AND expires_at <= $3
      ORDER BY expires_at LIMIT $4 FOR UPDATE SKIP LOCKED))
    RETURNING 1)
  SELECT to_json(count(*)) INTO result FROM deleted;`,
    }),
  ];
}
