import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { postgresStore } from "flintwire/postgres";
import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { flintwire } from "../cli/run.js";
import { acrossKeys, bidIn, fromGuide } from "../durable/guide.js";
import { currentFormat, dumpOf, expectContents } from "../sql/dumps.js";
import { tempDatabase } from "../sqlite/support.js";
import { postgresProgram, query } from "./support/postgres.js";
import { newDatabase } from "./support/stores.js";

test("the guide's copy takes all of a SQLite file's state to Postgres, where its query across keys works", async () => {
  const file = tempDatabase();
  file.open().exec(`BEGIN; ${readFileSync(dumpOf(currentFormat, "sqlite"), "utf8")} COMMIT`);
  const url = await newDatabase();
  const { stdout } = await flintwire(["cluster", "sql"]);
  execFileSync(postgresProgram("psql"), ["--no-psqlrc", "-1", url], { input: stdout });
  const client = new pg.Client(url);
  onTestFinished(() => client.end());
  await client.connect();
  await (await fromGuide("copy.ts")).copy(file.open(), client);

  const store = postgresStore({ connectionString: url });
  await bidIn(store);
  expect(await query(url, acrossKeys)).toEqual([{ key: "lot-7", cents: "500" }]);
  await expectContents(store);
});
