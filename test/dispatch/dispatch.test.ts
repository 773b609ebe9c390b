import { setTimeout as sleep } from "node:timers/promises";
import { detached } from "flintwire";
import { describe, expect, it } from "vitest";
import { MessageLoop } from "../../src/dispatch/message-loop.js";
import {
  DIALECTS,
  inboxOf,
  MiB,
  never,
  peerOf,
  range,
  rawNativeServer,
  recordingLogger,
  until,
} from "../support/endpoints.js";
import { connectedPair, createEnv, failureOf, recorder, startChild, uriOf } from "../support/envs.js";

describe.each(DIALECTS)("in the %s dialect", (_name, dialect) => {
  it.each([
    ["returns", () => {}],
    ["resolves", async () => {}],
  ])("a flood whose handler %s at once starves neither a remote ping nor a timer", async (_how, handle) => {
    const { server, ref } = await connectedPair({ receiveAndReply: () => "pong" }, { client: dialect });
    server.setupEndpoint("stuck", { receive: never }).send("for ever");
    // Each message is sent round again, so that the flood outlasts the timer on any machine.
    let laps = 50 * 100_000;
    const flooded = server.setupEndpoint("flooded", {
      receive(n) {
        if (--laps > 0) flooded.send(n);
        return handle();
      },
    });
    for (const n of range(100_000)) flooded.send(n);

    await Promise.all([ref.ask("ping"), sleep(10)]);
    const { queued } = inboxOf(server, "flooded");
    laps = 0;
    expect(queued).toBe(100_000);
  });

  it("each error reaches its asker and the inbox goes on, though onError throws too", async () => {
    const errors = recorder();
    const failures = {
      throws: () => {
        throw new Error("thrown");
      },
      rejects: () => Promise.reject(new Error("rejected")),
      nothing: () => {
        throw undefined;
      },
    };
    const endpoint = {
      receiveAndReply: (name) => failures[name]?.() ?? name,
      onError(error) {
        errors.push(error);
        throw new Error("from onError");
      },
    };
    const { ref } = await connectedPair(endpoint, { client: dialect });
    const asks = Object.keys(failures).map((name) => failureOf(ref.ask(name)));

    expect(await ref.ask("next")).toBe("next");
    expect(await Promise.all(asks)).toMatchObject(
      ["thrown", "rejected", "undefined"].map((text) => ({
        message: expect.stringContaining(text),
        delivery: "handled",
      })),
    );
    expect(errors.items).toEqual([new Error("thrown"), new Error("rejected"), undefined]);
  });

  it("a serial endpoint may await an ask to another", async () => {
    const { server, ref } = await connectedPair(
      { receiveAndReply: (n) => other.ask(n) },
      { client: dialect },
    );
    const other = server.setupEndpoint("other", { receiveAndReply: (n) => n + 1 });
    expect(await ref.ask(1)).toBe(2);
  });

  describe("an ask to context.self", () => {
    const asksItself = (wrap, extras) => {
      const inner = [];
      const receiveAndReply = (message, { self }) =>
        message === "outer"
          ? wrap((timeoutMs = Infinity) => self.ask("inner", { timeoutMs }))
          : inner.push(message);
      return { inner, endpoint: { receiveAndReply, ...extras } };
    };

    it.each([
      ["as it is", (ask) => ask()],
      ["through then and finally", (ask) => ask().then(String).finally(Date)],
    ])("fails at once, and is never run, if a serial handler returns it %s", async (_how, wrap) => {
      const { endpoint, inner } = asksItself(wrap);
      const { ref } = await connectedPair(endpoint, { client: dialect });
      expect((await failureOf(ref.ask("outer"))).message).toContain("detached");
      await ref.ask("later");
      expect(inner).toEqual(["later"]);
    });

    it("that is awaited ends at its timeout, which names the cause, as does a warning", async () => {
      const { endpoint, inner } = asksItself((ask) => sleep(1).then(() => ask(50)));
      const { warnings, logger } = recordingLogger();
      const { ref } = await connectedPair(endpoint, { client: dialect, server: { logger } });
      expect((await failureOf(ref.ask("outer"))).message).toMatch(/within 50 ms.*deadlock.*detached/);
      expect(await warnings.reach(1)).toEqual([expect.stringContaining("deadlock")]);
      await ref.ask("later");
      expect(inner).toEqual(["later"]);
    });

    it.each([
      ["under detached", (ask) => detached(ask()), {}],
      ["with concurrency", (ask) => ask(), { concurrency: 2 }],
    ])("works %s", async (_how, wrap, extras) => {
      const { ref } = await connectedPair(asksItself(wrap, extras).endpoint, { client: dialect });
      expect(await ref.ask("outer")).toBe(1);
    });
  });

  it("a cycle across processes ends at the timeout, and both endpoints recover", async () => {
    const { messages } = startChild(new URL("../support/server.js", import.meta.url));
    const [address] = await messages.reach(1);
    const env = await createEnv({ port: 0, ...dialect });
    const far = await env.setupEndpointRef(uriOf("caller", address));
    const near = env.setupEndpoint("near", {
      receiveAndReply: (message) => (message === "ping" ? "pong" : far.ask(near.uri)),
    });

    expect((await failureOf(near.ask("start"))).message).toContain("within 300 ms");
    expect(await Promise.all([near.ask("ping"), far.ask("ping")])).toEqual(["pong", "pong"]);
  });
});

