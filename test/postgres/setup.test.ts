import { createRequire } from "node:module";
import { inspect } from "node:util";
import { postgresStore } from "flintwire/postgres";
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { postgresSql } from "../../src/postgres/schema.js";
import { watching } from "../cluster/store-suite.js";
import { labelled, testCluster } from "../cluster/support.js";
import { owning } from "../durable/state-suite.js";
import { freePorts } from "../etcd/support/etcd.js";
import { makeEveryCall } from "../sql/every-call.js";
import { failureOf } from "../support/envs.js";
import { PASSWORD, query } from "./support/postgres.js";
import { newName, tempSchema, urls } from "./support/stores.js";

const join = (store) => testCluster({ store }).join();
const changed = (url, parts) => Object.assign(new URL(url), parts).href;

async function newRole() {
  const role = newName();
  await query(urls.Postgres, `CREATE ROLE ${role} LOGIN PASSWORD '${PASSWORD}'`);
  return { role, connectionString: changed(urls.Postgres, { username: role }) };
}

describe.each(Object.entries(urls))("%s", (_name, url) => {
  test("any number can start at once on an empty database", async () => {
    const { store } = tempSchema(url);
    const entries = await Promise.all(Array.from({ length: 40 }, (_, i) => store().create("/k", `v${i}`)));
    expect(entries).toEqual(Array(40).fill(entries[0]));
  });

  test("a wrong password is AUTH_FAILED, and is not shown", async () => {
    const error = await failureOf(
      join(postgresStore({ connectionString: changed(url, { password: "wr0ng" }) })),
    );
    expect(error.code).toBe("AUTH_FAILED");
    expect(inspect(error, { depth: 9, showHidden: true })).not.toContain("wr0ng");
  });
});

test("the CommonJS build finds pg too", async () => {
  const commonJs = createRequire(import.meta.url)("../../dist/postgres.cjs");
  expect((await commonJs.postgresStore(tempSchema().options).create("/k", "v")).value).toBe("v");
});

test("the store leaves no setting, statement, lock or channel in a session", async () => {
  const { store } = tempSchema(urls.PgBouncer);
  await makeEveryCall(await owning(store()));
  const leftovers = `SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
    UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory'`;
  // PgBouncer hands out its connections in turn.
  for (let i = 0; i < 8; i++) expect(await query(urls.PgBouncer, leftovers)).toEqual([]);
});

test("a role that may not create the store is told the command, whose SQL and grants are enough", async () => {
  const { schema, store, sql } = tempSchema();
  const { role, connectionString } = await newRole();
  const own = store({ connectionString });
  const refusal = (verb) => ({
    code: "PERMISSION_DENIED",
    message: expect.stringMatching(`may not ${verb} the store.*\`flintwire cluster sql --schema ${schema}\``),
  });
  expect(await failureOf(join(own))).toMatchObject(refusal("create"));
  await sql(postgresSql(schema));
  expect(await failureOf(join(own))).toMatchObject(refusal("use"));
  for (const grant of postgresSql(schema).match(/GRANT .* TO /g)) await sql(grant + role);
  const { it } = await testCluster({ store: own }).host(labelled("a"));
  expect((await it.forKey("k").ask(0)).label).toBe("a");
  expect(await makeEveryCall(await owning(own))).toEqual(Array(6).fill("committed"));
});

test("a role that owns an empty schema, and may create no other, makes the store there", async () => {
  const { schema, store, sql } = tempSchema();
  const { role, connectionString } = await newRole();
  await sql(`CREATE SCHEMA ${schema} AUTHORIZATION ${role}`);
  expect((await store({ connectionString }).create("/k", "v")).value).toBe("v");
});

test("reading creates nothing, and needs only the right to read", async () => {
  const { schema, store, sql } = tempSchema();
  const { role, connectionString } = await newRole();
  expect((await watching(store(), "/")).listing).toEqual([]);
  expect(await sql("SELECT FROM pg_namespace WHERE nspname = $1", [schema])).toEqual([]);

  const other = tempSchema();
  const own = other.store();
  const entry = await own.create("/k", "v", await own.grantLease(60_000));
  await other.sql(`UPDATE SCHEMA.leases SET expires_at = 0; GRANT USAGE ON SCHEMA ${other.schema} TO ${role};
    GRANT SELECT ON ALL TABLES IN SCHEMA ${other.schema} TO ${role}`);
  expect((await watching(other.store({ connectionString }), "/")).listing).toEqual([entry]);
  expect((await watching(own, "/")).listing).toEqual([]);
});

