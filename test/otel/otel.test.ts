import { SpanKind, SpanStatusCode } from "@opentelemetry/api";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { observeStats, openTelemetry } from "flintwire/otel";
import { expect, test } from "vitest";
import { connectedPair, createEnv, failureOf, startChild } from "../support/envs.js";

async function startService(...args) {
  const { messages } = startChild(new URL("./traced-service.js", import.meta.url), args);
  const [uri] = await messages.reach(1);
  return { uri, spans: async (count) => (await messages.reach(count + 1)).slice(1) };
}

const PLACES = ["the main thread", "a worker thread"];

test.each(PLACES)("each call has one trace across three processes, the second on %s", async (place) => {
  const back = await startService("back");
  const middle = await startService("middle", back.uri, place);
  const front = await startService("front", middle.uri);
  const ref = (await createEnv()).endpointRef(front.uri);
  const replies = await Promise.all([ref.ask({ type: "work" }), ref.ask({ type: "work" })]);
  expect(replies).toEqual(["front middle back", "front middle back"]);

  const spans = (await Promise.all([front.spans(4), middle.spans(4), back.spans(2)])).flat();
  const roots = spans.filter((span) => span.parentId === undefined);
  expect(new Set(roots.map((span) => span.traceId)).size).toBe(2);
  for (const root of roots) {
    const chain = [];
    for (let span = root; span; span = spans.find((each) => each.parentId === span.spanId)) chain.push(span);
    expect(chain.map(({ name, kind, traceId }) => [name, kind, traceId])).toEqual([
      ["front/work", SpanKind.SERVER, root.traceId],
      ["middle/work", SpanKind.CLIENT, root.traceId],
      ["middle/work", SpanKind.SERVER, root.traceId],
      ["back/work", SpanKind.CLIENT, root.traceId],
      ["back/work", SpanKind.SERVER, root.traceId],
    ]);
    expect(new Set(chain.map((span) => span.pid)).size).toBe(3);
  }
});

test("a failed call marks its span with the error's code or name", async () => {
  const exporter = new InMemorySpanExporter();
  const tracerProvider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  const { ref } = await connectedPair(
    { receiveAndReply: { fail: () => Promise.reject(new RangeError("Too far")) } },
    { client: { interceptors: [openTelemetry({ tracerProvider })] } },
  );
  await failureOf(ref.ask({ type: "fail" }));
  await failureOf(ref.ask({ type: "other" }));
  await tracerProvider.forceFlush();
  expect(
    exporter.getFinishedSpans().map((span) => [span.status.code, span.attributes["error.type"]]),
  ).toEqual([
    [SpanStatusCode.ERROR, "RangeError"],
    [SpanStatusCode.ERROR, "UNSUPPORTED_MESSAGE"],
  ]);
});

test("calls and stats become metrics, and made-up types share one series", async () => {
  const reader = new (class extends MetricReader {
    async onShutdown() {}
    async onForceFlush() {}
  })();
  const meterProvider = new MeterProvider({ readers: [reader] });
  const { server, ref } = await connectedPair(
    { receiveAndReply: { ping: () => "pong" } },
    { server: { interceptors: [openTelemetry({ meterProvider })] } },
  );
  observeStats(server, { meterProvider });
  const other = server.setupEndpoint("other", { receiveAndReply: () => 1 });
  for (const members of [[other], [other, server.endpointRef({ name: "nobody", peer: other.peer })]]) {
    await server.groupRef("other", members).ask(1);
  }
  await server.stop(other);
  await Promise.allSettled(["ping", "ping", "ping", "x", "y"].map((type) => ref.ask({ type })));

  const [{ metrics }] = (await reader.collect()).resourceMetrics.scopeMetrics;
  const points = (name) => metrics.find((metric) => metric.descriptor.name === name).dataPoints;
  expect(points("rpc.server.call.duration").map((p) => [p.attributes["rpc.method"], p.value.count])).toEqual([
    ["other", 2],
    ["it/ping", 3],
    ["_OTHER", 2],
  ]);
  expect(points("flintwire.endpoint.handled")).toMatchObject([
    { attributes: { "flintwire.endpoint": "it" }, value: 3 },
  ]);
  expect(points("flintwire.group.asks")).toMatchObject([
    { attributes: { "flintwire.group": "other" }, value: 2 },
  ]);
  expect(points("flintwire.group.retries")).toMatchObject([{ value: 0 }]);
  const members = Object.fromEntries(
    points("flintwire.group.members").map((p) => [p.attributes["flintwire.member.state"], p.value]),
  );
  expect(members.ready).toBe(0);
  expect(members.draining + members["not-found"]).toBe(3);
  expect(points("flintwire.peers")).toMatchObject([{ value: 1 }]);
});
