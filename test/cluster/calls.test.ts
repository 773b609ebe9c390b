import { execFile } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { detached, RpcError } from "flintwire";
import { joinCluster, memoryStore } from "flintwire/cluster";
import { testNetwork } from "flintwire/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { never, range } from "../support/endpoints.js";
import { deferred, failureOf, recorder } from "../support/envs.js";
import { eventually, faulty } from "./support.js";

/** A cluster on a test network. Every dead letter of every member goes to `letters`. */
function networkCluster(shared = {}) {
  const letters = recorder();
  const network = testNetwork({ onDeadLetter: letters.push });
  const store = memoryStore();
  onTestFinished(() => network.close());
  async function join(env, options) {
    const cluster = await joinCluster(env, { name: "c", store, ...shared, ...options });
    return { env, cluster, keys: cluster.keyedRef("k") };
  }
  async function host(create, options, env) {
    const member = await join(await network.env(env), options);
    await member.cluster.setupKeyedEndpoint("k", create);
    return member;
  }
  const caller = async (env, options) => join(await network.client(env), options);
  return { network, store, letters, host, caller };
}

const waitingIn = ({ env }) => env.stats().clusters[0].keyed[0].waiting;

describe("a handoff", () => {
  test("loses no send and no stream, and keeps each key's order, while hosts come and go on slow links", async () => {
    const { network, letters, host, caller } = networkCluster({ shards: 4 });
    const ran = new Map(range(8).map((key) => [`${key}`, []]));
    const create = (key) => ({
      receive: (n) => void ran.get(key).push(n),
      receiveAndReply: async ({ items }) => void ran.get(key).push(...(await Readable.from(items).toArray())),
      onStop: () => sleep(2),
    });
    const client = await caller();
    const start = async (n) => {
      const started = await host(create);
      network.delay(client.env, started.env, [0, 60, 5][n % 3]);
      return started;
    };
    const hosts = [await start(0)];
    const asks = [];
    let rounds = 0;
    let isOver = false;
    const load = (async () => {
      for (; !isOver && rounds < 20_000; rounds++, await sleep(2)) {
        for (const key of ran.keys()) {
          if (rounds % 4 > 0) client.keys.forKey(key).send(rounds);
          else asks.push(client.keys.forKey(key).ask({ items: Readable.from([rounds]) }));
        }
      }
    })();
    for (let n = 1; n <= 6; n++) {
      hosts.push(await start(n));
      // Every other host leaves at once, so that shards come back to an owner that has just refused them.
      await (n % 2 ? hosts.pop() : hosts.shift()).env.shutdown({ timeoutMs: 120_000 });
    }
    isOver = true;
    await load;
    for (const { env } of hosts) network.heal(env);
    await Promise.all(asks);
    await Promise.all([...ran.keys()].map((key) => client.keys.forKey(key).ask({ items: [] })));
    expect([...ran.values()]).toEqual(Array(8).fill(range(rounds)));
    expect(letters.items).toEqual([]);
  });

  test("keeps the order when the old owner's refusal takes longer to come back than any pause", async () => {
    const { network, host, caller } = networkCluster({ shards: 1 });
    const ran = [];
    const create = () => ({ receiveAndReply: (n) => void ran.push(n) });
    const [old, client] = [await host(create), await caller()];
    const key = client.keys.forKey("a");
    await key.ask(0);
    network.delay(client.env, old.env, 800);
    const first = key.ask(1);
    await old.cluster.leave();
    const next = await host(create);
    await eventually(() => expect(next.env.stats().clusters[0].keyed[0].shards).toBe(1));
    await Promise.all([first, key.ask(2)]);
    expect(ran).toEqual([0, 1, 2]);
  });

  test("keeps the order when an owner refuses one call and has the shard back for the next", async () => {
    const { network, store, host, caller } = networkCluster({ shards: 1, leaseMs: 600_000 });
    const ran = [];
    const create = () => ({ receive: (n) => void ran.push(n), receiveAndReply: (n) => void ran.push(n) });
    const owner = await host(create);
    const way = faulty(store);
    const client = await caller({}, { store: way });
    const key = client.keys.forKey("a");
    await key.ask(0);
    way.cut();
    await owner.cluster.leave();
    network.delay(client.env, owner.env, 300);
    const { bytesRead } = owner.env.stats().peers[0];
    key.send(1);
    await eventually(() => expect(owner.env.stats().peers[0].bytesRead).toBeGreaterThan(bytesRead));
    const again = await joinCluster(owner.env, { name: "c", store, shards: 1 });
    await again.setupKeyedEndpoint("k", create);
    await key.ask(2);
    expect(ran).toEqual([0, 1, 2]);
  });
});

