import { describe, expect, test } from "vitest";
import { never } from "../support/endpoints.js";
import { createEnv, deferred, failureOf } from "../support/envs.js";

async function refBehind(outgoing, receiveAndReply) {
  const env = await createEnv({ interceptors: [{ outgoing }], shutdownTimeoutMs: 1 });
  return env.setupEndpoint("it", { receiveAndReply });
}

describe.each([
  ["timeout", "TIMEOUT", () => ({ timeoutMs: 20 })],
  ["signal", "ABORTED", () => ({ signal: AbortSignal.timeout(20) })],
  ["parent", "ABORTED", () => ({ parent: { remainingMs: Infinity, signal: AbortSignal.timeout(20) } })],
])("an ask's %s", (_, code, options) => {
  test("covers an interceptor that is slow to pass it on, and the handler never runs", async () => {
    const [token, passed] = [deferred(), deferred()];
    let runs = 0;
    const outgoing = (_, next) => token.promise.then(() => next().finally(passed.resolve));
    const ref = await refBehind(outgoing, () => runs++);
    expect(await failureOf(ref.ask(1, options()))).toMatchObject({ code, delivery: "not-handled" });
    token.resolve();
    await passed.promise;
    expect(await ref.ask(2)).toBe(0);
  });

  test("covers an interceptor that is slow to hand back the reply", async () => {
    const ref = await refBehind((_, next) => next().then(never), String);
    expect(await failureOf(ref.ask(1, options()))).toMatchObject({ code, delivery: "unknown" });
  });

  test.each([
    ["an answer of its own", () => "cached"],
    ["its first attempt", (next) => next()],
  ])("covers an attempt that an interceptor starts after it has given %s", async (_, answer) => {
    const again = deferred();
    const outgoing = (_, next) => again.resolve(next) ?? answer(next);
    const ref = await refBehind(outgoing, never);
    ref.ask(1, options()).catch(() => {});
    await new Promise(setImmediate);
    expect((await failureOf(again.promise.then((next) => next()))).code).toBe(code);
  });

  test("is seen by an interceptor, which may answer in its place", async () => {
    const ref = await refBehind((_, next) => next().catch((error) => `cached after ${error.code}`), never);
    expect(await ref.ask(1, options())).toBe(`cached after ${code}`);
  });
});

test("an ask with both a signal and a parent leaves nothing on either", async () => {
  const env = await createEnv();
  const ref = env.setupEndpoint("it", { receiveAndReply() {} });
  const { signal } = new AbortController();
  const parent = { remainingMs: Infinity, signal: new AbortController().signal };
  async function heapAfter(asks) {
    for (let n = 0; n < asks; n++) await ref.ask(n, { signal, parent });
    globalThis.gc();
    return process.memoryUsage().heapUsed;
  }
  const before = await heapAfter(5000);
  expect(((await heapAfter(50_000)) - before) / 50_000).toBeLessThan(30);
});
