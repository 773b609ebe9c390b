import { Readable } from "node:stream";
import { describe, expect, test } from "vitest";
import { createEnv, failureOf, recorder } from "../support/envs.js";
import { fixture, upTo } from "./fixtures/support.js";

const PATIENTLY = { timeout: 30_000 };

async function setUp({ env: options, concurrency, ...threadOptions } = {}) {
  const words = new Int32Array(new SharedArrayBuffer(4 * 8192));
  const env = await createEnv({ port: 0, ...options });
  const data = { shared: words.buffer, concurrency };
  const ref = env.setupIsolatedEndpoint("it", fixture("bare.js"), { data, ...threadOptions });
  return {
    env,
    ref,
    runsOf: (numbers) => numbers.map((n) => Atomics.load(words, n)),
    blocked: () => expect.poll(() => Atomics.load(words, 1), PATIENTLY).toBe(1),
    queued: (count) => expect.poll(() => env.stats().endpoints[0].queued, PATIENTLY).toBe(count),
    open() {
      Atomics.store(words, 0, 1);
      Atomics.notify(words, 0);
    },
  };
}

describe("messages that a lone thread was given early", () => {
  test("run while the env's thread is busy, and count as queued until it has seen that", async () => {
    const { ref, blocked, queued, open, runsOf } = await setUp();
    const replies = [ref.ask({ type: "block" })];
    await blocked();
    replies.push(ref.ask({ type: "mark", n: 2 }), ref.ask({ type: "mark", n: 3 }));
    await new Promise(setImmediate);
    await queued(2);
    open();
    for (const end = Date.now() + PATIENTLY.timeout; runsOf([3])[0] === 0 && Date.now() < end; );
    expect(runsOf([2, 3])).toEqual([1, 1]);
    expect(await Promise.all(replies)).toEqual([undefined, 1, 1]);
  });

  test("never run once their local caller has aborted or timed out", async () => {
    const { ref, blocked, open, runsOf } = await setUp();
    const held = ref.ask({ type: "block" });
    await blocked();
    const controller = new AbortController();
    const aborted = failureOf(ref.ask({ type: "mark", n: 2 }, { signal: controller.signal }));
    const late = failureOf(ref.ask({ type: "mark", n: 3 }, { timeoutMs: 20 }));
    const kept = ref.ask({ type: "mark", n: 4 });
    expect(await late).toMatchObject({ code: "TIMEOUT", delivery: "not-handled" });
    controller.abort();
    expect(await aborted).toMatchObject({ code: "ABORTED", delivery: "not-handled" });
    open();
    await Promise.all([held, kept]);
    expect(runsOf([2, 3, 4])).toEqual([0, 0, 1]);
  });

  test("never run once their remote caller has aborted", async () => {
    const { env, ref: local, blocked, queued, open, runsOf } = await setUp();
    const client = await createEnv();
    const ref = await client.setupEndpointRef(local.uri);
    const other = client.endpointRef(env.setupEndpoint("other", { receiveAndReply() {} }).uri);
    const held = ref.ask({ type: "block" });
    await blocked();
    const controller = new AbortController();
    const aborted = failureOf(ref.ask({ type: "mark", n: 2 }, { signal: controller.signal }));
    const kept = ref.ask({ type: "mark", n: 3 });
    await queued(2);
    controller.abort();
    await other.ask("has the cancellation arrived?");
    open();
    await Promise.all([held, aborted, kept]);
    expect(runsOf([2, 3])).toEqual([0, 1]);
  });

  test("leave the thread running when one that holds a ref and a stream is aborted", async () => {
    const { ref, blocked, open, runsOf } = await setUp({ concurrency: 2 });
    const threadId = await ref.ask({ type: "threadId" });
    const held = ref.ask({ type: "block" });
    await blocked();
    const controller = new AbortController();
    const stream = new Readable({ read() {} });
    const message = { type: "mark", n: 2, replyTo: ref, stream };
    const aborted = failureOf(ref.ask(message, { signal: controller.signal }));
    await new Promise(setImmediate);
    controller.abort();
    await new Promise(setImmediate);
    open();
    expect(await Promise.all([held, aborted])).toMatchObject([undefined, { code: "ABORTED" }]);
    await expect.poll(() => stream.destroyed, PATIENTLY).toBe(true);
    expect(await ref.ask({ type: "threadId" })).toBe(threadId);
    expect(runsOf([2])).toEqual([0]);
  });

  test("are not lost when one that came thousands of requests later is aborted", async () => {
    const { ref, blocked, open, runsOf } = await setUp({ concurrency: 4200 });
    const numbers = upTo(4199).map((n) => n + 2);
    const replies = [ref.ask({ type: "block" })];
    await blocked();
    replies.push(...numbers.map((n) => ref.ask({ type: "mark", n })));
    await failureOf(ref.ask({ type: "mark", n: 8000 }, { timeoutMs: 1000 }));
    open();
    await Promise.all(replies);
    expect(new Set(runsOf(numbers))).toEqual(new Set([1]));
  });

  test("outlive a crash, and run once, except for one that was aborted", async () => {
    const letters = recorder();
    const { ref, blocked, open, runsOf } = await setUp({ env: { onDeadLetter: letters.push } });
    const fatal = failureOf(ref.ask({ type: "blockThenExit" }));
    await blocked();
    ref.send({ type: "mark", n: 2 });
    const late = failureOf(ref.ask({ type: "mark", n: 3 }, { timeoutMs: 20 }));
    const kept = ref.ask({ type: "mark", n: 4 });
    await late;
    open();
    expect(await fatal).toMatchObject({ code: "THREAD_CRASHED", delivery: "unknown" });
    await kept;
    expect([runsOf([2, 3, 4]), letters.items]).toEqual([[1, 0, 1], []]);
  });

  test("are not handled if a shutdown runs out of time", async () => {
    const { env, ref, blocked, runsOf } = await setUp();
    const failures = ["block", "mark"].map((type) => failureOf(ref.ask({ type, n: 2 })));
    await blocked();
    expect(await env.shutdown({ timeoutMs: 50 })).toMatchObject({
      unfinishedHandlers: 1,
      droppedMessages: 1,
      abandonedKeys: 0,
    });
    expect((await Promise.all(failures)).map(({ delivery }) => delivery)).toEqual(["unknown", "not-handled"]);
    expect(runsOf([2])).toEqual([0]);
  });
});

