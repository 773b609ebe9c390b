import { randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { describe, expect, it, vi } from "vitest";
import { ManagedBuffer, RpcError } from "../../src/transport.js";
import { encode, lengthField } from "../wire/support.js";
import {
  bytes,
  connected,
  deferred,
  dial,
  echo,
  failureOf,
  framesOf,
  MIB,
  mockServer,
  never,
  rawClient,
  serve,
} from "./support.js";

const id = { idHigh: 0, idLow: 9 };
const step = (text) => encode({ type: "RpcRequest", ...id }, text);
const invert = (data) => Buffer.from(data.map((byte) => ~byte));

const result = {
  identity: { appId: "app", mode: "toy" },
  cipher: {
    encrypt: invert,
    decrypt: (data, emit) => emit(invert(data)),
    explain: (reason) => new RpcError(reason.code, `Explained: ${reason.message}`),
  },
};

/** A handshake of two steps, "hello" and then the password. */
const toyAuth = (password = "right") => ({
  async connect(exchange) {
    await exchange(bytes("hello"));
    await exchange(bytes(password));
    return result;
  },
  accept: () => async (request) => {
    const text = String(request);
    if (text === "hello") return { reply: bytes("go on") };
    if (text === "right") return { reply: bytes("welcome"), result };
    if (text === "slow") return never();
    throw Object.assign(new Error("Wrong password"), { retryable: text === "retry" });
  },
});

async function guardedServer(options) {
  const reached = vi.fn();
  const refusal = deferred();
  const methods = ["receive", "receiveOneWay", "receiveStream", "receiveMergedBlockMeta", "channelActive"];
  const handler = {
    ...Object.fromEntries(methods.map((name) => [name, reached])),
    streamManager: { openStream: reached, getChunk: reached },
    handshakeFailed: refusal.resolve,
  };
  const server = await serve(handler, { auth: toyAuth(), ...options });
  return { server, reached, refusal: refusal.promise, ...(await rawClient(server)) };
}

describe.each([
  [{ type: "ChunkFetchRequest", streamId: 1n, chunkIndex: 0 }, "ChunkFetchFailure"],
  [{ type: "StreamRequest", streamId: "/files/a" }, "StreamFailure"],
  [{ type: "UploadStream", ...id, meta: bytes(""), byteCount: 0 }, "RpcFailure"],
  [
    { type: "MergedBlockMetaRequest", ...id, appId: "a", shuffleId: 0, shuffleMergeId: 0, reduceId: 0 },
    "RpcFailure",
  ],
  [{ type: "OneWayMessage" }, undefined],
  [{ type: "RpcResponse", ...id }, undefined],
])("a $0.type", (request, failureType) => {
  it.each([
    ["before the handshake", []],
    ["midway through it", ["hello"]],
    ["after a failure that may be retried", ["retry"]],
  ])("is refused %s", async (_, steps) => {
    const { socket, received, messages, closed, reached } = await guardedServer();
    for (const text of steps) socket.write(step(text));
    await received(steps.length);
    socket.write(encode(request));
    await closed;
    const refusal = { type: failureType, error: expect.stringContaining("Authentication is required") };
    expect(messages.slice(steps.length).map(({ header }) => header)).toMatchObject(
      failureType ? [refusal] : [],
    );
    expect(reached).not.toHaveBeenCalled();
  });

  it.each(["wrong", "right"])(
    "is not served when it is sent on the heels of a %s password",
    async (password) => {
      const { socket, messages, closed, reached } = await guardedServer();
      socket.write(Buffer.concat([step(password), encode(request)]));
      await closed;
      expect(messages.map(({ header }) => header.type)).toEqual(["RpcFailure"]);
      expect(reached).not.toHaveBeenCalled();
    },
  );
});

it("covers frames, bodies and close reasons with the cipher, once the handshake is over", async () => {
  const content = randomBytes(2 * MIB);
  const streamManager = { openStream: () => ManagedBuffer.fromBytes(content) };
  const options = { auth: toyAuth() };
  const { client, reverse, serverReason } = await connected({ ...echo, streamManager }, options, options);
  expect([client.identity, reverse.identity]).toEqual([result.identity, result.identity]);
  expect((await client.sendRpc(content)).equals(content)).toBe(true);
  expect((await buffer(await client.stream("s"))).equals(content)).toBe(true);
  client.close();
  expect((await serverReason).message).toMatch(/^Explained: /);
});

it("decrypts a frame that arrives in one piece with the last plain reply", async () => {
  const server = await mockServer(async (socket) => {
    const [{ header }] = await framesOf(socket).received(1);
    const early = invert(encode({ type: "OneWayMessage" }, "early"));
    socket.write(Buffer.concat([encode({ ...header, type: "RpcResponse" }), early]));
  });
  const got = deferred();
  const auth = { ...toyAuth(), connect: (exchange) => exchange(bytes("hello")).then(() => result) };
  await dial(server, { auth, handler: { receiveOneWay: (_, message) => got.resolve(String(message)) } });
  expect(await got.promise).toBe("early");
});

it("reports a wrong password on both sides, with the address", async () => {
  const { server, refusal } = await guardedServer();
  const expected = { code: "AUTH_FAILED", message: expect.stringMatching(/127.0.0.1:\d+: Wrong password/) };
  expect(await failureOf(dial(server, { auth: toyAuth("wrong") }))).toMatchObject(expected);
  expect(await refusal).toMatchObject(expected);
});

it("allows two retries and no more", async () => {
  const { socket, received, closed, refusal } = await guardedServer();
  for (const count of [1, 2, 3]) {
    socket.write(step("retry"));
    await received(count);
  }
  await closed;
  expect((await refusal).message).toContain("Wrong password");
});

it("refuses a large frame before authentication, from its length alone", async () => {
  const { socket, refusal } = await guardedServer();
  socket.write(lengthField(5000n));
  expect((await refusal).message).toContain("before authenticating");
});

it.each([[[]], [["hello"]], [["slow"]]])(
  "closes at the deadline a socket that has sent %j",
  async (steps) => {
    const { socket, closed, refusal } = await guardedServer({ connectTimeoutMs: 50 });
    for (const text of steps) socket.write(step(text));
    await closed;
    expect((await refusal).message).toContain("connectTimeoutMs");
  },
);

it("gives up on a server that never answers the handshake", async () => {
  const error = await failureOf(dial(await mockServer(() => {}), { auth: toyAuth(), connectTimeoutMs: 50 }));
  expect(error).toMatchObject({
    code: "CONNECT_FAILED",
    message: expect.stringContaining("connectTimeoutMs"),
  });
});

it("fails only the dial when the server resets the socket in the handshake", async () => {
  const server = await mockServer((socket) => socket.once("data", () => socket.resetAndDestroy()));
  expect(await failureOf(dial(server, { auth: toyAuth() }))).toMatchObject({ code: "CONNECT_FAILED" });
});

it("closes sockets that are still in their handshake when the server closes", async () => {
  const { server, socket, received, closed, refusal } = await guardedServer({ connectTimeoutMs: Infinity });
  socket.write(step("hello"));
  await received(1);
  await server.close();
  await closed;
  expect((await refusal).message).toContain("stopped listening");
});
