import { expect, onTestFinished, test } from "vitest";
import { watching } from "../cluster/store-suite.js";
import { eventually, labelled, testCluster } from "../cluster/support.js";
import { owning } from "../durable/state-suite.js";
import { scripted } from "../durable/support.js";
import { failureOf, proxyTo, recorder } from "../support/envs.js";
import { startPostgres } from "./support/postgres.js";
import { tempSchema } from "./support/stores.js";

async function own(starting) {
  const server = await starting;
  onTestFinished(() => server.stop());
  return server;
}

/** A schema behind an address that a test can point at another server. Connections that are open stay as they are. */
async function behindAddress(server) {
  const target = { port: server.port };
  const { port } = await proxyTo(target);
  const place = tempSchema(Object.assign(new URL(server.url), { port }).href);
  return { ...place, pointAt: (other) => Object.assign(target, { port: other.port }) };
}

test("a crash loses no commit, even where the server would not sync, and the cluster recovers", async () => {
  const server = await own(startPostgres({ synchronous_commit: "off", wal_writer_delay: "10s" }));
  const store = tempSchema(server.url).store();
  const stops = recorder();
  const create = (key, ownership) => ({
    ...labelled("")(key, ownership),
    onStop: () => stops.push(ownership.signal.aborted),
  });
  const { host, settled } = testCluster({ store });
  const hosts = [await host(create), await host(create)];
  await settled(hosts);
  const ref = hosts[0].it.forKey("k");
  const before = await ref.ask(0);
  const { state, scope, write, commit } = await owning(store);
  await commit(write("k", 0, 1));

  await server.crash();
  expect(await stops.reach(1)).toEqual([true]);
  await server.start();
  expect((await ref.ask(0, { timeoutMs: 60_000 })).epoch).toBeGreaterThan(before.epoch);
  expect(await state.versions(scope, ["k"])).toEqual([1]);
  await settled(hosts);
});

test("after a failover, one failure drops every connection to the server that is now read-only", async () => {
  const primary = await own(startPostgres());
  const standby = await own(primary.startStandby());
  const place = await behindAddress(primary);
  const { store, state, scope, write, commit } = await owning(place.store({ idleTimeoutMillis: 600_000 }));
  const lease = await store.grantLease(600_000);
  const keys = ["a", "b", "c", "d"];
  await Promise.all([store.renewLease(lease), ...keys.map((key) => commit(write(key, 0, 1)))]);
  const stale = place.store({ connectionString: standby.url });
  await eventually(() => expect(stale.state.versions(scope, keys)).rejects.toThrow(/is a standby/));

  await primary.set("default_transaction_read_only", "on");
  await standby.promote();
  place.pointAt(standby);
  expect((await failureOf(commit(write("a", 1, 2)))).message).toMatch(/read-only transaction/);
  expect(await store.renewLease(lease)).toBe(true);
  expect((await Promise.all(keys.map((key) => commit(write(key, 1, 2))))).flat()).toEqual(
    Array(4).fill("committed"),
  );
  expect(await stale.state.versions(scope, keys)).toEqual(await state.versions(scope, keys));
});

test("a database that goes back in time breaks its watches, fences lost grants and repeats no epoch", async () => {
  const primary = await own(startPostgres());
  const place = await behindAddress(primary);
  const { store, grantOf, write, commit } = await owning(place.store());
  const standby = await own(primary.startStandby({ synchronous: false }));
  await standby.promote();
  const lost = await grantOf(1);
  const watch = store.watch("/", new AbortController().signal);
  await watch.next();

  await primary.crash();
  place.pointAt(standby);
  const again = await eventually(() => grantOf(1));
  expect(again.revision).toBeGreaterThan(lost.revision);
  await expect(watch.next()).rejects.toThrow(/gone back in time/);
  expect(await commit(write("k", 0, 1, undefined, { grant: lost }))).toEqual(["fenced"]);
  expect((await watching(store, again.key)).listing).toMatchObject([{ revision: again.revision }]);
});

test("after a failover that lost commits, an owner reports it and answers from what is stored", async () => {
  const primary = await own(startPostgres());
  const place = await behindAddress(primary);
  const { run, first } = await scripted(place.store(), { leaseMs: 120_000 });
  const count = (storage) => storage.value("count").get() ?? 0;
  const increment = (storage) => {
    storage.value("count").set(count(storage) + 1);
    return count(storage);
  };
  await run(increment);
  const standby = await own(primary.startStandby({ synchronous: false }));
  await standby.promote();
  expect(await run(increment)).toBe(2);

  await primary.crash();
  place.pointAt(standby);
  await eventually(async () => expect(await run(count)).toBe(1));
  expect(first.logged).toContainEqual(expect.stringContaining("gone back in time"));
  expect(await run(increment)).toBe(2);
});

test("while the synchronous standby is away, no commit is acknowledged and waits do not pile up", async () => {
  const primary = await own(startPostgres());
  const standby = await own(primary.startStandby());
  const place = tempSchema(primary.url);
  const { store, state, scope, write, commit } = await owning(place.store());
  const impatient = place.store({ options: "-c statement_timeout=1000 -c client_min_messages=error" });
  await standby.crash();

  for (const _attempt of ["first", "repeat"]) {
    expect(await failureOf(impatient.state.commit(scope, [write("k", 0, 1)]))).toMatchObject({
      delivery: "unknown",
      message: expect.stringContaining("wait for synchronous replication"),
    });
  }
  await Promise.all([store, place.store(), place.store()].map((each) => failureOf(each.grantLease(5000))));
  expect(await primary.query("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'")).toHaveLength(1);

  await standby.start();
  expect(await commit(write("k", 0, 1))).toEqual(["conflict"]);
  expect(await state.versions(scope, ["k"])).toEqual([1]);
});
