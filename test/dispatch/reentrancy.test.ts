import { describe, expect, it } from "vitest";
import { connectedPair, createEnv, deferred, failureOf, proxyTo, recorder, uriOf } from "../support/envs.js";

const WITH_BAD_NAME = () =>
  Object.defineProperty(new Error("boom"), "name", {
    get() {
      throw new Error("no name");
    },
  });

const REVOKED = () => {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
};

describe.each([
  ["native", {}],
  ["spark", { dialect: "spark" }],
])("in the %s dialect", (_, options) => {
  it.each([
    ["an error whose name throws", WITH_BAD_NAME],
    ["a revoked proxy", REVOKED],
  ])("a handler that throws %s fails only its own ask", async (_, make) => {
    const receiveAndReply = (how) => {
      if (how === "throws") throw make();
      return how === "rejects" ? Promise.reject(make()) : "pong";
    };
    const { ref } = await connectedPair({ receiveAndReply }, { client: options });
    for (const how of ["throws", "rejects"]) {
      expect(await failureOf(ref.ask(how))).toMatchObject({ code: "UNENCODABLE", delivery: "handled" });
    }
    expect(await ref.ask("ping")).toBe("pong");
  });

  it("an ask that its own getter aborts is not called safe to retry", async () => {
    const seen = recorder();
    const { ref } = await connectedPair({ receiveAndReply: seen.push }, { client: options });
    const controller = new AbortController();
    const message = Object.defineProperty([], 0, { enumerable: true, get: () => controller.abort() });
    const error = await failureOf(ref.ask(message, { signal: controller.signal }));
    expect(error).toMatchObject({ code: "ABORTED", delivery: "unknown" });
    await seen.reach(1);
  });

  it("an ask made by a logger as it hears of a lost peer goes on a new connection", async () => {
    const server = await createEnv({ port: 0 });
    server.setupEndpoint("it", { receiveAndReply: () => "pong" });
    const proxy = await proxyTo(server.address);
    const reply = deferred();
    let onLost = () => reply.resolve(ref.ask("ping"));
    const debug = (_, text) => {
      if (!text.startsWith("Lost")) return;
      onLost();
      onLost = () => {};
    };
    const client = await createEnv({ ...options, logger: { debug, warn() {}, error() {} } });
    const ref = await client.setupEndpointRef(uriOf("it", proxy));
    proxy.cut();
    expect(await reply.promise).toBe("pong");
  });
});

it("a shutdown called by a signal's listener joins the one that fired the signal", async () => {
  const env = await createEnv();
  const inner = deferred();
  const ref = env.setupEndpoint("it", {
    onStart: ({ signal }) => signal.addEventListener("abort", () => inner.resolve(env.shutdown())),
    receiveAndReply: () => "started",
  });
  await ref.ask("ping");
  expect(await env.shutdown()).toBe(await inner.promise);
});

it("an onDeadLetter that resends lets the event loop turn", async () => {
  let tries = 0;
  const env = await createEnv({ onDeadLetter: ({ message }) => ++tries < 1000 && ref.send(message) });
  const ref = env.setupEndpoint("it", { receive() {} });
  await env.stop(ref);
  ref.send("again");
  await new Promise(setImmediate);
  const received = deferred();
  env.setupEndpoint("it", { receive: received.resolve });
  expect(tries).toBeLessThan(1000);
  expect(await received.promise).toBe("again");
});

it("a logger is not told of the dead letters that it makes while it logs", async () => {
  const warn = (_, text) => ref.send(text);
  const env = await createEnv({ logger: { debug() {}, warn, error() {} } });
  const ref = env.setupEndpoint("log", { receive() {} });
  await env.stop(ref);
  ref.send("lost");
  expect(env.stats().deadLetters).toBe(2);
});

it("every endpoint gets its onStop, though those ahead of it use up the shutdown's time", async () => {
  const env = await createEnv();
  const stops = recorder();
  const onStop = () => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
    stops.push("stopped");
  };
  for (let i = 0; i < 20; i++) env.setupEndpoint(`slow-${i}`, { onStop });
  expect(await env.shutdown({ timeoutMs: 50 })).toMatchObject({ timedOut: true });
  expect(await stops.reach(20)).toHaveLength(20);
});
