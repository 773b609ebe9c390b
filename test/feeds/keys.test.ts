import { follow, sseResponse } from "flintwire";
import { joinCluster, memoryStore } from "flintwire/cluster";
import { testNetwork } from "flintwire/testing";
import { expect, onTestFinished, test } from "vitest";
import { range } from "../dialects/streams/support.js";
import { failureOf } from "../support/envs.js";
import { blocksOf, take } from "./support.js";

const WATCH = { type: "watch" };

function room(_key, { storage }) {
  const lines = storage.log("lines");
  return {
    receiveAndReply: { say: ({ text }) => lines.append(text), watch: ({ after }) => lines.follow(after) },
  };
}

/** One host of a durable key that has one entry, and a caller. No connection is given up for its silence. */
async function setUp() {
  const network = testNetwork({ livenessTimeoutMs: Infinity, connectionTimeoutMs: Infinity });
  onTestFinished(network.close);
  const options = { name: "chat", store: memoryStore(), shards: 1 };
  async function join(isHost) {
    const env = await network.env();
    const cluster = await joinCluster(env, { ...options, leaseMs: isHost ? 2000 : 60_000 });
    if (isHost) await cluster.setupDurableEndpoint("room", room);
    return { env, cluster, key: cluster.keyedRef("room").forKey("lobby") };
  }
  const [host, caller] = [await join(true), await join(false)];
  const say = (text) => caller.key.ask({ type: "say", text }, { idempotencyKey: text });
  await say("one");
  return { network, host, caller, say, addHost: () => join(true) };
}

test.each([
  ["shuts down", (_, env) => env.shutdown()],
  ["is killed", (network, env) => network.kill(env)],
  ["freezes", (network, env) => network.freeze(env)],
])("a follower goes on with the next owner when its key's owner %s", async (_, fail) => {
  const { network, host, caller, say, addHost } = await setUp();
  const follower = follow(caller.key, WATCH);
  await follower.next();
  const rest = take(follower, 2);
  await fail(network, host.env);
  await addHost();
  await say("two");
  await say("three");
  expect(await rest).toEqual([
    { position: 2, value: "two" },
    { position: 3, value: "three" },
  ]);
});

test.each(["host", "caller"])(
  "the shutdown of the %s ends its followers and responses, and waits for none",
  async (who) => {
    const { env, key } = (await setUp())[who];
    const follower = follow(key, WATCH);
    const events = blocksOf(await sseResponse(new Request("http://127.0.0.1/"), key, WATCH));
    await Promise.all([follower.next(), events.next().then(events.next)]);
    const ended = failureOf(follower.next());
    expect((await env.shutdown()).timedOut).toBe(false);
    expect((await ended).code).toBe("ENV_STOPPED");
    expect([await events.next(), await events.next()]).toEqual([": ENV_STOPPED", undefined]);
    const late = await sseResponse(new Request("http://127.0.0.1/"), key, WATCH);
    expect([late.status, await late.text()]).toEqual([200, expect.stringContaining(": ENV_STOPPED")]);
  },
);

test("a follower does not go on asking through a cluster that its process has left", async () => {
  const { host } = await setUp();
  await host.cluster.leave();
  expect((await failureOf(follow(host.key, WATCH).next())).code).toBe("ENV_STOPPED");
});

test("5,000 followers in the key's own process each get a new entry", async () => {
  const { host, say } = await setUp();
  const reads = range(5000).map(() => follow(host.key, WATCH, { after: 1 }).next());
  await say("two");
  expect(new Set((await Promise.all(reads)).map(({ value }) => value.value))).toEqual(new Set(["two"]));
});

test("followers that share a connection get each entry as a value of their own, however far behind", async () => {
  const { caller } = await setUp();
  const lines = range(300).map((n) => ({ [`field${n % 7}`]: "x".repeat(n % 50 === 0 ? 70_000 : n) }));
  const [live, stalled] = [range(3).map(() => follow(caller.key, WATCH)), follow(caller.key, WATCH)];
  await Promise.all([...live, stalled].map((follower) => follower.next()));
  const reads = live.map((follower) => take(follower, lines.length));
  for (const text of lines) await caller.key.ask({ type: "say", text });
  const all = [...(await Promise.all(reads)), await take(stalled, lines.length)];
  expect(all).toEqual(Array(4).fill(lines.map((value, n) => ({ position: n + 2, value }))));
  expect(new Set(all.map(([entry]) => entry.value)).size).toBe(4);
});
