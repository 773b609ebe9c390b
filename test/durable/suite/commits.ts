import { PassThrough } from "node:stream";
import { detached } from "flintwire";
import { expect, test } from "vitest";
import { deferred, failureOf } from "../../support/envs.js";
import { durableCluster, eventually, scripted, tracked } from "../support.js";

const MiB = 1024 * 1024;
const increment = (storage) => {
  const count = storage.value("count");
  count.set((count.get() ?? 0) + 1);
  return count.get();
};
const count = (storage) => storage.value("count").get();
const nothing = () => {};

/** Keeps the highest bid in a variable too, as a cache would. */
function auction(_key, { storage }) {
  const top = storage.value("top");
  let cached = top.get() ?? 0;
  return {
    receiveAndReply(cents) {
      if (cents <= cached) throw new Error(`Too low: the top bid is ${cached}`);
      top.set(cents);
      cached = cents;
    },
  };
}

export function commitTests(makeStore) {
  test("a reply and the next handler both wait for the commit", async () => {
    const { run, first } = await scripted(await makeStore());
    const commit = first.way.hold("commit");
    let hasRun = false;
    const reply = run(increment);
    const isAnswered = tracked(reply);
    const next = run(() => (hasRun = true));
    await commit.reached;
    await run(nothing, "other");
    expect([isAnswered(), hasRun]).toEqual([false, false]);
    commit.release();
    expect(await Promise.all([reply, next])).toEqual([1, true]);
  });

  test("a detached reply, a detached error and a stream's items wait for the writes that they may have seen", async () => {
    const { run, first } = await scripted(await makeStore());
    const [written, pushed] = [deferred(), new PassThrough({ objectMode: true })];
    const { deep } = await run((storage) => {
      async function* counts() {
        await written.promise;
        yield count(storage);
      }
      return { deep: [counts(), pushed] };
    });
    const outputs = [
      ...deep.map(async (stream) => (await stream[Symbol.asyncIterator]().next()).value),
      run((storage) => detached(written.promise.then(() => count(storage)))),
      failureOf(run(() => detached(written.promise.then(() => Promise.reject(new Error("no")))))).then(
        () => 1,
      ),
    ];
    const hasLeft = outputs.map(tracked);
    const commit = first.way.hold("commit");
    void run((storage) => {
      pushed.write(increment(storage));
      written.resolve();
    });
    await commit.reached;
    for (let i = 0; i < 3; i++) await run(nothing, "other");
    expect(hasLeft.map((check) => check())).toEqual([false, false, false, false]);
    commit.release();
    expect(await Promise.all(outputs)).toEqual([1, 1, 1, 1]);
    pushed.end();
  });

  test("handlers stay apart, each whole or not at all, when an interceptor gives up on a slow one", async () => {
    const [gaveUp, entered] = [deferred(), deferred()];
    const incoming = ({ message }, next) => {
      const reply = next();
      if (message.index === 0) return Promise.race([reply, gaveUp.promise]);
      entered.resolve();
      return reply;
    };
    const { run, valuesOf } = await scripted(await makeStore(), { env: { interceptors: [{ incoming }] } });
    await run(async (storage) => {
      storage.value("half").set(1);
      gaveUp.resolve();
      await entered.promise;
      throw new Error("too late");
    });
    expect(await failureOf(run(increment))).toMatchObject({ code: "STORE_FAILED" });
    expect(await run(increment)).toBe(1);
    expect(await valuesOf("k")).toEqual({ count: 1 });
  });

  test("the loads and the writes of different keys share transactions", async () => {
    const { run, first } = await scripted(await makeStore());
    await eventually(() => expect(first.stats().shards).toBe(4));
    const counts = await Promise.all(Array.from({ length: 300 }, (_, i) => run(increment, `key-${i}`)));
    expect(counts).toEqual(Array(300).fill(1));
    expect(first.way.count("load")).toBeLessThan(100);
    expect(first.way.count("commit")).toBeLessThan(100);
    const totals = { commits: first.way.count("commit"), committedKeys: 300, failedCommits: 0 };
    expect(first.stats().durable).toMatchObject(totals);
    expect(first.stats().durable.commitMs).toBeGreaterThan(0);
  });

  test("a handler that debits and then throws leaves no debit, in storage or in memory", async () => {
    const stops = [];
    const { it, host, valuesOf } = await durableCluster(await makeStore(), (_key, { storage }) => {
      const balance = storage.value("balance");
      let cached = balance.get() ?? 100;
      return {
        onStop() {
          stops.push(cached);
          balance.set(cached);
        },
        receiveAndReply: {
          transfer() {
            cached -= 30;
            balance.set(cached);
            storage.map("m").set("debit", 30);
            throw new Error("No such account");
          },
          read: async () => [cached, await storage.map("m").list()],
        },
      };
    });
    await host();
    const account = it.forKey("k");
    const [error, read] = await Promise.all([
      failureOf(account.ask({ type: "transfer" })),
      account.ask({ type: "read" }),
    ]);
    expect(error).toMatchObject({ message: "No such account", delivery: "handled" });
    expect(read).toEqual([100, []]);
    expect(stops).toEqual([70]);
    expect(await valuesOf("k")).toEqual({});
  });

  test("a handler that throws before any write leaves the endpoint, and one that throws after has it made again", async () => {
    const { run, made } = await scripted(await makeStore());
    await failureOf(run(() => Promise.reject(new Error("early"))));
    await run(nothing);
    expect(made).toEqual(["k"]);
    await failureOf(run((storage) => Promise.reject(new Error(`late ${increment(storage)}`))));
    await eventually(() => expect(made).toEqual(["k", "k"]));
  });

  test.each(["before", "after"])(
    "a bid whose connection breaks %s it commits still beats a lower one",
    async (when) => {
      const { it, host, valuesOf } = await durableCluster(await makeStore(), auction);
      const { way, logged, stats } = await host();
      way.once("commit", async (real) => {
        if (when === "after") await real();
        throw new Error("connection lost");
      });
      const [, low] = await Promise.all([it.forKey("k").ask(500), failureOf(it.forKey("k").ask(20))]);
      expect(low.message).toBe("Too low: the top bid is 500");
      expect(await valuesOf("k")).toEqual({ top: 500 });
      expect(logged).toEqual([expect.stringContaining("sent again: connection lost")]);
      expect(stats().durable.failedCommits).toBe(1);
    },
  );

  test("a late copy of a commit changes nothing, even once the key has been cleared", async () => {
    const { run, first, valuesOf } = await scripted(await makeStore());
    let land = null;
    first.way.once("commit", (real) => {
      land = real;
      throw new Error("timed out");
    });
    await run(increment);
    await run((storage) => storage.clear());
    expect(await land()).toEqual(["conflict"]);
    expect(await valuesOf("k")).toEqual({});
  });

  test("an owner whose queries hang stops answering, and its late commit changes nothing", async () => {
    const { it, host, network, valuesOf } = await durableCluster(await makeStore(), auction, {
      leaseMs: 1500,
    });
    const { env, way } = await host();
    await it.forKey("k").ask(1);
    const hung = deferred();
    way.around.commit = (real) => new Promise(() => hung.resolve(real));
    const lost = failureOf(it.forKey("k").ask(500));
    const land = await hung.promise;
    network.freeze(env);
    await host();
    expect(await lost).toMatchObject({ delivery: "unknown" });
    expect((await failureOf(it.forKey("k").ask(1))).message).toBe("Too low: the top bid is 1");
    expect(await land()).toEqual(["fenced"]);
    expect(await valuesOf("k")).toEqual({ top: 1 });
    await network.kill(env);
  });

  test("a commit that fails for good fails its ask as STORE_FAILED, and waiting messages go to a new endpoint", async () => {
    const { run, first, made } = await scripted(await makeStore());
    await run(increment);
    first.way.once("commit", () => ["fenced"]);
    const [error, next] = await Promise.all([failureOf(run(increment)), run(increment)]);
    expect(error).toMatchObject({ code: "STORE_FAILED", delivery: "unknown" });
    expect(next).toBe(2);
    expect(made).toEqual(["k", "k"]);
  });

  test("one key's conflict fails no other key of its batch", async () => {
    const { run, first } = await scripted(await makeStore());
    const keys = ["a", "b", "c"];
    const all = deferred();
    let arrived = 0;
    first.way.once("commit", (real, commits) =>
      real(commits.map((commit) => (commit.key === "b" ? { ...commit, expected: 7 } : commit))),
    );
    const together = async (storage) => {
      if (++arrived === keys.length) all.resolve();
      await all.promise;
      return increment(storage);
    };
    const results = await Promise.all(keys.map((key) => run(together, key).catch(({ code }) => code)));
    expect(results).toEqual([1, "STORE_FAILED", 1]);
    expect(first.way.count("commit")).toBe(1);
  });

  test("owners notice a database that went back in time, report it and load their keys again", async () => {
    const { run, first, store, scope } = await scripted(await makeStore());
    await run(increment);
    await run(increment);
    await run(increment, "later");
    const [[older], [newer]] = first.way.calls
      .filter(({ method }) => method === "commit")
      .map(({ given }) => given[0]);
    expect(await store.state.commit(scope, [{ ...older, expected: newer.version }])).toEqual(["committed"]);
    await eventually(async () => expect(await run(count)).toBe(1));
    expect(first.logged).toEqual([expect.stringContaining("gone back in time")]);
    expect(await run(increment)).toBe(2);
  });

  test("while the database is slow, handlers stop starting once 64 MiB wait for it", async () => {
    const { run, first } = await scripted(await makeStore());
    const keys = Array.from({ length: 80 }, (_, i) => `key-${i}`);
    await Promise.all([...keys, "last"].map((key) => run(nothing, key)));
    const commit = first.way.hold("commit");
    const big = "x".repeat(MiB - 2);
    let started = 0;
    const replies = keys.map((key) => run((storage) => storage.value("v").set(big, started++), key));
    await eventually(() => expect(first.env.stats().endpoints.at(-1).running).toBe(80));
    expect(started).toBe(64);
    commit.release();
    await Promise.all(replies);
    expect(started).toBe(80);
  });

  test("pipelined handlers run ahead and share a commit, and their replies and errors wait for it", async () => {
    const { run, first, valuesOf } = await scripted(await makeStore(), { pipelined: true });
    const commit = first.way.hold("commit");
    const shared = { count: 0 };
    const write = (storage) => {
      shared.count = increment(storage);
      storage.map("m").set(String(shared.count), 1);
      return shared;
    };
    const replies = [run(write)];
    await commit.reached;
    for (let i = 1; i < 50; i++) replies.push(run(write));
    const error = failureOf(run((storage) => Promise.reject(new Error(`At ${count(storage)}`))));
    const listed = deferred();
    const read = run((storage) => storage.map("m").list().then(listed.resolve));
    const areAnswered = [...replies, error, read].map(tracked);
    expect(await listed.promise).toHaveLength(50);
    await run(nothing, "other");
    expect(areAnswered.some((check) => check())).toBe(false);

    commit.release();
    expect(await Promise.all(replies)).toEqual(replies.map((_, i) => ({ count: i + 1 })));
    expect((await error).message).toBe("At 50");
    expect(first.way.count("commit")).toBe(2);
    expect(await valuesOf("k")).toEqual({ count: 50 });
  });

  test("a pipelined handler that throws loses only its own writes", async () => {
    const { run, first } = await scripted(await makeStore(), { pipelined: true });
    const [commit, threw] = [first.way.hold("commit"), deferred()];
    const fail = (storage) => {
      increment(storage);
      threw.resolve();
      throw new Error("no");
    };
    const results = [increment, increment, fail, increment].map((action) =>
      run(action).catch(({ message }) => message),
    );
    await threw.promise;
    commit.release();
    expect(await Promise.all(results)).toEqual([1, 2, "no", 3]);
  });

  test("a failed commit fails every pipelined handler that ran on its writes", async () => {
    const { run, first } = await scripted(await makeStore(), { pipelined: true });
    const ran = deferred();
    first.way.once("commit", () => ran.promise.then(() => ["fenced"]));
    const results = [increment, increment, count, ran.resolve].map((action) => failureOf(run(action)));
    expect((await Promise.all(results)).map(({ code }) => code)).toEqual(Array(4).fill("STORE_FAILED"));
    expect(await run(count)).toBeUndefined();
  });
}
