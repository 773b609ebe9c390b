import { inspect } from "node:util";
import { follow, RpcError } from "flintwire";
import { describe, expect, test } from "vitest";
import { collect, from, range, settled, untilFailure } from "../dialects/streams/support.js";
import { connectedPair, createEnv, failureOf, proxyTo, uriOf } from "../support/envs.js";
import { arrayFeed, take } from "./support.js";

const WATCH = { type: "watch" };
const positionsOf = (entries) => entries.map(({ position }) => position);

describe.each(["local", "ref"])("through the %s way to a feed", (way) => {
  const refTo = async (endpoint) => (await connectedPair(endpoint))[way];

  test("stored entries come first, and live ones follow", async () => {
    const feed = arrayFeed("a", "b");
    const follower = follow(await refTo(feed.endpoint), WATCH, { after: 1 });
    const entries = take(follower, 2);
    await feed.asks.reach(1);
    feed.append("c");
    expect(await entries).toEqual([
      { position: 2, value: "b" },
      { position: 3, value: "c" },
    ]);
  });

  test.each(["NOT_OWNER", "STORE_FAILED"])("after %s it asks from the last position", async (code) => {
    const feed = arrayFeed("a");
    const ref = await refTo({ receiveAndReply: { ...feed.endpoint.receiveAndReply, ping() {} } });
    const follower = follow(ref, WATCH);
    await follower.next();
    const next = follower.next();
    await ref.ask({ type: "ping" });
    feed.fail(new RpcError(code, "For now"));
    expect(await feed.asks.reach(2)).toEqual([undefined, 1]);
    feed.append("b");
    expect((await next).value).toEqual({ position: 2, value: "b" });
  });

  test("each ask sends the message as it was at the call, at any depth", async () => {
    const seen = [];
    const filter = () => ({
      tags: ["tea"],
      by: new Map([["a", new Set([1])]]),
      at: new Date(5),
      id: Buffer.of(1),
    });
    function spoil({ tags, by, at, id }) {
      tags.push("changed");
      by.get("a").clear();
      at.setTime(6);
      id.fill(2);
    }
    const ref = await refTo({
      receiveAndReply(message) {
        seen.push(inspect(message.filter, { depth: null }));
        spoil(message.filter);
        if (seen.length === 1) throw new RpcError("STORE_FAILED", "For now");
        return from([]);
      },
    });
    const message = { filter: filter() };
    const follower = follow(ref, message);
    spoil(message.filter);
    await follower.next();
    expect(seen).toEqual(Array(2).fill(inspect(filter(), { depth: null })));
  });

  test("leaving a quiet feed frees its stream at once", async () => {
    const feed = arrayFeed("a");
    const follower = follow(await refTo(feed.endpoint), WATCH);
    await follower.next();
    const waiting = follower.next();
    await follower.return();
    expect((await waiting).done).toBe(true);
    expect(await feed.stops.reach(1)).toHaveLength(1);
  });

  test("a signal ends a quiet feed with ABORTED", async () => {
    const [feed, controller] = [arrayFeed(), new AbortController()];
    const ended = failureOf(follow(await refTo(feed.endpoint), WATCH, { signal: controller.signal }).next());
    await feed.asks.reach(1);
    controller.abort("enough");
    expect(await ended).toMatchObject({ code: "ABORTED", cause: "enough" });
  });

  test("a feed that ends ends its follower, and reads that overlap get the entries in turn", async () => {
    const entries = [3, 10].map((position) => ({ position, value: position }));
    const follower = follow(await refTo({ receiveAndReply: () => from(entries) }), {});
    const results = await Promise.all(range(4).map(() => follower.next()));
    expect(results.map(({ value }) => value)).toEqual([...entries, undefined, undefined]);
  });

  test("a position that is no longer kept is an error, and is not asked for again", async () => {
    const feed = arrayFeed("a", "b", "c");
    feed.forgotten = 2;
    const { items, error } = await untilFailure(follow(await refTo(feed.endpoint), WATCH, { after: 1 }));
    expect([items, error.code, feed.asks.items]).toEqual([[], "POSITION_UNAVAILABLE", [1]]);
  });

  test.each([
    ["its reply is not a stream", () => 7],
    ["an item is not { position, value }", () => from(["text"])],
    ["an item is not { position, value }", () => from([{ position: "6\ndata: forged" }])],
    [
      "it gave position 1, which is not after 5. Pass the message's `after` on, as in log.follow(after)",
      () => from([{ position: 1 }]),
    ],
  ])("a handler that breaks the convention is told apart: %s", async (problem, receiveAndReply) => {
    const error = await failureOf(collect(follow(await refTo({ receiveAndReply }), {}, { after: 5 })));
    expect(error).toMatchObject({ code: "INVALID_MESSAGE", message: expect.stringContaining(problem) });
  });
});

