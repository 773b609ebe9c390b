import { connect } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { watching } from "../cluster/store-suite.js";
import { eventually } from "../cluster/support.js";
import { oneOfEach, owning } from "../durable/state-suite.js";
import { scripted, tracked } from "../durable/support.js";
import { makeEveryCall } from "../sql/every-call.js";
import { deferred, failureOf, mockServer, proxyTo } from "../support/envs.js";
import { tempSchema, urls } from "./support/stores.js";

const serverPort = Number(new URL(urls.Postgres).port);
const urlThrough = ({ port }) => Object.assign(new URL(urls.Postgres), { port }).href;

/** Resolves once `count` statements about the schema wait for a lock. */
function whenBlocked({ schema, sql }, count = 1) {
  const waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE $1";
  return eventually(async () => expect(await sql(waiting, [`%${schema}%`])).toHaveLength(count));
}

/** Runs `body` in a trigger before each insert into `table`. */
const onInsert = ({ sql }, table, body) =>
  sql(`CREATE FUNCTION SCHEMA.on_${table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${body}; RETURN NEW; END $$;
    CREATE TRIGGER test BEFORE INSERT ON SCHEMA.${table} FOR EACH ROW EXECUTE FUNCTION SCHEMA.on_${table}()`);

describe("connections", () => {
  test("one that drops fails only its own call, whether it is idle or in use", async () => {
    const place = tempSchema();
    const proxy = await proxyTo({ port: serverPort });
    const own = await owning(place.store({ connectionString: urlThrough(proxy) }));
    await own.commit(own.write("k", 0, 1));
    const release = await place.hold("SELECT FROM SCHEMA.keys FOR UPDATE");
    const failure = failureOf(own.commit(own.write("k", 1, 2)));
    await whenBlocked(place);
    proxy.cut();
    expect(await failure).toMatchObject({ code: "REQUEST_FAILED", delivery: "unknown" });
    await release();
    expect(await own.commit(own.write("other", 0, 1))).toEqual(["committed"]);
    expect((await own.store.create("/k", "v")).value).toBe("v");
  });

  test("a server that has stopped answering holds up no call for ever", async () => {
    const proxy = await proxyTo({ port: serverPort });
    const { store, write, commit } = await owning(
      tempSchema().store({ connectionString: urlThrough(proxy), idleTimeoutMillis: 60_000 }),
    );
    const lease = await store.grantLease(60_000);
    await Promise.all([store.renewLease(lease), commit(write("k", 0, 1))]);
    const silent = await mockServer(() => {});
    proxy.stall();
    const calls = [
      store.renewLease(lease),
      store.create("/k", "v"),
      commit(write("k", 1, 2)),
      tempSchema()
        .store({ connectionString: urlThrough(silent) })
        .grantLease(1000),
    ];
    expect((await Promise.all(calls.map(failureOf))).map(({ message }) => message)).toEqual([
      ...[2000, 5000, 10_000].map((ms) => `A query to Postgres failed: no answer in ${ms} ms`),
      expect.stringMatching(/Could not connect to Postgres.*timeout/),
    ]);
    expect(await store.renewLease(lease)).toBe(true);
  });

  test("the server gives up on a lock too, so reads and writes that wait do not pile up there", async () => {
    const place = tempSchema();
    const { state, scope, write, commit } = await owning(place.store());
    await place.hold("LOCK TABLE SCHEMA.keys");
    const failures = await Promise.all([state.load(scope, ["k"]), commit(write("k", 0, 1))].map(failureOf));
    for (const { message } of failures) expect(message).toMatch(/lock timeout \(55P03\)/);
    expect(failures[1].constructor.name).toBe("CommitBlocked");
  });

  test("a client that freezes before the last byte of a commit holds no lock", async () => {
    const SYNC = Buffer.from("S\0\0\0\x04");
    const frozen = deferred();
    const proxy = await mockServer((near) => {
      const far = connect(serverPort, "127.0.0.1").on("error", () => {});
      onTestFinished(() => void far.destroy());
      far.pipe(near);
      near.on("data", (chunk) => {
        const isLast = chunk.includes("commit_keys") && chunk.subarray(-5).equals(SYNC);
        far.write(isLast ? chunk.subarray(0, -1) : chunk);
        if (isLast) frozen.resolve();
      });
    });
    const place = tempSchema();
    const { store, state, scope, grant, write } = await owning(place.store());
    const stuck = place.store({ connectionString: urlThrough(proxy) });
    stuck.state.commit(scope, [write("k", 0, 1)]).catch(() => {});
    await frozen.promise;
    await eventually(async () => expect(await state.versions(scope, ["k"])).toEqual([1]));
    await store.delete(grant.key, grant.revision);
    expect(proxy.sockets.items.at(-1).readableEnded).toBe(false);
  });

  test("renewals and handoffs go on while every connection for state waits", async () => {
    const place = tempSchema();
    const { store, grantOf, write, commit } = await owning(place.store({ max: 2 }));
    const lease = await store.grantLease(60_000);
    const release = await place.hold("LOCK TABLE SCHEMA.keys");
    const commits = ["a", "b", "c", "d"].map((key) => commit(write(key, 0, 1)));
    await whenBlocked(place, 2);
    expect(await store.renewLease(lease)).toBe(true);
    const other = await grantOf(1, lease);
    await store.delete(other.key, other.revision);
    await release();
    expect((await Promise.all(commits)).flat()).toEqual(Array(4).fill("committed"));
  });
});

