import { randomBytes } from "node:crypto";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { ByteWriter } from "../../src/common/bytes.js";
import { socketDialler } from "../../src/pipes/dial.js";
import { tcpListener } from "../../src/pipes/tcp-listener.js";
import { TransportContext } from "../../src/transport/context.js";
import { RpcError } from "../../src/transport.js";
import { encode } from "../wire/support.js";
import {
  bytes,
  clientOfMock,
  connected,
  deferred,
  dial,
  echo,
  eventually,
  failureOf,
  MIB,
  never,
  rawClient,
  serve,
} from "./support.js";

describe("requests", () => {
  it("carries messages of every size intact, all in flight at once", async () => {
    const { client } = await connected(echo);
    const sizes = [0, 1, 160, 161, 65_535, 131_071, 131_072, MIB, 3, MIB + 1, 5 * MIB, 7];
    const messages = sizes.map((size) => randomBytes(size));
    const replies = await Promise.all(messages.map((message) => client.sendRpc(message)));
    expect(replies.map((reply, i) => reply.equals(messages[i]))).toEqual(sizes.map(() => true));
  });

  it("pairs 10,000 replies that come in reverse order", async () => {
    const answers = [];
    const { client } = await connected({
      receive: (_, message) =>
        new Promise((resolve) => {
          if (answers.push(() => resolve(message)) === 10_000)
            for (const answer of answers.reverse()) answer();
        }),
    });
    const texts = Array.from({ length: 10_000 }, (_, i) => String(i));
    expect((await Promise.all(texts.map((text) => client.sendRpc(bytes(text))))).map(String)).toEqual(texts);
    expect(client.outstandingRpcs).toBe(0);
  });

  it("lets the server ask down the same socket", async () => {
    const { client } = await connected(
      { receive: (reverse, message) => reverse.sendRpc(message) },
      {},
      { handler: { receive: (_, message) => bytes(`${message}!`) } },
    );
    expect(String(await client.sendRpc(bytes("hi")))).toBe("hi!");
  });

  it("takes a burst of small frames over many turns, whole and in order", async () => {
    const seen = [];
    let inThisTurn = 0;
    let mostInATurn = 0;
    const take = (_client, message) => {
      if (inThisTurn === 0) setImmediate(() => (inThisTurn = 0));
      mostInATurn = Math.max(mostInATurn, ++inThisTurn);
      seen.push(Number(message));
    };
    const { client } = await connected({ ...echo, receiveOneWay: take });
    const numbers = Array.from({ length: 20_000 }, (_, n) => n);
    for (const n of numbers) client.send(bytes(String(n).padStart(100)));
    await client.sendRpc(bytes("last"));
    expect(seen).toEqual(numbers);
    // A read holds 580 of them, and libuv would make 32 reads in a row.
    expect(mostInATurn).toBeLessThan(6 * 580);
  });

  it("keeps sends and requests in order", async () => {
    const seen = [];
    const { client } = await connected({
      receive: (_, message) => bytes(String(seen.push(Number(message)))),
    });
    for (let i = 0; i < 999; i++) client.send(bytes(String(i)));
    await client.sendRpc(bytes("999"));
    expect(seen).toEqual(Array.from({ length: 1000 }, (_, i) => i));
  });

  it("echoes all 64 bits of a peer's request id", async () => {
    const peer = await rawClient(await serve(echo));
    const id = { idHigh: -2, idLow: -3 };
    peer.socket.write(encode({ type: "RpcRequest", ...id }, "x"));
    expect(await peer.received(1)).toEqual([{ header: { type: "RpcResponse", ...id }, data: bytes("x") }]);
  });

  it.each([
    ["throws", () => JSON.parse("{"), /JSON/],
    ["rejects", () => Promise.reject(new Error("no\x1b[2J")), /no\\u001b/],
    ["returns no bytes", () => "text", /Invalid reply/],
    ["returns too much", async () => Buffer.alloc(2000), /maxFrameBytes/],
  ])("fails only the request whose handler %s", async (_, bad, expected) => {
    const receive = (_client, message) => (message.length > 0 ? message : bad());
    const { client } = await connected({ receive }, { maxFrameBytes: 1000 });
    const error = await failureOf(client.sendRpc(bytes("")));
    expect(error).toMatchObject({ code: "REQUEST_FAILED", message: expect.stringMatching(expected) });
    expect(String(await client.sendRpc(bytes("ok")))).toBe("ok");
  });

  it("gives a one-way handler's error to exceptionCaught", async () => {
    const caught = deferred();
    const { client } = await connected({
      receiveOneWay: () => Promise.reject(new Error("lost")),
      exceptionCaught: (_, error) => caught.resolve(error),
    });
    client.send(bytes("x"));
    expect((await caught.promise).message).toBe("lost");
  });

  it("forgets requests that time out or are aborted, and drops their late replies", async () => {
    const { client, socket, received } = await clientOfMock();
    const controller = new AbortController();
    const calls = [{ timeoutMs: 1 }, { signal: controller.signal }].map((options) =>
      failureOf(client.sendRpc(bytes("x"), options)),
    );
    controller.abort();
    expect((await Promise.all(calls)).map(({ code }) => code)).toEqual(["TIMEOUT", "ABORTED"]);
    expect(client.outstandingRpcs).toBe(0);
    const third = client.sendRpc(bytes("x"));
    for (const [i, { header }] of (await received(3)).entries()) {
      socket.write(encode({ ...header, type: "RpcResponse" }, `reply ${i}`));
    }
    expect(String(await third)).toBe("reply 2");
  });

  it("serves merged block metadata only if the handler does", async () => {
    const request = { appId: "app", shuffleId: 1, shuffleMergeId: 2, reduceId: 3 };
    const meta = { numChunks: 2, chunkBitmaps: bytes("maps") };
    const receiveMergedBlockMeta = vi.fn(() => meta);
    const { client, reverse } = await connected({ receiveMergedBlockMeta });
    expect(await client.fetchMergedBlockMeta(request)).toEqual(meta);
    expect(receiveMergedBlockMeta.mock.calls[0][1]).toEqual(request);
    await expect(reverse.fetchMergedBlockMeta(request)).rejects.toThrow("does not serve merged block");
  });
});

