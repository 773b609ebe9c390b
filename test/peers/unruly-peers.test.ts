import { describe, expect, it } from "vitest";
import {
  disconnectsOf,
  gatedEndpoint,
  helloFrame,
  inboxOf,
  KiB,
  MiB,
  native,
  oneWay,
  peerOf,
  RAW_DIALECTS,
  range,
  rawNativePeer,
  rawPeer,
  spark,
  until,
} from "../support/endpoints.js";
import { connectedPair, createEnv, failureOf, recorder } from "../support/envs.js";

const echo = { receiveAndReply: (message) => message };

describe("a native peer is disconnected when it", () => {
  it("ignores its credit", async () => {
    const { endpoint } = gatedEndpoint();
    const server = await createEnv({ port: 0, maxInboxMessages: 40 });
    server.setupEndpoint("it", endpoint);
    const disconnects = disconnectsOf(server);
    (await rawNativePeer(server)).write(range(1000).map(() => native.send("it", "more")));
    const [reason] = await disconnects.reach(1);
    expect(reason).toMatchObject({ code: "PROTOCOL_ERROR", message: expect.stringContaining("credit") });
    expect(inboxOf(server).queued).toBeLessThanOrEqual(30);
  });

  it.each([
    ["gives credit for nothing", native.credit("it", 1, 1), "PROTOCOL_ERROR"],
    ["defines more than maxShapes", oneWay([1, 0, 3, 1, 1, 0x61, 1, 1, 0x62, 1, 1, 0x63]), "LIMIT_EXCEEDED"],
    ["names an endpoint of over 1,024 bytes", native.send("n".repeat(1025), ""), "PROTOCOL_ERROR"],
    ["cuts a control record short", oneWay([3, 0]), "UNDECODABLE"],
  ])("%s", async (_what, bytes, code) => {
    const { server, ref } = await connectedPair(echo, { server: { maxShapes: 2 } });
    const disconnects = disconnectsOf(server);
    (await rawNativePeer(server)).write(bytes);
    expect(await disconnects.reach(1)).toMatchObject([{ code }]);
    expect(await ref.ask("unaffected")).toBe("unaffected");
  });

  it.each([
    ["share", { share: { messages: -1, bytes: 1 } }],
    ["maxMessageBytes", { maxMessageBytes: 1 }],
    ["instance", { instance: "x".repeat(65) }],
  ])("has an invalid %s in its hello", async (_field, fields) => {
    const server = await createEnv({ port: 0 });
    const peer = await rawPeer(server);
    peer.write(helloFrame(fields));
    await peer.closed;
    expect(peer.frames.items).toEqual([]);
  });
});

it("cancellations of unknown asks and records of unknown kinds are passed over", async () => {
  const { server } = await connectedPair(echo);
  const peer = await rawNativePeer(server);
  peer.write(
    range(1000).flatMap((n) => [oneWay([3, 0, 0, n >> 8, n, 0]), oneWay([200, n])]),
    native.ask(1, "it", "still here"),
  );
  expect(await peer.answer(1)).toContain("still here");
});

