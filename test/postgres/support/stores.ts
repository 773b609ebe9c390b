import { randomBytes } from "node:crypto";
import { postgresStore } from "flintwire/postgres";
import pg from "pg";
import { inject, onTestFinished } from "vitest";
import { query } from "./postgres.js";

export const urls = inject("urls");
export const newName = () => `t_${randomBytes(6).toString("hex")}`;

export async function newDatabase() {
  const name = newName();
  await query(urls.Postgres, `CREATE DATABASE ${name}`);
  return Object.assign(new URL(urls.Postgres), { pathname: name }).href;
}

/** A schema for one test. Each `store` has connections of its own to it, as a process would. */
export function tempSchema(url = urls.Postgres) {
  const schema = newName();
  const options = { connectionString: url, schema, idleTimeoutMillis: 1000 };
  const inSchema = (text) => text.replaceAll("SCHEMA.", `${schema}.`);
  return {
    schema,
    options,
    description: { postgres: options },
    store: (more = {}) => postgresStore({ ...options, ...more }),
    sql: (text, values?) => query(url, inSchema(text), values),
    /** Runs `text` in a transaction, and holds its locks. It gives a function that runs `last` and commits. */
    async hold(text) {
      const client = new pg.Client(url).on("error", () => {});
      onTestFinished(() => client.end());
      await client.connect();
      await client.query(`BEGIN; ${inSchema(text)}`);
      return (last = "") => client.query(`${inSchema(last)}; COMMIT`);
    },
  };
}
