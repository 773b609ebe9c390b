import { AsyncLocalStorage } from "node:async_hooks";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { caseClass, detached, jvm, RpcError } from "flintwire";
import { describe, expect, test } from "vitest";
import { createEnv, deferred, failureOf, proxyTo, recorder, uriOf } from "../support/envs.js";
import { QuotaError } from "./fixtures/subject.js";
import { collect, host, upTo } from "./fixtures/support.js";

const PASS_ON = { incoming: (_, next) => next() };
const NETWORK_HOOKS = ["onConnected", "onNetworkError", "onDisconnected"];

describe.each([
  { place: "the main thread", threads: undefined },
  { place: "a worker thread", threads: 1 },
])("an endpoint on $place", ({ threads }) => {
  describe.each(["local", "remote"])("with a %s caller", (distance) => {
    /** Only the caller's env gets `callerOptions`, unless it is also the host. */
    async function setUp(options = {}, callerOptions = {}) {
      if (distance === "local") {
        const hosted = await host({ threads, ...options, env: { ...options.env, ...callerOptions } });
        return { ...hosted, caller: hosted.env, ref: hosted.local };
      }
      const hosted = await host({ threads, ...options });
      const caller = await createEnv(callerOptions);
      return { ...hosted, caller, ref: await caller.setupEndpointRef(hosted.local.uri) };
    }

    test("gets every kind of value, and returns it", async () => {
      const { ref } = await setUp();
      const value = {
        scalars: ["é", -0, 2n ** 70n, null, undefined, new Date(5)],
        collections: new Map([["set", new Set([1])]]),
        small: [Buffer.from("ab"), new Int16Array([1, -1])],
        large: [new Float64Array(4000).fill(1.5).subarray(10), new DataView(new ArrayBuffer(20_000))],
      };
      expect(await ref.ask({ type: "echo", value })).toEqual(value);
    });

    test("leaves a caller's large buffer as it was", async () => {
      const { ref } = await setUp();
      const value = randomBytes(1 << 20);
      const before = Buffer.from(value);
      const reply = await ref.ask({ type: "echo", value });
      expect([Buffer.isBuffer(reply), before.equals(reply), before.equals(value)]).toEqual([
        true,
        true,
        true,
      ]);
    });

    test("keeps its state, and handles sends and asks in order", async () => {
      const { ref } = await setUp();
      await Promise.all(upTo(300).map((n) => (n % 3 ? ref.send : ref.ask).call(ref, { type: "add", n })));
      expect(await ref.ask({ type: "seen" })).toEqual(upTo(300));
    });

    test("finishes onStart before its first message", async () => {
      const { ref, heard, open } = await setUp({ hooks: ["onStart"], concurrency: 4 });
      const seen = ref.ask({ type: "seen" });
      await heard("start").reach(1);
      open("start");
      expect(await seen).toEqual(["started"]);
    });

    test("runs as many handlers at once as its concurrency, and no more", async () => {
      const { ref, heard, open, stats } = await setUp({ concurrency: 3 });
      const replies = Promise.all(upTo(5).map(() => ref.ask({ type: "hold", name: "gate" })));
      await heard("gate").reach(3);
      await expect.poll(stats).toMatchObject({ running: 3, queued: 2 });
      open("gate", "through");
      expect(await replies).toEqual(upTo(5).fill("through"));
      expect(stats()).toMatchObject({ running: 0, handled: 5, failed: 0 });
    });

    test("goes on while a detached reply is pending", async () => {
      const { ref, open } = await setUp();
      const late = ref.ask({ type: "holdDetached", name: "gate" });
      expect(await ref.ask({ type: "echo", value: "first" })).toBe("first");
      open("gate", "late");
      expect(await late).toBe("late");
    });

    test("is told at once that asking itself would deadlock, unless it detaches", async () => {
      const { ref } = await setUp();
      expect(await ref.ask({ type: "askSelf" })).toMatchObject({ code: "DEADLOCK", delivery: "not-handled" });
      expect(await ref.ask({ type: "askSelfDetached" })).toBe("me");
    });

    test("is told why a wait for room in its own inbox has timed out", async () => {
      const { ref } = await setUp();
      await ref.ask({ type: "restSelf" });
      expect(await ref.ask({ type: "floodSelf" })).toMatchObject({
        code: "TIMEOUT",
        message: expect.stringContaining("deadlock"),
      });
    });

    test("throws errors that keep their listed class, fields, cause and stack", async () => {
      const { ref } = await setUp({}, { errors: [QuotaError] });
      const error = await failureOf(ref.ask({ type: "quota" }));
      expect(error).toBeInstanceOf(QuotaError);
      expect(error).toMatchObject({ message: "full", limit: 10, cause: { message: "disk" } });
      expect(error.stack).toContain("subject.js");
    });

    test("gives onError the very thing that was thrown, once", async () => {
      const { ref, heard, open } = await setUp({ hooks: ["onError"] });
      await failureOf(ref.ask({ type: "quota" }));
      await failureOf(ref.ask({ type: "throwValue", value: undefined }));
      open("reject");
      expect((await failureOf(ref.ask({ type: "rejectDetached" }))).message).toBe("late");
      await failureOf(ref.ask({ type: "nonsense" }));
      expect(await heard("error").reach(4)).toMatchObject([
        { isOriginal: true },
        { isOriginal: true },
        { isOriginal: true },
        { code: "UNSUPPORTED_MESSAGE" },
      ]);
    });

    test("gives onError only what comes out of the interceptors", async () => {
      const incoming = (call, next) =>
        next().catch((error) => {
          if (call.metadata.fate === "swallow") return "fallback";
          throw call.metadata.fate === "replace" ? Object.assign(new Error("other"), { code: "NEW" }) : error;
        });
      const { ref, heard } = await setUp({ hooks: ["onError"], env: { interceptors: [{ incoming }] } });
      const ask = (fate) => ref.ask({ type: "quota" }, { metadata: { fate } });
      expect(await ask("swallow")).toBe("fallback");
      await failureOf(ask("replace"));
      await failureOf(ask("rethrow"));
      expect(await heard("error").reach(2)).toMatchObject([
        { isOriginal: false, code: "NEW" },
        { isOriginal: true },
      ]);
    });

    test("refuses an unknown or invalid message as not handled", async () => {
      const { ref } = await setUp();
      const unknown = await failureOf(ref.ask({ type: "nonsense" }));
      expect(unknown).toBeInstanceOf(RpcError);
      expect(unknown).toMatchObject({ code: "UNSUPPORTED_MESSAGE", delivery: "not-handled" });
      expect(await failureOf(ref.ask({ type: "checked", n: "1" }))).toMatchObject({
        code: "INVALID_MESSAGE",
        delivery: "not-handled",
        cause: { issues: [{ path: ["n"] }] },
      });
      expect(await ref.ask({ type: "checked", n: 4 })).toBe(8);
    });

    test("sees the caller's metadata, and its Peer on the caller's refs", async () => {
      const { ref, caller } = await setUp();
      const message = { type: "caller", ref: caller.setupEndpoint("mine", {}) };
      const metadata = { trace: "abc" };
      expect(await ref.ask(message, { metadata })).toMatchObject({ ownsRef: true, metadata });
    });

    test("calls back through a ref in a message, and hands out its own", async () => {
      const { ref, caller } = await setUp();
      const callback = caller.setupEndpoint("callback", {
        receiveAndReply: (n, { metadata }) => n + metadata.unit,
      });
      const options = { metadata: { unit: "kg" } };
      expect(await ref.ask({ type: "relay", ref: callback, message: 3, options })).toBe("3kg");
      const { self } = await ref.ask({ type: "self" });
      expect(self.peer).toBe(ref.peer);
      expect(await self.ask({ type: "echo", value: 1 })).toBe(1);
    });

    test("has its signal fire when the caller aborts, and can pass that on", async () => {
      const { ref, caller } = await setUp();
      const reached = deferred();
      const last = caller.setupEndpoint("last", {
        receiveAndReply: (_, { signal }) => {
          reached.resolve(signal);
          return detached(new Promise((resolve) => signal.addEventListener("abort", resolve)));
        },
      });
      const controller = new AbortController();
      const asked = failureOf(ref.ask({ type: "relayWithSignal", ref: last }, { signal: controller.signal }));
      const signal = await reached.promise;
      controller.abort();
      expect((await asked).code).toBe("ABORTED");
      await expect.poll(() => signal.aborted, { timeout: 30_000 }).toBe(true);
    });

    test("stops itself after the messages that it has", async () => {
      const { ref, heard, open, stats } = await setUp({ hooks: ["onStop"] });
      ref.send({ type: "hold", name: "gate" });
      const stopping = ref.ask({ type: "stop" });
      ref.send({ type: "add", n: 1 });
      await expect.poll(() => stats().queued, { timeout: 30_000 }).toBeGreaterThanOrEqual(2);
      open("gate");
      expect(await stopping).toBe("stopping");
      expect(await heard("stop").reach(1)).toMatchObject([{ seen: [1], aborted: true }]);
      expect((await failureOf(ref.ask({ type: "seen" }))).code).toBe("ENDPOINT_NOT_FOUND");
    });

    test("still gives a detached reply and a stream after it has stopped", async () => {
      const { ref, env, local, open } = await setUp();
      const late = ref.ask({ type: "holdDetached", name: "gate" });
      const stream = await ref.ask({ type: "count", to: 3 });
      await env.stop(local);
      open("gate", "late");
      expect([await late, await collect(stream)]).toEqual(["late", [0, 1, 2]]);
    });

    test("takes and returns streams, and fails one with what its source threw", async () => {
      const { ref } = await setUp({}, { errors: [QuotaError] });
      expect(await ref.ask({ type: "sum", numbers: Readable.from(upTo(2000)) })).toBe(1_999_000);
      expect(await collect(await ref.ask({ type: "count", to: 2000 }))).toEqual(upTo(2000));
      const failing = await ref.ask({ type: "count", to: 2, failWith: "dry" });
      expect(await failureOf(collect(failing))).toBeInstanceOf(QuotaError);
    });

    test("produces a stream only a little ahead of its reader, and stops when that leaves", async () => {
      const { ref, heard } = await setUp();
      for await (const n of await ref.ask({ type: "count", to: 1_000_000 })) if (n === 5) break;
      const [{ n }] = await heard("counted").reach(1);
      expect(n).toBeLessThan(100_000);
    });

    test("slows a sender down to what the receiver can take, and loses nothing", async () => {
      const limits = { maxInboxMessages: 32 };
      const { ref, caller, heard } = await setUp({ env: limits }, limits);
      const gate = deferred();
      const got = recorder();
      const sink = caller.setupEndpoint("sink", { receive: ({ n }) => gate.promise.then(() => got.push(n)) });
      const flooded = ref.ask({ type: "flood", ref: sink, count: 5000 });
      await heard("slowed").reach(1);
      gate.resolve();
      await flooded;
      expect(await got.reach(5000)).toEqual(upTo(5000));
    });

    test("runs inside its env's interceptors, both ways", async () => {
      const tag = (label) => async (call, next) =>
        call.message.type === label ? `${label}(${await next()})` : next();
      const interceptors = [{ incoming: tag("relay"), outgoing: tag("inner") }];
      const { ref, caller } = await setUp({ env: { interceptors } });
      const inner = caller.setupEndpoint("inner", { receiveAndReply: () => "core" });
      expect(await ref.ask({ type: "relay", ref: inner, message: { type: "inner" } })).toBe(
        "relay(inner(core))",
      );
    });

    test("lets a reader leave a waiting stream that an interceptor has put in the reply", async () => {
      async function* silent() {
        yield await new Promise(() => {});
      }
      const incoming = async (_, next) => Object.assign(await next(), { items: silent() });
      const { ref } = await setUp({ env: { interceptors: [{ incoming }] } });
      const items = (await ref.ask({ type: "echo", value: {} })).items[Symbol.asyncIterator]();
      const read = items.next();
      await items.return();
      expect((await read).done).toBe(true);
    });

    test("fails the ask that it holds when a shutdown runs out of time", async () => {
      const { ref, env, heard } = await setUp();
      const asked = failureOf(ref.ask({ type: "awaitAbort" }));
      await heard("waiting").reach(1);
      expect(await env.shutdown({ timeoutMs: 50 })).toMatchObject({ timedOut: true, unfinishedHandlers: 1 });
      expect(await asked).toMatchObject({ code: "ENV_STOPPED", delivery: "unknown" });
    });
  });

  test("sees one Peer from connection to disconnection, even across a garbage collection", async () => {
    const { env, local, heard } = await host({ threads, hooks: NETWORK_HOOKS });
    const proxy = await proxyTo(env.address);
    const ref = await (await createEnv()).setupEndpointRef(uriOf("it", proxy));
    const [{ id }] = await heard("connected").reach(1);
    await local.ask({ type: "collect" });
    expect(await ref.ask({ type: "caller" })).toMatchObject({ id, isKnown: true });
    proxy.cut();
    expect(await heard("broke").reach(1)).toMatchObject([{ isKnown: true, code: "CONNECTION_CLOSED" }]);
    expect(await heard("disconnected").reach(1)).toMatchObject([
      { isKnown: true, code: "CONNECTION_CLOSED" },
    ]);
  });

  test("sees one Peer even if it had left before its onConnected ran", async () => {
    const { env, local, heard, open } = await host({ threads, hooks: NETWORK_HOOKS });
    const left = recorder();
    env.setupEndpoint("watcher", { onDisconnected: left.push });
    local.send({ type: "hold", name: "gate" });
    const client = await createEnv();
    await client.setupEndpointRef(local.uri);
    const collected = local.ask({ type: "collectLater" });
    await client.shutdown();
    await left.reach(1);
    open("gate");
    await collected;
    expect(await heard("disconnected").reach(1)).toMatchObject([{ isKnown: true }]);
  });

  test("reaches an endpoint by its name and a Peer that is not connected yet", async () => {
    const { env, local } = await host({ threads });
    const { uri } = (await createEnv({ port: 0 })).setupEndpoint("far", { receiveAndReply: () => "far" });
    expect(await local.ask({ type: "byPeer", ref: env.endpointRef(uri) })).toBe("far");
  });

  test("sees who the sender proved to be", async () => {
    const auth = { secret: "a secret for this test", mode: "sasl" };
    const { local } = await host({ threads, env: { auth } });
    const ref = await (await createEnv({ auth })).setupEndpointRef(local.uri);
    expect((await ref.ask({ type: "caller" })).identity).toMatchObject({ mode: "sasl" });
  });

  test("reaches other envs through its own, and gets their errors", async () => {
    const { local } = await host({ threads, env: { errors: [QuotaError] } });
    const { local: other, env } = await host();
    const message = { type: "echo", value: "far" };
    expect(await local.ask({ type: "direct", uri: other.uri, message })).toBe("far");
    expect(await local.ask({ type: "lookUp", uri: other.uri, message })).toBe("far");
    expect(await local.ask({ type: "lookUp", uri: uriOf("nobody", env.address) })).toMatchObject({
      name: "RpcError",
      code: "ENDPOINT_NOT_FOUND",
    });
    expect(await local.ask({ type: "relay", ref: other, message: { type: "quota" } })).toMatchObject({
      isQuota: true,
    });
  });

  test("learns how far an ask of its own got before it timed out", async () => {
    const { local, env } = await host({ threads });
    const ref = env.setupEndpoint("stuck", { receiveAndReply: () => new Promise(() => {}) });
    const relay = () => local.ask({ type: "relay", ref, options: { timeoutMs: 200 } });
    expect(await relay()).toMatchObject({ code: "TIMEOUT", delivery: "unknown" });
    expect(await relay()).toMatchObject({ code: "TIMEOUT", delivery: "not-handled" });
  });

  test("uses its env's address, stats and files", async () => {
    const { local, env } = await host({ threads });
    expect(await local.ask({ type: "env" })).toEqual({ address: env.address, names: ["probe", "it"] });
    const path = fileURLToPath(import.meta.url);
    const bytes = readFileSync(path);
    expect(await local.ask({ type: "file", path })).toEqual({ byteCount: bytes.length, bytes });
  });

  test("makes its calls in the async context that an interceptor gave the handler", async () => {
    const trace = new AsyncLocalStorage();
    const tracer = {
      incoming: (call, next) => trace.run(call.metadata.trace, next),
      outgoing(call, next) {
        call.metadata.trace ??= trace.getStore() ?? "none";
        return next();
      },
    };
    const { local, env } = await host({ threads, concurrency: 2, env: { interceptors: [tracer] } });
    const { uri } = env.setupEndpoint("last", { receiveAndReply: (_, { metadata }) => metadata.trace });
    const traced = (id) => local.ask({ type: "lookUp", uri }, { metadata: { trace: id } });
    expect(await Promise.all(["a", "b", "c"].map(traced))).toEqual(["a", "b", "c"]);
  });

  test("refuses asks past the bound of its inbox", async () => {
    const { local, heard, open } = await host({ threads, env: { maxInboxMessages: 8 } });
    const held = local.ask({ type: "hold", name: "gate" });
    await heard("gate").reach(1);
    const results = Promise.allSettled(upTo(10).map((value) => local.ask({ type: "echo", value })));
    open("gate");
    await held;
    const outcomes = (await results).map(({ value, reason }) => value ?? reason.code);
    expect(outcomes).toEqual([...upTo(8), "OVERLOADED", "OVERLOADED"]);
  });

  test("cannot ask itself from onStart, whatever its concurrency", async () => {
    const { heard } = await host({ threads, startAsksSelf: true, concurrency: 4 });
    expect(await heard("refused").reach(1)).toMatchObject([{ code: "DEADLOCK" }]);
  });

  test("cannot ask itself from a later hook either", async () => {
    const { local, heard } = await host({ threads, errorAsksSelf: true, env: { interceptors: [PASS_ON] } });
    await failureOf(local.ask({ type: "quota" }));
    expect(await heard("refused").reach(1)).toMatchObject([{ code: "DEADLOCK" }]);
  });

  test("serves nothing after onStart throws, and tells onError", async () => {
    const { local, heard } = await host({ threads, startThrows: true, hooks: ["onError"] });
    const failure = { code: "START_FAILED", delivery: "not-handled", cause: { message: "no start" } };
    expect(await failureOf(local.ask({ type: "echo", value: 1 }))).toMatchObject(failure);
    expect(await heard("error").reach(1)).toMatchObject([{ isOriginal: true }]);
  });

  test("handles what it has before a shutdown ends", async () => {
    const { env, local } = await host({ threads });
    const replies = Promise.all(upTo(20).map((value) => local.ask({ type: "echo", value })));
    expect(await env.shutdown()).toEqual({
      timedOut: false,
      unfinishedHandlers: 0,
      droppedMessages: 0,
      abandonedKeys: 0,
    });
    expect(await replies).toEqual(upTo(20));
  });

  test("reads declared and undeclared Java classes, and writes them back", async () => {
    const Link = caseClass("Link", {
      className: "demo.Link",
      uid: 1n,
      fields: { x: jvm.long, next: jvm.any },
    });
    const Wrapper = caseClass("Wrapper", { className: "demo.Wrapper", uid: 2n, fields: { inner: jvm.any } });
    const { local } = await host({ threads, env: { classes: [Wrapper], scala: "2.13" } });
    const caller = await createEnv({ dialect: "spark", classes: [Wrapper, Link], scala: "2.13" });
    const inner = { type: "Link", x: 1n, next: { type: "Link", x: 2n, next: null } };
    expect(await caller.endpointRef(local.uri).ask({ type: "Wrapper", inner })).toEqual({
      type: "Wrapper",
      inner: [inner, true, "demo.Link", 1n, 2n],
    });
  });
});
