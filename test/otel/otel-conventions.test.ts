import { Readable } from "node:stream";
import { SpanKind } from "@opentelemetry/api";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { RpcError } from "flintwire";
import { joinCluster, memoryStore } from "flintwire/cluster";
import { openTelemetry } from "flintwire/otel";
import { expect, test } from "vitest";
import { statesBecome } from "../groups/support.js";
import { connectedPair, createEnv, deferred, failureOf, recorder } from "../support/envs.js";

// Only a registered provider's context and propagator link the spans of two sides.
new NodeTracerProvider().register();

async function observed(endpoint) {
  const spans = recorder();
  const idle = { async onShutdown() {}, async onForceFlush() {} };
  const reader = Object.assign(new (class extends MetricReader {})(), idle);
  const processor = { onStart() {}, onEnd: spans.push, async forceFlush() {}, async shutdown() {} };
  const tracerProvider = new NodeTracerProvider({ spanProcessors: [processor] });
  const meterProvider = new MeterProvider({ readers: [reader] });
  const options = { interceptors: [openTelemetry({ tracerProvider, meterProvider })] };
  const pair = await connectedPair(endpoint, { server: options, client: { ...options, port: 0 } });
  async function points(side) {
    const [{ metrics }] = (await reader.collect()).resourceMetrics.scopeMetrics;
    const { dataPoints } = metrics.find(({ descriptor }) => descriptor.name === `rpc.${side}.call.duration`);
    return dataPoints;
  }
  const series = async (side) => (await points(side)).map(({ attributes }) => attributes);
  return { ...pair, options, spans, points, series };
}

test("a span has the server's address, and the other end of its socket", async () => {
  const { ref, server, client, spans, series } = await observed({ receiveAndReply: { ping() {} } });
  await ref.ask({ type: "ping" });
  const [served, asked] = await spans.reach(2);
  const { port } = server.address;
  const common = { "rpc.method": "it/ping", "server.address": "127.0.0.1", "server.port": port };
  expect([served.kind, asked.kind]).toEqual([SpanKind.SERVER, SpanKind.CLIENT]);
  expect(asked.attributes).toMatchObject({
    ...common,
    "network.peer.address": "127.0.0.1",
    "network.peer.port": port,
  });
  expect(served.attributes).toMatchObject({ ...common, "network.peer.address": "127.0.0.1" });
  expect(served.attributes["network.peer.port"]).toBeGreaterThan(0);
  expect([port, client.address.port]).not.toContain(served.attributes["network.peer.port"]);
  expect(await series("client")).toEqual([
    { ...common, "rpc.system.name": "flintwire", "rpc.status_code": "OK" },
  ]);
});

test("spans and histograms have each call's status", async () => {
  const handlers = { fine() {}, broken: () => Promise.reject(new RangeError("Too far")) };
  const { ref, spans, series } = await observed({ receiveAndReply: handlers });
  for (const type of ["fine", "broken", "unknown"]) await ref.ask({ type }).catch(() => {});
  const statuses = ["OK", "APPLICATION_ERROR", "UNSUPPORTED_MESSAGE"];
  const statusOf = (attributes) => attributes["rpc.status_code"];
  expect((await spans.reach(6)).map(({ attributes }) => statusOf(attributes))).toEqual(
    statuses.flatMap((status) => [status, status]),
  );
  for (const side of ["server", "client"]) expect((await series(side)).map(statusOf)).toEqual(statuses);
});

test.each(["server", "client"])("the %s's histogram has the conventions' buckets", async (side) => {
  const { ref, points } = await observed({ receiveAndReply() {} });
  await ref.ask("ping");
  const [{ value }] = await points(side);
  expect(value.buckets.boundaries).toEqual([
    0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10,
  ]);
});

test("a span names its key, and neither its name nor a histogram does", async () => {
  const { server, client, spans, series } = await observed({});
  const options = { name: "shop", store: memoryStore() };
  await (await joinCluster(server, options)).setupKeyedEndpoint("cart", () => ({
    receiveAndReply: { get() {} },
  }));
  const carts = (await joinCluster(client, options)).keyedRef("cart");
  const keys = ["first-key", "second#key"];
  for (const key of keys) await carts.forKey(key).ask({ type: "get" });
  const named = (await spans.reach(4)).map(({ name, attributes }) => [name, attributes["flintwire.key"]]);
  expect(named).toEqual(keys.flatMap((key) => Array(2).fill(["#shop/cart#*/get", key])));
  for (const side of ["server", "client"]) {
    expect(await series(side)).toHaveLength(1);
    expect(JSON.stringify(await series(side))).not.toContain("key");
  }
});

