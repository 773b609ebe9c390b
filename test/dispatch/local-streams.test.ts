import { AsyncLocalStorage } from "node:async_hooks";
import { EventEmitter, once } from "node:events";
import { Readable } from "node:stream";
import { describe, expect, test } from "vitest";
import { closed, collect, from, silent } from "../dialects/streams/support.js";
import { connectedPair, createEnv, deferred, failureOf } from "../support/envs.js";

describe.each(["local", "ref"])("through the %s way to an endpoint", (way) => {
  const refTo = async (receiveAndReply) => (await connectedPair({ receiveAndReply }))[way];

  test.each([
    ["a generator", (generator) => generator],
    ["a Readable", (generator) => Readable.from(generator)],
    ["a web stream", (generator) => ReadableStream.from(generator)],
  ])("a reader cancels %s that waits on the handler's signal", async (_, wrap) => {
    const [waiting, ended] = [deferred(), deferred()];
    async function* wait(signal) {
      try {
        waiting.resolve();
        yield await once(new EventEmitter(), "never", { signal });
      } finally {
        ended.resolve(signal.reason.code);
      }
    }
    const ref = await refTo((_, { signal }) => wrap(wait(signal)));
    const controller = new AbortController();
    const reading = failureOf(Readable.from(await ref.ask(1), { signal: controller.signal }).toArray());
    await waiting.promise;
    controller.abort();
    expect((await reading).name).toBe("AbortError");
    expect(await ended.promise).toBe("ABORTED");
  });

  test("a reader that leaves does not wait for a generator that ignores the signal", async () => {
    const ref = await refTo(async function* () {
      yield await new Promise(() => {});
    });
    const reader = (await ref.ask(1))[Symbol.asyncIterator]();
    const results = await Promise.all([reader.next(), reader.return()]);
    expect(results.map(({ done }) => done)).toEqual([true, true]);
  });

  test("the signal fires when all of a reply's streams are over, and only if one was left", async () => {
    const signals = [];
    const ref = await refTo((message, { signal }) => {
      if (message === "signals") return signals.map(({ aborted }) => aborted);
      signals.push(signal);
      return { a: from([1, 2]), b: Readable.from([3]) };
    });
    const [whole, part] = [await ref.ask(1), await ref.ask(2)];
    await Promise.all([collect(whole.a), collect(whole.b), part.a[Symbol.asyncIterator]().return()]);
    expect(await ref.ask("signals")).toEqual([false, false]);
    await collect(part.b);
    expect(await ref.ask("signals")).toEqual([false, true]);
  });

  test("a stream in a reply that comes after a shutdown gave up on its handler is stopped", async () => {
    const [started, late, stream] = [deferred(), deferred(), silent()];
    const pair = await connectedPair({
      receiveAndReply() {
        started.resolve();
        return late.promise;
      },
    });
    const asked = failureOf(pair[way].ask(1));
    await started.promise;
    await Promise.all([asked, pair.server.shutdown({ timeoutMs: 10 })]);
    late.resolve({ stream });
    await closed(stream);
    expect(stream.destroyed).toBe(true);
  });

  test("the streams in the reply to an ask that was given up are stopped, at any depth", async () => {
    const [started, cancelled, readable] = [deferred(), deferred(), silent()];
    const ref = await refTo(async (_, { signal }) => {
      started.resolve();
      await once(signal, "abort");
      return { deep: [new Map([["a", readable]])], web: new ReadableStream({ cancel: cancelled.resolve }) };
    });
    const controller = new AbortController();
    const asked = failureOf(ref.ask(1, { signal: controller.signal }));
    await started.promise;
    controller.abort();
    await Promise.all([asked, closed(readable), cancelled.promise]);
    expect(readable.destroyed).toBe(true);
  });
});

test("a stream in the reply to a local ask that has timed out is destroyed", async () => {
  const [late, stream] = [deferred(), silent()];
  const ref = (await createEnv()).setupEndpoint("it", { receiveAndReply: () => late.promise });
  expect(await failureOf(ref.ask(1, { timeoutMs: 300 }))).toMatchObject({ code: "TIMEOUT" });
  late.resolve(stream);
  await closed(stream);
  expect(stream.errored.code).toBe("TIMEOUT");
});

test("a local Readable runs in its handler's async context, and its reader in its own", async () => {
  const user = new AsyncLocalStorage();
  const seen = {};
  const env = await createEnv({ interceptors: [{ incoming: (_, next) => user.run("handler", next) }] });
  const receiveAndReply = () =>
    new Readable({
      read() {
        seen.read = user.getStore();
        this.push("x");
      },
      destroy(error, done) {
        seen.destroy = user.getStore();
        done(error);
      },
    });
  await user.run("reader", async () => {
    const stream = await env.setupEndpoint("it", { receiveAndReply }).ask(1);
    stream.once("data", () => {
      seen.data = user.getStore();
      stream.destroy();
    });
    await closed(stream);
  });
  expect(seen).toEqual({ read: "handler", destroy: "handler", data: "reader" });
});
