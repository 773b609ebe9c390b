import { Readable } from "node:stream";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import {
  DIALECTS,
  disconnectsOf,
  fakeClocks,
  gatedEndpoint,
  inboxOf,
  KiB,
  MiB,
  native,
  never,
  oneWay,
  peerOf,
  range,
  rawNativePeer,
  recordingLogger,
  u32,
  until,
} from "../support/endpoints.js";
import { connectedPair, createEnv, deferred, failureOf, proxyTo, recorder, uriOf } from "../support/envs.js";

const patterned = (size) => Buffer.alloc(size, "a pattern of 23 letters");

test("large messages and replies arrive whole, and in order for each endpoint", async () => {
  const seen = [];
  const note = (bytes) => seen.push(bytes.length) && bytes;
  const { ref } = await connectedPair({ receive: note, receiveAndReply: note });
  const sizes = [9 * MiB, 1, 65 * KiB, 66 * KiB, 3 * MiB, 2, 128 * KiB];
  const replies = sizes.map((size) => {
    ref.send(patterned(size));
    return ref.ask(patterned(size));
  });
  for (const [n, size] of sizes.entries()) expect((await replies[n]).equals(patterned(size))).toBe(true);
  expect(seen).toEqual(sizes.flatMap((size) => [size, size]));
});

test.each([
  ["message", Buffer.alloc(3 * MiB), 1],
  ["reply", 1, Buffer.alloc(24 * MiB)],
])("a small ask passes another endpoint's large %s", async (_what, message, reply) => {
  const { server, client, ref } = await connectedPair({ receiveAndReply: () => reply });
  const ping = client.endpointRef(server.setupEndpoint("ping", { receiveAndReply: () => "pong" }).uri);
  const order = [];
  await Promise.all([
    ref.ask(message).then(() => order.push("large")),
    ping.ask(1).then(() => order.push("small")),
  ]);
  expect(order).toEqual(["small", "large"]);
});

test("an ask that is aborted halfway through its fragments is cancelled at the peer", async () => {
  const { endpoint, seen, open } = gatedEndpoint();
  const { server, ref } = await connectedPair(endpoint);
  ref.send("running");
  const aborter = new AbortController();
  const failure = failureOf(ref.ask(Buffer.alloc(3 * MiB), { signal: aborter.signal }));
  aborter.abort();
  ref.send("last");
  await Promise.all([failure, until(() => inboxOf(server).queued === 2)]);
  open();
  expect(await seen.reach(2)).toEqual(["running", "last"]);
});

describe("replies that fall due together, past what may wait for a peer,", () => {
  /** 64 MiB and two messages may wait. */
  async function dueTogether(count) {
    const due = deferred();
    const blob = Buffer.alloc(MiB);
    const server = await createEnv({ port: 0, maxOutboxBytes: MiB, maxMessageBytes: 2 * MiB });
    const { uri } = server.setupEndpoint("it", {
      concurrency: 1000,
      receiveAndReply: () => due.promise.then(() => blob),
    });
    void until(() => inboxOf(server).running === count).then(due.resolve);
    return { server, uri };
  }

  test.each(DIALECTS)("all reach one that reads, in the %s dialect", async (_name, dialect) => {
    const ref = (await createEnv(dialect)).endpointRef((await dueTogether(100)).uri);
    const sizes = await Promise.all(range(100).map(async () => (await ref.ask("get")).length));
    expect(sizes).toEqual(Array(100).fill(MiB));
  });

  test("fail one by one past four times that", async () => {
    const ref = (await createEnv()).endpointRef((await dueTogether(300)).uri);
    const ends = await Promise.all(
      range(300).map(() =>
        ref.ask("get").then(
          () => "ok",
          (error) => error,
        ),
      ),
    );
    expect(ends.slice(0, 4 * 68)).toEqual(Array(4 * 68).fill("ok"));
    expect(ends.at(-1)).toMatchObject({ code: "OVERLOADED", delivery: "handled" });
  });

  test("disconnect one that talks but does not read", async () => {
    const elapse = fakeClocks();
    const { server } = await dueTogether(100);
    const disconnects = disconnectsOf(server);
    const peer = await rawNativePeer(server);
    peer.socket.pause();
    peer.write(range(100).map((id) => native.ask(id, "it", "get")));
    await until(() => inboxOf(server).handled === 100);
    await keepTalking(peer, server, elapse, disconnects);
    expect(disconnects.items).toMatchObject([{ code: "OVERLOADED" }]);
  });
});

async function keepTalking(peer, server, elapse, disconnects) {
  for (let look = 0; look < 100 && disconnects.items.length === 0; look++) {
    peer.write(oneWay([5]));
    await until(() => (peerOf(server)?.bytesRead ?? Infinity) >= peer.socket.bytesWritten);
    await elapse(3000);
  }
  await disconnects.reach(1);
}

