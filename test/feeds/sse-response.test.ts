import { get } from "node:http";
import { RpcError, sseResponse } from "flintwire";
import { afterEach, expect, test, vi } from "vitest";
import { from, range, settled } from "../dialects/streams/support.js";
import { connectedPair, deferred, failureOf } from "../support/envs.js";
import { arrayFeed, blocksOf, httpServer } from "./support.js";

const WATCH = { type: "watch" };
const requestAfter = (id?, signal?) =>
  new Request("http://127.0.0.1/", { headers: id === undefined ? {} : { "last-event-id": id }, signal });

/** The blocks of a response that follow its first, which only sets the browser's delay. */
async function eventsOf(response) {
  const blocks = blocksOf(await response);
  expect(await blocks.next()).toMatch(/^retry: \d+$/);
  return blocks;
}

afterEach(() => void vi.useRealTimers());

test("an event's id is its position, and the headers keep proxies from holding it back", async () => {
  const feed = arrayFeed({ n: 1 });
  const { ref } = await connectedPair(feed.endpoint);
  const response = await fetch((await httpServer((request) => sseResponse(request, ref, WATCH))).url);
  expect(Object.fromEntries(response.headers)).toMatchObject({
    "content-type": "text/event-stream",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
  });
  const events = await eventsOf(response);
  expect(await events.next()).toBe('id: 1\ndata: {"n":1}');
  feed.append("live");
  expect(await events.next()).toBe('id: 2\ndata: "live"');
});

test("Last-Event-ID says where to go on, and the message says where to start without one", async () => {
  const { ref } = await connectedPair(arrayFeed("a", "b", "c").endpoint);
  const first = async (id) =>
    (await eventsOf(sseResponse(requestAfter(id), ref, { ...WATCH, after: 1 }))).next();
  expect(await Promise.all([undefined, "", "0", "2"].map(first))).toEqual([
    'id: 2\ndata: "b"',
    'id: 2\ndata: "b"',
    'id: 1\ndata: "a"',
    'id: 3\ndata: "c"',
  ]);
});

test.each([
  ["a\n\ndata: b\r\nid: 9\revent: x", '"a\\n\\ndata: b\\r\\nid: 9\\revent: x"'],
  [undefined, "null"],
  [{ at: new Date(0), cents: 5n }, '{"at":"1970-01-01T00:00:00.000Z","cents":"5"}'],
  [new Map([["a", new Set([1])]]), '[["a",[1]]]'],
])("a value is one line of JSON: %#", async (value, json) => {
  const { ref } = await connectedPair(arrayFeed(value).endpoint);
  expect(await (await eventsOf(sseResponse(requestAfter(), ref, WATCH))).next()).toBe(`id: 1\ndata: ${json}`);
});

test.each(["x", "-1", "1.5", "1e3", "0x1", "1, 2", "9007199254740993"])(
  "the Last-Event-ID %s is refused without an ask",
  async (id) => {
    const feed = arrayFeed();
    const error = await failureOf(
      sseResponse(requestAfter(id), (await connectedPair(feed.endpoint)).ref, WATCH),
    );
    expect(error).toMatchObject({
      code: "INVALID_OPTION",
      message: expect.stringContaining("Last-Event-ID"),
    });
    expect(feed.asks.items).toEqual([]);
  },
);

test("a position that is no longer kept, or not yet reached, reaches the application", async () => {
  const feed = Object.assign(arrayFeed("a", "b", "c"), { forgotten: 2 });
  const { ref } = await connectedPair(feed.endpoint);
  for (const id of ["1", "4"])
    expect((await failureOf(sseResponse(requestAfter(id), ref, WATCH))).code).toBe("POSITION_UNAVAILABLE");
});

test("a handler's refusal reaches the application, from a generator too", async () => {
  const check = (_, { metadata }) => {
    if (metadata.user !== "ada") throw new Error(`${metadata.user} may not watch`);
    return from([]);
  };
  async function* generator(message, context) {
    yield* check(message, context);
  }
  const { ref, local } = await connectedPair({ receiveAndReply: { check, generator } });
  const options = { metadata: { user: "eve" } };
  await expect(sseResponse(requestAfter(), ref, { type: "check" }, options)).rejects.toThrow("eve may not");
  await expect(sseResponse(requestAfter(), local, { type: "generator" }, options)).rejects.toThrow(
    "eve may not",
  );
});

test("a failure that may pass answers 200 and closes, so that the browser tries again", async () => {
  const { server, ref } = await connectedPair(arrayFeed().endpoint, { server: { maxOpenStreams: 1 } });
  const answer = async () => {
    const response = await sseResponse(requestAfter(), ref, WATCH);
    return [response.status, response.headers.get("content-type"), await response.text()];
  };
  const closedBy = (code) => [
    200,
    "text/event-stream",
    expect.stringMatching(`^retry: \\d+\n\n: ${code}\n\n$`),
  ];
  const open = await sseResponse(requestAfter(), ref, WATCH);
  expect(await answer()).toEqual(closedBy("LIMIT_EXCEEDED"));
  await open.body.cancel();
  await server.shutdown();
  expect(await answer()).toEqual(closedBy("CONNECT_FAILED"));
});

