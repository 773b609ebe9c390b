import { detached } from "flintwire";
import { describe, expect, test } from "vitest";
import { statesBecome } from "../groups/support.js";
import { createEnv, deferred, failureOf, recorder, uriOf } from "../support/envs.js";
import { fixture } from "./fixtures/support.js";

const within = (low, high) => expect.toSatisfy((ms) => ms > low && ms <= high);
const passing = { interceptors: [{ incoming: (_, next) => next() }] };

async function isolated(data = {}, options = {}) {
  const env = await createEnv({ port: 0, ...options });
  const signals = recorder();
  const other = env.setupEndpoint("other", {
    receiveAndReply(message, { remainingMs, signal }) {
      signals.push(signal);
      return message === "left" ? remainingMs : detached(deferred().promise);
    },
  });
  const local = env.setupIsolatedEndpoint("it", fixture("timed.js"), { data: { ...data, other } });
  const client = await createEnv();
  return { env, client, local, other, signals, ref: client.endpointRef(local.uri) };
}

describe("deadlines on a thread", () => {
  test("a handler sees the time left, and passes it on with its cancellation", async () => {
    const { ref, signals } = await isolated();
    expect(await ref.ask({ type: "left" }, { timeoutMs: Infinity })).toBe(Infinity);
    expect(await ref.ask({ type: "left" }, { timeoutMs: 50_000 })).toEqual(within(40_000, 50_002));
    expect(await ref.ask({ type: "lookUp" })).toBe("other");
    expect(await ref.ask({ type: "pass", message: "left" }, { timeoutMs: 50_000 })).toEqual(
      within(40_000, 50_004),
    );
    const controller = new AbortController();
    const failure = failureOf(ref.ask({ type: "pass", message: "hang" }, { signal: controller.signal }));
    const [, signal] = await signals.reach(2);
    controller.abort();
    await failure;
    await expect.poll(() => signal.aborted).toBe(true);
  });

  test("the time that a message waits behind a busy thread counts", async () => {
    const runs = new SharedArrayBuffer(4);
    const { env, local } = await isolated({ runs });
    await env.started(local);
    const [, left, expired] = await Promise.all([
      local.ask({ type: "block", ms: 500 }),
      local.ask({ type: "left" }, { timeoutMs: 50_000 }),
      failureOf(local.ask({ type: "count" }, { timeoutMs: 495 })),
    ]);
    expect(left).toEqual(within(40_000, 49_510));
    expect(expired).toMatchObject({ code: "TIMEOUT", delivery: "not-handled" });
    expect(await local.ask({ type: "count" })).toBe(0);
  });
});

describe("watching an isolated endpoint", () => {
  test("it is started, is ready in a group, and is seen to stop", async () => {
    const { env, client, local, ref } = await isolated();
    await client.started(ref);
    expect(await client.groupRef("it", [ref]).ask({ type: "lookUp" })).toBe("other");
    const watch = env.watch(local);
    await env.stop(local);
    expect(await watch).toEqual({ reason: "stopped" });
  });

  test.each([
    ["throws", "throw", {}, { name: "RangeError", message: "No database", code: "DB" }],
    ["throws behind an interceptor", "throw", passing, { message: "No database" }],
    ["ends its thread", "exit", {}, { code: "THREAD_CRASHED" }],
  ])("one whose onStart %s is never ready", async (_, start, options, expected) => {
    const { env, client, local, ref } = await isolated({ start }, options);
    expect(await failureOf(env.started(local))).toMatchObject(expected);
    expect(await failureOf(client.started(ref))).toMatchObject(expected);
    await statesBecome(client.groupRef("it", [ref]), ["failed"]);
  });

  test("one whose module is missing says so", async () => {
    const env = await createEnv();
    const error = await failureOf(env.started(env.setupIsolatedEndpoint("it", fixture("missing.js"))));
    expect(error.message).toContain("could not be loaded");
  });
});

test("a thread can watch, and await a start", async () => {
  const { env, local } = await isolated();
  const broken = env.setupEndpoint("broken", { onStart: () => Promise.reject(new Error("No database")) });
  expect(await local.ask({ type: "started", ref: broken })).toBe("No database");
  const gone = await createEnv({ port: 0 });
  await gone.shutdown();
  const unreachable = env.endpointRef(uriOf("it", gone.address));
  expect(await local.ask({ type: "watch", ref: unreachable })).toEqual([
    "unreachable",
    "RpcError",
    "CONNECT_FAILED",
  ]);
  // The handler's signal ends this watch, which frees the endpoint for the next message.
  expect((await failureOf(local.ask({ type: "watch", ref: broken }, { timeoutMs: 100 }))).code).toBe(
    "TIMEOUT",
  );
  await env.stop(broken);
  expect(await local.ask({ type: "watch", ref: broken })).toEqual(["not-found", undefined, undefined]);
});