describe.each(RAW_DIALECTS)("in the %s dialect, a peer that", (name, dial, write) => {
  const REPLY = Buffer.alloc(MiB);
  const bulky = { receiveAndReply: (message) => (message === "bulk" ? REPLY : message) };

  it("does not read its replies has its asks set aside, while others are served", async () => {
    const { server, ref, local } = await connectedPair(bulky, { server: { maxInboxMessages: 400 } });
    const sparkRef = await (await createEnv({ dialect: "spark" })).setupEndpointRef(ref.uri);
    const peer = await dial(server);
    peer.socket.pause();
    // As many as the inbox will take from it.
    const held = name === "native" ? 200 : 400;
    let id = 0;
    while (inboxOf(server).queued < held) {
      const { handled, queued } = inboxOf(server);
      peer.write(write.ask(++id, "it", "bulk"));
      await until(() => inboxOf(server).handled + inboxOf(server).queued > handled + queued);
    }
    expect(inboxOf(server).handled).toBeLessThan(32);

    expect(await Promise.all(range(1000).map((n) => ref.ask(n)))).toEqual(range(1000));
    expect(await Promise.all([sparkRef.ask("spark"), local.ask("local")])).toEqual(["spark", "local"]);

    peer.socket.destroy();
    await until(() => inboxOf(server).queued === 0);
  });

  it("reads late gets every reply, in order", async () => {
    const { server } = await connectedPair(bulky);
    const peer = await dial(server);
    peer.socket.pause();
    peer.write(range(48).map((id) => write.ask(id, "it", "bulk")));
    await until(() => inboxOf(server).handled >= 8 && inboxOf(server).queued > 0);
    peer.socket.resume();
    await peer.answer(47);
    const replies = peer.frames.items.filter(({ body }) => body.length > MiB);
    expect(replies.map(({ id }) => id)).toEqual(range(48));
  });

  it("draws refusals and never reads them is disconnected", async () => {
    const server = await createEnv({ port: 0, maxMessageBytes: 8 * KiB, maxOutboxBytes: MiB });
    const disconnects = disconnectsOf(server);
    const peer = await dial(server);
    peer.socket.pause();
    // A refused native send is returned whole, which makes its refusal the larger.
    const refused =
      name === "native" ? write.send("missing", "x".repeat(4 * KiB)) : write.ask(1, "m".repeat(KiB), "");
    const batch = Buffer.concat(Array(250).fill(refused));
    for (let i = 0; i < 4000 && disconnects.items.length === 0; i++) {
      await new Promise((resolve) => peer.socket.write(batch, () => setImmediate(resolve)));
    }
    expect(await disconnects.reach(1)).toMatchObject([{ code: "OVERLOADED" }]);
  });

  async function redialAndSend(limits, { dials, sends }) {
    const { endpoint, seen } = gatedEndpoint();
    const letters = recorder();
    const server = await createEnv({ port: 0, ...limits, onDeadLetter: letters.push });
    server.setupEndpoint("it", endpoint).send("running");
    await seen.reach(1);
    const disconnects = disconnectsOf(server);
    for (const round of range(dials)) {
      const peer = await dial(server);
      peer.write(range(sends).map(() => write.send("it", "more")));
      peer.socket.end();
      await disconnects.reach(round + 1);
    }
    const { queued } = inboxOf(server);
    await letters.reach(dials * sends - queued);
    return { queued, error: letters.items[0].error };
  }

  it("leaves a window behind and dials again, over and over, meets a hard cap", async () => {
    const { queued, error } = await redialAndSend({ maxInboxMessages: 40 }, { dials: 30, sends: 4 });
    expect(queued).toBe(name === "native" ? 2 * 40 + 10 : 2 * 40);
    expect(error.code).toBe("OVERLOADED");
  });

  it("leaves one message on each connection meets maxInboxSenders", async () => {
    const limits = { maxInboxMessages: 40, maxInboxSenders: 5 };
    const { queued, error } = await redialAndSend(limits, { dials: 40, sends: 1 });
    // The twentieth message makes the inbox crowded, and is the first to count.
    expect(queued).toBe(19 + 5);
    expect(error.message).toContain("maxInboxSenders");
  });
});

it("pings from a peer that does not read stop being answered", async () => {
  const server = await createEnv({ port: 0 });
  const seen = recorder();
  server.setupEndpoint("marker", { receive: seen.push });
  const peer = await rawNativePeer(server);
  peer.socket.pause();
  const pings = Buffer.concat(Array(50_000).fill(oneWay([4])));
  // The first rounds fill the kernel's buffers.
  let answerBytes = Infinity;
  for (let round = 1; round <= 100 && answerBytes >= KiB; round++) {
    const before = peerOf(server).bytesWritten;
    peer.write(pings, native.send("marker", "after the pings"));
    await seen.reach(round);
    answerBytes = peerOf(server).bytesWritten - before;
  }
  expect(answerBytes).toBeLessThan(KiB);
});

describe("a Spark-dialect peer that never shows its Scala line", () => {
  const needsScala = { receiveAndReply: () => ["a List"] };

  it("cannot make replies pile up", async () => {
    const server = await createEnv({ port: 0, maxOutboxMessages: 5 });
    server.setupEndpoint("it", needsScala);
    const peer = await rawPeer(server);
    peer.write(range(6).map((id) => spark.ask(id, "it", "")));
    expect(await peer.answer(5)).toContain("[OVERLOADED, handled]");
  });

  it("is disconnected at connectTimeoutMs", async () => {
    const server = await createEnv({ port: 0, connectTimeoutMs: 500, livenessTimeoutMs: Infinity });
    server.setupEndpoint("it", needsScala);
    const disconnects = disconnectsOf(server);
    (await rawPeer(server)).write(spark.ask(1, "it", ""));
    expect((await disconnects.reach(1))[0].message).toContain("Scala line");
  });
});

it("a socket past maxConnections is closed, and gets in once another has left", async () => {
  const { client, ref } = await connectedPair(echo, { server: { maxConnections: 1 } });
  const late = (await createEnv({ maxRedialDelayMs: 20 })).endpointRef(ref.uri);
  expect(await failureOf(late.ask("no room"))).toMatchObject({
    code: "CONNECT_FAILED",
    delivery: "not-handled",
  });
  expect(await ref.ask("unaffected")).toBe("unaffected");
  await client.shutdown();
  expect(await late.ask("room", { waitForPeer: true })).toBe("room");
});

it("a stream past the receiver's maxOpenStreams fails, and the connection goes on", async () => {
  async function* numbers() {
    yield 1;
  }
  const held = [];
  const endpoint = {
    receive: (stream) => void held.push(stream),
    async receiveAndReply(stream) {
      for await (const n of stream) return n;
    },
  };
  const { ref } = await connectedPair(endpoint, { server: { maxOpenStreams: 2 } });
  ref.send(numbers());
  ref.send(numbers());
  expect((await failureOf(ref.ask(numbers()))).message).toContain("maxOpenStreams");
  expect(await ref.ask([7])).toBe(7);
});