test("a newer format is refused before anything is written", async () => {
  const { store, sql } = tempSchema();
  await store().create("/k", "v");
  await sql("UPDATE SCHEMA.store SET format = 2");
  expect(await failureOf(join(store()))).toMatchObject({
    code: "UNDECODABLE",
    message: expect.stringMatching(/in format 2.*Upgrade flintwire/),
  });
  expect(await sql("SELECT key FROM SCHEMA.records UNION ALL SELECT id FROM SCHEMA.leases")).toEqual([
    { key: "/k" },
  ]);
});

test("a database that could not hold every key is refused", async () => {
  const name = newName();
  await query(
    urls.Postgres,
    `CREATE DATABASE ${name} ENCODING LATIN1 LOCALE_PROVIDER libc TEMPLATE template0`,
  );
  const store = postgresStore({ connectionString: changed(urls.Postgres, { pathname: name }) });
  await expect(join(store)).rejects.toThrow(/needs a database in UTF8, and this one is in LATIN1/);
});

test("an application's type parsers leave epochs and versions exact", async () => {
  for (const type of ["INT8", "JSON", "TEXT"].map((name) => pg.types.builtins[name])) {
    const before = pg.types.getTypeParser(type);
    pg.types.setTypeParser(type, (text) => Math.fround(Number(text)));
    onTestFinished(() => pg.types.setTypeParser(type, before));
  }
  const { store, sql } = tempSchema();
  const { state, scope, grant, write, commit } = await owning(store());
  await commit(write("k", 0, Number.MAX_SAFE_INTEGER));
  expect(await sql("SELECT revision::varchar FROM SCHEMA.records")).toEqual([
    { revision: `${grant.revision}` },
  ]);
  expect(await state.versions(scope, ["k"])).toEqual([Number.MAX_SAFE_INTEGER]);
});

test("a server that is away, or has no TLS, is named in the error, and the password is nowhere", async () => {
  const [port] = await freePorts(1);
  const cases = [
    [
      { connectionString: changed(urls.Postgres, { port }) },
      "CONNECT_FAILED",
      `ECONNREFUSED 127.0.0.1:${port}`,
    ],
    [
      { connectionString: changed(urls.Postgres, { pathname: "none" }) },
      "CONNECT_FAILED",
      '"none" does not exist',
    ],
    [{ connectionString: urls.Postgres, ssl: true }, "TLS_FAILED", "does not support SSL"],
  ];
  for (const [options, code, text] of cases) {
    const store = postgresStore(options);
    const error = await failureOf(join(store));
    expect(error).toMatchObject({ code, message: expect.stringContaining(text) });
    expect(inspect([error, store], { depth: 9, showHidden: true })).not.toContain(PASSWORD);
  }
});

test.each([
  [undefined, /options for postgresStore: expected an object/],
  [`postgres://app:${PASSWORD}@127.0.0.1/shop`, /expected an object, got a string \(not shown\)/],
  [new pg.Pool(), /give the options of a pool/],
  [{ connectionString: undefined }, /Is its variable set/],
  [{ connectionString: `host=127.0.0.1 password=${PASSWORD}` }, /expected a URL/],
  [{ connectionString: `postgres://app:1/${PASSWORD}@127.0.0.1/shop` }, /percent-encoded/],
  [{ connectionString: `postgres://app:1#${PASSWORD}@127.0.0.1/shop` }, /percent-encoded/],
  [{ connectionString: `postgres://app:1?${PASSWORD}@127.0.0.1/shop` }, /percent-encoded/],
  [{ connectionString: `postgres://app:a@b/${PASSWORD}@127.0.0.1/shop` }, /percent-encoded/],
  [{ schema: 'a"; DROP SCHEMA public; --' }, /option schema/],
  [{ max: 0 }, /option max/],
])("bad options are refused at once, and not shown (%#)", (options, expected) => {
  vi.stubEnv("PGHOST", "");
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(() => postgresStore(options)).toThrow(expected);
  expect(() => postgresStore(options)).not.toThrow(PASSWORD);
});

test.each([
  "postgresql://app:p%2Fw@127.0.0.1:5432/shop?sslmode=require",
  "postgres://app@corp:p@ss@127.0.0.1/shop",
  "postgres://127.0.0.1:5432/shop?user=app@corp",
  "postgres:///shop?host=/run/postgresql",
])("%s is a good connection string", (connectionString) => {
  expect(postgresStore({ connectionString }).leaseMs).toBe(5000);
});
