import { detached, RpcError } from "flintwire";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createEnv, deferred, failureOf, recorder, uriOf } from "../support/envs.js";

const OPEN = { check: () => undefined };
const never = () => new Promise(() => {});
const eventually = (check) => vi.waitFor(check, { timeout: 40_000, interval: 10 });

/** A server with the family "room", and a client. `at(key)` is the client's ref. */
async function rooms(create, options = {}, envOptions = {}) {
  const [warnings, letters] = [recorder(), recorder()];
  const log = (_fields, text) => warnings.push(text);
  const logger = { debug() {}, error: log, warn: log };
  const server = await createEnv({ port: 0, logger, slowHandlerMs: Infinity, ...envOptions });
  const client = await createEnv({ onDeadLetter: letters.push });
  const all = { create, fenceFor: () => OPEN, idleMs: Infinity, maxEndpoints: Infinity, ...options };
  const family = server.extend().setupFamily("room", all);
  const at = (key) => client.endpointRef(uriOf(encodeURIComponent(`#room#${key}`), server.address));
  return { server, client, family, at, warnings, letters, queued: () => server.stats().endpoints[0].queued };
}

describe("one endpoint of a key at a time", () => {
  test.each(["handler", "hook"])("a successor waits for the detached work of a %s", async (where) => {
    const [log, work] = [recorder(), deferred()];
    const detach = () => detached(work.promise.then(() => log.push("done")));
    const { at, queued } = await rooms(() => ({
      onStart: () => log.push("start") ?? (where === "hook" && log.items.length === 1 && detach()),
      onStop: () => log.push("stop"),
      receive: { detach, stop: (_, { stop }) => stop() },
      receiveAndReply() {},
    }));
    if (where === "handler") at("a").send({ type: "detach" });
    at("a").send({ type: "stop" });
    await log.reach(2);
    const next = at("a").ask(0);
    await eventually(() => expect(queued()).toBe(1));
    work.resolve();
    await next;
    expect(log.items.slice(0, 4)).toEqual(["start", "stop", "done", "start"]);
  });

  test("detached work that asks context.self after the stop fails, and does not wait for itself", async () => {
    const { at } = await rooms(() => ({
      receiveAndReply: (_message, { self, stop }) => stop() ?? detached(failureOf(self.ask(0))),
    }));
    expect(await at("a").ask(0)).toMatchObject({ code: "ENDPOINT_NOT_FOUND" });
  });

  test("a stream sends no item once its key's fence is lost", async () => {
    let lost: RpcError | undefined;
    async function* receiveAndReply() {
      yield "owned";
      lost = new RpcError("NOT_OWNER", "Lost");
      yield "stale";
    }
    const { at } = await rooms(() => ({ receiveAndReply }), { fenceFor: () => ({ check: () => lost }) });
    const items = [];
    const read = async () => {
      for await (const item of await at("a").ask(0)) items.push(item);
    };
    expect([(await failureOf(read())).code, items]).toEqual(["NOT_OWNER", ["owned"]]);
  });

  test("a live key is not evicted for one that is refused or undecided", async () => {
    const stopped = [];
    const fences = {
      mine: () => OPEN,
      undecided: never,
      foreign() {
        throw new RpcError("NOT_OWNER", "Elsewhere");
      },
    };
    const create = (key) => ({ receive() {}, receiveAndReply() {}, onStop: () => stopped.push(key) });
    const { at, family } = await rooms(create, { maxEndpoints: 1, fenceFor: (key) => fences[key]() });
    await at("mine").ask(0);
    at("undecided").send(0);
    expect((await failureOf(at("foreign").ask(0))).code).toBe("NOT_OWNER");
    await at("mine").ask(0);
    expect([stopped, family.size]).toEqual([[], 1]);
  });

  test("a lost key refuses all that waits, in order, while its handler is still stuck", async () => {
    let lost: RpcError | undefined;
    const fenceFor = () => {
      if (lost) throw lost;
      return { check: () => lost };
    };
    const { at, letters, queued } = await rooms(() => ({ receive: never }), { fenceFor });
    for (const n of [0, 1, 2, 3]) at("a").send(n);
    await eventually(() => expect(queued()).toBe(3));
    lost = new RpcError("NOT_OWNER", "Lost");
    at("a").send(4);
    const error = { code: "NOT_OWNER", delivery: "not-handled" };
    expect(await letters.reach(4)).toMatchObject([1, 2, 3, 4].map((message) => ({ message, error })));
  });
});

