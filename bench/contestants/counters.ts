import { Agent, request } from "node:http";
import { text } from "node:stream/consumers";
import pg from "pg";
import { HOST } from "./contestant.js";

// The clients of a counter for each key that the durable endpoints are compared with. Each syncs every commit.

/** Adds one to a key's counter, and gives the new count once that is stored. */
export type Increment = (key: string) => Promise<number>;

const POOL_SIZE = 16;

/** A pool, and a table with a row for each key. */
async function openTable(connectionString: string, table: string, keys: readonly string[]): Promise<pg.Pool> {
  const pool = new pg.Pool({ connectionString, max: POOL_SIZE, idleTimeoutMillis: 0 }).on("error", () => {});
  await pool.query(`CREATE TABLE ${table} (key text PRIMARY KEY, count integer NOT NULL)`);
  await pool.query(`INSERT INTO ${table} SELECT unnest($1::text[]), 0`, [keys]);
  return pool;
}

export async function upsert(url: string, keys: readonly string[]): Promise<Increment> {
  const pool = await openTable(url, "upserted", keys);
  const text =
    "INSERT INTO upserted VALUES ($1, 1) ON CONFLICT (key) DO UPDATE SET count = upserted.count + 1 RETURNING count";
  return async (key) => (await pool.query({ name: "upsert", text, values: [key] })).rows[0].count;
}

/** What a program does when the new state takes code to work out. */
export async function rowLock(url: string, keys: readonly string[]): Promise<Increment> {
  const pool = await openTable(url, "locked", keys);
  const lock = { name: "lock", text: "SELECT count FROM locked WHERE key = $1 FOR UPDATE" };
  const write = { name: "write", text: "UPDATE locked SET count = $2 WHERE key = $1" };
  return async (key) => {
    const client = await pool.connect();
    try {
      await client.query("BEGIN");
      const count = (await client.query({ ...lock, values: [key] })).rows[0].count + 1;
      await client.query({ ...write, values: [key, count] });
      await client.query("COMMIT");
      return count;
    } finally {
      client.release();
    }
  };
}

/** For Restate and workerd, which both serve `POST /counter/KEY/increment`. */
export async function http(port: string): Promise<Increment> {
  const agent = new Agent({ keepAlive: true });
  return (key) =>
    new Promise((resolve, reject) => {
      const options = { host: HOST, port, agent, method: "POST", path: `/counter/${key}/increment` };
      request(options, (response) => {
        text(response).then((body) => {
          if (response.statusCode === 200) resolve(Number(body));
          else reject(new Error(`HTTP ${response.statusCode}: ${body}`));
        }, reject);
      })
        .on("error", reject)
        .end();
    });
}
