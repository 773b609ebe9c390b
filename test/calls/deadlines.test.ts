import { detached } from "flintwire";
import { describe, expect, test } from "vitest";
import { connectedPair, createEnv, deferred, failureOf, recorder, startChild } from "../support/envs.js";

const remaining = { receiveAndReply: (_, { remainingMs }) => remainingMs };
const within = (low, high) => expect.toSatisfy((ms) => ms > low && ms <= high);
const parentWith = (remainingMs, signal = new AbortController().signal) => ({ remainingMs, signal });

/** Keeps the event loop, so that no timer or cancellation can come first. */
function blockFor(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

describe.each(["local", "ref"])("through %s", (which) => {
  test("remainingMs is the caller's timeout, and Infinity if there is none", async () => {
    const sent = recorder();
    const { [which]: ref } = await connectedPair({
      ...remaining,
      receive: (_, c) => sent.push(c.remainingMs),
    });
    expect(await ref.ask(1, { timeoutMs: 50_000 })).toEqual(within(40_000, 50_000));
    expect(await ref.ask(1)).toEqual(within(110_000, 120_000));
    expect(await ref.ask(1, { timeoutMs: Infinity })).toBe(Infinity);
    ref.send(1);
    expect(await sent.reach(1)).toEqual([Infinity]);
  });

  test("a parent shortens a timeout, and replaces the default", async () => {
    const { [which]: ref } = await connectedPair(remaining);
    expect(await ref.ask(1, { parent: parentWith(50_000), timeoutMs: 90_000 })).toEqual(
      within(40_000, 50_000),
    );
    expect(await ref.ask(1, { parent: parentWith(90_000), timeoutMs: 50_000 })).toEqual(
      within(40_000, 50_000),
    );
    expect(await ref.ask(1, { parent: parentWith(500_000) })).toEqual(within(490_000, 500_000));
    expect(await ref.ask(1, { parent: parentWith(Infinity) })).toEqual(within(110_000, 120_000));
    expect((await failureOf(ref.ask(1, { parent: {} }))).message).toContain("expected a handler's context");
  });

  test("work whose deadline has passed is not started", async () => {
    const ran = [];
    const { [which]: ref } = await connectedPair({
      async receiveAndReply(message) {
        ran.push(message);
        await null;
        if (message === "slow") blockFor(60);
      },
    });
    const expired = failureOf(ref.ask("expired", { parent: parentWith(0) }));
    const [, queued] = await Promise.all([ref.ask("slow"), failureOf(ref.ask("queued", { timeoutMs: 30 }))]);
    expect(await expired).toMatchObject({ code: "TIMEOUT", delivery: "not-handled" });
    expect(queued.code).toBe("TIMEOUT");
    await ref.ask("last");
    expect(ran).toEqual(["slow", "last"]);
  });

  test("a handler that fails after the deadline is a TIMEOUT, whichever side notices first", async () => {
    const { [which]: ref } = await connectedPair({
      receiveAndReply() {
        blockFor(220);
        throw new Error("Out of time");
      },
    });
    expect(await failureOf(ref.ask(1, { timeoutMs: 200 }))).toMatchObject({
      code: "TIMEOUT",
      delivery: "unknown",
    });
  });

  test("the parent's signal and the call's own both cancel it", async () => {
    const { [which]: ref } = await connectedPair({ receiveAndReply: () => detached(deferred().promise) });
    for (const fired of [0, 1]) {
      const controllers = [new AbortController(), new AbortController()];
      const reply = ref.ask(1, {
        parent: parentWith(Infinity, controllers[0].signal),
        signal: controllers[1].signal,
      });
      controllers[fired].abort("enough");
      expect(await failureOf(reply)).toMatchObject({ code: "ABORTED", cause: "enough" });
    }
  });
});

test("interceptors see the deadline, and a handler does not start after one has used it up", async () => {
  const seen = [];
  const ended = deferred();
  let runs = 0;
  const outgoing = (call, next) => {
    seen.push(call.remainingMs);
    return next();
  };
  const incoming = (call, next) => {
    seen.push(call.remainingMs);
    blockFor(call.remainingMs + 2);
    return next().finally(ended.resolve);
  };
  const { ref } = await connectedPair(
    { receiveAndReply: () => runs++ },
    { client: { interceptors: [{ outgoing }] }, server: { interceptors: [{ incoming }] } },
  );
  expect((await failureOf(ref.ask(1, { parent: parentWith(300) }))).code).toBe("TIMEOUT");
  await ended.promise;
  expect({ seen, runs }).toEqual({ seen: [within(0, 300), within(0, Math.ceil(seen[0]))], runs: 0 });
});

test("the Spark dialect carries no deadline", async () => {
  const { ref } = await connectedPair(remaining, { client: { dialect: "spark" } });
  expect(await ref.ask(1, { timeoutMs: 50_000 })).toBe(Infinity);
});

test("a deadline crosses three processes, and all three stop when it passes", async () => {
  const links = [];
  let address: string | undefined;
  while (links.length < 3) {
    links.unshift(startChild(new URL("./fixtures/chain-link.js", import.meta.url), address ? [address] : []));
    [address] = await links[0].messages.reach(1);
  }
  const ref = (await createEnv()).endpointRef(`spark://link@${address}`);
  await ref.ask("warm");
  expect(await failureOf(ref.ask("work", { timeoutMs: 1500 }))).toMatchObject({
    code: "TIMEOUT",
    delivery: "unknown",
  });
  const reports = await Promise.all(links.map(({ messages }) => messages.reach(3)));
  expect(reports.map(([, { startedWithMs }]) => startedWithMs)).toEqual(Array(3).fill(within(0, 1500)));
  expect(reports.map(([, , end]) => end)).toEqual([
    { stopped: "TIMEOUT", nested: "TIMEOUT" },
    { stopped: "TIMEOUT", nested: "TIMEOUT" },
    { stopped: "TIMEOUT" },
  ]);
});