describe("hookTimeoutMs", () => {
  test.each(["create", "onStart"])("fails a %s that never ends, and the key comes back", async (hook) => {
    const signals = [];
    let tries = 0;
    const hangOnce = (name) => name === hook && tries++ === 0 && never();
    const create = async () => {
      await hangOnce("create");
      return {
        onStart: ({ signal }) => signals.push(signal) && hangOnce("onStart"),
        receiveAndReply: () => "ok",
      };
    };
    const { at, warnings } = await rooms(create, { hookTimeoutMs: 50 });
    expect(await failureOf(at("a").ask(0))).toMatchObject({ code: "START_FAILED", delivery: "not-handled" });
    expect(await at("a").ask(0)).toBe("ok");
    expect(warnings.items).toEqual([
      `Endpoint "#room#a" is abandoned: its ${hook} did not end within hookTimeoutMs (50)`,
    ]);
    expect(signals.map(({ aborted }) => aborted)).toEqual(hook === "create" ? [false] : [true, false]);
  });

  test.each(["onStop", "detached work", "handler"])(
    "abandons the %s of a stop, and the key comes back",
    async (step) => {
      const [stuck, begun, log] = [deferred(), deferred(), []];
      let made = 0;
      const create = () => {
        const id = ++made;
        return {
          onStop: () => log.push(`stop ${id}`) && step === "onStop" && stuck.promise,
          receive(_message, { stop, signal }) {
            stop();
            begun.resolve(signal);
            return { handler: stuck.promise, "detached work": detached(stuck.promise) }[step];
          },
          receiveAndReply: () => id,
        };
      };
      const { at, warnings } = await rooms(create, { hookTimeoutMs: 50 });
      at("a").send(0);
      const signal = await begun.promise;
      expect(await at("a").ask(0)).toBe(2);
      expect(warnings.items[0]).toContain(`"#room#a" is abandoned: its ${step} did not end`);
      expect(signal.aborted).toBe(step !== "onStop");
      // An onStop that began now could overwrite what the successor has saved.
      stuck.resolve();
      expect(await at("a").ask(0)).toBe(2);
      expect(log).toEqual(step === "handler" ? [] : ["stop 1"]);
    },
  );
});

describe("the keys of a family share one budget", () => {
  const LIMITS = { maxInboxMessages: 4000 };

  /** Sends to each of `refs` in turn, as far as `drained` lets it, and resolves when it has waited for a while. */
  async function flood(refs, most, message?: unknown) {
    for (let sent = 0; sent < most; ) {
      const ref = refs[sent++ % refs.length];
      if (ref.send(message ?? sent)) continue;
      if (await ref.drained({ timeoutMs: 1500 }).catch(({ code }) => code)) return sent;
    }
    return most;
  }

  test.each([1, 8, 200])(
    "a sender that obeys drained() is held back by %i stuck keys, and a quiet key answers",
    async (keys) => {
      const gate = deferred();
      const seen = new Map();
      const create = (key) => ({
        receive: (n) => gate.promise.then(() => seen.set(key, [...(seen.get(key) ?? []), n])),
        receiveAndReply: () => "quiet",
      });
      const { at, letters } = await rooms(create, {}, LIMITS);
      await at("quiet").ask(0);
      const sent = await flood(
        Array.from({ length: keys }, (_, n) => at(`k${n}`)),
        40_000,
      );
      expect(sent).toBeLessThan(LIMITS.maxInboxMessages);
      for (let n = 0; n < 20; n++) expect(await at("quiet").ask(0)).toBe("quiet");
      gate.resolve();
      await eventually(() => expect([...seen.values()].flat()).toHaveLength(sent));
      for (const numbers of seen.values()) expect(numbers).toEqual(numbers.toSorted((a, b) => a - b));
      expect(letters.items).toEqual([]);
    },
  );

  const MiB = 2 ** 20;
  const many = (at, count) => Array.from({ length: count }, (_, n) => at(`k${n}`));

  test.each(["new", "live"])("large sends to many %s keys count while their handlers run", async (kind) => {
    const gate = deferred();
    let handled = 0;
    const create = () => ({
      receive: (message) => message && gate.promise.then(() => handled++),
      receiveAndReply: () => "quiet",
    });
    const { at, letters } = await rooms(create, {}, { maxInboxBytes: 2 * MiB });
    const refs = many(at, 400);
    await Promise.all((kind === "live" ? refs : [at("quiet")]).map((ref) => ref.ask(0)));
    const sent = await flood(refs, 400, Buffer.alloc(MiB / 32));
    expect(sent / 32).toBeLessThan(2.5);
    // The stuck keys have filled the window, and other kinds of call still pass.
    at("quiet").send(0);
    for (const size of [0, MiB / 32]) expect(await at("quiet").ask(Buffer.alloc(size))).toBe("quiet");
    gate.resolve();
    await eventually(() => expect(handled).toBe(sent));
    expect(letters.items).toEqual([]);
  });

  test.each([
    ["ask", (ref, message) => ref.ask(message)],
    ["send", (ref, message) => ref.send(message) || ref.drained()],
  ])("handlers that pass a flood on to other keys by %s all finish", async (_kind, pass) => {
    const [done, full] = [recorder(), deferred()];
    const note = ({ length }) => length && done.push(length);
    const create = (key) => ({
      async receive(message) {
        if (key.startsWith("next")) return note(message);
        await full.promise;
        await pass(at(`next-${key}`), message);
      },
      receiveAndReply: note,
    });
    const { at } = await rooms(create, {}, { maxInboxBytes: 2 * MiB });
    await at("warm").ask("");
    const sent = await flood(many(at, 400), 400, Buffer.alloc(MiB / 32));
    full.resolve();
    await done.reach(sent);
    expect(new Set(done.items)).toEqual(new Set([MiB / 32]));
  });

  test("one huge message at a stuck key holds up no other key", async () => {
    const got = recorder();
    const create = (key) => ({ receive: () => got.push(key) ?? never(), receiveAndReply() {} });
    const { at, queued } = await rooms(create, {}, { maxInboxBytes: MiB });
    await at("stuck").ask(0);
    at("stuck").send(0);
    at("stuck").send(Buffer.alloc(4 * MiB));
    await eventually(() => expect(queued()).toBe(1));
    at("quiet").send(Buffer.alloc(2048));
    await got.reach(2);
    expect(got.items).toEqual(["stuck", "quiet"]);
  });

  test("a handler that is abandoned gives its part of the budget back", async () => {
    const got = recorder();
    const create = (key) => ({
      receive: (_message, { stop }) => got.push(key) ?? stop() ?? never(),
      receiveAndReply() {},
    });
    const { at } = await rooms(create, { hookTimeoutMs: 50 }, { maxInboxBytes: MiB });
    await at("warm").ask(0);
    for (const ref of many(at, 100)) ref.send(Buffer.alloc(MiB / 32));
    await got.reach(100);
    expect(new Set(got.items).size).toBe(100);
  });

  test("more keys than the window holds take turns, with small and large messages", async () => {
    const { at } = await rooms(
      () => ({ receiveAndReply: async ({ length }) => length }),
      {},
      { maxInboxMessages: 100, maxInboxBytes: 100_000 },
    );
    const sizes = Array.from({ length: 3000 }, (_, n) => (n % 100 === 7 ? 30_000 : n % 500));
    await at("warm").ask("");
    expect(await Promise.all(sizes.map((size, n) => at(`k${n % 1000}`).ask(Buffer.alloc(size))))).toEqual(
      sizes,
    );
  });

  test("a sender without credit is refused at the limit, except by a key that has nothing waiting", async () => {
    const self = recorder();
    const create = () => ({
      onStart: (context) => self.push(context.self),
      receive: never,
      receiveAndReply: () => "ok",
    });
    const { at, server, queued } = await rooms(create, {}, { maxInboxMessages: 50 });
    for (const key of ["a", "b", "c", "quiet"]) await at(key).ask(0);
    const [a, b, c, quiet] = self.items;
    for (let n = 0; n < 45; n++) for (const ref of [a, b, c]) ref.send(n);
    expect([queued(), server.stats().deadLetters]).toEqual([100, 35]);
    await eventually(() => expect(queued()).toBe(97));
    expect((await failureOf(a.ask(0))).code).toBe("OVERLOADED");
    expect(await quiet.ask(0)).toBe("ok");
  });
});

