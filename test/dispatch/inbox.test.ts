import { detached } from "flintwire";
import { describe, expect, it } from "vitest";
import { DIALECTS, gatedEndpoint, inboxOf, KiB, peerOf, range, until } from "../support/endpoints.js";
import { connectedPair, createEnv, deferred, failureOf, recorder, uriOf } from "../support/envs.js";

const SPARK = { dialect: "spark" };
const OVERLOADED = {
  code: "OVERLOADED",
  delivery: "not-handled",
  message: expect.stringContaining("safe to retry"),
};

/** Resolves once all that the client has written is in the server's inboxes, and its credit is back. */
const roundTrip = (client, ref) => client.setupEndpointRef(ref.uri);

describe("credit", () => {
  it("slows several senders, drops nothing, and keeps each one's order", async () => {
    const server = await createEnv({ port: 0, maxInboxMessages: 40 });
    const received = range(6).map(() => []);
    let deepest = 0;
    const { uri } = server.setupEndpoint("it", {
      async receive([sender, n]) {
        received[sender].push(n);
        deepest = Math.max(deepest, inboxOf(server).queued);
        await new Promise(setImmediate);
      },
      receiveAndReply: () => "done",
    });
    const senders = range(6).map(async (sender) => {
      const client = await createEnv();
      const ref = await client.setupEndpointRef(uri);
      let waits = 0;
      for (const n of range(1000)) {
        if (ref.send([sender, n])) continue;
        expect(peerOf(client).queued).toBe(1);
        waits++;
        await ref.drained();
      }
      await ref.ask("done?");
      return { wasSlowed: waits > 0, deadLetters: client.stats().deadLetters };
    });

    expect(await Promise.all(senders)).toEqual(Array(6).fill({ wasSlowed: true, deadLetters: 0 }));
    expect(received).toEqual(Array(6).fill(range(1000)));
    // Two windows of 10 before credit is withheld, and then one for each sender.
    expect(deepest).toBeGreaterThanOrEqual(20);
    expect(deepest).toBeLessThanOrEqual(20 + 6 * 10);
  });

  it("holds an inbox under maxInboxBytes, and makes asks wait rather than fail", async () => {
    const { endpoint, open } = gatedEndpoint();
    const { server, client, ref } = await connectedPair(endpoint, { server: { maxInboxBytes: 64 * KiB } });
    const replies = range(200).map(() => ref.ask(Buffer.alloc(4 * KiB)));
    await until(() => inboxOf(server).queuedBytes >= 32 * KiB);
    await roundTrip(client, ref);
    expect(inboxOf(server).queuedBytes).toBeLessThanOrEqual(64 * KiB);
    expect(peerOf(client).queued).toBeGreaterThan(180);
    open();
    expect(await Promise.all(replies)).toHaveLength(200);
  });

  it("lets through a message that is larger than the whole inbox", async () => {
    const { ref } = await connectedPair(
      { receiveAndReply: async (bytes) => bytes.length },
      { server: { maxInboxBytes: KiB } },
    );
    const sizes = await Promise.all(range(5).map(() => ref.ask(Buffer.alloc(100 * KiB))));
    expect(sizes).toEqual(Array(5).fill(100 * KiB));
  });

  it("keeps coming while another sender keeps the inbox crowded", async () => {
    let laps = 1_000_000;
    const received = recorder();
    const { server, local, ref } = await connectedPair(
      {
        receive(message) {
          if (message !== "flood") received.push(message);
          else if (--laps > 0) local.send(message);
        },
      },
      { server: { maxInboxMessages: 40 } },
    );
    for (const _ of range(60)) local.send("flood");
    for (const n of range(50)) ref.send(n);

    expect(await received.reach(50)).toEqual(range(50));
    expect(inboxOf(server).queued).toBeGreaterThanOrEqual(60);
    laps = 0;
  });
});

