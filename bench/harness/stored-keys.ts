import pg from "pg";
import { hash } from "../../src/common/hash.js";

const COPIED_AT_ONCE = 100_000;

/** Runs statements on a connection of their own, and gives the rows of the last. */
export async function query<Row>(url: string, ...statements: (string | pg.QueryConfig)[]): Promise<Row[]> {
  const client = new pg.Client(url);
  await client.connect();
  try {
    let rows: Row[] = [];
    for (const statement of statements) rows = (await client.query(statement)).rows as Row[];
    return rows;
  } finally {
    await client.end();
  }
}

/** Copies the row and the alarm of "key-0" until there are `count` keys. Asks would take minutes. */
export async function copyFirstKey(url: string, count: number): Promise<void> {
  const from = (table: string): string =>
    `FROM flintwire.${table} first, unnest($1::text[], $2::bigint[]) copy (key, hash) WHERE first.key = 'key-0'
     AND (cluster, endpoint) = ('bench', 'counter')`;
  const texts = [
    `INSERT INTO flintwire.keys SELECT cluster, endpoint, copy.key, version, value, note, logs ${from("keys")}`,
    `INSERT INTO flintwire.alarms
     SELECT cluster, endpoint, copy.key, name, copy.hash, set_for, due_at, failures, error, value, note ${from("alarms")}`,
  ];
  for (let first = 1; first < count; first += COPIED_AT_ONCE) {
    const keys = Array.from(
      { length: Math.min(COPIED_AT_ONCE, count - first) },
      (_, i) => `key-${first + i}`,
    );
    const values = [keys, keys.map(hash)];
    await Promise.all(texts.map((text) => query(url, { text, values })));
  }
  const counts =
    "SELECT (SELECT count(*) FROM flintwire.keys) + (SELECT count(*) FROM flintwire.alarms) AS rows";
  const [stored] = await query<{ rows: string }>(url, "VACUUM ANALYZE", "CHECKPOINT", counts);
  if (Number(stored?.rows) !== 2 * count) throw new Error(`${count} keys have ${stored?.rows} rows`);
}