describe("closing", () => {
  it("tells a request that may have arrived from one that was never sent", async () => {
    const { client } = await connected({ receive: (reverse) => reverse.close() ?? never() });
    const error = await failureOf(client.sendRpc(bytes("x")));
    expect(error).toMatchObject({ code: "CONNECTION_CLOSED", delivery: "unknown" });
    expect(error.cause).toBeUndefined();
    await expect(client.sendRpc(bytes("x"))).rejects.toMatchObject({ delivery: "not-handled" });
    expect(() => client.send(bytes("x"))).toThrow(RpcError);
  });

  it("gives a socket's error as the cause", async () => {
    const { client, socket, received } = await clientOfMock();
    const failure = failureOf(client.sendRpc(bytes("x")));
    await received(1);
    socket.resetAndDestroy();
    expect(await failure).toMatchObject({ code: "CONNECTION_CLOSED", cause: { code: "ECONNRESET" } });
  });

  it("delivers all that was queued before end()", async () => {
    let total = 0;
    const { client, serverReason } = await connected({ receiveOneWay: (_, { length }) => (total += length) });
    for (let i = 0; i < 20; i++) client.send(Buffer.alloc(MIB));
    client.send(bytes("x"));
    await client.end(new RpcError("ENV_STOPPED", "done"));
    expect((await serverReason).cause).toBeUndefined();
    expect(total).toBe(20 * MIB + 1);
    expect(client.closeReason.code).toBe("ENV_STOPPED");
  });

  it("keeps open connections after stopListening()", async () => {
    const { server, client } = await connected(echo);
    server.stopListening();
    expect(String(await client.sendRpc(bytes("x")))).toBe("x");
    await expect(dial(server)).rejects.toMatchObject({ code: "CONNECT_FAILED" });
  });
});