describe("commits", () => {
  test("a row that another transaction has locked holds up only its own key", async () => {
    const place = tempSchema();
    const { run, valuesOf } = await scripted(place.store());
    const set = (key, n) => run((storage) => storage.value("n").set(n), key);
    await Promise.all([set("locked", 1), set("free", 1)]);
    const release = await place.hold("SELECT FROM SCHEMA.keys WHERE key = 'locked' FOR UPDATE");
    const [locked, free] = [set("locked", 2), set("free", 2)];
    const hasSettled = tracked(locked);
    await free;
    expect(hasSettled()).toBe(false);
    await release();
    await locked;
    expect(await valuesOf("locked")).toEqual({ n: 2 });
  });

  test("one that lands after its caller gave up is found by its copy, and is there once", async () => {
    const place = tempSchema();
    const { state, scope, write, commit } = await owning(place.store());
    const release = await place.hold("LOCK TABLE SCHEMA.replies");
    const hasty = place.store({ query_timeout: 1000 });
    await hasty.state.versions(scope, ["k"]);
    const first = failureOf(hasty.state.commit(scope, [write("k", 0, 1, oneOfEach())]));
    await whenBlocked(place);
    expect((await first).delivery).toBe("unknown");
    const copy = commit(write("k", 0, 1, oneOfEach()));
    await release();
    expect(await copy).toEqual(["conflict"]);
    expect(await state.versions(scope, ["k"])).toEqual([1]);
    expect(await state.readLog(scope, "k", "l", 0, 9)).toHaveLength(1);
  });

  test("one that fails part way is never taken for a success, and says that it would fail again", async () => {
    const place = tempSchema();
    const { state, scope, write, commit } = await owning(place.store());
    await onInsert(place, "replies", "RAISE 'Not here'");
    const error = await failureOf(commit(write("fine", 0, 1), write("k", 0, 1, oneOfEach())));
    expect([error.constructor.name, error.message]).toEqual([
      "CommitRefused",
      expect.stringMatching(/Not here/),
    ]);
    expect(await state.versions(scope, ["fine", "k"])).toEqual([0, 0]);
  });

  test("a grant is not deleted while a commit that has checked it is under way", async () => {
    const place = tempSchema();
    const { store, state, scope, grant, write, commit } = await owning(place.store());
    const release = await place.hold("LOCK TABLE SCHEMA.replies");
    const committing = commit(write("k", 0, 1, oneOfEach()));
    await whenBlocked(place);
    const nextOwner = store.delete(grant.key, grant.revision).then(() => state.versions(scope, ["k"]));
    await whenBlocked(place, 2);
    await release();
    expect([await committing, await nextOwner]).toEqual([["committed"], [1]]);
  });

  test.each([
    ["off", "on"],
    ["local", "on"],
    ["remote_write", "on"],
    ["remote_apply", "remote_apply"],
  ])("with synchronous_commit set to %s, every write commits with %s", async (given, used) => {
    const place = tempSchema();
    await place.store().create("/first", "v");
    await place.sql("CREATE TABLE SCHEMA.seen (level text)");
    for (const table of ["leases", "records", "keys"]) {
      await onInsert(place, table, "INSERT INTO SCHEMA.seen VALUES (current_setting('synchronous_commit'))");
    }
    const { store, write, commit } = await owning(place.store({ options: `-c synchronous_commit=${given}` }));
    await Promise.all([store.grantLease(1000), commit(write("k", 0, 1))]);
    expect(await place.sql("SELECT level FROM SCHEMA.seen")).toEqual(Array(3).fill({ level: used }));
  });
});

