import { once } from "node:events";
import { createServer } from "node:http";
import { describe, expect, it, onTestFinished } from "vitest";
import {
  DIALECTS,
  disconnectsOf,
  JAVA_MAGIC,
  KiB,
  MiB,
  native,
  RAW_DIALECTS,
  range,
  rawNativePeer,
  rawPeer,
  recordingLogger,
  request,
  spark,
  u32,
  until,
} from "../support/endpoints.js";
import { connectedPair, createEnv, failureOf, recorder, uriOf } from "../support/envs.js";

const echo = { receiveAndReply: (message) => message };
const hex = (text) => Buffer.from(text, "hex");
const LONGEST_FRAME = 128 * MiB + 512 * KiB;

function lengthField(length) {
  const field = Buffer.alloc(8);
  field.writeBigInt64BE(BigInt(length));
  return field;
}

describe.each(RAW_DIALECTS)("in the %s dialect", (_name, dial, write) => {
  async function identifiedPeer(server) {
    const peer = await dial(server);
    peer.write(write.ask(1, "it", "hello"));
    await peer.answer(1);
    return peer;
  }

  it.each([
    [-1, "PROTOCOL_ERROR"],
    [0, "PROTOCOL_ERROR"],
    [7, "PROTOCOL_ERROR"],
    [LONGEST_FRAME + 1, "LIMIT_EXCEEDED"],
    [2n ** 53n + 1n, "PROTOCOL_ERROR"],
  ])("a frame length of %d closes only its own socket", async (length, code) => {
    const { server, ref } = await connectedPair(echo);
    const disconnects = disconnectsOf(server);
    const peer = await identifiedPeer(server);
    peer.write(lengthField(length));
    await peer.closed;
    expect(await ref.ask("unaffected")).toBe("unaffected");
    expect(disconnects.items).toMatchObject([{ code }]);
  });

  it("nothing is allocated for the longest frame until its bytes come", async () => {
    const server = await createEnv({ port: 0 });
    server.setupEndpoint("it", echo);
    const peer = await identifiedPeer(server);
    const { bytesRead } = server.stats().peers[0];
    const before = process.memoryUsage().arrayBuffers;
    peer.write(lengthField(LONGEST_FRAME), Buffer.of(9));
    await until(() => server.stats().peers[0].bytesRead === bytesRead + 9);
    expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(16 * MiB);
  });
});

describe("another protocol", () => {
  it.each([
    ["HTTP/1", Buffer.from("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")],
    ["HTTP/2", Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")],
    ["TLS", hex("16030100f8010000f40303")],
    ["envelope", request(1, hex("0707"))],
  ])("is turned away by a server, with a warning that names %s", async (name, opening) => {
    const { logger, warnings } = recordingLogger();
    const { server, ref } = await connectedPair(echo, { server: { logger, connectTimeoutMs: Infinity } });
    const peer = await rawPeer(server);
    peer.write(opening);
    await peer.closed;
    expect(await warnings.reach(1)).toEqual([expect.stringContaining(name)]);
    expect(await ref.ask("unaffected")).toBe("unaffected");
  });

  it.each(DIALECTS)("is named to a %s client, even one that waits for its peer", async (_name, dialect) => {
    const http = createServer();
    await once(http.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void http.close());
    const client = await createEnv(dialect);
    const ref = client.endpointRef(uriOf("it", http.address()));
    expect(await failureOf(ref.ask("hello", { waitForPeer: true }))).toMatchObject({
      code: "PROTOCOL_ERROR",
      delivery: "not-handled",
      message: expect.stringContaining("HTTP/1"),
    });
  });
});

describe("a payload fails its own ask, and no other, with", () => {
  // An Object[] opens with its class, and each one inside refers back to that.
  const objectArray = Buffer.concat([
    JAVA_MAGIC,
    hex("75720013"),
    Buffer.from("[Ljava.lang.Object;"),
    hex("90ce589f1073296c0200007870"),
  ]);
  const nestedJava = Buffer.concat([objectArray, hex(`00000001${"7571007e000000000001".repeat(100_000)}70`)]);
  const longJava = Buffer.concat([objectArray, u32(2 ** 31 - 1)]);

  it.each([
    [
      "100,000 native levels",
      rawNativePeer,
      native,
      hex(`${"91".repeat(100_000)}c0`),
      /LIMIT_EXCEEDED.*maxDepth/s,
    ],
    ["2^31-1 native items", rawNativePeer, native, hex("dd7fffffff"), /UNDECODABLE|LIMIT_EXCEEDED/],
    ["100,000 Java levels", rawPeer, spark, nestedJava, /LIMIT_EXCEEDED.*maxDepth/],
    ["2^31-1 Java items", rawPeer, spark, longJava, /UNDECODABLE|LIMIT_EXCEEDED/],
  ])("%s", async (_what, dial, write, payload, refusal) => {
    const { server } = await connectedPair(echo);
    const peer = await dial(server);
    peer.write(write.ask(1, "it", payload), write.ask(2, "it", "next"));
    expect(await peer.answer(1)).toMatch(refusal);
    expect(await peer.answer(2)).toContain("next");
  });
});

it("a __proto__ key arrives as an own key, and changes no prototype", async () => {
  const seen = recorder();
  const { server } = await connectedPair({ receive: seen.push });
  const payload = Buffer.concat([hex("81a9"), Buffer.from("__proto__"), hex("81a178c3")]);
  (await rawNativePeer(server)).write(native.send("it", payload));
  const [message] = await seen.reach(1);
  expect(Object.entries(message)).toEqual([["__proto__", { x: true }]]);
  expect(Object.getPrototypeOf(message)).toBe(Object.prototype);
  expect({}.x).toBeUndefined();
});

describe.each(DIALECTS)("in the %s dialect", (name, dialect) => {
  const nested = (depth) => range(depth).reduce((inner) => [inner], 0);
  const CASES = [
    ["maxDepth", 8, nested(40)],
    ["maxValues", 100, range(1000)],
    ["maxMessageBytes", 4 * KiB, Buffer.alloc(8 * KiB)],
  ];

  it.each(CASES)("a message past the sender's %s is not sent", async (option, limit, message) => {
    const { ref } = await connectedPair(echo, { client: { ...dialect, [option]: limit } });
    expect(await failureOf(ref.ask(message))).toMatchObject({
      code: "LIMIT_EXCEEDED",
      delivery: "not-handled",
    });
    expect(() => ref.send(message)).toThrow(expect.objectContaining({ code: "LIMIT_EXCEEDED" }));
    expect(await ref.ask("next")).toBe("next");
  });

  it.each(CASES)("a message past the receiver's %s is not handled", async (option, limit, message) => {
    const { ref } = await connectedPair(
      { receiveAndReply: () => name },
      { server: { [option]: limit }, client: dialect },
    );
    expect(await failureOf(ref.ask(message))).toMatchObject({
      code: "LIMIT_EXCEEDED",
      delivery: "not-handled",
      message: expect.stringContaining(option),
    });
    expect(await ref.ask("next")).toBe(name);
  });
});