test("no entry is lost or repeated when the connection is cut again and again", async () => {
  const feed = arrayFeed(...range(200));
  const server = await createEnv({ port: 0 });
  server.setupEndpoint("it", feed.endpoint);
  const proxy = await proxyTo(server.address);
  const follower = follow((await createEnv()).endpointRef(uriOf("it", proxy)), WATCH);
  const entries = [];
  for (const _ of range(5)) {
    entries.push(...(await take(follower, 40)));
    proxy.cut();
  }
  expect(entries).toEqual(range(200).map((n) => ({ position: n + 1, value: n })));
  expect(feed.asks.items).toHaveLength(5);
});

test("a follower outlasts its server's restart, and sends the same message and metadata again", async () => {
  const asked = [];
  const feed = arrayFeed("a");
  const receiveAndReply = (message, context) => {
    asked.push([message, context.metadata]);
    return feed.endpoint.receiveAndReply.watch(message, context);
  };
  const { server, ref } = await connectedPair({ receiveAndReply });
  const [message, metadata] = [{ topic: "tea" }, { user: "ada" }];
  const follower = follow(ref, message, { metadata });
  message.topic = metadata.user = "changed";
  await follower.next();
  const next = follower.next();
  await server.shutdown({ timeoutMs: 50 });
  feed.append("b");
  (await createEnv({ port: server.address.port })).setupEndpoint("it", { receiveAndReply });
  expect((await next).value).toEqual({ position: 2, value: "b" });
  expect(asked).toEqual([
    [{ topic: "tea" }, { user: "ada" }],
    [{ topic: "tea", after: 1 }, { user: "ada" }],
  ]);
});

test("a follower of a group goes on at another member", async () => {
  const feed = arrayFeed("a");
  const servers = [await createEnv({ port: 0 }), await createEnv({ port: 0 })];
  const members = servers.map(({ address }) => address);
  servers[0].setupEndpoint("it", feed.endpoint);
  const follower = follow((await createEnv()).groupRef("it", members), WATCH);
  await follower.next();
  servers[1].setupEndpoint("it", feed.endpoint);
  await servers[0].shutdown({ timeoutMs: 50 });
  feed.append("b");
  expect((await follower.next()).value).toEqual({ position: 2, value: "b" });
});

test("a follower that stops reading is sent a dozen entries more, and the others do not wait", async () => {
  const feed = arrayFeed(...range(5000));
  const { ref } = await connectedPair({ receiveAndReply: { ...feed.endpoint.receiveAndReply, ping() {} } });
  const stalled = follow(ref, WATCH);
  await take(stalled, 1000);
  expect(positionsOf(await take(follow(ref, WATCH), 5000)).at(-1)).toBe(5000);
  const pulled = await settled(
    (type) => ref.ask({ type }),
    () => feed.pulled,
  );
  expect(pulled - 6000).toBeLessThanOrEqual(16);
  expect(positionsOf(await take(stalled, 4000))).toEqual(range(4000).map((n) => 1001 + n));
});

test("a feed that was never reached fails as an ask would", async () => {
  const { server, client } = await connectedPair({ receiveAndReply() {} });
  const first = () => failureOf(follow(client.endpointRef(uriOf("typo", server.address)), WATCH).next());
  expect((await first()).code).toBe("ENDPOINT_NOT_FOUND");
  await server.shutdown();
  expect((await first()).code).toBe("CONNECT_FAILED");
});

test("bad arguments are refused at the call", async () => {
  const { ref } = await connectedPair(arrayFeed().endpoint);
  for (const after of [-1, 1.5, "3", Number.NaN]) {
    expect(() => follow(ref, WATCH, { after })).toThrow("Invalid option after");
    expect(() => follow(ref, { ...WATCH, after })).toThrow("Invalid message.after");
  }
  expect(() => follow(ref, "watch")).toThrow("Invalid message of a feed");
  expect(() => follow({}, WATCH)).toThrow("Invalid ref of a feed");
  expect(() => follow(ref, WATCH, { from: 1 })).toThrow('Unknown option "from"');
});