describe("a channel listener", () => {
  async function serveChannels(open) {
    const context = new TransportContext({});
    const listener = await tcpListener({ port: 0, maxConnections: 1 })((it) => context.open(it, false, open));
    onTestFinished(() => context.closeAll(new RpcError("ABORTED", "over")).then(listener.close));
    return listener;
  }

  const listenerWith = (methods) => ({ request() {}, oneWay() {}, drained() {}, closed() {}, ...methods });
  const callbackWith = (onClosed) => ({ onResponse() {}, onFailure() {}, onClosed });

  it("is told of a close once, at once, after its requests have failed", async () => {
    const events = [];
    const open = () => listenerWith({ closed: () => events.push("closed") });
    const client = await new TransportContext({}).open(
      socketDialler({})((await serve({})).address),
      true,
      open,
    ).client;
    const closed = client.pipe.closed();
    client.writeRpc(
      new ByteWriter(),
      callbackWith(() => events.push("first")),
    );
    client.close();
    client.writeRpc(
      new ByteWriter(),
      callbackWith(() => events.push("late")),
    );
    expect(events).toEqual(["first", "closed"]);
    await closed;
    expect(events).toEqual(["first", "closed", "late"]);
  });

  it("closes its socket by throwing, and gets no further frame", async () => {
    const reason = deferred();
    const oneWay = vi.fn(() => JSON.parse("{"));
    const peer = await rawClient(await serveChannels(() => listenerWith({ oneWay, closed: reason.resolve })));
    const frame = encode({ type: "OneWayMessage" });
    peer.socket.write(Buffer.concat([frame, frame]));
    expect(await reason.promise).toMatchObject({ code: "PROTOCOL_ERROR", cause: expect.any(SyntaxError) });
    expect(oneWay).toHaveBeenCalledOnce();
  });

  it("hears of a close that it made while opening", async () => {
    const reason = deferred();
    const open = (client) => client.close() ?? listenerWith({ closed: reason.resolve });
    await rawClient(await serveChannels(open));
    expect((await reason.promise).code).toBe("CONNECTION_CLOSED");
  });

  it("may reuse a writer as soon as a write returns, whatever its size", async () => {
    const seen = [];
    const { client } = await connected({ receiveOneWay: (_, message) => seen.push(message) });
    const messages = [MIB, 10, 2 * MIB, MIB, 10].map((size) => randomBytes(size));
    const writer = new ByteWriter(16, 2 * MIB);
    for (const message of messages) {
      writer.reset();
      writer.raw(message);
      client.writeOneWay(writer);
    }
    expect(client.bytesWritten).toBe(4 * MIB + 20 + 5 * 13);
    await eventually(() => expect(seen.length).toBe(5));
    expect(Buffer.concat(seen).equals(Buffer.concat(messages))).toBe(true);
  });
});

describe("bounds", () => {
  it("asks a sender to wait for a peer that does not read, then to go on", async () => {
    const { client, socket } = await clientOfMock();
    socket.removeAllListeners("data").pause();
    let sent = 0;
    while (sent < 100_000 && client.send(Buffer.alloc(1000))) sent++;
    expect(client.unsentBytes).toBeGreaterThanOrEqual(MIB);
    expect(client.unsentBytes).toBeLessThan(2 * MIB);
    socket.resume();
    await client.drained();
    expect([client.unsentBytes, client.isOpen]).toEqual([0, true]);
  });

  it("closes on a peer that leaves more than maxUnsentBytes unread", async () => {
    const { client, socket } = await clientOfMock({ maxUnsentBytes: MIB });
    socket.pause();
    const failure = failureOf(client.sendRpc(bytes("x")));
    for (let i = 0; i < 1000; i++) client.send(Buffer.alloc(60_000));
    expect(await failure).toMatchObject({
      code: "OVERLOADED",
      message: expect.stringContaining("maxUnsentBytes"),
    });
  });

  it("refuses to send what would not fit a frame", async () => {
    const { client } = await connected(echo, {}, { maxFrameBytes: 100 });
    await expect(client.sendRpc(Buffer.alloc(80))).rejects.toMatchObject({ code: "LIMIT_EXCEEDED" });
    expect(await client.sendRpc(Buffer.alloc(79))).toHaveLength(79);
  });

  it("refuses requests past maxRequestsInProgress, until some are answered", async () => {
    const gate = deferred();
    const { client } = await connected({ receive: () => gate.promise }, { maxRequestsInProgress: 2 });
    const [first, second, third] = [1, 2, 3].map(() => client.sendRpc(bytes("x")));
    await expect(third).rejects.toThrow("maxRequestsInProgress");
    gate.resolve(bytes("done"));
    await Promise.all([first, second]);
    expect(String(await client.sendRpc(bytes("x")))).toBe("done");
  });

  it("drops connections past maxConnections", async () => {
    const { server, client } = await connected(echo, { maxConnections: 1 });
    await (await rawClient(server)).closed;
    expect(String(await client.sendRpc(bytes("x")))).toBe("x");
  });
});
