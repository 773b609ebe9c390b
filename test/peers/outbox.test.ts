import { describe, expect, it } from "vitest";
import {
  DIALECTS,
  disconnectsOf,
  KiB,
  MiB,
  native,
  peerOf,
  range,
  rawNativeServer,
  until,
} from "../support/endpoints.js";
import { createEnv, failureOf, mockServer, proxyTo, recorder, uriOf } from "../support/envs.js";

async function throughProxy(endpoint, options) {
  const server = await createEnv({ port: 0 });
  server.setupEndpoint("it", endpoint);
  const proxy = await proxyTo(server.address);
  const client = await createEnv(options);
  return { client, proxy, ref: await client.setupEndpointRef(uriOf("it", proxy)) };
}

describe.each(DIALECTS)("in the %s dialect, with a peer that does not read,", (_name, dialect) => {
  it("a sender that heeds send's result waits, and loses nothing", async () => {
    const received = recorder();
    const { client, proxy, ref } = await throughProxy(
      { receive: (bytes) => received.push(Buffer.from(bytes).readUInt16BE()) },
      dialect,
    );
    proxy.stall();
    let sent = 0;
    const sendNext = () => {
      const bytes = Buffer.alloc(64 * KiB);
      bytes.writeUInt16BE(sent++);
      return ref.send(bytes);
    };
    while (sent < 1024 && sendNext());
    expect(sent * 64 * KiB).toBeLessThan(16 * MiB);
    expect(peerOf(client).queued).toBe(1);

    proxy.resume();
    while (sent < 1024) if (!sendNext()) await ref.drained();
    expect(await received.reach(1024)).toEqual(range(1024));
  });

  it.each([
    ["maxOutboxMessages", 16],
    ["maxOutboxBytes", MiB],
  ])("one that ignores it is refused at %s", async (option, limit) => {
    const letters = recorder();
    const options = { ...dialect, [option]: limit, onDeadLetter: letters.push };
    const { client, proxy, ref } = await throughProxy({}, options);
    proxy.stall();
    for (const _ of range(500)) ref.send(Buffer.alloc(64 * KiB));

    const refusal = { code: "OVERLOADED", delivery: "not-handled" };
    const failure = failureOf(ref.ask("refused"));
    expect(peerOf(client).queued).toBe(16);
    expect(await failure).toMatchObject({ ...refusal, message: expect.stringContaining("safe to retry") });
    const [letter] = await letters.reach(200);
    expect(letter).toMatchObject({ direction: "outgoing", error: refusal });
    expect(letter.message).toHaveLength(64 * KiB);
  });
});

it("256 MiB streamed to a reader that pauses is produced only as it is read", async () => {
  const piece = Buffer.alloc(64 * KiB);
  let produced = 0;
  async function* pieces() {
    for (; produced < 256 * MiB; produced += piece.length) yield piece;
  }
  const { client, ref } = await throughProxy({ receiveAndReply: pieces }, { streamWindowBytes: 256 * KiB });
  let consumed = 0;
  let furthestAhead = 0;
  for await (const bytes of await ref.ask("pieces")) {
    if (consumed % (64 * MiB) === 0) for (const _ of range(20)) await client.setupEndpointRef(ref.uri);
    consumed += bytes.length;
    furthestAhead = Math.max(furthestAhead, produced - consumed);
  }
  expect(consumed).toBe(256 * MiB);
  expect(furthestAhead).toBeLessThanOrEqual(512 * KiB + piece.length);
});

it("the outbox is bounded while a dial hangs", async () => {
  const mock = await mockServer(() => {});
  const client = await createEnv({ maxOutboxMessages: 2000 });
  const ref = client.endpointRef(uriOf("it", mock));
  const results = range(2500).map((n) => ref.send(n));
  expect(results.indexOf(false)).toBe(1023);
  expect(client.stats()).toMatchObject({ deadLetters: 500, peers: [{ queued: 2000 }] });
});

it("asks that time out in a stuck outbox give their room back", async () => {
  const mock = await mockServer(() => {});
  const client = await createEnv({ maxOutboxMessages: 10 });
  const ref = client.endpointRef(uriOf("it", mock));
  for (const _ of range(3)) {
    const errors = await Promise.all(range(10).map((n) => failureOf(ref.ask(n, { timeoutMs: 5 }))));
    expect(errors).toMatchObject(Array(10).fill({ code: "TIMEOUT", delivery: "not-handled" }));
  }
});

it("a peer that claims a vast window and confirms nothing gets no more than 16,384 messages", async () => {
  const mock = await rawNativeServer({ share: { messages: 2 ** 50, bytes: 2 ** 50 } });
  const client = await createEnv();
  const ref = client.endpointRef(uriOf("it", mock));
  ref.send("dials");
  await until(() => peerOf(client).dialect === "native");
  // Sends alone would stop sooner, at their own share of the window.
  for (const n of range(19_999)) failureOf(ref.ask(n));
  expect(peerOf(client).queued).toBe(20_000 - 16_384);
});

it("all refs to one name share its window, before and after credit has emptied it", async () => {
  const mock = await rawNativeServer({ share: { messages: 4, bytes: KiB } });
  const client = await createEnv();
  const [first, second] = range(2).map(() => client.endpointRef(uriOf("it", mock)));
  const sendByBoth = () => range(3).flatMap(() => [first.send(""), second.send("")]);
  sendByBoth();
  const [{ socket, frames }] = await mock.links.reach(1);
  const [_hello, { body }] = await frames.reach(1 + 4 + 1);
  expect(peerOf(client).queued).toBe(2);
  // The last frame asked for a loan.
  socket.write(Buffer.concat([native.credit("it", 4, 4 * body.length), native.loan("it", 0, 0)]));
  await until(() => peerOf(client).queued === 0);
  expect(sendByBoth()).toEqual([true, true, false, false, false, false]);
  await client.shutdown({ timeoutMs: 1 });
});

it("the time that a queued ask took to encode is taken off the timeout that its peer is told", async () => {
  const mock = await rawNativeServer();
  const client = await createEnv();
  const slowToEncode = {
    get field() {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500);
      return 1;
    },
  };
  failureOf(client.endpointRef(uriOf("it", mock)).ask(slowToEncode, { timeoutMs: 60_000 }));
  const [{ frames }] = await mock.links.reach(1);
  const { body } = (await frames.reach(2)).at(-1);
  const afterKindAndName = 1 + 2 + "it".length;
  expect(body.readUInt32BE(afterKindAndName)).toBeGreaterThan(0);
  expect(body.readUInt32BE(afterKindAndName)).toBeLessThanOrEqual(59_510);
  await client.shutdown({ timeoutMs: 1 });
});

it("a peer that keeps breaking does not let the outbox grow past its limit", async () => {
  const mock = await rawNativeServer({ share: { messages: 1, bytes: KiB } });
  const client = await createEnv({ maxOutboxMessages: 100 });
  const ref = client.endpointRef(uriOf("it", mock));
  const depths = recorder();
  const fill = () => {
    for (const n of range(100)) ref.send(n);
    depths.push(peerOf(client).queued);
  };
  const disconnects = disconnectsOf(client);
  fill();
  for (const round of range(4)) {
    const { socket, frames } = (await mock.links.reach(round + 1))[round];
    await frames.reach(2);
    socket.destroy();
    await disconnects.reach(round + 1);
    fill();
  }
  expect(depths.items).toEqual(Array(5).fill(100));
});
