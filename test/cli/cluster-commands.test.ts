// test/postgres/command.test.ts and test/etcd/cluster.test.ts have the other stores.
import {
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { sqliteStore } from "flintwire/sqlite";
import { describe, expect, test } from "vitest";
import { openDatabase } from "../sqlite/drivers.js";
import { clusterCommandSuite } from "./cluster-suite.js";
import { flintwire, scratchFolder } from "./run.js";

const failure = (code, text) => ({ code, stdout: "", stderr: expect.stringContaining(text) });
const members = (flags, options) => flintwire(["cluster", "members", "shop", ...flags], options);

describe("flintwire cluster, on SQLite", () => {
  clusterCommandSuite(() => {
    const path = join(scratchFolder(), "shop.db");
    return { store: sqliteStore(openDatabase(path)), flags: ["--sqlite", path] };
  });

  test.each([["members"], ["keys", "lot"], ["ask", "lot", "a", "1"]])(
    "%s creates no file and no table",
    async (command, ...words) => {
      const folder = scratchFolder();
      const path = join(folder, "shop.db");
      const run = () =>
        flintwire(["cluster", command, "shop", ...words], { env: { FLINTWIRE_SQLITE_FILE: path } });
      expect(await run()).toEqual(failure(5, "There is no file"));
      expect(readdirSync(folder)).toEqual([]);
      openDatabase(path).exec("CREATE TABLE users (name TEXT)");
      const before = readFileSync(path);
      expect(await run()).toEqual(failure(5, 'There is no cluster named "shop"'));
      expect(readdirSync(folder)).toEqual(["shop.db"]);
      expect(readFileSync(path).equals(before)).toBe(true);
    },
  );

  test("says so if the file is no database", async () => {
    expect(await members(["--sqlite", "README.md"])).toEqual(failure(1, "not a database"));
  });
});

test("exactly one store must be named, with only its own flags", async () => {
  const env = { FLINTWIRE_SQLITE_FILE: "a.db", FLINTWIRE_POSTGRES_URL: "postgres://127.0.0.1/shop" };
  expect(await members([])).toEqual(failure(2, "No store is given"));
  expect(await members([], { env })).toEqual(
    failure(2, "FLINTWIRE_POSTGRES_URL and FLINTWIRE_SQLITE_FILE each name"),
  );
  expect(await members(["--sqlite", "b.db"], { env })).toEqual(failure(5, 'no file "b.db"'));
  expect(await members(["--sqlite", "b.db", "--password-file", "p"])).toEqual(
    failure(2, "--password-file is only for --etcd"),
  );
});

test.each([
  ["--sqlite", "postgres://app:hunter2@127.0.0.1/shop"],
  ["--sqlite", `postgres://app:${"hunter2".repeat(100)}@127.0.0.1/shop`],
  ["--sqlite", "http://app:hunter2@127.0.0.1"],
  ["--etcd", "http://app:hunter2@127.0.0.1"],
  ["--postgres", "host=127.0.0.1 password=hunter2"],
  ["--postgres", "postgres://app:hunter2/x@127.0.0.1/shop"],
  ["--postgress=postgres://app:hunter2@127.0.0.1/shop"],
  ["--timeout", "postgresql://127.0.0.1/shop?password=hunter2"],
  ["postgres://app:hunter2@127.0.0.1/shop"],
])("an error does not repeat a password that is in the wrong place (%#)", async (...flags) => {
  const { code, stdout, stderr } = await members(flags);
  expect([2, 5]).toContain(code);
  expect(stdout + stderr).not.toContain("hunter2");
});

test("a command that is installed apart finds a driver in the current project, or says what to install", async () => {
  const [installed, project] = [scratchFolder(), scratchFolder()];
  const link = (folder, name) => {
    mkdirSync(join(folder, "node_modules"), { recursive: true });
    symlinkSync(realpathSync(join("node_modules", name)), join(folder, "node_modules", name));
  };
  for (const path of ["package.json", "dist/cli/main.cjs"]) cpSync(path, join(installed, path));
  for (const name of ["commander", "properties-file"]) link(installed, name);
  writeFileSync(join(project, "shop.db"), "");
  const options = { cwd: project, main: join(installed, "dist/cli/main.cjs") };
  const postgres = ["--postgres", join(project, "no-server")];
  const sqlite = ["--sqlite", "shop.db"];

  expect(await members(postgres, options)).toEqual(failure(2, "npm install pg"));
  const hasBuiltIn = process.getBuiltinModule("node:sqlite") !== undefined;
  expect((await members(sqlite, options)).stderr).toContain(
    hasBuiltIn ? "no cluster named" : "npm install better-sqlite3",
  );
  for (const name of ["pg", "libsql"]) link(project, name);
  expect(await members(postgres, options)).toEqual(failure(3, "Could not connect to Postgres"));
  expect(await members(sqlite, options)).toEqual(failure(5, "no cluster named"));
});