test("a call that is not yet written goes to the next owner, however long the last takes to dial", async () => {
  const { network, host, caller } = networkCluster({ shards: 1 });
  const old = await host(() => ({ receiveAndReply: () => "old" }));
  const client = await caller({ connectTimeoutMs: 3_600_000 });
  await old.keys.forKey("a").ask(0);
  network.delay(client.env, old.env, 3_600_000);
  const reply = client.keys.forKey("a").ask(1);
  await eventually(() => expect(client.env.stats().peers).toMatchObject([{ queued: 1 }]));
  await old.cluster.leave();
  await host(() => ({ receiveAndReply: () => "next" }));
  expect(await reply).toBe("next");
});

test("calls leave a frozen owner once its key has another: an idempotent one moves, and the rest are unknown", async () => {
  const { network, letters, host, caller } = networkCluster({ shards: 1 });
  const create = () => ({ receive() {}, receiveAndReply: () => "ok" });
  const old = await host(create, { leaseMs: 2000 });
  const key = (await caller({ livenessTimeoutMs: Infinity })).keys.forKey("a");
  await key.ask(0);
  network.freeze(old.env);
  const moved = key.ask(1, { idempotent: true });
  const failure = failureOf(key.ask(2));
  key.send(3);
  await host(create);
  const unknown = { code: "NOT_OWNER", delivery: "unknown" };
  expect([await moved, await failure]).toMatchObject(["ok", unknown]);
  expect(await letters.reach(1)).toMatchObject([{ message: 3, error: unknown }]);
});

test.each(["CONNECT_FAILED", "ENV_STOPPED"])(
  "an interceptor's own %s fails one call, and holds up no other behind a long poll",
  async (code) => {
    const { host, caller } = networkCluster({ shards: 1 });
    const news = deferred();
    const receiveAndReply = (what) => (what === "poll" ? detached(news.promise) : news.resolve(what));
    const incoming = ({ message }, next) =>
      message === "checked" ? Promise.reject(new RpcError(code, "The auth service is down")) : next();
    await host(() => ({ receiveAndReply }), {}, { interceptors: [{ incoming }] });
    const key = (await caller()).keys.forKey("a");
    const poll = key.ask("poll");
    expect((await failureOf(key.ask("checked"))).code).toBe(code);
    await key.ask("news");
    expect(await poll).toBe("news");
  },
);

test("what a sender queues for all the keys of a name is bounded, and one key cannot take it all", async () => {
  const { network, letters, host, caller } = networkCluster({ leaseMs: 600_000 });
  const owner = await host(() => ({ receive: never, receiveAndReply() {} }), {}, { maxInboxMessages: 100 });
  const { env, keys } = await caller({ maxOutboxMessages: 50 });
  await Promise.all(range(40).map((key) => keys.forKey(`${key}`).ask(0)));
  network.freeze(owner.env);
  const queued = () => env.stats().peers[0].queued;
  for (const n of range(500)) keys.forKey("0").send(n);
  expect(queued()).toBe(50);
  for (const n of range(4000)) keys.forKey(`${n % 40}`).send(n);
  expect(queued()).toBe(100);
  expect((await letters.reach(1))[0].error.code).toBe("OVERLOADED");
  await network.kill(env);
});

describe.each(["another process", "the owner's own"])("from %s", (where) => {
  async function keyOf(endpoint) {
    const { host, caller } = networkCluster();
    const owner = await host(() => endpoint);
    return (where === "another process" ? await caller() : owner).keys.forKey("a");
  }

  test("a message and a reply are copies", async () => {
    const bids = [1, 2];
    const key = await keyOf({ receiveAndReply: ({ list }) => list.reverse() && bids });
    const list = [3, 4];
    (await key.ask({ list })).reverse();
    expect([bids, list]).toEqual([
      [1, 2],
      [3, 4],
    ]);
  });

  test("an error is rebuilt, and a value that cannot travel is refused", async () => {
    class TooLow extends Error {}
    const key = await keyOf({ receiveAndReply: () => Promise.reject(new TooLow("no")) });
    const error = await failureOf(key.ask(1));
    expect([error.message, error.delivery, error instanceof TooLow]).toEqual(["no", "handled", false]);
    expect((await failureOf(key.ask({ call() {} }))).code).toBe("UNENCODABLE");
  });

  test("a reader can cancel a quiet stream", async () => {
    const ended = deferred();
    async function* receiveAndReply(_, { signal }) {
      try {
        yield 1;
        await once(new EventEmitter(), "never", { signal });
      } finally {
        ended.resolve("ended");
      }
    }
    const items = (await (await keyOf({ receiveAndReply })).ask(1))[Symbol.asyncIterator]();
    await items.next();
    const waiting = items.next();
    await items.return();
    expect([await waiting, await ended.promise]).toMatchObject([{ done: true }, "ended"]);
  });
});

