import { AsyncLocalStorage } from "node:async_hooks";
import { PassThrough } from "node:stream";
import { detached } from "flintwire";
import { describe, expect, test } from "vitest";
import { deferred, failureOf, recorder } from "../support/envs.js";
import { eventually, faulty, labelled, testCluster } from "./support.js";

function counter(key) {
  let count = 0;
  return {
    receive: { add: ({ n }) => (count += n) },
    receiveAndReply: { get: () => ({ key, count }) },
  };
}

describe("a keyed endpoint", () => {
  test("is one endpoint for each key, whoever calls and wherever it is", async () => {
    const { host, join, settled } = testCluster();
    const hosts = [await host(counter), await host(counter)];
    await settled(hosts);
    const caller = await join();
    for (let i = 0; i < 20; i++) {
      for (const { it } of [...hosts, caller]) {
        const { send, ask } = it.forKey(`user-${i}`);
        send({ type: "add", n: i });
        await ask({ type: "get" });
      }
      expect(await caller.it.forKey(`user-${i}`).ask({ type: "get" })).toEqual({
        key: `user-${i}`,
        count: 3 * i,
      });
    }
  });

  test("has a key that stays text", async () => {
    const { host, join } = testCluster();
    await host(counter);
    const { it } = await join();
    for (const key of [
      "../a/b",
      "#x#",
      "é",
      "e\u0301",
      "😀",
      "a\0\n",
      " ",
      "%2F",
      "__proto__",
      "ü".repeat(256),
    ]) {
      expect((await it.forKey(key).ask({ type: "get" })).key).toBe(key);
    }
    for (const key of ["", "a".repeat(513), "ü".repeat(257), "\ud800", 7, undefined]) {
      expect(() => it.forKey(key)).toThrow("Invalid key: expected well-formed text of 1 to 512 bytes");
    }
  });

  test("is serial, and has the caller's context, interceptors and streams", async () => {
    const { host, join } = testCluster();
    const seen = [];
    let running = 0;
    const interceptors = [{ incoming: (call, next) => seen.push(call.metadata.trace) && next() }];
    const create = () => ({
      async receiveAndReply({ items }, { sender }) {
        expect(++running).toBe(1);
        const all = [];
        for await (const item of items) all.push(item * 2);
        running--;
        return { isRemote: sender.id !== "local", items: generate(all) };
      },
    });
    await host(create, { env: { interceptors } });
    const { ask } = (await join()).it.forKey("k");
    const replies = await Promise.all(
      [1, 2].map((n) => ask({ items: generate([n, n]) }, { metadata: { trace: `t${n}` } })),
    );
    const items = [];
    for (const reply of replies) for await (const item of reply.items) items.push(item);
    expect([items, seen, replies[0].isRemote]).toEqual([[2, 2, 4, 4], ["t1", "t2"], true]);
  });

  test("stops when idle, and its successor loads what it saved", async () => {
    const saves = recorder();
    const create = () => {
      let count = saves.items.at(-1) ?? 0;
      return { receiveAndReply: () => ++count, onStop: () => saves.push(count) };
    };
    const { ask } = (await testCluster().host(create, { keyed: { idleMs: 20 } })).it.forKey("k");
    await ask(0);
    await saves.reach(1);
    expect(await ask(0)).toBe(2);
  });

  test("is bounded in number", async () => {
    let live = 0;
    let most = 0;
    const create = () => ({
      onStart: () => (most = Math.max(most, ++live)),
      onStop: () => live--,
      receiveAndReply() {},
    });
    const { it } = await testCluster().host(create, { keyed: { maxEndpoints: 5 } });
    for (let i = 0; i < 50; i++) await it.forKey(`k${i}`).ask(0);
    expect(most).toBe(5);
  });

  test.each(["factory", "onStart"])(
    "whose %s throws fails the waiting messages, and is tried again",
    async (where) => {
      const { host, join } = testCluster();
      const gate = deferred();
      const log = [];
      let starts = 0;
      const start = () => (starts++ === 0 ? gate.promise : undefined);
      const { env } = await host(async () => {
        if (where === "factory") await start();
        return {
          onStart: where === "onStart" ? start : undefined,
          onStop: () => log.push("onStop"),
          receiveAndReply: (n) => log.push(n),
        };
      });
      const { it, letters } = await join();
      const waiting = [1, 2].map((n) => failureOf(it.forKey("k").ask(n)));
      it.forKey("k").send(3);
      await eventually(() => expect(env.stats().endpoints[0].queued).toBe(3));
      gate.reject(new Error("no database"));
      const failure = {
        code: "START_FAILED",
        delivery: "not-handled",
        message: expect.stringContaining("no database"),
      };
      expect(await Promise.all(waiting)).toMatchObject([failure, failure]);
      expect(await letters.reach(1)).toMatchObject([{ message: 3, error: failure }]);
      await it.forKey("k").ask(4);
      expect(log).toEqual([4]);
    },
  );

  test("is not asked again because a call that its handler made has failed", async () => {
    const { host, join } = testCluster();
    let runs = 0;
    const owner = await host(() => ({
      receiveAndReply() {
        runs++;
        return owner.env
          .endpointRef({ name: "absent", peer: owner.env.setupEndpoint(`e${runs}`, {}).peer })
          .ask(0);
      },
    }));
    for (const { it } of [owner, await join()]) {
      const failure = await failureOf(it.forKey("k").ask(0, { idempotent: true }));
      expect(failure).toMatchObject({ code: "ENDPOINT_NOT_FOUND", delivery: "handled" });
    }
    expect(runs).toBe(2);
  });

  test("that is not durable refuses an idempotency key", async () => {
    const { it } = await testCluster().host(counter);
    const failure = await failureOf(it.forKey("k").ask({ type: "get" }, { idempotencyKey: "once" }));
    expect(failure).toMatchObject({ code: "INVALID_OPTION", delivery: "not-handled" });
    expect(failure.message).toContain("is not durable");
  });

  test("whose factory returns no endpoint says so", async () => {
    const { it } = await testCluster().host(() => undefined);
    await expect(it.forKey("k").ask(0)).rejects.toThrow(/failed to start: Invalid endpoint/);
  });

  test("costs the store nothing, however many keys and calls there are", async () => {
    const { host, join, settled, store } = testCluster({ leaseMs: 600_000 });
    const way = faulty(store);
    await settled([await host(counter, { store: way })]);
    const { it } = await join({ store: way });
    way.calls.length = 0;
    await Promise.all(Array.from({ length: 2000 }, (_, i) => it.forKey(`k${i}`).ask({ type: "get" })));
    expect(way.calls).toEqual([]);
  });
});

