import { follow } from "flintwire";
import { expect, test } from "vitest";
import { failureOf } from "../../support/envs.js";
import { durableCluster, eventually, scripted, take, tracked } from "../support.js";

const range = (from, to) => Array.from({ length: to - from + 1 }, (_, i) => from + i);
const entries = (from, to) => range(from, to).map((position) => ({ position, value: { n: position } }));
const append = (count, options) => (storage) => {
  const log = storage.log("l", options);
  return range(1, count).map(() => log.append({ n: log.position + 1 }));
};
const following = (after) => (storage) => storage.log("l").follow(after);

export function logTests(makeStore) {
  test("a log counts from 1, and a read sees stored and uncommitted entries alike", async () => {
    const { run } = await scripted(await makeStore());
    expect(await run((storage) => [storage.log("l").position, ...append(3)(storage)])).toEqual([0, 1, 2, 3]);
    const reads = await run((storage) => {
      append(2)(storage);
      const queries = [undefined, { after: 1, limit: 3 }, { after: 4 }, { after: 5 }];
      return Promise.all(queries.map((options) => storage.log("l").read(options)));
    });
    expect(reads).toEqual([entries(1, 5), entries(2, 4), entries(5, 5), []]);
  });

  test("a log keeps only its latest entries, and its positions go on rising after clear", async () => {
    const { run, store, scope, first, host } = await scripted(await makeStore());
    const kept = async () =>
      (await store.state.readLog(scope, "k", "l", 0, 99)).map(({ position }) => position);
    await run(append(2, { keep: 3 }));
    await run(append(2, { keep: 3 }));
    expect(await kept()).toEqual([2, 3, 4]);
    await run(append(5, { keep: 3 }));
    expect(await kept()).toEqual([7, 8, 9]);
    expect(await run((storage) => storage.log("l").read())).toEqual(entries(7, 9));
    await run((storage) => storage.clear());
    expect(await kept()).toEqual([]);
    await first.env.shutdown();
    await host();
    expect(await run(append(1))).toEqual([10]);
    expect(await take(await run(following()), 1)).toEqual(entries(10, 10));
  });

  test.each([
    [1, "Entry 2 is no longer kept"],
    [6, "Position 6 is past the end"],
    [-1, "A position is a whole number"],
    ["3", "A position is a whole number"],
  ])("following or reading after %j fails the ask itself", async (after, text) => {
    const { run } = await scripted(await makeStore());
    await run(append(5, { keep: 3 }));
    for (const action of [following(after), (storage) => storage.log("l").read({ after })]) {
      const error = await failureOf(run(action));
      expect(error).toMatchObject({ code: "POSITION_UNAVAILABLE", message: expect.stringContaining(text) });
      expect(error.message).toContain("from 2 to 5");
    }
  });

  test("a follower gets the stored entries and then the live ones, while the log grows", async () => {
    const { run } = await scripted(await makeStore());
    await run(append(700));
    const followed = take(await run(following(10)), 790);
    for (let i = 0; i < 20; i++) await run(append(5));
    expect(await followed).toEqual(entries(11, 800));
  });

  test("a follower gets no entry before it is committed, and none that never is", async () => {
    const { run, first } = await scripted(await makeStore());
    const stream = (await run(following()))[Symbol.asyncIterator]();
    const commit = first.way.hold("commit", "after");
    const next = stream.next();
    const hasEntry = tracked(next);
    void run(append(1));
    await commit.reached;
    await run(Date.now, "other");
    expect(hasEntry()).toBe(false);
    commit.release();
    expect((await next).value).toEqual(entries(1, 1)[0]);

    const after = failureOf(stream.next());
    await failureOf(run((storage) => Promise.reject(new Error(String(append(1)(storage))))));
    expect(["NOT_OWNER", "STORE_FAILED"]).toContain((await after).code);
  });

  test("followers that are up to date cost no query, and after a handoff they share each one", async () => {
    const { it, host } = await durableCluster(await makeStore(), (_key, { storage }) => ({
      receiveAndReply: {
        append: ({ count }) => append(count)(storage),
        watch: ({ after }) => following(after)(storage),
      },
    }));
    const key = it.forKey("k");
    const first = await host();
    const streams = await Promise.all(range(1, 50).map(() => key.ask({ type: "watch" })));
    const live = streams.map((stream) => take(stream, 100));
    for (let i = 0; i < 10; i++) await key.ask({ type: "append", count: 10 });
    expect(await Promise.all(live)).toEqual(Array(50).fill(entries(1, 100)));
    expect(first.way.count("readLog")).toBe(0);

    await first.env.shutdown();
    const { way } = await host();
    const resumed = await Promise.all(range(1, 50).map((after) => key.ask({ type: "watch", after })));
    const read = await Promise.all(resumed.map((stream, i) => take(stream, 99 - i)));
    expect(read).toEqual(range(1, 50).map((after) => entries(after + 1, 100)));
    const limits = way.calls.filter(({ method }) => method === "readLog").map(({ given }) => given[3]);
    expect(limits.reduce((sum, limit) => sum + limit)).toBe(99);
  });

  test("long reads and lists come whole and in order, a few rows to a query", async () => {
    const { run, first } = await scripted(await makeStore());
    const keys = range(100, 299).map(String);
    await run((storage) => {
      for (const [index, key] of keys.entries()) {
        storage.log("l").append({ n: index + 1 });
        storage.map("m").set(key, 0);
      }
    });
    const list = (options) =>
      run(async (storage) => (await storage.map("m").list(options)).map(([key]) => key));
    expect(await run((storage) => storage.log("l").read())).toEqual(entries(1, 200));
    expect(await list({})).toEqual(keys);
    expect(await list({ reverse: true, limit: 150 })).toEqual(keys.toReversed().slice(0, 150));
    expect([first.way.count("readLog"), first.way.count("listEntries")]).toEqual([4, 7]);
  });

  test("follow() sees each entry once while its key moves", async () => {
    const { it, host } = await durableCluster(await makeStore(), (_key, { storage }) => ({
      receiveAndReply: { append: () => append(1)(storage), watch: ({ after }) => following(after)(storage) },
    }));
    let owner = await host();
    const followed = take(follow(it.forKey("k"), { type: "watch" }), 6);
    for (let i = 0; i < 3; i++) {
      await it.forKey("k").ask({ type: "append" });
      const next = await host();
      await owner.env.shutdown();
      owner = next;
      await it.forKey("k").ask({ type: "append" });
    }
    expect(await followed).toEqual(entries(1, 6));
  });

  test("a slow follower holds up nobody and is served from the store, or told if its entries are gone", async () => {
    const { run, first } = await scripted(await makeStore());
    const text = "x".repeat(100_000);
    const followers = [];
    await run((storage) => void followers.push(...range(1, 3).map(() => following()(storage))));
    const [fast, slow, slowest] = followers;
    const positions = async (stream, count) => (await take(stream, count)).map(({ position }) => position);
    const read = positions(fast, 40);
    const started = [slow.next(), slowest.next()];
    for (let i = 0; i < 40; i++) await run((storage) => storage.log("l").append(text));
    await Promise.all(started);
    expect(await read).toEqual(range(1, 40));
    expect(first.way.count("readLog")).toBe(0);
    expect(await positions(slow, 39)).toEqual(range(2, 40));
    expect(first.way.count("readLog")).toBeGreaterThan(0);

    for (let i = 0; i < 15; i++) await run((storage) => storage.log("l", { keep: 5 }).append(text));
    expect(await failureOf(slowest.next())).toMatchObject({ code: "POSITION_UNAVAILABLE" });
  });

  test("a follower that leaves a quiet log is freed at once, and its key can go idle", async () => {
    const { run, first } = await scripted(await makeStore(), { idleMs: 100 });
    let held = null;
    const stream = await run((storage) => {
      const follower = following()(storage);
      held = new WeakRef(follower);
      return follower;
    });
    const reader = stream[Symbol.asyncIterator]();
    const waiting = reader.next();
    await run(Date.now);
    await reader.return();
    await waiting.catch(() => {});
    await eventually(() => expect(first.stats().keys).toBe(0));
    await eventually(() => {
      globalThis.gc();
      expect(held.deref()).toBeUndefined();
    });
  });
}
