import { execFile } from "node:child_process";
import { availableParallelism } from "node:os";
import { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createAuthority } from "../support/certificates.js";
import { createEnv, failureOf, recorder } from "../support/envs.js";
import { collect, fixture, host, upTo } from "./fixtures/support.js";

const threadsOf = (notes) => new Set(notes.map(({ threadId }) => threadId));
const run = (...args) => promisify(execFile)(process.execPath, args, { timeout: 50_000 });

async function remoteRef({ uri }, options?) {
  return (await createEnv(options)).setupEndpointRef(uri);
}

describe("several threads", () => {
  test("each run every hook", async () => {
    const hooks = ["onStart", "onStop", "onConnected", "onDisconnected"];
    const { env, local, heard, open } = await host({ threads: 3, hooks });
    open("start");
    const client = await createEnv();
    await client.setupEndpointRef(local.uri);
    await client.shutdown();
    await heard("disconnected").reach(3);
    await env.stop(local);
    for (const event of ["start", "connected", "disconnected", "stop"]) {
      expect(threadsOf(await heard(event).reach(3)).size, event).toBe(3);
    }
  });

  test("leave the messages and hooks to the one that is free", async () => {
    const { local, heard, open } = await host({ threads: 2, hooks: ["onConnected"] });
    const held = local.ask({ type: "hold", name: "gate" });
    const [{ threadId: busy }] = await heard("gate").reach(1);
    const ref = await remoteRef(local);
    const places = new Set(await Promise.all(upTo(20).map(() => ref.ask({ type: "where" }))));
    expect([places.size, places.has(busy), places.has(0)]).toEqual([1, false, false]);
    open("gate");
    await held;
    expect((await heard("connected").reach(2))[1].threadId).toBe(busy);
  });

  test("each have the endpoint's concurrency", async () => {
    const { local, heard, stats, open } = await host({ threads: 2, concurrency: 2 });
    for (const _ of upTo(5)) local.send({ type: "hold", name: "gate" });
    expect(threadsOf(await heard("gate").reach(4)).size).toBe(2);
    expect(stats()).toMatchObject({ running: 4, queued: 1 });
    open("gate");
  });

  test("can ask one another", async () => {
    const { local } = await host({ threads: 2 });
    expect(await local.ask({ type: "askSelf" })).toBe("me");
  });

  test('are one for each core, and at least two, with "auto"', async () => {
    const { local, heard, open } = await host({ threads: "auto", hooks: ["onStart"] });
    open("start");
    await local.ask({ type: "where" });
    expect(heard("start").items).toHaveLength(Math.max(2, availableParallelism()));
  });
});

