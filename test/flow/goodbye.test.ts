import { once } from "node:events";
import { RpcEnv } from "flintwire";
import { describe, expect, test } from "vitest";
import {
  fakeClocks,
  KiB,
  MiB,
  native,
  oneWay,
  peerOf,
  rawNativePeer,
  rawNativeServer,
  u32,
  until,
} from "../support/endpoints.js";
import { connectedPair, createEnv, deferred, failureOf, proxyTo, recorder, uriOf } from "../support/envs.js";
import { restartUnderLoad } from "./restarts.js";

const GOODBYE = 8;
const goodbye = (lastAccepted) => oneWay([GOODBYE, 0, ...u32(0), ...u32(lastAccepted)]);
const echo = { receive() {}, receiveAndReply: (message) => message };

async function throughProxy(endpoint, { server: serverOptions, client: clientOptions } = {}) {
  const server = await createEnv({ port: 0, ...serverOptions });
  server.setupEndpoint("it", endpoint);
  const proxy = await proxyTo(server.address);
  const client = await createEnv(clientOptions);
  return { server, client, proxy, ref: await client.setupEndpointRef(uriOf("it", proxy)) };
}

test("through clean restarts under load, each call is handled or is known not to have been", async () => {
  const counts = await restartUnderLoad({ Server: RpcEnv, Client: RpcEnv, restarts: 20 });
  expect(counts).toMatchObject({ unknown: 0, untrue: 0, timedOut: 0 });
  expect(Math.min(counts.answered, counts.sent, counts["not-handled"])).toBeGreaterThan(0);
});

test("a goodbye's count settles the fate of each unanswered message", async () => {
  const mock = await rawNativeServer();
  const letters = recorder();
  const ref = (await createEnv({ onDeadLetter: letters.push })).endpointRef(uriOf("it", mock));
  const first = failureOf(ref.ask(1));
  ref.send(2);
  const third = failureOf(ref.ask(3));
  ref.send(4);
  const [{ socket, frames }] = await mock.links.reach(1);
  await frames.reach(1 + 4);
  socket.end(goodbye(2));
  expect([(await first).delivery, (await third).delivery]).toEqual(["unknown", "not-handled"]);
  expect((await letters.reach(2)).map(({ error }) => error.delivery)).toEqual(["unknown", "not-handled"]);
});

test.each([
  ["more messages than were sent", [goodbye(2)]],
  ["fewer than it has confirmed", [native.credit("it", 1, 0), goodbye(0)]],
])("a goodbye that counts %s is not believed", async (_what, records) => {
  const mock = await rawNativeServer();
  const failure = failureOf((await createEnv()).endpointRef(uriOf("it", mock)).ask(1));
  const [{ socket, frames }] = await mock.links.reach(1);
  await frames.reach(2);
  socket.write(Buffer.concat(records));
  expect(await failure).toMatchObject({ code: "PROTOCOL_ERROR", delivery: "unknown" });
});

test("a peer that does not count is refused until it closes", async () => {
  const { server } = await connectedPair(echo);
  const peer = await rawNativePeer(server);
  const report = server.shutdown();
  await until(() => peer.frames.items.some(({ body }) => body[0] === GOODBYE));
  peer.socket.end(native.ask(1, "it", "late"));
  expect(await peer.answer(1)).toContain("ENV_STOPPED");
  expect(await report).toMatchObject({ timedOut: false });
});

describe.each([KiB, 4 * MiB])("a reply of %i bytes that the caller has yet to read", (size) => {
  async function shutDownBehindReply(timeoutMs) {
    const stalled = deferred();
    const pair = await throughProxy({
      receiveAndReply(_message, { env }) {
        pair.proxy.stall();
        setImmediate(() => stalled.resolve({ report: env.shutdown({ timeoutMs }) }));
        return Buffer.alloc(size);
      },
    });
    const reply = pair.ref.ask("get");
    reply.catch(() => {});
    return { ...pair, reply, ...(await stalled.promise) };
  }

  test("arrives before the shutdown ends", async () => {
    const { proxy, ref, reply, report } = await shutDownBehindReply(50_000);
    const late = failureOf(ref.ask("late"));
    proxy.resume();
    expect(await reply).toHaveLength(size);
    expect(await late).toMatchObject({ delivery: "not-handled" });
    expect(await report).toMatchObject({ timedOut: false });
  });

  test("shows in the report if the deadline comes first", async () => {
    expect(await (await shutDownBehindReply(700)).report).toMatchObject({ timedOut: true });
  });
});

test("a stream that a goodbye cuts short has no hole, and does not seem whole", async () => {
  const [seen, ended] = [recorder(), deferred()];
  const read = async (items) => {
    for await (const item of items) seen.push(item[0]);
  };
  const { server, ref } = await connectedPair(
    { receive: (items) => ended.resolve(failureOf(read(items))) },
    { server: { streamWindowBytes: 64 * MiB } },
  );
  async function* items() {
    for (let n = 0; n < 250; n++) yield Buffer.alloc(n % 2 ? 1 : 3 * MiB, n);
  }
  ref.send(items());
  await seen.reach(1);
  await server.shutdown({ timeoutMs: 1 });
  expect(await ended.promise).toBeInstanceOf(Error);
  expect(seen.items).toEqual(seen.items.map((_item, n) => n));
});

test("a subscription ends on context.draining, and its peer hears of the drain", async () => {
  const mayEnd = deferred();
  const { server, client, ref } = await connectedPair({
    async *receiveAndReply(_message, { draining }) {
      yield "subscribed";
      if (!draining.aborted) await once(draining, "abort");
      yield "draining";
      await mayEnd.promise;
    },
  });
  const events = (await ref.ask("subscribe"))[Symbol.asyncIterator]();
  await events.next();
  expect(peerOf(client).draining).toBe(false);
  const report = server.shutdown({ timeoutMs: 50_000 });
  expect((await events.next()).value).toBe("draining");
  await until(() => peerOf(client).draining);
  mayEnd.resolve();
  expect((await events.next()).done).toBe(true);
  expect(await report).toMatchObject({ timedOut: false });
});

describe.each(["server", "client"])("when the %s closes an unused connection,", (side) => {
  async function offerHeldUp() {
    const elapse = fakeClocks();
    const pair = await throughProxy(echo, {
      [side]: { unusedTimeoutMs: 10_000, livenessTimeoutMs: Infinity },
    });
    pair.proxy.stall();
    const { bytesWritten } = peerOf(pair[side]);
    await elapse(12_000);
    expect(peerOf(pair[side]).bytesWritten).toBeGreaterThan(bytesWritten);
    return pair;
  }

  test("an ask that races with it is answered", async () => {
    const { proxy, ref } = await offerHeldUp();
    const reply = ref.ask("racing");
    proxy.resume();
    expect(await reply).toBe("racing");
  });

  test("the next ask goes on a new one", async () => {
    const { proxy, client, ref } = await offerHeldUp();
    proxy.resume();
    await until(() => !peerOf(client));
    expect(await ref.ask("later")).toBe("later");
    expect(proxy.sockets.items).toHaveLength(2);
  });
});