test("an inbox stays within twice its limit for many senders, and loses nothing", async () => {
  const { endpoint, seen, open } = gatedEndpoint();
  const server = await createEnv({ port: 0, maxInboxBytes: 512 * KiB });
  let deepest = 0;
  const { uri } = server.setupEndpoint("it", {
    receive(bytes) {
      deepest = Math.max(deepest, inboxOf(server).queuedBytes);
      return endpoint.receive(bytes[0]);
    },
  });
  for (const n of range(60)) {
    const client = await createEnv();
    const ref = await client.setupEndpointRef(uri);
    for (const _ of range(8)) ref.send(Buffer.alloc(32 * KiB, n));
    await client.setupEndpointRef(uri);
  }
  open();
  expect((await seen.reach(480)).toSorted((a, b) => a - b)).toEqual(range(480).map((n) => n >> 3));
  expect(deepest).toBeGreaterThan(256 * KiB);
  expect(deepest).toBeLessThanOrEqual(1024 * KiB);
});

test.each([0, 10 * KiB, 200 * KiB])(
  "a dead letter holds the message as it was sent, with %i bytes beside it",
  async (size) => {
    const server = await createEnv({ port: 0 });
    server.setupEndpoint("it", { receive() {} });
    const proxy = await proxyTo(server.address);
    const letters = recorder();
    const client = await createEnv({ onDeadLetter: letters.push });
    const ref = await client.setupEndpointRef(uriOf("it", proxy));
    proxy.stall();
    const message = { n: 1, bytes: Buffer.alloc(size, 1) };
    ref.send(message);
    message.n = 2;
    message.bytes.fill(2);
    proxy.cut();
    expect((await letters.reach(1))[0].message).toEqual({ n: 1, bytes: Buffer.alloc(size, 1) });
  },
);

test("a send with a stream waits at maxOpenStreams, and keeps its place", async () => {
  const mayRead = deferred();
  const seen = recorder();
  const receive = async (message) => {
    await mayRead.promise;
    for await (const n of message) seen.push(n);
  };
  const limits = { maxOpenStreams: 2 };
  const { client, ref } = await connectedPair({ receive }, { server: limits, client: limits });
  expect(range(5).map((n) => ref.send(Readable.from([n])))).toEqual([true, true, false, false, false]);
  ref.send([5]);
  mayRead.resolve();
  await ref.drained();
  expect(await seen.reach(6)).toEqual(range(6));
  expect(client.stats().deadLetters).toBe(0);
  expect(() => ref.send(range(3).map((n) => Readable.from([n])))).toThrow("maxOpenStreams");
});

test("a large send that is refused comes back whole, and a small ask passes it", async () => {
  const order = recorder();
  const onDeadLetter = ({ message }) => order.push(message.length);
  const { server, client, ref } = await connectedPair(
    { receiveAndReply: () => "pong" },
    { server: { onDeadLetter: () => ref.ask(1).then(order.push) }, client: { onDeadLetter } },
  );
  client.endpointRef(uriOf("missing", server.address)).send(Buffer.alloc(40 * MiB));
  expect(await order.reach(2)).toEqual(["pong", 40 * MiB]);
});

test("a wait for room ends at its timeout or its signal", async () => {
  const { ref } = await connectedPair({ receive: never }, { server: { maxInboxMessages: 8 } });
  for (const n of range(100)) ref.send(n);
  expect(await failureOf(ref.drained({ timeoutMs: 20 }))).toMatchObject({ code: "TIMEOUT" });
  const aborter = new AbortController();
  const failure = failureOf(ref.drained({ signal: aborter.signal }));
  aborter.abort("enough");
  expect(await failure).toMatchObject({ code: "ABORTED", cause: "enough" });
});

test.each(["one env", "two envs"])(
  "endpoints in %s that wait for each other's room are both named",
  async (where) => {
    const { warnings, logger } = recordingLogger();
    const left = await createEnv({ port: 0, maxInboxMessages: 100, logger });
    const right = where === "one env" ? left : await createEnv({ port: 0, maxInboxMessages: 100 });
    const start = deferred();
    const flooding = (other) => ({
      async receive(_message, { env }) {
        await start.promise;
        const ref = env.endpointRef(other());
        for (const n of range(150)) ref.send(n);
        await ref.drained();
      },
    });
    const a = left.setupEndpoint(
      "a",
      flooding(() => b.uri),
    );
    const b = right.setupEndpoint(
      "b",
      flooding(() => a.uri),
    );
    await Promise.all([left.setupEndpointRef(b.uri), right.setupEndpointRef(a.uri)]);
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    a.send("go");
    b.send("go");
    start.resolve();
    const about = () => warnings.items.find((text) => text.includes(b.uri));
    await until(() => vi.advanceTimersByTime(500) && about());
    expect(about()).toContain('"a" here has a full inbox');
  },
);

