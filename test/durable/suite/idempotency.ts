import { detached } from "flintwire";
import { expect, test } from "vitest";
import { deferred, failureOf } from "../../support/envs.js";
import { durableCluster, eventually, scripted } from "../support.js";

const DAY_MS = 24 * 3_600_000;
const increment = (storage) => {
  const count = storage.value("count");
  count.set((count.get() ?? 0) + 1);
  return count.get();
};

export function idempotencyTests(makeStore) {
  /** `once(action)` gives a function that asks for `action`, with the same message and idempotency key each time. */
  async function setup(options) {
    const cluster = await scripted(await makeStore(), options);
    const once = (action, idempotencyKey = "id\0'") => {
      const message = cluster.message(action);
      return (key = "k", more) => cluster.it.forKey(key).ask(message, { idempotencyKey, ...more });
    };
    return { ...cluster, once };
  }

  test("a repeat passes the interceptors and gets the first reply, after a clear and on another host too", async () => {
    let intercepted = 0;
    const incoming = (_call, next) => next(intercepted++);
    const { once, run, first, host, stored } = await setup({ env: { interceptors: [{ incoming }] } });
    const ask = once((storage) => ({ count: increment(storage), at: new Date(5) }));
    const reply = { count: 1, at: new Date(5) };
    expect(await Promise.all([ask(), ask()])).toEqual([reply, reply]);
    expect([intercepted, first.way.count("commit")]).toEqual([2, 1]);
    await run((storage) => storage.clear());
    await first.env.shutdown();
    await host();
    expect(await ask()).toEqual(reply);
    expect(await stored("k")).toBeUndefined();
    await ask("another key");
    expect(await stored("another key")).toBeDefined();
  });

  test("the reply of a handler that writes nothing is kept too", async () => {
    const { once, stored } = await setup();
    let runs = 0;
    const ask = once(() => ++runs);
    expect([await ask(), await ask()]).toEqual([1, 1]);
    expect(await stored("k")).toBeUndefined();
  });

  test("the same key with another message is refused, and the order of fields makes no difference", async () => {
    const { it, host } = await durableCluster(await makeStore(), (_key, { storage }) => ({
      receiveAndReply: () => increment(storage),
    }));
    await host();
    const ask = (message) => it.forKey("k").ask(message, { idempotencyKey: "id" });
    expect([await ask({ a: 1, b: 2n }), await ask({ b: 2n, a: 1 })]).toEqual([1, 1]);
    expect(await failureOf(ask({ a: 1, b: "2" }))).toMatchObject({
      code: "INVALID_OPTION",
      delivery: "not-handled",
      message: expect.stringContaining("another message"),
    });
  });

  test("a handler that threw stored nothing, and runs again", async () => {
    const { once } = await setup();
    let runs = 0;
    const ask = once((storage) => {
      const count = increment(storage);
      if (++runs === 1) throw new Error("not yet");
      return count;
    });
    expect((await failureOf(ask())).message).toBe("not yet");
    expect([await ask(), await ask(), runs]).toEqual([1, 1, 2]);
  });

  test.each(["writes", "does not write"])(
    "a repeat waits for a detached first attempt that %s",
    async (kind) => {
      const { once, run, valuesOf } = await setup();
      const [began, work] = [deferred(), deferred()];
      let runs = 0;
      const ask = once((storage) => {
        if (kind === "writes") increment(storage);
        began.resolve(runs++);
        return detached(work.promise);
      });
      const replies = [ask(), ask()];
      await began.promise;
      if (kind === "writes") expect(await valuesOf("k")).toEqual({});
      else expect(await run(increment)).toBe(1);
      work.resolve("done");
      expect([...(await Promise.all(replies)), await ask(), runs]).toEqual(["done", "done", "done", 1]);
      expect(await valuesOf("k")).toEqual({ count: 1 });
    },
  );

  test("a repeat does not fail because the first attempt's caller gave up", async () => {
    const { once, run } = await setup();
    const [began, abort] = [deferred(), new AbortController()];
    let runs = 0;
    const ask = once((_storage, { signal }) => {
      if (++runs > 1) return "done";
      began.resolve();
      return detached(
        new Promise((_, reject) => signal.addEventListener("abort", () => reject(new Error("left")))),
      );
    });
    const first = failureOf(ask("k", { signal: abort.signal }));
    await began.promise;
    const repeat = ask();
    await run(Date.now);
    abort.abort();
    expect([(await first).code, await repeat]).toEqual(["ABORTED", "done"]);
  });

  test("a repeat of a pipelined ask that is not committed yet does not run", async () => {
    const { once, run, first } = await setup({ pipelined: true });
    const [commit, ran] = [first.way.hold("commit"), deferred()];
    const ask = once(increment);
    const replies = [ask(), ask(), run(ran.resolve)];
    await ran.promise;
    commit.release();
    expect(await Promise.all(replies)).toEqual([1, 1, undefined]);
  });

  test.each([false, true])(
    "asks that wait share a lookup, and each runs once, with pipelined %s",
    async (pipelined) => {
      const { once, run, first } = await setup({ pipelined });
      const asks = Array.from({ length: 20 }, (_, i) => once(increment, `id-${i}`));
      await asks[0]();
      const opened = deferred();
      const blocker = run(() => opened.promise);
      const replies = [...asks, ...asks].map((ask) => ask());
      await eventually(() => expect(first.env.stats().endpoints.at(-1).queued).toBe(40));
      opened.resolve();
      await blocker;
      const counts = asks.map((_, i) => i + 1);
      expect(await Promise.all(replies)).toEqual([...counts, ...counts]);
      expect(first.way.count("getReplies")).toBeLessThanOrEqual(5);
    },
  );

  test("a stream in the reply is refused and stopped, and the handler's writes are undone", async () => {
    const { once, valuesOf } = await setup();
    const stopped = deferred();
    const ask = once((storage) => ({
      count: increment(storage),
      items: new ReadableStream({ cancel: stopped.resolve }),
    }));
    expect(await failureOf(ask())).toMatchObject({
      code: "UNENCODABLE",
      message: expect.stringContaining("stream"),
    });
    await stopped.promise;
    expect(await valuesOf("k")).toEqual({});
  });

  test.each(["before", "after"])(
    "an ask takes effect once if its host is killed %s its commit",
    async (when) => {
      const { once, first, host, network, valuesOf } = await setup({ leaseMs: 1500 });
      const commit = first.way.hold("commit", when);
      const reply = once(increment)();
      await commit.reached;
      await network.kill(first.env);
      await host();
      expect(await reply).toBe(1);
      expect(await valuesOf("k")).toEqual({ count: 1 });
    },
  );

  test("an ask is retried through a commit that fails for good", async () => {
    const { once, first } = await setup();
    first.way.once("commit", () => ["fenced"]);
    expect(await once(increment)()).toBe(1);
  });

  test("a key is kept for 24 hours, and can be used again after that", async () => {
    const { once, first } = await setup();
    const startedAt = Date.now();
    let expiresAt = 0;
    first.way.once("commit", (real, [commit]) => {
      const [reply] = commit.changes.replies;
      expiresAt = reply.expiresAt;
      return real([
        { ...commit, changes: { ...commit.changes, replies: [{ ...reply, expiresAt: startedAt }] } },
      ]);
    });
    const ask = once(increment);
    expect([await ask(), await ask(), await ask()]).toEqual([1, 2, 2]);
    expect(expiresAt).toBeGreaterThanOrEqual(startedAt + DAY_MS);
    expect(expiresAt).toBeLessThanOrEqual(Date.now() + DAY_MS);
  });
}