it("the handler that asks itself gets DEADLOCK, which is safe to retry", async () => {
  const env = await createEnv();
  const ref = env.setupEndpoint("it", { receiveAndReply: (_, { self }) => failureOf(self.ask("inner")) });
  expect(await ref.ask("outer")).toMatchObject({ code: "DEADLOCK", delivery: "not-handled" });
});

it.each([
  ["is not awaited", (self) => [self.ask("inner")]],
  ["loses a race", (self) => [self.ask("inner"), Promise.resolve()]],
  ["is made by whoever was handed the ref", (self, other) => [other.ask({ deep: { down: { in: self } } })]],
])("an ask to context.self that %s is no deadlock", async (_how, start) => {
  const env = await createEnv();
  const other = env.setupEndpoint("other", { receiveAndReply: ({ deep }) => deep.down.in.ask("inner") });
  let waits = [];
  const ref = env.setupEndpoint("it", {
    async receiveAndReply(message, { self }) {
      if (message === "inner") return "answered";
      waits = start(self, other);
      await Promise.race([...waits, until(() => inboxOf(env).queued > 0).then(() => sleep(5))]);
    },
  });
  await ref.ask("outer");
  expect(await waits[0]).toBe("answered");
});

it("ready endpoints take one message each in turn", async () => {
  const env = await createEnv();
  const order = recorder();
  for (const name of ["a", "b"]) {
    const ref = env.setupEndpoint(name, { receive: () => order.push(name) });
    for (const n of range(3)) ref.send(n);
  }
  expect((await order.reach(6)).join("")).toBe("ababab");
});

it("handlers that keep up with their sockets still yield after 4 ms", () => {
  const loop = new MessageLoop();
  let now = 1000;
  while (loop.admitsArrival(now) && now < 2000) now += 0.003;
  expect(now).toBeCloseTo(1004, 1);
});

it("a loop of sends stops at 2,048 that are unconfirmed, where asks go on", async () => {
  const server = await rawNativeServer({ share: { messages: 16_384, bytes: 4 * MiB } });
  const env = await createEnv();
  const [sink, asked] = ["sink", "asked"].map((name) => env.endpointRef(uriOf(name, server)));
  for (const n of range(5000)) {
    sink.send(n);
    asked.ask(n).catch(() => {});
  }
  const [{ frames }] = await server.links.reach(1);
  await frames.reach(1 + 2048 + 5000);
  expect(peerOf(env).queued).toBe(5000 - 2048);
  await env.shutdown({ timeoutMs: 1 });
});