test("asks with many different timeouts leave nothing behind", async () => {
  const env = await createEnv();
  const ref = env.setupEndpoint("it", { receiveAndReply: (n) => n });
  const heap = () => {
    gc();
    return process.memoryUsage().heapUsed;
  };
  await ref.ask(0);
  const before = heap();
  for (let n = 0; n < 50_000; n += 100) {
    await Promise.all(range(100).map((i) => ref.ask(i, { timeoutMs: 60_000 + (n + i) * 1000 })));
  }
  // Each length of timer that Node remembered would take about 150 bytes.
  expect(heap() - before).toBeLessThan(2 * MiB);
});

describe("a peer is disconnected, and no other, for", () => {
  const SMALL_SHARE = { share: { messages: 16, bytes: KiB } };
  const NAME = [0, 2, ...Buffer.from("it")];
  const load = (messages, bytes) => [...u32(messages), ...u32(bytes)];
  const fragment = ({ id = 1, size = 512 * KiB, start = 0, length = 64 * KiB, type = 9, fill = 0 }) =>
    oneWay(
      Buffer.concat([Buffer.of(10, type), ...[0, 0, id, size, start].map(u32), Buffer.alloc(length, fill)]),
    );
  const borrow = oneWay([13, ...NAME, ...load(0, 2 ** 31), ...load(0, 0)]);

  async function offend(records, options) {
    const server = { maxMessageBytes: MiB, maxInboxBytes: MiB, ...options };
    const pair = await connectedPair({ receiveAndReply: (message) => message }, { server });
    const disconnects = disconnectsOf(pair.server);
    const peer = await rawNativePeer(pair.server, SMALL_SHARE);
    peer.write(records);
    return { ...pair, disconnects, peer };
  }

  test.each([
    ["a fragment of more than maxMessageBytes", [fragment({ size: 2 ** 31 })], "LIMIT_EXCEEDED"],
    ["fragments that add up past it", [1, 2, 3].map((id) => fragment({ id })), "LIMIT_EXCEEDED"],
    ["fragments that overlap", [fragment({}), fragment({})], "PROTOCOL_ERROR"],
    ["a gap between fragments", [fragment({}), fragment({ start: 128 * KiB })], "PROTOCOL_ERROR"],
    [
      "a fragment that changes the size",
      [fragment({}), fragment({ start: 64 * KiB, size: MiB })],
      "PROTOCOL_ERROR",
    ],
    ["an empty fragment", [fragment({}), fragment({ start: 64 * KiB, length: 0 })], "PROTOCOL_ERROR"],
    [
      "a fragment past the end",
      [0, 64 * KiB].map((start) => fragment({ start, size: 100 * KiB })),
      "PROTOCOL_ERROR",
    ],
    ["a fragment of another kind of frame", [fragment({ type: 7 })], "PROTOCOL_ERROR"],
    [
      "fragments in fragments",
      [0, 64 * KiB].map((start) => fragment({ start, size: 128 * KiB, fill: 10 })),
      "PROTOCOL_ERROR",
    ],
    ["a receipt for no mark", [oneWay([12])], "PROTOCOL_ERROR"],
    ["a loan that nobody asked for", [oneWay([14, ...NAME, ...load(1, 1)])], "PROTOCOL_ERROR"],
    ["a message larger than its share", [native.send("it", "x".repeat(60 * KiB))], "PROTOCOL_ERROR"],
    ["a goodbye that counts messages never sent", [oneWay([8, 0, ...load(0, 5)])], "PROTOCOL_ERROR"],
  ])("%s", async (_what, records, code) => {
    const { ref, disconnects } = await offend(records);
    expect(await disconnects.reach(1)).toMatchObject([{ code }]);
    expect(await ref.ask("unaffected")).toBe("unaffected");
  });

  test("fragments that never end", async () => {
    const elapse = fakeClocks();
    const server = await createEnv({ port: 0 });
    const disconnects = disconnectsOf(server);
    const peer = await rawNativePeer(server, SMALL_SHARE);
    gc();
    const before = process.memoryUsage().arrayBuffers;
    peer.write(fragment({ size: 128 * MiB }));
    await until(() => peerOf(server).bytesRead > 64 * KiB);
    expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(4 * MiB);
    await keepTalking(peer, server, elapse, disconnects);
    expect(disconnects.items[0].message).toContain("unfinished");
  });

  test("asking to borrow more than a message may hold", async () => {
    const { disconnects } = await offend([borrow]);
    expect(await disconnects.reach(1)).toMatchObject([{ code: "PROTOCOL_ERROR" }]);
  });
});