describe("a thread that crashes", () => {
  test("fails only what it held, and a fresh one takes the rest", async () => {
    const { local } = await host({ threads: 1 });
    local.send({ type: "add", n: 1 });
    const pending = failureOf(local.ask({ type: "holdDetached", name: "gate" }));
    const fatal = failureOf(local.ask({ type: "exit" }));
    expect(await local.ask({ type: "seen" })).toEqual([]);
    for (const error of [await pending, await fatal]) {
      expect(error).toMatchObject({ name: "RpcError", code: "THREAD_CRASHED", delivery: "unknown" });
      expect(error.message).toMatch(
        /^A thread of endpoint "it" crashed: it exited with code 7 \(ask "\w+" to "it"\)$/,
      );
    }
  });

  test("names the uncaught error to its caller and in the log", async () => {
    const logged = recorder();
    const logger = { debug() {}, warn() {}, error: ({ stack }, text) => logged.push({ stack, text }) };
    const { local } = await host({ threads: 1, env: { logger } });
    const error = await failureOf(local.ask({ type: "throwLater" }));
    expect(error).toMatchObject({ code: "THREAD_CRASHED", cause: { message: "stray" } });
    expect(logged.items).toEqual([
      {
        text: expect.stringContaining("crashed: stray"),
        stack: expect.arrayContaining([expect.stringContaining("subject.js")]),
      },
    ]);
  });

  test("under load leaves no ask unsettled, and fails none but its own", async () => {
    const { local, stats } = await host({ threads: 2 });
    const refs = [local, await remoteRef(local)];
    const isFatal = (n) => n % 401 === 400;
    const asks = upTo(2000).map((n) =>
      refs[n % 2].ask({ type: "exitAt", n, fatal: isFatal(n) }, { timeoutMs: Infinity }),
    );
    const outcomes = (await Promise.allSettled(asks)).map(({ value, reason }) => value ?? reason.code);
    expect(outcomes).toEqual(upTo(2000).map((n) => (isFatal(n) ? "THREAD_CRASHED" : n)));
    expect(stats()).toMatchObject({ queued: 0, running: 0, handled: 1996, failed: 4 });
  });

  test("makes a dead letter of a send that it held, and fails its streams", async () => {
    const letters = recorder();
    const { local } = await host({ threads: 1, concurrency: 2, env: { onDeadLetter: letters.push } });
    const stream = await local.ask({ type: "endless" });
    const reading = failureOf(collect(stream));
    local.send({ type: "hold", name: "gate" });
    await failureOf(local.ask({ type: "exit" }));
    expect((await reading).code).toBe("THREAD_CRASHED");
    expect(await letters.reach(1)).toMatchObject([
      { message: { type: "hold" }, error: { code: "THREAD_CRASHED", delivery: "unknown" } },
    ]);
  });

  test("has the failure of its ask go to onError on the thread that replaces it", async () => {
    const { local, heard } = await host({ threads: 1, hooks: ["onError"] });
    await failureOf(local.ask({ type: "exit" }));
    await local.ask({ type: "seen" });
    expect(heard("error").items).toMatchObject([{ code: "THREAD_CRASHED" }]);
  });

  test("in onStart fails callers as not handled, until a later thread gets through", async () => {
    const env = await createEnv();
    const data = { attempts: new SharedArrayBuffer(4), crashes: 2 };
    const ref = env.setupIsolatedEndpoint("it", fixture("faulty.js"), { data });
    expect(await failureOf(ref.ask("hello"))).toMatchObject({
      code: "THREAD_CRASHED",
      delivery: "not-handled",
    });
    await expect.poll(() => ref.ask("hello"), { timeout: 30_000 }).toBe(2);
  });

  test("is replaced again if its replacement's onStart throws", async () => {
    const env = await createEnv({ emitWarnings: false });
    const data = { attempts: new SharedArrayBuffer(4), throwsAt: 1 };
    const ref = env.setupIsolatedEndpoint("it", fixture("faulty.js"), { data });
    await failureOf(ref.ask("exit"));
    await expect.poll(() => ref.ask("hello"), { timeout: 30_000 }).toBe(2);
  });

  test("never runs an ask that was aborted while it was being replaced", async () => {
    const { local } = await host({ threads: 1 });
    await failureOf(local.ask({ type: "exit" }));
    await failureOf(local.ask({ type: "add", n: 1 }, { timeoutMs: 5 }));
    expect(await local.ask({ type: "seen" })).toEqual([]);
  });
});

describe("a module that is no endpoint", () => {
  test.each([
    ["is missing", fixture("missing.js"), /Cannot find module/],
    ["throws", "data:text/javascript,throw new Error('broken')", /: broken \(ask to "it"\)$/],
    ["exits", "data:text/javascript,process.exit(3)", /exited with code 3/],
    [
      "has no default function",
      "data:text/javascript,export default {}",
      /default export must be a function/,
    ],
    ["returns a misspelt endpoint", fixture("faulty.js"), /unknown "recieve"/],
  ])("gives every caller the reason if it %s", async (_, url, reason) => {
    const env = await createEnv();
    const ref = env.setupIsolatedEndpoint("it", url, { threads: 2, data: { returns: { recieve: 1 } } });
    for (const _ of upTo(2)) {
      const error = await failureOf(ref.ask("hello", { timeoutMs: Infinity }));
      expect(error).toMatchObject({ code: "THREAD_CRASHED", delivery: "not-handled" });
      expect(error.message).toContain('Endpoint "it" could not be loaded from');
      expect(error.message).toMatch(reason);
    }
    expect((await env.shutdown()).timedOut).toBe(false);
  });
});

describe("setting up", () => {
  test.each([
    ["a relative path", "./worker.js", {}, "INVALID_OPTION"],
    ["no threads", fixture("subject.js"), { threads: 0 }, "INVALID_OPTION"],
    ["an unknown option", fixture("subject.js"), { thread: 2 }, "INVALID_OPTION"],
    ["a function in data", fixture("subject.js"), { data: { log() {} } }, "UNENCODABLE"],
    ["a stream in data", fixture("subject.js"), { data: Readable.from([]) }, "UNENCODABLE"],
  ])("refuses %s at once", async (_, url, options, code) => {
    const env = await createEnv();
    expect(() => env.setupIsolatedEndpoint("it", url, options)).toThrow(expect.objectContaining({ code }));
    expect(env.stats().endpoints).toEqual([]);
  });

  test("gives a replacement the data as it was at the call", async () => {
    const [list, bytes] = [[1], Buffer.alloc(1 << 16, 1)];
    const { local } = await host({ threads: 1, list, bytes });
    list.push(2);
    bytes.fill(2);
    await failureOf(local.ask({ type: "exit" }));
    expect(await local.ask({ type: "data" })).toEqual({ list: [1], bytes: Buffer.alloc(1 << 16, 1) });
  });
});

