import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { detached } from "flintwire";
import { memoryStore } from "flintwire/cluster";
import { observeStats } from "flintwire/otel";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { nextTurn } from "../../src/common/waiting.js";
import { faulty, testCluster } from "../cluster/support.js";
import { deferred, failureOf } from "../support/envs.js";
import { eventually, scripted } from "./support.js";

const HOUR_MS = 3_600_000;

test("a store that holds no state refuses durable endpoints with the reason, and bad options are named", async () => {
  const all = testCluster();
  const create = () => ({});
  const without = await all.join({ store: faulty(all.store), env: { port: 0 } });
  expect(await failureOf(without.cluster.setupDurableEndpoint("it", create))).toMatchObject({
    code: "INVALID_OPTION",
    message: expect.stringMatching(/etcd .* in memory .* postgresStore, sqliteStore/),
  });
  const { cluster } = await all.host(create);
  await expect(cluster.setupDurableEndpoint("a", create, { pipelined: 1 })).rejects.toThrow(
    "option pipelined",
  );
  await expect(cluster.setupDurableEndpoint("a", {})).rejects.toThrow("factory");
  await expect(cluster.setupDurableEndpoint("it", create)).rejects.toMatchObject({ code: "ENDPOINT_EXISTS" });
});

test("commits and alarms become metrics", async () => {
  const reader = new (class extends MetricReader {})();
  const { run, message, first } = await scripted(memoryStore());
  observeStats(first.env, { meterProvider: new MeterProvider({ readers: [reader] }) });
  await run((storage) => storage.setAlarm("a", Date.now() - 2000, message(Date.now)));
  await eventually(() => expect(first.stats().durable.commits).toBe(2));

  const { metrics } = (await reader.collect()).resourceMetrics.scopeMetrics[0];
  const points = Object.fromEntries(metrics.map((each) => [each.descriptor.name, each.dataPoints[0]]));
  const { commitMs, alarmLateMs } = first.stats().durable;
  expect(alarmLateMs).toBeGreaterThanOrEqual(2000);
  expect(points).toMatchObject({
    "flintwire.durable.commits": { value: 2, attributes: { "flintwire.keyed": "it" } },
    "flintwire.durable.commit.keys": { value: 2 },
    "flintwire.durable.commit.time": { value: commitMs / 1000 },
    "flintwire.durable.commit.failures": { value: 0 },
    "flintwire.durable.alarms": { value: 1 },
    "flintwire.durable.alarm.failures": { value: 0 },
    "flintwire.durable.alarm.lateness": { value: alarmLateMs / 1000 },
  });
});

test("an alarm whose handler never ends rings again once its endpoint has been abandoned", async () => {
  const { run, message, valuesOf } = await scripted(memoryStore(), { hookTimeoutMs: 200 });
  let tries = 0;
  const ring = (storage, { stop }) => {
    storage.value("try").set(++tries);
    if (tries === 1) return new Promise(stop);
  };
  await run((storage) => storage.setAlarm("a", 0, message(ring)));
  await eventually(async () => expect(await valuesOf("k")).toEqual({ try: 2 }));
});

test("an alarm still rings if a handler deleted it and was then abandoned, and that handler can write no more", async () => {
  const { run, message, valuesOf } = await scripted(memoryStore(), { hookTimeoutMs: 200 });
  const ring = message((storage) => storage.value("rang").set(true));
  const [resumed, wrote] = [deferred(), deferred()];
  await run((storage) => storage.setAlarm("a", Date.now() + 1000, ring));
  await failureOf(
    run((storage, { stop }) => {
      storage.deleteAlarm("a");
      stop();
      return resumed.promise.then(() => storage.value("late").set(1)).catch(wrote.resolve);
    }),
  );
  await eventually(async () => expect(await valuesOf("k")).toEqual({ rang: true }));
  resumed.resolve();
  expect(await wrote.promise).toMatchObject({ code: "STORE_FAILED" });
});

test("after a failed commit, the next endpoint waits for the work that the handler detached", async () => {
  const { run, first, made } = await scripted(memoryStore());
  const [work, stopping] = [deferred(), deferred()];
  first.way.once("commit", () => ["fenced"]);
  const failure = failureOf(
    run((storage, { draining }) => {
      storage.value("v").set(1);
      draining.addEventListener("abort", stopping.resolve);
      return detached(work.promise);
    }),
  );
  await stopping.promise;
  for (let i = 0; i < 5; i++) await run(Date.now, "other");
  expect(made).toEqual(["k", "other"]);
  work.resolve();
  expect(await failure).toMatchObject({ code: "STORE_FAILED" });
  await eventually(() => expect(made).toEqual(["k", "other", "k"]));
});

test("one handler can write as many values and logs as a key may have", async () => {
  const { run, valuesOf } = await scripted(memoryStore());
  await run((storage) => {
    for (let i = 0; i < 55_000; i++) storage.value(`${i}`).set(1);
  });
  await failureOf(run((storage) => Promise.reject(storage.value("0").set(2))));
  expect(await run((storage) => storage.value("0").get())).toBe(1);
  expect(Object.keys(await valuesOf("k"))).toHaveLength(55_000);
  const appendToAll = (storage) => Array.from({ length: 55_000 }, (_, i) => storage.log(`${i}`).append(1));
  expect(await run(appendToAll, "logs")).toEqual(Array(55_000).fill(1));
});

test("a commit that stores only a reply deletes nothing, so neither can a late copy of it", async () => {
  const { it, message, first } = await scripted(memoryStore());
  await it.forKey("k").ask(message(Date.now), { idempotencyKey: "id" });
  const [commit] = first.way.calls.find(({ method }) => method === "commit").given[0];
  expect(commit).toMatchObject({ expected: 0, version: 0, changes: { clear: false, replies: [{}] } });
});