test("the response goes on through a handoff, and closes at a lasting failure without telling its text", async () => {
  const feed = arrayFeed();
  const { local } = await connectedPair(feed.endpoint);
  const events = await eventsOf(sseResponse(requestAfter(), local, WATCH));
  feed.fail(new RpcError("NOT_OWNER", "Moved"));
  await feed.asks.reach(2);
  feed.append("a");
  expect(await events.next()).toBe('id: 1\ndata: "a"');
  const last = events.next();
  await new Promise(setImmediate);
  feed.fail(new Error("A secret"));
  expect([await last, await events.next()]).toEqual([": failed", undefined]);
});

test("a client that leaves a quiet feed frees all that it held", async () => {
  const feed = arrayFeed();
  const { ref, client } = await connectedPair(feed.endpoint);
  const { url } = await httpServer((request) => sseResponse(request, ref, WATCH));
  await (await eventsOf(fetch(url))).cancel();
  await feed.stops.reach(1);
  expect((await client.shutdown()).timedOut).toBe(false);
});

test.each(["cancels the body", "aborts the request"])(
  "a framework that only %s frees it too",
  async (way) => {
    const [feed, controller] = [arrayFeed(), new AbortController()];
    const { ref } = await connectedPair(feed.endpoint);
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
    const events = await eventsOf(sseResponse(requestAfter(undefined, controller.signal), ref, WATCH));
    const timers = vi.getTimerCount();
    gc();
    if (way === "cancels the body") await events.cancel();
    else controller.abort();
    await feed.stops.reach(1);
    expect(vi.getTimerCount()).toBe(timers - 1);
  },
);

test("a quiet feed has heartbeats, which do not pile up, and a body that nobody reads is freed", async () => {
  const feed = arrayFeed();
  const { local } = await connectedPair(feed.endpoint);
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  const events = await eventsOf(sseResponse(requestAfter(), local, WATCH));
  await sseResponse(requestAfter(), local, WATCH);
  const beat = events.next();
  await vi.advanceTimersByTimeAsync(15_000);
  expect([await beat, feed.stops.items.length]).toEqual([":", 1]);
  await vi.advanceTimersByTimeAsync(600_000);
  feed.append("a");
  expect([await events.next(), await events.next()]).toEqual([":", 'id: 1\ndata: "a"']);
});

test("a client that stops reading a busy feed is sent no more, and the others do not wait", async () => {
  const feed = arrayFeed(...range(4000).fill("x".repeat(16_000)));
  const { ref } = await connectedPair({ receiveAndReply: { ...feed.endpoint.receiveAndReply, ping() {} } });
  const { url } = await httpServer((request) => sseResponse(request, ref, WATCH));
  const stalled = deferred();
  get(url, stalled.resolve).on("error", () => {});
  await stalled.promise;
  const events = await eventsOf(fetch(url, { headers: { "last-event-id": "3000" } }));
  for (const n of range(1000)) expect((await events.next()).slice(0, 8)).toBe(`id: ${3001 + n}`);
  const pulled = await settled(
    (type) => ref.ask({ type }),
    () => feed.pulled,
  );
  // The kernel's socket buffers take some megabytes.
  expect(pulled - 1000).toBeLessThan(2000);
});

test("a refusal that comes after the headers is thrown when the browser reconnects", async () => {
  let checked = deferred();
  async function* receiveAndReply() {
    await checked.promise;
    yield* await Promise.reject(new Error("may not watch"));
  }
  const { ref } = await connectedPair({ receiveAndReply });
  const events = await eventsOf(sseResponse(requestAfter("7"), ref, WATCH));
  checked.resolve();
  expect([await events.next(), await events.next(), await events.next()]).toEqual([
    ": failed",
    "id: 7?",
    undefined,
  ]);
  checked = deferred();
  const refused = failureOf(sseResponse(requestAfter("7?"), ref, WATCH));
  // A request without the mark takes as long as the check may take before the headers go.
  await (await sseResponse(requestAfter("7"), ref, WATCH)).body.cancel();
  checked.resolve();
  expect((await refused).message).toBe("may not watch");
});

test("a browser is told to stop once a feed has ended, unless the feed has more after all", async () => {
  const entries = [];
  const { ref } = await connectedPair({ receiveAndReply: () => from(entries) });
  const answerTo = (id) => sseResponse(requestAfter(id), ref, WATCH);
  expect(await (await eventsOf(answerTo())).next()).toBe("id: ?");
  expect((await answerTo("?")).status).toBe(204);
  entries.push({ position: 4, value: "d" });
  expect(await (await answerTo("3?")).text()).toMatch(/^retry: \d+\n\nid: 3\n\nid: 4\ndata: "d"\n\n$/);
});

test("a signal ends responses so that browsers reconnect, and frees their streams", async () => {
  const [feed, controller] = [arrayFeed(), new AbortController()];
  const { ref } = await connectedPair(feed.endpoint);
  const respond = () => sseResponse(requestAfter(), ref, WATCH, { signal: controller.signal });
  const events = await eventsOf(respond());
  controller.abort();
  expect([await events.next(), await events.next()]).toEqual([": ABORTED", undefined]);
  await feed.stops.reach(1);
  expect([(await respond()).status, feed.asks.items.length]).toEqual([200, 1]);
});
