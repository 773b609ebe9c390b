import { RpcError } from "flintwire";
import { describe, expect, test } from "vitest";
import { connectedPair, createEnv, deferred, failureOf, proxyTo, uriOf } from "../support/envs.js";

const CLEAN = { timedOut: false, unfinishedHandlers: 0, droppedMessages: 0, abandonedKeys: 0 };

/** Resolves when the peer holds the questions of `count` watches: they are written, and a later lookup is answered. */
async function watchesStand(client, ref, count = 1) {
  do await client.setupEndpointRef(ref.uri);
  while (client.stats().peers[0].pendingAsks < count);
  await client.setupEndpointRef(ref.uri);
  await client.setupEndpointRef(ref.uri);
}

describe.each(["local", "remote"])("a %s endpoint", (place) => {
  async function watched(endpoint, options) {
    const pair = await connectedPair(endpoint, options);
    if (place === "local") return { ...pair, env: pair.server, ref: pair.local, standing: async () => {} };
    return { ...pair, env: pair.client, standing: () => watchesStand(pair.client, pair.ref) };
  }

  test("is stopped only after its onStop, and a successor is not the one watched", async () => {
    const stopping = deferred();
    const { env, server, local, ref, standing } = await watched({ onStop: () => stopping.promise });
    const order = [];
    const first = env.watch(ref).finally(() => order.push("first"));
    await standing();
    const stopped = server.stop(local);
    const successor = server.setupEndpoint("it", {});
    const second = env.watch(ref).finally(() => order.push("second"));
    await env.started(ref);
    await standing();
    expect(order).toEqual([]);
    stopping.resolve();
    await stopped;
    expect(await first).toEqual({ reason: "stopped" });
    await standing();
    expect(order).toEqual(["first"]);
    await server.stop(successor);
    expect(await second).toEqual({ reason: "stopped" });
  });

  test("is stopped by its env's shutdown, which the watch does not hold up", async () => {
    const { env, server, ref, standing } = await watched({});
    const watch = env.watch(ref);
    await standing();
    expect(await server.shutdown()).toEqual(CLEAN);
    expect(await watch).toEqual({ reason: "stopped" });
  });

  test("that does not exist is not-found", async () => {
    const { env, server } = await watched({});
    const ref = env.endpointRef(uriOf("nobody", server.address));
    expect(await env.watch(ref)).toEqual({ reason: "not-found" });
    expect((await failureOf(env.started(ref))).code).toBe("ENDPOINT_NOT_FOUND");
  });

  test("a watch ends on its signal or its timeout, and leaves nothing", async () => {
    const { env, client, ref, standing } = await watched({});
    const controller = new AbortController();
    const failure = failureOf(env.watch(ref, { signal: controller.signal }));
    await standing();
    controller.abort("enough");
    expect(await failure).toMatchObject({ code: "ABORTED", cause: "enough" });
    expect((await failureOf(env.watch(ref, { signal: controller.signal }))).code).toBe("ABORTED");
    expect((await failureOf(env.watch(ref, { timeoutMs: 20 }))).code).toBe("TIMEOUT");
    expect(client.stats().peers[0].pendingAsks).toBe(0);
  });

  test("started() waits for onStart", async () => {
    const loading = deferred();
    const { env, ref } = await watched({ onStart: () => loading.promise });
    expect((await failureOf(env.started(ref, { timeoutMs: 20 }))).code).toBe("TIMEOUT");
    const started = env.started(ref);
    loading.resolve();
    await started;
    await env.started(ref);
  });

  test.each([
    [
      "an error",
      Object.assign(new RangeError("No database"), { code: "DB" }),
      { name: "RangeError", code: "DB" },
    ],
    ["an error that cannot travel", Object.assign(new Error("No database"), { retry() {} }), {}],
    ["an RpcError", new RpcError("TIMEOUT", "No database"), { delivery: "handled" }],
  ])("started() rejects with %s from onStart", async (_, thrown, expected) => {
    const { env, ref } = await watched({ onStart: () => Promise.reject(thrown) });
    expect(await failureOf(env.started(ref))).toMatchObject({ message: "No database", ...expected });
  });
});

test("a lost connection, and a peer that is not there, are unreachable", async () => {
  const { server, client } = await connectedPair({});
  const watcher = await createEnv();
  const proxy = await proxyTo(server.address);
  const ref = await watcher.setupEndpointRef(uriOf("it", proxy));
  const watch = watcher.watch(ref);
  await watchesStand(watcher, ref);
  await proxy.close();
  expect(await watch).toMatchObject({ reason: "unreachable", error: { code: "CONNECTION_CLOSED" } });
  expect(await client.watch(client.endpointRef(ref.uri))).toMatchObject({
    reason: "unreachable",
    error: { code: "CONNECT_FAILED" },
  });
});

test("a frozen peer is unreachable within livenessTimeoutMs", async () => {
  const { server } = await connectedPair({});
  const watcher = await createEnv({ livenessTimeoutMs: 1000 });
  const proxy = await proxyTo(server.address);
  const watch = watcher.watch(await watcher.setupEndpointRef(uriOf("it", proxy)));
  proxy.stall();
  expect(await watch).toMatchObject({ reason: "unreachable", error: { code: "PEER_UNRESPONSIVE" } });
});

test("the watcher's own shutdown ends the watch, and is not held up by it", async () => {
  const { client, ref } = await connectedPair({});
  const failure = failureOf(client.watch(ref));
  await watchesStand(client, ref);
  expect(await client.shutdown()).toEqual(CLEAN);
  expect((await failure).code).toBe("ENV_STOPPED");
});

test("a watch is no running handler, and outlasts every timeout of a quiet connection", async () => {
  const quiet = {
    askTimeoutMs: 300,
    connectionTimeoutMs: 600,
    unusedTimeoutMs: 600,
    livenessTimeoutMs: Infinity,
  };
  const { server, client, local, ref } = await connectedPair(
    {},
    { server: { maxRunningHandlers: 1 }, client: { ...quiet, lookupTimeoutMs: 30_000 } },
  );
  const watches = [client.watch(ref), client.watch(ref)];
  await watchesStand(client, ref, 2);
  expect((await failureOf(client.watch(ref, { timeoutMs: 1500 }))).code).toBe("TIMEOUT");
  await server.stop(local);
  expect(await Promise.all(watches)).toEqual([{ reason: "stopped" }, { reason: "stopped" }]);
});

test("in the Spark dialect a watch looks the name up until it is gone", async () => {
  const { server, client, local, ref } = await connectedPair({}, { server: { dialect: "spark" } });
  const watch = client.watch(ref);
  await client.started(ref);
  await server.stop(local);
  expect(await watch).toEqual({ reason: "stopped" });
  expect(await client.watch(ref)).toEqual({ reason: "not-found" });
});

test("what is not a ref, or an unknown option, is refused", async () => {
  const { client, ref } = await connectedPair({});
  expect((await failureOf(client.watch(ref.uri))).message).toContain("expected a ref");
  expect((await failureOf(client.started(ref, { timeout: 1 }))).message).toContain(
    'Unknown option "timeout"',
  );
});

test("another env's own ref is refused, and not taken for this env's endpoint of that name", async () => {
  const [here, there] = [await createEnv(), await createEnv()];
  here.setupEndpoint("it", {});
  const foreign = there.setupEndpoint("it", {});
  const failure = { code: "INVALID_OPTION", message: expect.stringContaining("is another env's") };
  expect(await failureOf(here.started(foreign))).toMatchObject(failure);
  expect(await failureOf(here.watch(foreign))).toMatchObject(failure);
});