describe.each(DIALECTS)("a full inbox, in the %s dialect,", (_name, dialect) => {
  it("blocks neither the reply that its handler awaits nor other endpoints", async () => {
    const flooded = deferred();
    const answers = recorder();
    const { server, client, ref } = await connectedPair(
      {
        async receive(message) {
          if (typeof message === "number") return;
          await flooded.promise;
          answers.push([await message.ask("question"), inboxOf(server).queued]);
        },
      },
      { server: { maxInboxMessages: 40 }, client: dialect },
    );
    const other = server.setupEndpoint("other", { receiveAndReply: () => "other" });
    ref.send(client.setupEndpoint("oracle", { receiveAndReply: () => "answer" }));
    for (const n of range(1000)) ref.send(n);
    await until(() => inboxOf(server).queued >= 20);

    expect(await client.endpointRef(other.uri).ask("there?")).toBe("other");
    flooded.resolve();
    const [[answer, queued]] = await answers.reach(1);
    expect(answer).toBe("answer");
    expect(queued).toBeGreaterThanOrEqual(20);
    expect(queued).toBeLessThanOrEqual(80);
  });

  it("fills once maxRunningHandlers are detached, and goes on as they end", async () => {
    const gate = deferred();
    const { server, client, ref } = await connectedPair(
      { receiveAndReply: (n) => detached(gate.promise.then(() => n)) },
      { server: { maxRunningHandlers: 5 }, client: dialect },
    );
    const replies = range(20).map((n) => ref.ask(n));
    await roundTrip(client, ref);
    expect(inboxOf(server)).toMatchObject({ running: 5, queued: 15 });
    gate.resolve();
    expect(await Promise.all(replies)).toEqual(range(20));
  });
});

describe.each([
  ["a Spark-dialect peer", "ref", "incoming"],
  ["a local caller", "local", "outgoing"],
])("without credit, %s", (_name, route, direction) => {
  async function busyEndpoint(limits) {
    const gated = gatedEndpoint();
    const letters = recorder();
    const server = { ...limits, onDeadLetter: letters.push };
    const pair = await connectedPair(gated.endpoint, { server, client: SPARK });
    pair.local.send("running");
    await gated.seen.reach(1);
    return { ...gated, letters, server: pair.server, ref: pair[route] };
  }

  it("has asks refused past maxInboxMessages, as safe to retry", async () => {
    const { ref, seen, open } = await busyEndpoint({ maxInboxMessages: 10 });
    const accepted = range(10).map((n) => ref.ask(n));
    expect(await failureOf(ref.ask("refused"))).toMatchObject(OVERLOADED);
    open();
    expect(await Promise.all(accepted)).toEqual(range(10));
    expect(await ref.ask("retried")).toBe("retried");
    expect(seen.items).not.toContain("refused");
  });

  it("has sends made dead letters past twice that", async () => {
    const { server, ref, seen, open, letters } = await busyEndpoint({ maxInboxMessages: 10 });
    for (const n of range(25)) ref.send(n);
    expect(await letters.reach(5)).toMatchObject(
      [20, 21, 22, 23, 24].map((message) => ({ direction, message, error: OVERLOADED })),
    );
    expect(server.stats().deadLetters).toBe(5);
    open();
    expect(await seen.reach(21)).toEqual(["running", ...range(20)]);
  });
});

it("a Spark-dialect peer is held to maxInboxBytes", async () => {
  const { endpoint } = gatedEndpoint();
  const { server, client, ref } = await connectedPair(endpoint, {
    server: { maxInboxBytes: 10 * KiB },
    client: SPARK,
  });
  for (const _ of range(100)) ref.send(Buffer.alloc(KiB));
  expect(await failureOf(ref.ask("refused"))).toMatchObject(OVERLOADED);
  await roundTrip(client, ref);
  expect(inboxOf(server).queued).toBe(20);
  expect(server.stats().deadLetters).toBe(79);
});

it("a local sender that heeds send's result never overflows an inbox", async () => {
  const env = await createEnv({ maxInboxMessages: 8 });
  const received = recorder();
  const ref = env.setupEndpoint("it", {
    receive: (n) => new Promise(setImmediate).then(() => received.push(n)),
  });
  for (const n of range(500)) if (!ref.send(n)) await ref.drained();
  expect(await received.reach(500)).toEqual(range(500));
});

it("a native send that is refused comes back to its sender as a dead letter", async () => {
  const letters = recorder();
  const { server, client } = await connectedPair({}, { client: { onDeadLetter: letters.push } });
  client.endpointRef(uriOf("missing", server.address)).send({ n: 1 });
  expect(await letters.reach(1)).toMatchObject([
    {
      endpoint: "missing",
      message: { n: 1 },
      error: { code: "ENDPOINT_NOT_FOUND", delivery: "not-handled" },
    },
  ]);
});
