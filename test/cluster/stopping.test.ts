import { EventEmitter, on, once } from "node:events";
import { detached } from "flintwire";
import { joinCluster } from "flintwire/cluster";
import { describe, expect, test } from "vitest";
import { createEnv, deferred, failureOf, recorder } from "../support/envs.js";
import { eventually, faulty, labelled, testCluster } from "./support.js";

const CLEAN = { timedOut: false, abandonedKeys: 0 };
const never = () => new Promise(() => {});
const keysUpTo = (count) => Array.from({ length: count }, (_, n) => `k${n}`);

async function askEach(it, keys) {
  const left = keys.values();
  const lane = async () => {
    for (const key of left) await it.forKey(key).ask(0);
  };
  await Promise.all(Array.from({ length: 256 }, lane));
}

describe("a host that shuts down", () => {
  test("has all its keys save at once, and no successor starts before its key has saved", async () => {
    const { host, join } = testCluster({ leaseMs: 600_000 });
    const keys = keysUpTo(400);
    const [saving, saved, early, mayFinish] = [recorder(), new Set(), [], deferred()];
    const old = await host((key) => ({
      onStop: () => saving.push(key) ?? mayFinish.promise.then(() => saved.add(key)),
      receiveAndReply() {},
    }));
    const { it } = await join();
    await askEach(it, keys);
    await host((key) => ({ onStart: () => saved.has(key) || early.push(key), receiveAndReply() {} }));
    const report = old.env.shutdown({ timeoutMs: 120_000 });
    await saving.reach(keys.length);
    const asked = askEach(it, keys);
    mayFinish.resolve();
    await asked;
    expect([early, await report]).toMatchObject([[], CLEAN]);
  });

  test("starts no key for other processes while its own are slow to save", async () => {
    const { host, join } = testCluster({ shards: 1, leaseMs: 600_000 });
    const [started, saving] = [[], deferred()];
    const old = await host((key) => ({
      onStart: () => started.push(key),
      // This outlasts the round after which a handoff lets in what a hook may be waiting for.
      onStop: () => saving.resolve() ?? new Promise((resolve) => setTimeout(resolve, 1800)),
      receiveAndReply() {},
    }));
    const { it } = await join();
    await it.forKey("slow").ask(0);
    const report = old.env.shutdown({ timeoutMs: 120_000 });
    await saving.promise;
    const reply = it.forKey("new").ask(0);
    await host(labelled("next"));
    expect([await reply, await report, started]).toMatchObject([{ label: "next" }, CLEAN, ["slow"]]);
  });

  test("stops 100,000 keys, and lets the event loop turn between them", { timeout: 180_000 }, async () => {
    let [stops, mostInATurn, isOver] = [0, 0, false];
    const create = () => ({ onStop: () => void stops++, receiveAndReply() {} });
    const { env, it } = await testCluster({ leaseMs: 600_000 }).host(create, { keyed: { idleMs: Infinity } });
    await askEach(it, keysUpTo(100_000));
    const look = (before) => {
      mostInATurn = Math.max(mostInATurn, stops - before);
      if (!isOver) setImmediate(look, stops);
    };
    look(0);
    const report = await env.shutdown({ timeoutMs: 240_000 });
    isOver = true;
    expect([stops, report]).toMatchObject([100_000, CLEAN]);
    expect(mostInATurn).toBeLessThan(10_000);
  });

  test("reports the keys that it could not hand over, though they stop before the env closes", async () => {
    const { env, it } = await testCluster().host((key, { signal }) => ({
      onStop: () => key !== "k0" && new Promise((resolve) => signal.addEventListener("abort", resolve)),
      receiveAndReply() {},
    }));
    await askEach(it, keysUpTo(2));
    expect(await env.shutdown({ timeoutMs: 2000 })).toMatchObject({ timedOut: true, abandonedKeys: 1 });
  });

  test("passes on a backlog that would leave no time for onStop, in order", async () => {
    const { host, join, keyOf } = testCluster({ leaseMs: 600_000 });
    const log = [];
    const a = await host(() => ({
      onStop: () => log.push("saved"),
      receiveAndReply: (n) => log.push(n) && new Promise((resolve) => setTimeout(resolve, 50)),
    }));
    const b = await host(() => ({ receiveAndReply: (n) => log.push(n) }));
    const { ask } = (await join()).it.forKey(await keyOf(a, [a, b]));
    const numbers = Array.from({ length: 400 }, (_, n) => n);
    const replies = Promise.all(numbers.map((n) => ask(n)));
    await eventually(() => expect(log.length).toBeGreaterThan(1));
    expect(await a.env.shutdown({ timeoutMs: 8000 })).toMatchObject(CLEAN);
    await replies;
    expect(log.filter((entry) => entry !== "saved")).toEqual(numbers);
    expect(log.indexOf("saved")).toBeLessThan(400);
  });

  test("passes on to the next owner what a key's detached work sends to context.self", async () => {
    const { host, join, keyOf } = testCluster({ leaseMs: 600_000 });
    const heard = recorder();
    const create = (label) => () => ({
      receive: (n) => heard.push(`${label} ${n}`),
      receiveAndReply(_message, { self, draining }) {
        heard.push("begun");
        return detached(once(draining, "abort").then(() => [1, 2, 3].map((n) => self.send(n)).length));
      },
    });
    const [a, b] = [await host(create("a")), await host(create("b"))];
    const reply = (await join()).it.forKey(await keyOf(a, [a, b])).ask(0);
    await heard.reach(1);
    await Promise.all([reply, a.env.shutdown({ timeoutMs: 60_000 })]);
    expect(a.letters.items).toEqual([]);
    expect(await heard.reach(4)).toEqual(["begun", "b 1", "b 2", "b 3"]);
  });

  test("deletes its shards' records before it revokes its lease, and logs each change in one line", async () => {
    const { name, store, entries } = testCluster();
    const [lines, leftAtRevoke] = [[], []];
    const way = faulty(store);
    way.delete = (...parameters) => new Promise(setImmediate).then(() => store.delete(...parameters));
    way.revokeLease = async (id) => leftAtRevoke.push(...(await entries("shards/"))) || store.revokeLease(id);
    const logger = {
      warn() {},
      error() {},
      debug: (fields, text) => fields.keyed === "it" && lines.push(text),
    };
    const env = await createEnv({ port: 0, logger });
    const cluster = await joinCluster(env, { name, store: way, shards: 64 });
    await cluster.setupKeyedEndpoint("it", labelled("a"));
    await eventually(() => expect(env.stats().clusters[0].keyed[0].shards).toBe(64));
    await env.shutdown({ timeoutMs: 60_000 });
    expect(leftAtRevoke).toEqual([]);
    expect(lines).toEqual([
      'Shards of "it" owned here: 64, after 64 gained',
      'Shards of "it" owned here: 0, after 64 gone (its shard was handed over)',
    ]);
  });
});