describe("between threads", () => {
  test("what cannot cross is a clear error, and the endpoint goes on", async () => {
    const { local } = await host({ threads: 1 });
    expect(await failureOf(local.ask({ type: "echo", value: () => {} }))).toMatchObject({
      code: "UNENCODABLE",
      delivery: "not-handled",
      message: expect.stringContaining("message.value"),
    });
    expect(await failureOf(local.ask({ type: "unencodable" }))).toMatchObject({
      code: "UNENCODABLE",
      delivery: "handled",
    });
    expect((await failureOf(local.ask({ type: "setUp" }))).message).toMatch(
      /^env.setupEndpoint is not available/,
    );
    expect((await failureOf(local.ask({ type: "connect" }))).message).toMatch(
      /^env.connect is not available/,
    );
  });

  test("a message that cannot be encoded leaves its streams unread, as one to a peer does", async () => {
    const { local } = await host({ threads: 1 });
    for (const ref of [await remoteRef(local), local]) {
      const numbers = Readable.from([1, 2]);
      expect((await failureOf(ref.ask({ type: "sum", numbers, log() {} }))).code).toBe("UNENCODABLE");
      expect(await ref.ask({ type: "sum", numbers })).toBe(3);
    }
  });

  test("a message that no thread can take has its streams stopped", async () => {
    const ref = (await createEnv()).setupIsolatedEndpoint("it", fixture("missing.js"));
    const numbers = Readable.from([1, 2]);
    await failureOf(ref.ask({ numbers }));
    expect(numbers.errored).toMatchObject({ code: "THREAD_CRASHED" });
  });

  test("a stream cannot be read twice, as one from a peer cannot", async () => {
    const { local } = await host({ threads: 1 });
    for (const ref of [await remoteRef(local), local]) {
      const stream = await ref.ask({ type: "count", to: 5 });
      for await (const _ of stream) break;
      expect((await failureOf(collect(stream))).code).toBe("STREAM_FAILED");
    }
  });

  test("each sender is known as itself, however tight the budgets for values are", async () => {
    const authority = await createAuthority();
    const tls = { ...(await authority.issue("server")), requestCert: true };
    const env = await createEnv({ port: 0, tls, maxDepth: 2, maxMessageBytes: 1024 });
    const local = env.setupIsolatedEndpoint("it", fixture("bare.js"));
    const [ann, bob] = await Promise.all(
      ["ann", "bob"].map(async (name) => remoteRef(local, { tls: await authority.issue(name) })),
    );
    const names = [];
    for (const ref of [local, ann, bob, local]) names.push(await ref.ask({ type: "name" }));
    expect(names).toEqual([undefined, "ann", "bob", undefined]);
  });

  test.each([1, 2])("%d of them keep nothing of the peers that have gone", async (threads) => {
    const { env, local } = await host({ threads });
    // Held here, so that the threads must let go by themselves.
    const left = recorder();
    env.setupEndpoint("watcher", { onDisconnected: left.push });
    const onEach = (ref, type) => Promise.all(upTo(threads).map(() => ref.ask({ type })));
    for (const _ of upTo(3)) {
      const client = await createEnv();
      await onEach(client.endpointRef(local.uri), "watchSender");
      await client.shutdown();
    }
    await left.reach(3);
    await expect
      .poll(() => onEach(local, "sendersAlive"), { timeout: 30_000 })
      .toEqual(upTo(threads).fill(0));
  });

  test("a large buffer that a thread returns stays whole there", async () => {
    const ref = await remoteRef((await host({ threads: 1 })).local);
    const value = Buffer.alloc(1 << 20, 7);
    await ref.ask({ type: "keep", value });
    expect(value.equals(await ref.ask({ type: "kept" }))).toBe(true);
  });

  test("a Peer that has left is let go once the thread no longer refers to it", async () => {
    const peers = recorder();
    const { env, local } = await host({ threads: 1 });
    env.setupEndpoint("watcher", { onDisconnected: (peer) => peers.push(new WeakRef(peer)) });
    const client = await createEnv();
    await client.endpointRef(local.uri).ask({ type: "caller", ref: client.setupEndpoint("mine", {}) });
    await client.shutdown();
    const [peer] = await peers.reach(1);
    const isCollected = async () => {
      await local.ask({ type: "collect" });
      globalThis.gc();
      return peer.deref() === undefined;
    };
    await expect.poll(isCollected, { timeout: 30_000 }).toBe(true);
  });

  test("an error that an interceptor swallowed is let go by its thread", async () => {
    const interceptors = [{ incoming: (_, next) => next().catch(() => "swallowed") }];
    const { local } = await host({ threads: 1, hooks: ["onError"], env: { interceptors } });
    expect(await local.ask({ type: "throwWatched" })).toBe("swallowed");
    const isCollected = () => {
      globalThis.gc();
      return local.ask({ type: "isWatchedCollected" });
    };
    await expect.poll(isCollected, { timeout: 30_000 }).toBe(true);
  });

  test("a reader that leaves fires the signal of the stream's handler", async () => {
    const { local, heard } = await host({ threads: 1 });
    for await (const _ of await (await remoteRef(local)).ask({ type: "endless" })) break;
    expect(await heard("released").reach(1)).toHaveLength(1);
  });

  test("a stream is released if its handler fails without reading it, or nobody reads it in time", async () => {
    const { local } = await host({ threads: 1 });
    const unread = Readable.from([1]);
    await failureOf(local.ask({ type: "quota", unread }));
    expect(unread.destroyed).toBe(true);

    // Both threads have a timer for the stream. Only this one's clock moves, or they would race to release it.
    const patient = await host({ threads: 1, env: { unreadStreamTimeoutMs: 3_600_000 } });
    await patient.local.ask({ type: "where" });
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    const forgotten = Readable.from([1]);
    await patient.local.ask({ type: "where", forgotten });
    expect(forgotten.destroyed).toBe(false);
    vi.advanceTimersByTime(3_600_000);
    vi.useRealTimers();
    await expect.poll(() => forgotten.errored?.code, { timeout: 30_000 }).toBe("TIMEOUT");
  });
});