test("a pipelined key runs only so far ahead of a commit that hangs", async () => {
  const { it, message, first, run } = await scripted(memoryStore(), { pipelined: true });
  const commit = first.way.hold("commit");
  let started = 0;
  const write = message((storage) => storage.value("v").set(++started));
  const replies = [it.forKey("k").ask(write)];
  await commit.reached;
  for (let i = 0; i < 5000; i++) replies.push(it.forKey("k").ask(write));
  await eventually(() => expect(first.env.stats().endpoints.at(-1).queued).toBe(5000 - 4096));
  await run(Date.now, "other");
  expect(started).toBe(1 + 4096);
  commit.release();
  await Promise.all(replies);
  expect(started).toBe(5001);
});

test.each(["freeze", "kill"])("network.%s cuts a host off from the state", async (fault) => {
  const { run, first, network, stored } = await scripted(memoryStore());
  const wrote = deferred();
  run((storage) => {
    storage.value("v").set(1);
    wrote.resolve(network[fault](first.env));
  }).catch(() => {});
  await wrote.promise;
  for (let i = 0; i < 10; i++) await nextTurn();
  expect(await stored("k")).toBeUndefined();
  await network.kill(first.env);
});

test("a host that has left asks its store for nothing more", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const { run, message, first } = await scripted(memoryStore());
  await run((storage) => storage.setAlarm("a", Date.now() + 5000, message(Date.now)));
  await first.cluster.leave();
  first.way.calls.length = 0;
  await vi.advanceTimersByTimeAsync(120_000);
  expect(first.way.calls).toEqual([]);
});

describe("under fake timers", () => {
  async function setup(options) {
    vi.useFakeTimers();
    onTestFinished(() => vi.useRealTimers());
    return scripted(memoryStore(), options);
  }

  test("an alarm rings on time on the next host, long after its own has crashed", async () => {
    const { run, message, first, host, network } = await setup();
    const at = Date.now() + HOUR_MS;
    await run((storage) =>
      storage.setAlarm(
        "a",
        at,
        message((woken) => woken.value("rangAt").set(Date.now())),
      ),
    );
    await network.kill(first.env);
    await host();
    await vi.advanceTimersByTimeAsync(HOUR_MS + 1000);
    const rangAt = await run((storage) => storage.value("rangAt").get());
    expect(rangAt - at).toBeGreaterThanOrEqual(0);
    expect(rangAt - at).toBeLessThanOrEqual(1000);
  });

  test("the pause between an alarm's tries doubles, up to ten minutes", async () => {
    const { run, message, first, store, scope } = await setup();
    await run((storage) =>
      storage.setAlarm(
        "a",
        0,
        message(() => Promise.reject(new Error("no"))),
      ),
    );
    const pauses = [];
    first.way.around.commit = (real, [{ changes }]) => {
      pauses.push(Math.ceil((changes.alarms[0].dueAt - Date.now()) / 1000));
      return real();
    };
    await vi.advanceTimersByTimeAsync(HOUR_MS / 2);
    expect(pauses.slice(0, 3)).toEqual([1, 2, 4]);
    expect(Math.max(...pauses)).toBeGreaterThan(590);
    expect(Math.max(...pauses)).toBeLessThanOrEqual(600);
    const failing = await store.state.listAlarms(scope, { failing: true, limit: 9 });
    expect(failing).toMatchObject([{ key: "k", name: "a", error: "no", failures: pauses.length }]);
  });

  test("alarms whose commits keep failing are tried after a growing pause, and reported", async () => {
    const { run, message, first, valuesOf } = await setup();
    let tries = 0;
    const ring = message((storage) => storage.value("try").set(++tries));
    await run((storage) => {
      for (const name of ["a", "b"]) storage.setAlarm(name, Date.now() + 100, ring);
    });
    first.way.around.commit = () => ["fenced"];
    for (let i = 0; i < 120; i++) await vi.advanceTimersByTimeAsync(100).then(nextTurn);
    expect(tries).toBeGreaterThanOrEqual(3);
    expect(tries).toBeLessThanOrEqual(4);
    expect(first.logged).toContainEqual(expect.stringContaining('An alarm was not committed by key "k"'));

    const failed = tries;
    delete first.way.around.commit;
    await eventually(async () => {
      await vi.advanceTimersByTimeAsync(1000);
      expect(await valuesOf("k")).toEqual({ try: failed + 2 });
    });
  });

  test("stored replies are deleted once they have expired", async () => {
    const { it, message, store, scope } = await setup({ leaseMs: HOUR_MS });
    const kept = async () => (await store.state.getReplies(scope, [{ key: "k", idempotencyKey: "id" }]))[0];
    await it.forKey("k").ask(message(Date.now), { idempotencyKey: "id" });
    vi.setSystemTime(Date.now() + 23 * HOUR_MS);
    await vi.advanceTimersByTimeAsync(61_000);
    expect(await kept()).toBeDefined();
    vi.setSystemTime(Date.now() + HOUR_MS);
    await vi.advanceTimersByTimeAsync(61_000);
    expect(await kept()).toBeUndefined();
  });

  test("a read that keeps failing ends in STORE_FAILED", async () => {
    const { run, first } = await setup();
    await run((storage) => storage.map("m").set("a", 1));
    first.way.around.getEntries = () => Promise.reject(new Error("permission denied"));
    const failure = failureOf(run((storage) => storage.map("m").get("a")));
    await vi.advanceTimersByTimeAsync(30_000);
    expect(await failure).toMatchObject({
      code: "STORE_FAILED",
      message: expect.stringContaining("permission"),
    });
  });
});