describe("a call that waits for an owner", () => {
  test("keeps its value and its metadata as they were at the call", async () => {
    const { host, caller } = networkCluster();
    const [message, metadata] = [{ cents: 1 }, { user: "a" }];
    const reply = (await caller()).keys.forKey("a").ask(message, { metadata });
    message.cents = 2;
    metadata.user = "b";
    await host(() => ({ receiveAndReply: ({ cents }, context) => [cents, context.metadata.user] }));
    expect(await reply).toEqual([1, "a"]);
  });

  test.each([
    ["bytes", { maxOutboxBytes: 1024 * 1024 }, 16],
    ["number", { maxOutboxMessages: 10 }, 10],
  ])("counts against a limit in %s that all keys share", async (_, limits, kept) => {
    const { letters, caller } = networkCluster();
    const client = await caller(limits);
    for (const key of range(100)) client.keys.forKey(`${key}`).send(Buffer.alloc(64 * 1024));
    expect(waitingIn(client)).toBe(kept);
    const lost = await letters.reach(100 - kept);
    expect(new Set(lost.map(({ error }) => error.code))).toEqual(new Set(["OVERLOADED"]));
  });

  test("is waited for by a shutdown, if it is a send", async () => {
    const { host, caller } = networkCluster();
    const seen = [];
    const { env, keys } = await caller();
    keys.forKey("a").send("hello");
    const report = env.shutdown({ timeoutMs: 120_000 });
    await host(() => ({ receive: (message) => void seen.push(message) }));
    expect(await report).toMatchObject({ timedOut: false, droppedMessages: 0 });
    expect(seen).toEqual(["hello"]);
  });

  test("is in the shutdown's report if no owner comes", async () => {
    const { letters, caller } = networkCluster();
    const { env, keys } = await caller();
    keys.forKey("a").send("hello");
    expect(await env.shutdown({ timeoutMs: 200 })).toMatchObject({ timedOut: true, droppedMessages: 1 });
    expect(letters.items).toMatchObject([{ message: "hello", error: { delivery: "not-handled" } }]);
  });
});

test("a send to a key in this process is handled although a shutdown follows at once", async () => {
  const { letters, host } = networkCluster();
  const seen = [];
  const { env, keys } = await host(() => ({ receive: (n) => void seen.push(n), receiveAndReply() {} }));
  await keys.forKey("a").ask(0);
  for (const n of range(100)) keys.forKey("a").send(n);
  await env.shutdown();
  expect([seen, letters.items]).toEqual([range(100), []]);
});

test("a sender's shutdown leaves a send with the owner that has it, and makes no dead letter", async () => {
  const { letters, host, caller } = networkCluster();
  const gate = deferred();
  const seen = recorder();
  await host(() => ({ receive: (n) => Promise.all([seen.push(n), gate.promise]) }));
  const { env, keys } = await caller();
  for (const n of range(3)) keys.forKey("a").send(n);
  await seen.reach(1);
  expect(await env.shutdown({ timeoutMs: 4000 })).toMatchObject({ droppedMessages: 0 });
  gate.resolve();
  expect([await seen.reach(3), letters.items]).toEqual([range(3), []]);
});

test("an ask that pauses between attempts is failed by a shutdown before the process exits", async () => {
  const program = `
    import { RpcEnv } from "flintwire";
    import { joinCluster, memoryStore } from "flintwire/cluster";
    const env = await RpcEnv.create({ port: 0, emitWarnings: false });
    const cluster = await joinCluster(env, { name: "c", store: memoryStore() });
    let starts = 0;
    const keys = await cluster.setupDurableEndpoint("k", () => {
      if (++starts === 3) setTimeout(() => env.shutdown(), 10);
      throw new Error("Not yet");
    });
    console.log(await keys.forKey("a").ask(1, { idempotencyKey: "one" }).catch(({ code }) => code));`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program]);
  expect(stdout).toBe("ENV_STOPPED\n");
});