describe("an onStop that calls another key", () => {
  test.each([1, 2])("is served when one of %i hosts shuts down", async (count) => {
    const { host, settled } = testCluster({ shards: 8, leaseMs: 600_000 });
    const [saved, hosts] = [[], []];
    for (let n = 0; n < count; n++) {
      const create = (key) => ({
        onStop: () => key !== "ledger" && n === 0 && hosts[0].it.forKey("ledger").ask(key),
        receiveAndReply: (message) => message && saved.push(message),
      });
      hosts.push(await host(create));
    }
    await settled(hosts);
    await askEach(hosts[0].it, keysUpTo(100));
    const [{ keys }] = hosts[0].env.stats().clusters[0].keyed;
    expect(await hosts[0].env.shutdown({ timeoutMs: 120_000 })).toMatchObject(CLEAN);
    expect(saved).toHaveLength(keys);
  });

  test("fails in time for the rest of the hook if that key's onStop calls it back", async () => {
    const failures = [];
    const { env, it } = await testCluster({ leaseMs: 600_000 }).host((key) => ({
      onStop: async () => failures.push(await failureOf(it.forKey(key === "k0" ? "k1" : "k0").ask(0))),
      receiveAndReply() {},
    }));
    await askEach(it, keysUpTo(2));
    expect(await env.shutdown({ timeoutMs: 8000 })).toMatchObject(CLEAN);
    expect(failures).toMatchObject(Array(2).fill({ code: "TIMEOUT", delivery: "not-handled" }));
  });
});

describe("a stream in a key's reply", () => {
  function room(stopped) {
    return (key) => {
      const events = new EventEmitter();
      return {
        onStop: () => stopped.push(key),
        receiveAndReply: {
          subscribe: () => on(events, "post"),
          async *untilStopped(_message, { draining }) {
            yield "first";
            if (!draining.aborted)
              await new Promise((resolve) => draining.addEventListener("abort", resolve));
            yield "last";
          },
          post: () => events.emit("post", "hi"),
        },
      };
    };
  }

  test("keeps the key from being idle, and fails when the key moves", async () => {
    const { host, join } = testCluster({ leaseMs: 600_000 });
    const stopped = recorder();
    const old = await host(room(stopped), { keyed: { idleMs: 50 } });
    const { it } = await join();
    const stream = (await it.forKey("open").ask({ type: "subscribe" }))[Symbol.asyncIterator]();
    const first = stream.next();
    await it.forKey("idle").ask({ type: "post" });
    expect(await stopped.reach(1)).toEqual(["idle"]);
    await it.forKey("open").ask({ type: "post" });
    expect((await first).value).toEqual(["hi"]);
    const second = failureOf(stream.next());
    await host(room(recorder()));
    await old.cluster.leave({ timeoutMs: 60_000 });
    expect((await second).code).toBe("NOT_OWNER");
  });

  test("lets the key become idle once its reader has left", async () => {
    const { host, join } = testCluster();
    const stopped = recorder();
    await host(room(stopped), { keyed: { idleMs: 50 } });
    const stream = await (await join()).it.forKey("open").ask({ type: "untilStopped" });
    for await (const _item of stream) break;
    expect(await stopped.reach(1)).toEqual(["open"]);
  });

  test("may finish when its key begins to stop", async () => {
    const { host, join } = testCluster();
    const { cluster } = await host(room(recorder()));
    const [items, left] = [[], []];
    for await (const item of await (await join()).it.forKey("open").ask({ type: "untilStopped" })) {
      if (items.push(item) === 1) left.push(cluster.leave({ timeoutMs: 60_000 }));
    }
    await Promise.all(left);
    expect(items).toEqual(["first", "last"]);
  });
});

test("a hook that never ends does not keep a shard from moving", async () => {
  const { host, settled } = testCluster({ shards: 16 });
  const errors = [];
  const logger = { debug() {}, warn() {}, error: (_fields, text) => errors.push(text) };
  const create = () => ({ onStop: never, receiveAndReply() {} });
  const first = await host(create, { keyed: { hookTimeoutMs: 100 }, env: { logger } });
  await askEach(first.it, keysUpTo(200));
  await settled([first, await host(labelled("b"))]);
  await first.cluster.leave({ timeoutMs: 60_000 });
  expect(errors.filter((text) => text.includes("its onStop did not end"))).toHaveLength(200);
});