describe("the life of the process", () => {
  const lifetime = fileURLToPath(fixture("lifetime.js"));

  test.each([
    ["is not held by an idle thread", "ask", "answered\n"],
    ["lasts until a send is handled", "send", "handled\n"],
    ["lasts until a stopping thread's output is written", "shutdown", "answered\none\ntwo\nthree\n"],
  ])("%s", async (_, mode, printed) => {
    expect(await run(lifetime, mode)).toEqual({ stdout: printed, stderr: "" });
  });

  test("a thread that is stuck in a loop is terminated at the shutdown deadline", async () => {
    const turns = new BigInt64Array(new SharedArrayBuffer(8));
    const { env, local, heard } = await host({ threads: 1, shared: turns.buffer });
    const asked = failureOf(local.ask({ type: "spin" }));
    await heard("spinning").reach(1);
    await expect.poll(() => Atomics.load(turns, 0), { timeout: 30_000 }).toBeGreaterThan(0n);
    expect(await env.shutdown({ timeoutMs: 50 })).toMatchObject({ timedOut: true, unfinishedHandlers: 1 });
    expect((await asked).code).toBe("ENV_STOPPED");
    await expect.poll(() => Atomics.exchange(turns, 0, 0n), { timeout: 20_000, interval: 250 }).toBe(0n);
  });

  test("threads start under flags that only a main script can have", async () => {
    const script = `
      import { RpcEnv } from "flintwire";
      const env = await RpcEnv.create();
      console.log(await env.setupIsolatedEndpoint("it", "${fixture("lifetime.js")}").ask("answered"));`;
    const { stdout } = await run("--input-type=module", "--max-old-space-size=500", "--eval", script);
    expect(stdout).toBe("answered\n");
  });

  test("importing the package does not load worker_threads", async () => {
    const script = `import("flintwire").then(() => console.log(process.moduleLoadList.join("\\n")))`;
    const { stdout } = await run("--eval", script);
    expect(stdout.split("\n")).toContain("NativeModule net");
    expect(stdout.split("\n")).not.toContain("NativeModule worker_threads");
  });
});

test("a module that was compiled to CommonJS loads", async () => {
  const ref = (await createEnv()).setupIsolatedEndpoint("it", fixture("compiled.cjs"));
  expect(await ref.ask(21)).toBe(42);
});
