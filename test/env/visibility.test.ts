import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { setTimeout as sleep } from "node:timers/promises";
import pino from "pino";
import { expect, onTestFinished, test } from "vitest";
import { connectedPair, createEnv, deferred, failureOf, recorder, uriOf } from "../support/envs.js";

function listenTo(name, env) {
  const events = recorder();
  const listener = (event) => event.env === env && events.push(event);
  subscribe(name, listener);
  onTestFinished(() => void unsubscribe(name, listener));
  return events;
}

test("stats count what is queued, running, handled and failed", async () => {
  const gate = deferred();
  const { server, client, ref } = await connectedPair({
    receiveAndReply: { wait: () => gate.promise, fail: () => Promise.reject(new Error("no")) },
  });
  const asks = [ref.ask({ type: "wait" }), ref.ask({ type: "wait" }), failureOf(ref.ask({ type: "fail" }))];
  // The lookup travels behind the asks, so they have arrived when it is answered.
  await client.setupEndpointRef(ref.uri);
  const [busy] = server.stats().endpoints;
  expect(busy).toMatchObject({ name: "it", queued: 2, running: 1, handled: 0, failed: 0 });
  expect(busy.queuedBytes).toBeGreaterThan(0);
  expect(client.stats().peers).toMatchObject([
    {
      id: ref.peer.id,
      address: `127.0.0.1:${server.address.port}`,
      dialect: "native",
      pendingAsks: 3,
      queued: 0,
    },
  ]);
  gate.resolve();
  await Promise.all(asks);
  const [done] = server.stats().endpoints;
  expect(done).toMatchObject({ queued: 0, queuedBytes: 0, running: 0, handled: 2, failed: 1 });
  expect(Math.min(done.waitMs, done.runMs)).toBeGreaterThan(0);
  expect(server.stats().peers[0].bytesRead).toBe(client.stats().peers[0].bytesWritten);
});

test("the stats endpoint exists only when asked for", async () => {
  const { server, client } = await connectedPair({}, { server: { serveStats: true } });
  const stats = await client.endpointRef(uriOf("flintwire-stats", server.address)).ask({ type: "stats" });
  expect(stats.endpoints.map((endpoint) => endpoint.name)).toEqual(["it"]);
  const plain = await createEnv({ port: 0 });
  const error = await failureOf(client.setupEndpointRef(uriOf("flintwire-stats", plain.address)));
  expect(error.code).toBe("ENDPOINT_NOT_FOUND");
});

test("connections, dead letters, errors and slow handlers go out on diagnostics channels", async () => {
  const server = await createEnv({ port: 0, slowHandlerMs: 5 });
  const names = ["connected", "disconnected", "dead-letter", "handler-error", "slow-handler"];
  const [connected, disconnected, letters, errors, slow] = names.map((name) =>
    listenTo(`flintwire:${name}`, server),
  );
  const thrown = new Error("boom");
  const { uri } = server.setupEndpoint("it", {
    receiveAndReply: () => sleep(20).then(() => Promise.reject(thrown)),
  });
  const client = await createEnv();
  await failureOf(client.endpointRef(uri).ask(1));
  client.endpointRef(uriOf("nobody", server.address)).send("lost");
  await client.shutdown();
  const [{ peer, dialect }] = await connected.reach(1);
  expect(dialect).toBe("native");
  expect(await errors.reach(1)).toMatchObject([{ endpoint: "it", error: thrown }]);
  expect((await slow.reach(1))[0].durationMs).toBeGreaterThan(5);
  expect(await letters.reach(1)).toMatchObject([
    { direction: "incoming", endpoint: "nobody", message: "lost" },
  ]);
  expect((await disconnected.reach(1))[0].peer).toBe(peer);
});

test("pino fits as the logger, and a peer's text cannot forge a line", async () => {
  const lines = recorder();
  const logger = pino({ level: "warn" }, { write: (line) => lines.push(JSON.parse(line)) });
  const { server, client } = await connectedPair({}, { server: { logger } });
  client.endpointRef(uriOf(encodeURIComponent("a\n\u001b[2J"), server.address)).send(1);
  const [line] = await lines.reach(1);
  expect(line).toMatchObject({ level: 40, code: "ENDPOINT_NOT_FOUND", endpoint: "a\\u000a\\u001b[2J" });
  expect(line.msg).not.toMatch(/\p{Cc}/u);
});

test("an error that nobody hears is logged with its stack, and a refused send only as a dead letter", async () => {
  const lines = recorder();
  const logger = pino({ level: "warn" }, { write: (line) => lines.push(JSON.parse(line)) });
  function faulty({ text }) {
    throw new Error(text);
  }
  const { ref } = await connectedPair({ receive: { faulty } }, { server: { logger, slowHandlerMs: 60_000 } });
  ref.send({ type: "unknown" });
  ref.send({ type: "faulty", text: "\u001b[2J" });
  const [refused, { level, stack }] = await lines.reach(2);
  expect(refused).toMatchObject({ level: 40, code: "UNSUPPORTED_MESSAGE" });
  expect([level, ...stack.slice(0, 2)]).toEqual([
    50,
    "Error: \\u001b[2J",
    expect.stringMatching(/^at .*faulty/),
  ]);
});

test("a logger that throws breaks no call", async () => {
  const broken = () => {
    throw new Error("The log is full");
  };
  const logger = { debug: broken, warn: broken, error: broken };
  const { ref } = await connectedPair(
    { receiveAndReply: (m) => m },
    { server: { logger }, client: { logger } },
  );
  expect(await ref.ask(1)).toBe(1);
});
