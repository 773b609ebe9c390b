import { readFileSync } from "node:fs";
import { sqliteStore } from "flintwire/sqlite";
import { describe, expect, test } from "vitest";
import { watching } from "../cluster/store-suite.js";
import { testCluster } from "../cluster/support.js";
import { oneOfEach, owning } from "../durable/state-suite.js";
import { makeEveryCall } from "../sql/every-call.js";
import { failureOf } from "../support/envs.js";
import { openDatabase } from "./drivers.js";
import { drivers, tempDatabase } from "./support.js";

const pragma = (database, name) => Object.values(database.prepare(`PRAGMA ${name}`).all()[0])[0];

/** Passes everything on to `database`, and first tells `spy` of each statement that is prepared or executed. */
function spiedOn(database, spy) {
  const passOn = (method) => (sql) => {
    spy(sql);
    return database[method](sql);
  };
  return { exec: passOn("exec"), prepare: passOn("prepare") };
}

test("what is not a database is refused", () => {
  for (const value of [undefined, "shop.db", {}]) {
    expect(() => sqliteStore(value)).toThrow(/expected an open database of node:sqlite/);
  }
});

describe.each(drivers)("%s", (driver) => {
  test("every commit is synced, whatever the connection was set to", async () => {
    const database = tempDatabase(driver).open();
    database.exec("PRAGMA synchronous = OFF");
    await sqliteStore(database).create("/k", "v");
    expect([pragma(database, "journal_mode"), pragma(database, "synchronous")]).toEqual(["wal", 2]);
  });

  test("a database that no other process could open is refused", async () => {
    const database = openDatabase(":memory:", driver);
    await expect(sqliteStore(database).create("/k", "v")).rejects.toThrow(/needs a database in a file/);
    database.close();
  });

  test("a write waits for the lock without blocking, while reads go on", async () => {
    const { open } = tempDatabase(driver);
    const [database, holder] = [open(), open()];
    database.exec("PRAGMA busy_timeout = 60000");
    let tries = 0;
    // The lock is released from this very thread, so a write that blocked would never get it.
    const release = (sql) => sql === "BEGIN IMMEDIATE" && ++tries === 10 && holder.exec("COMMIT");
    const { state, scope, write, commit } = await owning(sqliteStore(spiedOn(database, release)));
    holder.exec("BEGIN IMMEDIATE");
    tries = 0;
    const committing = commit(write("k", 0, 1));
    expect(await state.versions(scope, ["k"])).toEqual([0]);
    expect(await committing).toEqual(["committed"]);
    expect(tries).toBe(10);
  });

  test("a write gives up on a lock that is never released, and a renewal that waited revives no lease", async () => {
    const { open, store } = tempDatabase(driver);
    const own = store();
    const lease = await own.grantLease(2000);
    const holder = open();
    holder.exec("BEGIN IMMEDIATE");
    await expect(own.create("/k", "v")).rejects.toThrow(/another process kept it locked for 5000 ms/);
    const renewal = own.renewLease(lease);
    holder.exec("COMMIT");
    expect(await renewal).toBe(false);
  });

  test("a commit that a constraint refuses leaves nothing, and says that it would be refused again", async () => {
    const { open, store } = tempDatabase(driver);
    const { state, scope, write, commit } = await owning(store());
    open().exec(
      "CREATE TRIGGER no BEFORE INSERT ON flintwire_replies BEGIN SELECT RAISE(ABORT, 'Not here'); END",
    );
    const error = await failureOf(commit(write("fine", 0, 1), write("k", 0, 1, oneOfEach())));
    expect([error.constructor.name, error.message]).toEqual([
      "CommitRefused",
      expect.stringMatching(/Not here/),
    ]);
    expect(await state.versions(scope, ["fine", "k"])).toEqual([0, 0]);
    expect(await commit(write("fine", 0, 1))).toEqual(["committed"]);
  });

  test("reading an empty database creates nothing", async () => {
    const { open, store } = tempDatabase(driver);
    expect((await watching(store(), "/")).listing).toEqual([]);
    expect(await store().state.load({ cluster: "c", endpoint: "e" }, ["k"])).toEqual([undefined]);
    expect(open().prepare("SELECT name FROM sqlite_master").all()).toEqual([]);
  });

  test("a newer format is refused before anything is written, by a store that is open too", async () => {
    const { path, open, store } = tempDatabase(driver);
    const running = store();
    await running.create("/k", "v");
    open().exec("UPDATE flintwire_store SET format = 2");
    const files = () => [path, `${path}-wal`].map((file) => readFileSync(file).toString("base64"));
    const before = files();
    const newer = { code: "UNDECODABLE", message: expect.stringMatching(/in format 2.*Upgrade flintwire/) };
    expect(await failureOf(testCluster({ store: store() }).join())).toMatchObject(newer);
    expect(await failureOf(running.grantLease(1000))).toMatchObject(newer);
    expect(files()).toEqual(before);
  });

  test("old changes are forgotten, and a watch that needed them says so", async () => {
    const { open, store } = tempDatabase(driver);
    const [own, database] = [store(), open()];
    await own.create("/a", "v");
    const stalled = own.watch("/", new AbortController().signal);
    await stalled.next();
    await own.create("/b", "v");
    const { changes } = await watching(own, "/");
    database.exec("UPDATE flintwire_store SET revision = revision + 3600000000");
    const last = await own.create("/c", "v");
    expect(await changes.reach(1)).toEqual([last]);
    const kept = database.prepare("SELECT key FROM flintwire_changes ORDER BY revision").all();
    expect(kept.map(({ key }) => key)).toEqual(["/b", "/c"]);
    await expect(stalled.next()).rejects.toThrow(/no longer has revision/);
  });

  test("every statement finds its rows by index, so none costs more in a larger store", async () => {
    const database = tempDatabase(driver).open();
    const statements = [];
    await makeEveryCall(await owning(sqliteStore(spiedOn(database, (sql) => statements.push(sql)))));
    const steps = statements
      .filter((sql) => /^(?!CREATE).*flintwire_(keys|\w+_entries|alarms|replies)/s.test(sql))
      .flatMap((sql) =>
        database.prepare(`EXPLAIN QUERY PLAN ${sql}`).all(...sql.match(/\?/g).map(() => "[]")),
      )
      .map(({ detail }) => detail)
      .filter((detail) => /^(SEARCH|SCAN (?!item))|TEMP B-TREE/.test(detail));
    const isNarrow = /\((rowid=|cluster=\? AND endpoint=\? AND (key[=>]|due_at<|expires_at<))/;
    expect(steps.length).toBeGreaterThan(20);
    expect(steps.filter((step) => !isNarrow.test(step))).toEqual([]);
  });
});
