import { once } from "node:events";
import { text } from "node:stream/consumers";
import { detached } from "flintwire";
import { describe, expect, it } from "vitest";
import {
  DIALECTS,
  gatedEndpoint,
  inboxOf,
  KiB,
  MiB,
  never,
  peerOf,
  range,
  until,
} from "../support/endpoints.js";
import {
  connectedPair,
  createEnv,
  failureOf,
  proxyTo,
  recorder,
  startChild,
  uriOf,
} from "../support/envs.js";

const CLEAN = { timedOut: false, unfinishedHandlers: 0, droppedMessages: 0, abandonedKeys: 0 };
const AMPLE = { timeoutMs: 50_000 };

describe.each(DIALECTS)("a shutdown under load, in the %s dialect,", (_name, dialect) => {
  it("answers the asks in hand, detached ones too, and turns new ones away", async () => {
    const { endpoint, open } = gatedEndpoint();
    const { server, client, ref } = await connectedPair(endpoint, { client: dialect });
    const { uri } = server.setupEndpoint("detaching", {
      receiveAndReply: (n) => detached(endpoint.receiveAndReply(n)),
    });
    const replies = [client.endpointRef(uri).ask(-1), ...range(500).map((n) => ref.ask(n))];
    await until(() => inboxOf(server).queued === 499);

    const report = server.shutdown(AMPLE);
    expect(await failureOf(ref.ask("late"))).toMatchObject({ code: "ENV_STOPPED", delivery: "not-handled" });
    open();
    expect(await Promise.all(replies)).toEqual([-1, ...range(500)]);
    expect(await report).toEqual(CLEAN);
  });

  it("flushes queued sends to a slow endpoint", async () => {
    const received = recorder();
    const { client, ref } = await connectedPair(
      { receive: async (bytes) => received.push(Buffer.from(bytes).readUInt16BE()) },
      { client: dialect },
    );
    for (const n of range(20_000)) {
      const bytes = Buffer.alloc(KiB);
      bytes.writeUInt16BE(n);
      ref.send(bytes);
    }
    expect(peerOf(client).queued).toBeGreaterThan(0);
    expect(await client.shutdown(AMPLE)).toEqual(CLEAN);
    expect(await received.reach(20_000)).toEqual(range(20_000));
    expect(client.stats().deadLetters).toBe(0);
  });

  it("signals stuck handlers at the deadline, tells each asker, and reports what was left", async () => {
    const signals = [];
    const letters = recorder();
    const receiveAndReply = (_message, { signal }) => signals.push(signal) && never();
    const { server, ref } = await connectedPair(
      { receiveAndReply, receive() {} },
      { server: { onDeadLetter: letters.push }, client: dialect },
    );
    const failures = ["running", "queued"].map((message) => failureOf(ref.ask(message)));
    ref.send("queued too");
    await until(() => inboxOf(server).queued === 2);

    const report = await server.shutdown({ timeoutMs: 50 });
    expect(report).toEqual({ timedOut: true, unfinishedHandlers: 1, droppedMessages: 2, abandonedKeys: 0 });
    expect(signals.map((signal) => signal.reason.code)).toEqual(["ENV_STOPPED"]);
    expect(letters.items).toMatchObject([{ direction: "incoming", message: "queued too" }]);
    expect(await Promise.all(failures)).toMatchObject([
      { code: "ENV_STOPPED", delivery: "unknown" },
      { code: "ENV_STOPPED", delivery: "not-handled" },
    ]);
  });

  it("reports each send that a stalled peer left in the outbox", async () => {
    const server = await createEnv({ port: 0 });
    server.setupEndpoint("it", {});
    const proxy = await proxyTo(server.address);
    const letters = recorder();
    const client = await createEnv({ ...dialect, onDeadLetter: letters.push });
    const ref = await client.setupEndpointRef(uriOf("it", proxy));
    proxy.stall();
    for (const _ of range(500)) ref.send(Buffer.alloc(64 * KiB));

    const { timedOut, droppedMessages } = await client.shutdown({ timeoutMs: 100 });
    const count = (delivery) => letters.items.filter(({ error }) => error.delivery === delivery).length;
    expect(timedOut).toBe(true);
    expect(droppedMessages).toBeGreaterThan(0);
    expect(count("not-handled")).toBe(droppedMessages);
    // Only the native dialect confirms sends, and so knows which written ones are in doubt.
    expect(count("unknown")).toBe(dialect.dialect ? 0 : 500 - droppedMessages);
  });

  it("lets the process exit", async () => {
    const { local } = await connectedPair({ receive: never });
    const { child } = startChild(
      new URL("fixtures/loaded-shutdown.js", import.meta.url),
      [dialect.dialect ?? "auto", local.uri],
      { stdio: ["ignore", "pipe", "inherit", "ipc"] },
    );
    const [output, [exitCode]] = await Promise.all([text(child.stdout), once(child, "exit")]);
    expect(exitCode).toBe(0);
    expect(JSON.parse(output)).toMatchObject({ timedOut: true, unfinishedHandlers: 1, ask: "ENV_STOPPED" });
  });
});

it.each([
  ["a ref", (client, proxy) => client.endpointRef(uriOf("it", proxy))],
  ["a group", (client, proxy) => client.groupRef("it", [`127.0.0.1:${proxy.port}`])],
])("a shutdown counts once each message to %s that it had begun to write", async (_, refTo) => {
  const server = await createEnv({ port: 0 });
  server.setupEndpoint("it", { receiveAndReply() {} });
  const proxy = await proxyTo(server.address);
  const letters = recorder();
  const client = await createEnv({ onDeadLetter: letters.push });
  const ref = refTo(client, proxy);
  await ref.ask("connect");
  proxy.stall();
  // The first has its credit and goes in fragments, of which the link takes only a few.
  for (const size of [3 * MiB, KiB]) ref.send(Buffer.alloc(size));

  expect(await client.shutdown({ timeoutMs: 100 })).toMatchObject({ timedOut: true, droppedMessages: 2 });
  expect(letters.items.map(({ error }) => error.delivery)).toEqual(["not-handled", "not-handled"]);
});