describe("leases and records", () => {
  test("a renewal that waited for a lock past the lease's end does not revive it", async () => {
    const place = tempSchema();
    const store = place.store();
    const lease = await store.grantLease(60_000);
    await store.renewLease(lease);
    const now = "extract(epoch FROM clock_timestamp()) * 1000";
    await place.sql(`UPDATE SCHEMA.leases SET expires_at = ${now} + 700`);
    const release = await place.hold("SELECT FROM SCHEMA.leases FOR UPDATE");
    const renewal = store.renewLease(lease);
    await release(`SELECT pg_sleep((expires_at + 5 - ${now}) / 1000) FROM SCHEMA.leases`);
    expect(await renewal).toBe(false);
  });

  test.each(["read\\ committed", "serializable"])(
    "a write that began first and is slow is neither skipped by a watch nor unseen by a rival (%s)",
    async (level) => {
      const place = tempSchema();
      const newStore = () => place.store({ options: `-c default_transaction_isolation=${level}` });
      await newStore().create("/first", "v");
      await place.sql("CREATE TABLE SCHEMA.gate ()");
      await onInsert(place, "records", "IF NEW.value = 'slow' THEN LOCK TABLE SCHEMA.gate; END IF");
      const { changes } = await watching(newStore(), "/");
      const release = await place.hold("LOCK TABLE SCHEMA.gate");
      const slow = newStore().create("/k", "slow");
      await whenBlocked(place);
      const [rival, later] = [newStore().create("/k", "rival"), newStore().create("/later", "v")];
      await whenBlocked(place, 3);
      await release();
      expect(await rival).toEqual(await slow);
      expect(await changes.reach(2)).toEqual([await slow, await later]);
    },
  );

  test("old changes are forgotten, but for the one from which a watch goes on", async () => {
    const { store, sql } = tempSchema();
    const own = store();
    for (const key of ["/a", "/b"]) await own.create(key, "v");
    const { changes } = await watching(own, "/");
    await sql("UPDATE SCHEMA.store SET revision = revision + 3600000000");
    const last = await own.create("/c", "v");
    expect(await changes.reach(1)).toEqual([last]);
    expect(await sql("SELECT key FROM SCHEMA.changes ORDER BY revision")).toEqual([
      { key: "/b" },
      { key: "/c" },
    ]);
  });
});

test.each([
  ["were never analysed", "", ""],
  ["were analysed when empty", "VACUUM ANALYZE", ""],
  ["were analysed when full", "", "ANALYZE"],
])("no call reads more than a few pages of large tables that %s", async (_name, before, after) => {
  const { schema, store, sql } = tempSchema();
  const tables = ["keys", "map_entries", "log_entries", "alarms", "replies"].map((name) => `SCHEMA.${name}`);
  // One connection, so that the plans that were made for empty tables are the ones in use.
  const options = { max: 1, idleTimeoutMillis: 600_000, application_name: schema };
  const own = await owning(store(options), { cluster: "c", endpoint: "e" });
  await sql(tables.map((table) => `ALTER TABLE ${table} SET (autovacuum_enabled = off)`).join(";"));
  if (before) await sql(`${before} ${tables.join()}`);
  await makeEveryCall(own);
  const many = "FROM generate_series(100, 100100) i";
  await sql(`SET track_counts = off;
    INSERT INTO SCHEMA.keys SELECT 'c', 'e', 'key-' || i, i, '{}' ${many};
    INSERT INTO SCHEMA.map_entries SELECT 'c', 'e', 'k', 'm', 'entry-' || i, '1' ${many};
    INSERT INTO SCHEMA.log_entries SELECT 'c', 'e', 'k', 'l', i, '1' ${many};
    INSERT INTO SCHEMA.alarms SELECT 'c', 'e', 'key-' || i, 'a', i % 4, i, i, 0, NULL, '1' ${many};
    INSERT INTO SCHEMA.replies SELECT 'c', 'e', 'k', 'reply-' || i, 'f', i, '1' ${many};
    ${after && `${after} ${tables.join()}`}`);
  expect(await makeEveryCall(own)).toEqual(Array(6).fill("committed"));
  // A session's counts are written when it ends.
  await sql("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE application_name = $1", [
    schema,
  ]);
  const read = await sql(
    `SELECT relname, (heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read)::int AS pages
     FROM pg_statio_user_tables WHERE relid = ANY ($1::regclass[])`,
    [tables.map((table) => table.replace("SCHEMA", schema))],
  );
  // The smallest of the indexes has some 400 pages.
  expect(read.filter(({ pages }) => pages > 0 && pages < 200)).toHaveLength(tables.length);
});
