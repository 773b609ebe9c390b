import { joinCluster, memoryStore } from "flintwire/cluster";
import { testNetwork } from "flintwire/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { createEnv, deferred } from "../support/envs.js";
import { eventually, faulty, labelled, testCluster } from "./support.js";

/** No test lasts as long, so a key that answers has not waited for a lease. */
const leaseMs = 3_600_000;

function createNetwork() {
  const network = testNetwork();
  onTestFinished(network.close);
  return network;
}

test("a host that is restarted at its address takes over at once", async () => {
  const [network, store] = [createNetwork(), memoryStore()];
  const join = (env) => joinCluster(env, { name: "shop", store, leaseMs });
  const it = (await join(await network.client())).keyedRef("it");
  const askAll = () => Promise.all(Array.from({ length: 200 }, (_, n) => it.forKey(`k${n}`).ask(0)));
  const old = await network.env();
  await (await join(old)).setupKeyedEndpoint("it", labelled("old"));
  await askAll();
  await network.kill(old);
  await (await join(await network.env(old.address))).setupKeyedEndpoint("it", labelled("new"));
  expect(new Set((await askAll()).map(({ label }) => label))).toEqual(new Set(["new"]));
});

test("a member at the same address on another network is left alone", async () => {
  const store = memoryStore();
  const envs = [await createNetwork().env(), await createNetwork().env()];
  expect(envs[0].address).toEqual(envs[1].address);
  await joinCluster(envs[0], { name: "shop", store });
  expect((await joinCluster(envs[1], { name: "shop", store })).members).toHaveLength(2);
});

test("an env that joins twice does not take itself for dead", async () => {
  const { name, store, join } = testCluster();
  const { env } = await join({ env: { port: 0 } });
  expect((await joinCluster(env, { name, store })).members).toHaveLength(2);
});

describe("on a real port", () => {
  /** How many members there are once a second env has bound the port of one whose record `change` has edited. */
  async function membersAfterRestart(change) {
    const all = testCluster({ leaseMs });
    const old = await all.join({ env: { port: 0 } });
    const [{ key, value }] = await all.entries("members/");
    await old.env.shutdown();
    const lease = await all.store.grantLease(leaseMs);
    await all.store.create(key, JSON.stringify(change({ ...JSON.parse(value), lease })), lease);
    return (await all.join({ env: { port: old.env.address.port } })).cluster.members.length;
  }
  const inSocket = (from, to) => (record) => ({ ...record, socket: record.socket?.replace(from, to) });

  test("the lease of the last process there is ended, on Linux", async () => {
    expect(await membersAfterRestart((record) => record)).toBe(process.platform === "linux" ? 1 : 2);
  });

  test.each([
    ["another boot", inSocket(/^[0-9a-f-]{36}/, "0")],
    ["another network namespace", inSocket(/net:\[\d+\]/, "net:[1]")],
    ["another bound address", inSocket("127.0.0.1", "127.0.0.2")],
    ["another advertised address", (record) => ({ ...record, address: "clone:7077" })],
    ["an earlier release", ({ member, address }) => ({ member, address })],
  ])("that of a member from %s is left to run out", async (_, change) => {
    expect(await membersAfterRestart(change)).toBe(2);
  });
});

test.each([
  ["a shutdown that times out", () => {}],
  ["a shutdown that overtakes a slower leave", (cluster) => void cluster.leave({ timeoutMs: 60_000 })],
])("a host gives up its keys before its port, in %s", async (_, before) => {
  const all = testCluster({ leaseMs });
  const [way, stuck] = [faulty(all.store), deferred()];
  onTestFinished(stuck.resolve);
  const signals = [];
  const create = (_key, { signal }) => {
    signals.push(signal);
    return { onStop: () => stuck.promise, receiveAndReply() {} };
  };
  const { env, cluster, it } = await all.host(create, { store: way });
  await it.forKey("k").ask(0);
  // This endpoint is told of the shutdown in the same turn in which the port closes.
  const wasGivenUp = deferred();
  env.setupEndpoint("witness", {
    onStart: ({ draining }) =>
      draining.addEventListener("abort", () => wasGivenUp.resolve(signals[0].aborted && !cluster.self)),
  });
  way.cut();
  before(cluster);
  void env.shutdown({ timeoutMs: 200 });
  expect(await wasGivenUp.promise).toBe(true);
  await eventually(() => createEnv({ port: env.address.port }));
});