describe("stuckAfterMs", () => {
  test("replaces a thread that stops answering, and the next one takes what waited", async () => {
    const { ref, runsOf } = await setUp({ stuckAfterMs: 1000 });
    const stuck = failureOf(ref.ask({ type: "block" }));
    await ref.ask({ type: "mark", n: 2 });
    expect(await stuck).toMatchObject({
      code: "THREAD_CRASHED",
      delivery: "unknown",
      message: expect.stringContaining("stuckAfterMs (1000)"),
    });
    expect(runsOf([2])).toEqual([1]);
  });

  test("leaves a thread alone whose handler only awaits", async () => {
    const { ref } = await setUp({ stuckAfterMs: 1000 });
    expect(await ref.ask({ type: "sleep", ms: 1600 })).toBe("awake");
  });

  test("does not blame a thread for a stall of the env's own", async () => {
    const { ref } = await setUp({ stuckAfterMs: 1000 });
    await ref.ask({ type: "mark", n: 2 });
    const reply = ref.ask({ type: "sleep", ms: 2000 });
    await new Promise(setImmediate);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1600);
    expect(await reply).toBe("awake");
  });

  test.each([0, -1, "1s"])("may not be %j", async (stuckAfterMs) => {
    expect((await failureOf(setUp({ stuckAfterMs }))).code).toBe("INVALID_OPTION");
  });
});
