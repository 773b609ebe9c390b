import { execFileSync } from "node:child_process";
import { postgresStore } from "flintwire/postgres";
import { expect, test } from "vitest";
import { currentFormat, dumpOf, expectContents, formats } from "../sql/dumps.js";
import { postgresProgram } from "./support/postgres.js";
import { newDatabase } from "./support/stores.js";

async function restored(format) {
  const url = await newDatabase();
  const flags = ["--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1"];
  execFileSync(postgresProgram("psql"), [...flags, `--file=${dumpOf(format, "postgres")}`, url]);
  return url;
}

test.each(formats)("a dump in %s opens", async (format) => {
  await expectContents(postgresStore({ connectionString: await restored(format) }));
});

// A store keeps the routines that it was made with, so a change to one needs a new format.
test("a new store has the tables and routines of its format's dump", async () => {
  const fresh = await newDatabase();
  await postgresStore({ connectionString: fresh }).grantLease(1);
  const schemaOf = (url) =>
    execFileSync(postgresProgram("pg_dump"), ["--schema-only", url], { encoding: "utf8" }).replace(
      /^\\.*/gm,
      "",
    );
  expect(schemaOf(fresh)).toBe(schemaOf(await restored(currentFormat)));
});
