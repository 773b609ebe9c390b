import { buffer } from "node:stream/consumers";
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { ManagedBuffer } from "../../src/transport.js";
import { encode } from "../wire/support.js";
import { bytes, clientOfMock, connected, failureOf, MIB, nextTurn, stalled } from "./support.js";

const IDLE_MS = 120_000;

beforeEach(() => void vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] }));
afterEach(() => void vi.useRealTimers());

async function pass(ms) {
  vi.advanceTimersByTime(ms);
  await nextTurn();
}

it("closes a quiet connection that awaits a reply, and no sooner than the timeout", async () => {
  const { client, received } = await clientOfMock();
  const failure = failureOf(client.sendRpc(bytes("x")));
  await received(1);
  await pass(IDLE_MS - 1);
  expect(client.isOpen).toBe(true);
  await pass(IDLE_MS / 4 + 1);
  expect(await failure).toMatchObject({ code: "CONNECTION_IDLE", delivery: "unknown" });
  expect(vi.getTimerCount()).toBe(0);
});

it.each([IDLE_MS - 1, 10 * IDLE_MS - 1])("lets a request follow %d ms of quiet", async (quietMs) => {
  const { client, socket, received } = await clientOfMock();
  await pass(quietMs);
  const reply = client.sendRpc(bytes("x"));
  const [{ header }] = await received(1);
  await pass(50);
  socket.write(encode({ ...header, type: "RpcResponse" }, "ok"));
  expect(String(await reply)).toBe("ok");
  expect(client.isOpen).toBe(true);
});

it("counts other traffic as life", async () => {
  const { client, received } = await clientOfMock();
  void failureOf(client.sendRpc(bytes("x")));
  for (let i = 2; i < 8; i++) {
    client.send(bytes("x"));
    await received(i);
    await pass(IDLE_MS / 2);
  }
  expect(client.isOpen).toBe(true);
});

it("does not count a request that has timed out", async () => {
  const { client } = await clientOfMock();
  await failureOf(client.sendRpc(bytes("x"), { timeoutMs: 1 }));
  await pass(3 * IDLE_MS);
  expect(client.isOpen).toBe(true);
});

it("is off when the timeout is Infinity", async () => {
  await clientOfMock({ connectionTimeoutMs: Infinity });
  expect(vi.getTimerCount()).toBe(0);
});

it("fails a stream whose body stalls, and the request behind it", async () => {
  const { client, socket } = await clientOfMock();
  const opening = client.stream("s");
  socket.write(encode({ type: "StreamResponse", streamId: "s", byteCount: 10 }, "half!"));
  const failures = [failureOf(buffer(await opening)), failureOf(client.sendRpc(bytes("x")))];
  await stalled(() => client.bytesRead);
  await pass(2 * IDLE_MS);
  expect(await Promise.all(failures)).toMatchObject([
    { code: "STREAM_FAILED", cause: { code: "CONNECTION_IDLE" } },
    { code: "CONNECTION_IDLE" },
  ]);
});

it("spares a stream that its own reader has paused", async () => {
  const openStream = () => ManagedBuffer.fromBytes(Buffer.alloc(32 * MIB));
  const { client } = await connected({ streamManager: { openStream } });
  const body = await client.stream("s");
  await stalled(() => (body.readableLength >= body.readableHighWaterMark ? client.bytesRead : 0));
  await pass(5 * IDLE_MS);
  expect((await buffer(body)).length).toBe(32 * MIB);
});