describe("a shutdown", () => {
  test("counts the keys whose onStop it could not wait for", async () => {
    const { at, server } = await rooms((key) => ({
      receiveAndReply() {},
      onStop: () => key !== "quick" && never(),
    }));
    for (const key of ["quick", "slow", "slower"]) await at(key).ask(0);
    expect(await server.shutdown({ timeoutMs: 400 })).toMatchObject({ timedOut: true, abandonedKeys: 2 });
  });

  test("leaves no timer of a family behind", async () => {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
    onTestFinished(() => void vi.useRealTimers());
    const env = await createEnv();
    const before = vi.getTimerCount();
    env
      .extend()
      .setupFamily("room", { create: () => ({}), fenceFor: () => OPEN, idleMs: 1000, maxEndpoints: 1 });
    expect(vi.getTimerCount()).toBe(before + 1);
    await env.shutdown();
    expect(vi.getTimerCount()).toBe(0);
  });
});

test("without a logger, the first abandoned key of a family is a warning of the process", async () => {
  const warned = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  onTestFinished(() => warned.mockRestore());
  const { at } = await rooms(never, { hookTimeoutMs: 20 }, { logger: undefined });
  for (const key of ["a", "b"]) await failureOf(at(key).ask(0));
  expect(warned.mock.calls).toEqual([
    [expect.stringContaining('"#room#a" is abandoned'), "FlintwireWarning"],
  ]);
});

test("a stuck handler is reported while it is stuck, and once", async () => {
  const stuck = deferred();
  const { at, warnings } = await rooms(
    () => ({ receiveAndReply: () => stuck.promise }),
    {},
    { slowHandlerMs: 20 },
  );
  const reply = at("a").ask(0);
  await warnings.reach(1);
  stuck.resolve();
  await reply;
  expect(warnings.items).toEqual([
    expect.stringMatching(
      /^A handler of "#room#a" is still running after \d+ ms, which is over slowHandlerMs$/,
    ),
  ]);
});
