import { detached } from "flintwire";
import { joinCluster } from "flintwire/cluster";
import { expect, test } from "vitest";
import { deferred, failureOf } from "../../support/envs.js";
import { durableCluster, eventually, scripted, spyOn } from "../support.js";

const increment = (storage) => storage.value("count").set((storage.value("count").get() ?? 0) + 1);

export function alarmTests(makeStore) {
  test("alarms ring after the cluster's number of shards has been changed", async () => {
    const rung = new Set();
    const create = (key, { storage }) => ({
      receiveAndReply: () => storage.setAlarm("a", Date.now() + 3_600_000, 0),
      receive: () => rung.add(key),
    });
    const { store, scope, host, it, network } = await durableCluster(await makeStore(), create, {
      shards: 16,
    });
    const { cluster } = await host();
    await Promise.all(Array.from({ length: 20 }, (_, i) => it.forKey(`key-${i}`).ask(0)));
    await cluster.leave();
    const config = await store.create(`/flintwire/${scope.cluster}/config`, "");
    await store.delete(config.key, config.revision);

    const way = spyOn(store);
    // An hour passes for the alarms alone.
    way.around.listAlarms = async (real, query) =>
      (await real({ ...query, dueBy: undefined })).map((alarm) => ({ ...alarm, dueAt: 0 }));
    way.around.load = async (real) =>
      (await real()).map((key) => ({ ...key, alarms: key.alarms.map((alarm) => ({ ...alarm, dueAt: 0 })) }));
    const resized = await joinCluster(await network.env(), { name: scope.cluster, store: way, shards: 3 });
    await resized.setupDurableEndpoint("it", create);
    await eventually(() => expect(rung.size).toBe(20));
  });

  test("an alarm wakes a key that has stopped, not before its time, and is deleted in its handler's commit", async () => {
    const { run, message, made, first, stored, valuesOf } = await scripted(await makeStore());
    const at = Date.now() + 500;
    await run((storage, { stop }) => {
      storage.setAlarm(
        "a",
        at,
        message((woken) => woken.value("rangAt").set(Date.now())),
      );
      stop();
    });
    await eventually(async () => expect((await valuesOf("k")).rangAt).toBeGreaterThanOrEqual(at));
    expect((await stored("k")).alarms).toEqual([]);
    expect(made).toEqual(["k", "k"]);
    expect(first.way.count("commit")).toBe(2);
    expect(first.stats().durable).toMatchObject({ alarms: 1, failedAlarms: 0 });
  });

  test.each(["replaced", "deleted"])(
    "an alarm that is %s while it waits in the inbox does not ring",
    async (how) => {
      const { run, message, first } = await scripted(await makeStore());
      const rang = [];
      const ring = (label) => message(() => rang.push(label));
      const set = run((storage) => storage.setAlarm("a", 0, ring("old")));
      await run(async (storage) => {
        await eventually(() => expect(first.env.stats().endpoints.at(-1).queued).toBe(1));
        if (how === "deleted") storage.deleteAlarm("a");
        storage.setAlarm(how === "deleted" ? "b" : "a", Date.now() + 200, ring("new"));
      });
      await set;
      await eventually(() => expect(rang).toEqual(["new"]));
    },
  );

  test("a key's alarms ring in the order of their times", async () => {
    const { run, message } = await scripted(await makeStore());
    const rang = [];
    await run((storage) => {
      for (const at of [3, 1, 2])
        storage.setAlarm(
          `a${at}`,
          at,
          message(() => rang.push(at)),
        );
    });
    await eventually(() => expect(rang).toEqual([1, 2, 3]));
  });

  test("setAlarm throws if no handler takes its message, in the factory too", async () => {
    const { it, host, stored } = await durableCluster(await makeStore(), (key, { storage }) => {
      const set = () => storage.setAlarm("a", 0, { type: "toString" });
      if (key === "factory") set();
      return { receiveAndReply: set, receive: { close() {} } };
    });
    await host();
    for (const key of ["factory", "handler"]) {
      expect((await failureOf(it.forKey(key).ask(0))).message).toMatch(
        /no receive handler for type "toString"/,
      );
      expect(await stored(key)).toBeUndefined();
    }
  });

  test.each(["before any write", "after a write", "in detached work"])(
    "an alarm whose handler throws %s is reported, and tried again after a pause",
    async (where) => {
      const { run, message, first, stored, valuesOf } = await scripted(await makeStore());
      const tries = [];
      const ring = (storage) => {
        if (tries.push(Date.now()) > 1) return increment(storage);
        if (where === "in detached work") return detached(Promise.reject(new Error("not yet")));
        if (where === "after a write") {
          increment(storage);
          storage.clear();
        }
        throw new Error("not yet");
      };
      await run((storage) => storage.setAlarm("a", 5, message(ring)));
      await eventually(async () => expect(await valuesOf("k")).toEqual({ count: 1 }));
      const [, failed] = first.way.calls.filter(({ method }) => method === "commit");
      expect(failed.given[0][0].changes.alarms).toMatchObject([
        { name: "a", at: 5, failures: 1, error: "not yet" },
      ]);
      expect(tries[1] - tries[0]).toBeGreaterThanOrEqual(1000);
      expect((await stored("k")).alarms).toEqual([]);
      expect(first.logged.join()).toContain("not yet");
      expect(first.stats().durable).toMatchObject({ alarms: 2, failedAlarms: 1 });
    },
  );

  test("an alarm that an interceptor refuses, or whose key fails to start, is not lost", async () => {
    const obstacles = ["start", "interceptor"];
    let isSet = false;
    const meet = (obstacle) => {
      if (isSet && obstacles[0] === obstacle) throw new Error(obstacles.shift());
    };
    const incoming = (_call, next) => meet("interceptor") ?? next();
    const { run, message, first, valuesOf } = await scripted(await makeStore(), {
      endpoint: () => meet("start"),
      env: { interceptors: [{ incoming }] },
    });
    await run((storage, { stop }) => {
      storage.setAlarm("a", Date.now() + 100, message(increment));
      isSet = true;
      stop();
    });
    await eventually(async () => expect(await valuesOf("k")).toEqual({ count: 1 }));
    expect(obstacles).toEqual([]);
    expect(first.logged.join()).toContain('could not wake key "k"');
  });

  test("an alarm stays until its detached work is done, while the key serves others", async () => {
    const { run, message, stored } = await scripted(await makeStore());
    const [began, work, second] = [deferred(), deferred(), deferred()];
    await run((storage) => {
      storage.setAlarm(
        "a",
        0,
        message(() => detached(work.promise, began.resolve())),
      );
      storage.setAlarm("b", 1, message(second.resolve));
    });
    await Promise.all([began.promise, second.promise]);
    expect(await run((storage) => storage.getAlarm("a"))).toBeUndefined();
    expect((await stored("k")).alarms).toMatchObject([{ name: "a" }]);
    work.resolve();
    await eventually(async () => expect(await stored("k")).toBeUndefined());
  });

  test("an alarm's writes are committed only once its detached work has succeeded", async () => {
    const { run, message, valuesOf } = await scripted(await makeStore());
    let tries = 0;
    const ring = (storage) => {
      increment(storage);
      return detached(++tries === 1 ? Promise.reject(new Error("not yet")) : Promise.resolve());
    };
    await run((storage) => storage.setAlarm("a", 0, message(ring)));
    await eventually(() => expect(tries).toBe(2));
    await run(Date.now);
    expect(await valuesOf("k")).toEqual({ count: 1 });
  });

  test.each(["in its handler", "before its commit", "after its commit"])(
    "an alarm's writes are there once if its host is killed %s",
    async (when) => {
      const { run, message, first, host, network, stored } = await scripted(await makeStore(), {
        leaseMs: 1500,
      });
      const began = deferred();
      let [tries, commit] = [0, undefined];
      const ring = (storage) => {
        increment(storage);
        if (++tries > 1) return;
        commit = when === "in its handler" ? undefined : first.way.hold("commit", when.split(" ")[0]);
        began.resolve();
        if (!commit) return new Promise(() => {});
      };
      await run((storage) => storage.setAlarm("a", Date.now() + 100, message(ring)));
      await began.promise;
      await commit?.reached;
      await network.kill(first.env);
      const next = await host();
      await eventually(() => expect(next.stats().shards).toBe(4));
      await eventually(async () => expect((await stored("k")).alarms).toEqual([]));
      expect(await run((storage) => storage.value("count").get())).toBe(1);
      expect(tries).toBe(when === "after its commit" ? 1 : 2);
    },
  );

  test("an alarm that has missed 1,000 periods while every host was down rings once when one is back", async () => {
    const { run, message, first, host, stored } = await scripted(await makeStore());
    const PERIOD_MS = 3_600_000;
    let rings = 0;
    const tick = message((storage) => {
      rings++;
      if (!storage.getAlarm("tick")) storage.setAlarm("tick", Date.now() + PERIOD_MS, tick);
    });
    // The alarm is stored as if it had been set long ago, while its host takes it to be distant.
    first.way.once("commit", (real, [commit]) => {
      const dueAt = Date.now() - 1000 * PERIOD_MS;
      const alarms = [{ ...commit.changes.alarms[0], at: dueAt, dueAt }];
      return real([{ ...commit, changes: { ...commit.changes, alarms } }]);
    });
    await run((storage) => storage.setAlarm("tick", Date.now() + PERIOD_MS, tick));
    await first.env.shutdown();
    await host();
    await eventually(async () => expect((await stored("k")).alarms[0].at).toBeGreaterThan(Date.now()));
    await run(Date.now);
    expect(rings).toBe(1);
  });

  test("a host catches up with many overdue alarms, and loads no key whose alarm is distant", async () => {
    let isUp = false;
    const rang = new Set();
    const { it, host } = await durableCluster(await makeStore(), (key, { storage }) => ({
      receiveAndReply: (at) => storage.setAlarm("a", at, "ring"),
      receive: () => (isUp ? rang.add(key) : storage.setAlarm("a", Date.now() + 500, "ring")),
    }));
    const first = await host();
    await it.forKey("distant").ask(Date.now() + 3_600_000);
    await Promise.all(Array.from({ length: 1500 }, (_, i) => it.forKey(`key-${i}`).ask(Date.now() + 500)));
    await first.env.shutdown();
    isUp = true;
    const { way } = await host();
    await eventually(() => expect(rang.size).toBe(1500));
    const loaded = way.calls.filter(({ method }) => method === "load").flatMap(({ given }) => given[0]);
    expect(loaded).not.toContain("distant");
  });
}