describe("a call with no owner", () => {
  test("waits for one, and keeps its place", async () => {
    const { host, join } = testCluster();
    const ref = (await join()).it.forKey("k");
    expect(ref.send({ type: "add", n: 1 })).toBe(false);
    const waiting = [ref.ask({ type: "get" }), ref.drained()];
    ref.send({ type: "add", n: 1 });
    await host(counter);
    expect(await Promise.all(waiting)).toEqual([{ key: "k", count: 1 }, undefined]);
  });

  test("ends at its timeout, its signal or its parent's deadline, and says why it waited", async () => {
    const { it, letters } = await testCluster().join({ env: { askTimeoutMs: 30 } });
    const { ask, send } = it.forKey("k");
    const message = expect.stringMatching(/shard \d+ of "it" has no owner/);
    const abort = new AbortController();
    const parent = { remainingMs: 10, signal: new AbortController().signal };
    const failures = [
      undefined,
      { timeoutMs: 60_000, parent },
      { timeoutMs: 60_000, signal: abort.signal },
    ].map((options) => failureOf(ask(0, options)));
    send("lost");
    abort.abort();
    expect(await Promise.all(failures)).toMatchObject(
      ["TIMEOUT", "TIMEOUT", "ABORTED"].map((code) => ({ code, message, delivery: "not-handled" })),
    );
    expect(await letters.reach(1)).toMatchObject([{ message: "lost", error: { code: "TIMEOUT" } }]);
    await expect(ask(0, { timeout: 1 })).rejects.toThrow(/Unknown option "timeout"/);
  });

  test("keeps its caller's async context and metadata, and a send keeps its value", async () => {
    const { host, join } = testCluster();
    const [user, users, seen] = [new AsyncLocalStorage(), recorder(), recorder()];
    const outgoing = (_call, next) => {
      users.push(user.getStore());
      return next();
    };
    const { ask, send } = (await join({ env: { interceptors: [{ outgoing }] } })).it.forKey("k");
    const [message, metadata] = [{ n: 1 }, { user: "ann" }];
    user.run("ann", () => send(message, { metadata }));
    [message.n, metadata.user] = [2, "bob"];
    const answer = user.run("bob", () => ask(message, { metadata }));
    metadata.user = "eve";
    const record = ({ n }, context) => void seen.push([n, context.metadata.user]);
    await host(() => ({ receive: record, receiveAndReply: record }));
    await answer;
    expect(users.items).toEqual(["ann", "bob"]);
    expect(seen.items).toEqual([
      [1, "ann"],
      [2, "bob"],
    ]);
  });

  test("is refused at once for a bad option, and a send for what cannot travel", async () => {
    const { ask, send } = (await testCluster().join()).it.forKey("k");
    await expect(ask(0, { parent: {} })).rejects.toThrow(/expected a handler's context/);
    await expect(ask(0, { metadata: { n: 1 } })).rejects.toThrow(/Invalid option metadata/);
    expect(() => send(0, { metadata: { n: 1 } })).toThrow(/Invalid option metadata/);
    expect(() => send(() => {})).toThrow(expect.objectContaining({ code: "UNENCODABLE" }));
  });

  test.each(["ask", "send"])(
    "stops the streams of its %s when it fails, and outlives one that breaks",
    async (method) => {
      const { it, letters } = await testCluster().join({ env: { askTimeoutMs: 30 } });
      const [open, broken] = [new PassThrough(), new PassThrough()];
      const call = it.forKey("k")[method]({ open, broken });
      broken.destroy(new Error("no such file"));
      await (method === "ask" ? failureOf(call) : letters.reach(1));
      expect(open.errored).toMatchObject({ code: "TIMEOUT" });
    },
  );

  test("fails when its process leaves", async () => {
    const { it, cluster } = await testCluster().join();
    const waiting = failureOf(it.forKey("k").ask(0));
    await cluster.leave();
    const failure = { code: "ENV_STOPPED", delivery: "not-handled" };
    expect([await waiting, await failureOf(it.forKey("other").ask(0))]).toMatchObject([failure, failure]);
  });
});

describe("a handoff", () => {
  test("finishes what is in hand, runs onStop, and only then lets the next owner start", async () => {
    const { host, join, keyOf } = testCluster();
    const log = recorder();
    const later = deferred();
    const create =
      (label) =>
      (_key, { signal }) => {
        signal.addEventListener("abort", () => log.push(`${label} lost`));
        return {
          onStart: () => log.push(`${label} start`),
          onStop: () => log.push(`${label} stop`),
          receiveAndReply: (message) => (message === "slow" ? detached(later.promise) : label),
        };
      };
    const [a, b] = [await host(create("a")), await host(create("b"))];
    const key = await keyOf(a, [a, b]);
    const { ask } = (await join()).it.forKey(key);
    const slow = ask("slow");
    expect(await ask("who")).toBe("a");
    const left = a.cluster.leave({ timeoutMs: 60_000 });
    await log.reach(2);
    const next = ask("who");
    later.resolve("done");
    expect(await Promise.all([slow, next, left])).toEqual(["done", "b", undefined]);
    expect(log.items).toEqual(["a start", "a stop", "a lost", "b start"]);
  });

  test("gives a fifth host about a fifth of the shards, and moves no others", async () => {
    const { host, settled } = testCluster();
    const hosts = [];
    for (let i = 0; i < 4; i++) hosts.push(await host(counter));
    const before = await settled(hosts);
    const fifth = await host(counter);
    const moved = (await settled([...hosts, fifth])).filter(
      ({ revision }, shard) => revision !== before[shard].revision,
    );
    expect(new Set(moved.map(({ member }) => member))).toEqual(new Set([fifth.cluster.self.id]));
    // 51 are expected, with a standard deviation of 6.4.
    expect(Math.abs(moved.length - 51)).toBeLessThan(32);
  });

  test("moves a few shards at a time", async () => {
    const { host, settled } = testCluster();
    const stopping = new Map();
    let most = 0;
    const create = (_key, { epoch }) => ({
      receiveAndReply() {},
      async onStop() {
        stopping.set(epoch, true);
        most = Math.max(most, stopping.size);
        await new Promise(setImmediate);
        stopping.delete(epoch);
      },
    });
    const first = await host(create);
    await Promise.all(Array.from({ length: 2000 }, (_, i) => first.it.forKey(`k${i}`).ask(0)));
    await settled([first, await host(counter)]);
    expect(most).toBe(8);
  });

  test("in a rolling restart fails no ask, runs none twice, and keeps each key's order", async () => {
    const { host, join, settled } = testCluster({ shards: 32 });
    const ran = new Map();
    const create = (key) => ({
      receiveAndReply: async (n) => void ran.set(key, [...(ran.get(key) ?? []), n]),
    });
    const hosts = [await host(create), await host(create), await host(create)];
    const { it } = await join();
    let isOver = false;
    const drive = async (key) => {
      const { ask } = it.forKey(key);
      const window = [];
      let sent = 0;
      while (!isOver && sent < 20_000) {
        window.push(ask(sent++));
        if (window.length === 4) await window.shift();
      }
      await Promise.all(window);
      expect(ran.get(key)).toEqual(Array.from({ length: sent }, (_, n) => n));
    };
    const driving = Promise.all(Array.from({ length: 40 }, (_, i) => drive(`k${i}`)));
    for (let i = 0; i < 6; i++) {
      await hosts.shift().env.shutdown({ timeoutMs: 60_000 });
      hosts.push(await host(create));
      await settled(hosts);
    }
    isOver = true;
    await driving;
  });

  test("lets a handler in hand ask another key of its shard", async () => {
    const { host } = testCluster({ shards: 1 });
    const begun = deferred();
    const { it, cluster } = await host((key) => ({
      async receiveAndReply(_message, { draining }) {
        if (key === "inner") return "inner";
        begun.resolve();
        await new Promise((resolve) => draining.addEventListener("abort", resolve));
        return it.forKey("inner").ask(0);
      },
    }));
    const reply = it.forKey("outer").ask(0);
    await begun.promise;
    await cluster.leave({ timeoutMs: 60_000 });
    expect(await reply).toBe("inner");
  });

  test("that runs out of time cuts the handler off before another process owns its key", async () => {
    const { host, join, keyOf } = testCluster();
    const begun = deferred();
    const stuck = deferred();
    const a = await host((_key, ownership) => ({
      receiveAndReply: () => begun.resolve(ownership) ?? stuck.promise,
    }));
    const b = await host(labelled("b"));
    const { ask } = (await join()).it.forKey(await keyOf(a, [a, b]));
    const cutOff = failureOf(ask(0));
    const { signal, epoch } = await begun.promise;
    await a.cluster.leave({ timeoutMs: 50 });
    expect(signal.reason.code).toBe("NOT_OWNER");
    expect((await ask(0)).epoch).toBeGreaterThan(epoch);
    stuck.resolve("stale");
    expect(await cutOff).toMatchObject({ code: "NOT_OWNER", delivery: "unknown" });
  });

  test("leaves a shutting-down env's handlers able to call keys", async () => {
    const { host } = testCluster();
    const a = await host(labelled("a"));
    await host(labelled("b"));
    const replies = [];
    a.env.setupEndpoint("front", { onStop: async () => replies.push(await a.it.forKey("k").ask(0)) });
    await a.env.shutdown({ timeoutMs: 60_000 });
    expect(replies).toMatchObject([{ label: "b" }]);
  });

  test("refuses a caller whose view is old, whose calls then go to the next owner in order", async () => {
    const { host, join, keyOf, store } = testCluster({ leaseMs: 600_000 });
    const seen = [];
    const noting = (label) => () => ({
      receive: (message) => void seen.push([label, message]),
      async receiveAndReply({ items }) {
        for await (const item of items) seen.push([label, item]);
      },
    });
    const [a, b] = [await host(noting("a")), await host(noting("b"))];
    const key = await keyOf(a, [a, b]);
    const way = faulty(store);
    const { it, env, letters } = await join({ store: way });
    way.cut();
    await a.cluster.leave();
    it.forKey(key).send("one-way");
    const reply = it.forKey(key).ask({ items: generate([1, 2]) });
    await eventually(() => expect(env.stats().clusters[0].keyed[0].waiting).toBe(2));
    way.isCut = false;
    await reply;
    expect(seen).toEqual(["one-way", 1, 2].map((message) => ["b", message]));
    expect(letters.items).toEqual([]);
  });
});

async function* generate(items) {
  yield* items;
}