test("a call that goes to two members has one client span, which names the last", async () => {
  const overloaded = new RpcError("OVERLOADED", "Try another");
  let attempts = 0;
  const refuseFirst = { incoming: (_call, next) => (attempts++ === 0 ? Promise.reject(overloaded) : next()) };
  const { client, options, spans, series } = await observed({});
  const members = [];
  for (const _ of [1, 2]) {
    const env = await createEnv({ port: 0, interceptors: [...options.interceptors, refuseFirst] });
    env.setupEndpoint("work", { receiveAndReply: () => env.address.port });
    members.push(`127.0.0.1:${env.address.port}`);
  }
  const group = client.groupRef("work", members);
  await statesBecome(group, ["ready", "ready"]);

  const port = await group.ask("which");
  const [refused, served, asked] = await spans.reach(3);
  expect(spans.items.map(({ kind }) => kind)).toEqual([SpanKind.SERVER, SpanKind.SERVER, SpanKind.CLIENT]);
  expect(refused.attributes["rpc.status_code"]).toBe("OVERLOADED");
  expect(refused.attributes["server.port"]).not.toBe(port);
  for (const span of [refused, served])
    expect(span.parentSpanContext.spanId).toBe(asked.spanContext().spanId);
  const outcome = { "rpc.status_code": "OK", "server.port": port };
  expect(asked.attributes).toMatchObject({ ...outcome, "network.peer.port": port });
  expect(await series("client")).toMatchObject([outcome]);
});

test("a keyed call that waits for its first owner has one client span, which names that owner", async () => {
  const { server, client, spans } = await observed({});
  const options = { name: "shop", store: memoryStore() };
  const reply = (await joinCluster(client, options)).keyedRef("cart").forKey("a").ask("get");
  await (await joinCluster(server, options)).setupKeyedEndpoint("cart", () => ({ receiveAndReply() {} }));
  await reply;
  const asked = spans.items.filter(({ kind }) => kind === SpanKind.CLIENT);
  expect(asked).toMatchObject([
    { attributes: { "rpc.status_code": "OK", "server.port": server.address.port } },
  ]);
});

test("an unknown method is _OTHER", async () => {
  const { ref, spans } = await observed({ receiveAndReply: {} });
  await failureOf(ref.ask({ type: "made-up" }));
  const span = {
    name: "flintwire",
    attributes: { "rpc.method": "_OTHER", "rpc.method_original": "it/made-up" },
  };
  expect(await spans.reach(2)).toMatchObject([span, span]);
});

test("a peer cannot make series without end, even where one function takes every type", async () => {
  const { ref, series } = await observed({
    receiveAndReply: ({ name }) => name && Promise.reject(Object.assign(new Error(), { name })),
  });
  const names = Array.from({ length: 300 }, (_, n) => `n${n}`);
  await Promise.all(names.map((type) => ref.ask({ type })));
  await Promise.allSettled(names.map((name) => ref.ask({ type: "n0", name })));
  for (const side of ["server", "client"]) expect(await series(side)).toHaveLength(101 + 101);
});

const KINDS = {
  "a generator": (items) => items,
  "a Readable": (items) => Readable.from(items),
  "a web stream": (items) => Readable.toWeb(Readable.from(items)),
};

test.each(Object.keys(KINDS))("a span lasts until %s in its reply has ended or failed", async (kind) => {
  let gate = deferred();
  async function* items() {
    yield 1;
    await gate.promise;
  }
  const { ref, spans } = await observed({ receiveAndReply: () => ({ items: KINDS[kind](items()) }) });
  const start = async () => {
    const iterator = (await ref.ask("go")).items[Symbol.asyncIterator]();
    await iterator.next();
    return iterator;
  };

  const whole = await start();
  expect(spans.items).toEqual([]);
  gate.resolve();
  await whole.next();
  await spans.reach(2);

  gate = deferred();
  const broken = await start();
  gate.reject(new RangeError("Too far"));
  await failureOf(broken.next());
  const errors = (await spans.reach(4)).map(({ attributes }) => attributes["error.type"]);
  expect(errors).toEqual([undefined, undefined, "RangeError", "RangeError"]);
});
