import { Socket } from "node:net";
import { describe, expect, test } from "vitest";
import { clusterCommandSuite } from "../cli/cluster-suite.js";
import { flintwire } from "../cli/run.js";
import { PASSWORD } from "./support/postgres.js";
import { newName, tempSchema, urls } from "./support/stores.js";

describe("flintwire cluster, on Postgres", () => {
  clusterCommandSuite(() => {
    const { store, schema } = tempSchema();
    return { store: store(), flags: ["--postgres", urls.Postgres, "--schema", schema] };
  });

  const members = (url, schema, env = {}) =>
    flintwire(["cluster", "members", "shop", "--schema", schema], {
      env: { FLINTWIRE_POSTGRES_URL: url, ...env },
    });

  test("creates no schema", async () => {
    const { schema, sql } = tempSchema();
    expect(await members(urls.Postgres, schema)).toMatchObject({
      code: 5,
      stderr: `flintwire: There is no cluster named "shop" in the schema "${schema}"\n`,
    });
    expect(await sql("SELECT 1 FROM pg_namespace WHERE nspname = $1", [schema])).toEqual([]);
  });

  test("takes the password from PGPASSWORD too, and prints none", async () => {
    const noPassword = urls.Postgres.replace(`:${PASSWORD}`, "");
    expect((await members(noPassword, "absent", { PGPASSWORD: PASSWORD })).code).toBe(5);
    for (const [url, code, text] of [
      [urls.Postgres.replace(PASSWORD, `${PASSWORD}2`), 4, /authentication failed.*PGPASSWORD/],
      [noPassword, 4, /PGPASSWORD/],
      [`${urls.Postgres}_absent`, 3, /database "postgres_absent" does not exist/],
      [`${urls.Postgres}?sslmode=verify-full`, 4, /does not support SSL connections\n$/],
    ]) {
      const result = await members(url, "absent");
      expect(result).toEqual({ code, stdout: "", stderr: expect.stringMatching(text) });
      expect(result.stderr).not.toContain(PASSWORD);
    }
  });

  test("prints SQL that makes a store, which a role that may only read can then look at", async () => {
    const { schema, sql, store } = tempSchema();
    const { stdout } = await flintwire(["cluster", "sql", "--schema", schema]);
    expect(
      JSON.parse((await flintwire(["cluster", "sql", "--schema", schema, "--json"])).stdout).sql.trim(),
    ).toBe(stdout.trim());
    await sql(stdout);
    expect(await sql("SELECT format::int FROM SCHEMA.store")).toEqual([{ format: 1 }]);

    await store().create("/flintwire/shop/config", '{"format":1,"shards":4}');
    const role = newName();
    await sql(`CREATE ROLE ${role} LOGIN PASSWORD '${PASSWORD}'; GRANT USAGE ON SCHEMA ${schema} TO ${role};
      GRANT SELECT ON ALL TABLES IN SCHEMA ${schema} TO ${role}`);
    const flags = [
      "--postgres",
      urls.Postgres.replace("//postgres", `//${role}`),
      "--schema",
      schema,
      "--json",
    ];
    expect(await flintwire(["cluster", "keys", "shop", "lot", ...flags])).toEqual({
      code: 0,
      stdout: "[]\n",
      stderr: "",
    });
    expect((await flintwire(["cluster", "sql", "--schema", 'a"b'])).code).toBe(2);
  });
});

test("a sign-in that lacks a password leaves no socket to hold the process open", async () => {
  const socket = new Socket();
  const store = tempSchema(urls.Postgres.replace(`:${PASSWORD}`, "")).store({ stream: () => socket });
  await expect(store.grantLease(1000)).rejects.toMatchObject({ code: "AUTH_FAILED" });
  expect(socket.destroyed).toBe(true);
});
