import { createHash, randomBytes } from "node:crypto";
import { PassThrough, Readable } from "node:stream";
import { describe, expect, test } from "vitest";
import { deferred } from "../../support/envs.js";
import { collect, counted, from, KiB, MiB, range, serve, settled } from "./support.js";

const sha = (bytes) => createHash("sha256").update(bytes).digest("hex");

describe("what a stream carries", () => {
  const items = [1, "two", { three: [3n, new Date(3)] }, undefined, new Map([[1, 2]]), Buffer.alloc(0)];
  const kinds = {
    "an async generator": () => from(items),
    "a Readable of objects": () => Readable.from(items),
    "a web ReadableStream": () => ReadableStream.from(items),
    "a plain async iterable": () => ({ [Symbol.asyncIterator]: () => from(items) }),
  };

  test.each(Object.keys(kinds))("%s travels in a message and in a reply", async (kind) => {
    const { ask } = await serve({ get: kinds[kind], put: ({ data }) => collect(data) });
    expect(await collect(await ask("get"))).toEqual(items);
    expect(await ask("put", { data: kinds[kind]() })).toEqual(items);
  });

  test("an empty stream ends cleanly", async () => {
    const { ask } = await serve({ get: () => from([]) });
    expect(await collect(await ask("get"))).toEqual([]);
  });

  test("a byte stream arrives exactly, in modest pieces", async () => {
    const bytes = randomBytes(5 * MiB + 1);
    const { ask } = await serve({ get: () => new PassThrough().end(bytes) });
    const pieces = await collect(await ask("get"));
    expect(sha(Buffer.concat(pieces))).toBe(sha(bytes));
    expect(Math.max(...pieces.map((piece) => piece.length))).toBeLessThanOrEqual(64 * KiB);
  });

  test("binary items keep their boundaries and class, even past the window", async () => {
    const chunks = [
      randomBytes(3),
      new Uint8Array(randomBytes(7)),
      randomBytes(3 * MiB),
      randomBytes(64 * KiB),
    ];
    const { ask } = await serve({ get: () => from(chunks) });
    const summary = (chunk) => [chunk.constructor, chunk.length, sha(chunk)];
    expect((await collect(await ask("get"))).map(summary)).toEqual(chunks.map(summary));
  });

  test("the smallest window and message size still carry everything", async () => {
    const bytes = randomBytes(100 * KiB);
    const { ask } = await serve(
      { get: () => ({ bytes: new PassThrough().end(bytes), items: from(range(500)) }) },
      { streamWindowBytes: KiB, maxMessageBytes: KiB },
    );
    const reply = await ask("get");
    expect(sha(Buffer.concat(await collect(reply.bytes)))).toBe(sha(bytes));
    expect(await collect(reply.items)).toEqual(range(500));
  });

  test("a two-way stream answers each item before the next is made", async () => {
    const { ask } = await serve({
      async *double({ numbers }) {
        for await (const n of numbers) yield n * 2;
      },
    });
    const numbers = new PassThrough({ objectMode: true });
    numbers.write(1);
    const seen = [];
    for await (const n of await ask("double", { numbers })) {
      seen.push(n);
      if (n < 16) numbers.write(n);
      else numbers.end();
    }
    expect(seen).toEqual([2, 4, 8, 16]);
  });

  test("a server streams to and from an endpoint of an env with no port", async () => {
    const { ask, client } = await serve({
      call: async ({ back }) => collect(await back.ask({ type: "echo", data: from([1, 2, 3]) })),
    });
    const back = client.setupEndpoint("back", { receiveAndReply: { echo: ({ data }) => data } });
    expect(await ask("call", { back })).toEqual([1, 2, 3]);
  });

  test("a one-way message may hold a stream", async () => {
    const { server, client } = await serve({});
    const got = deferred();
    const { uri } = server.setupEndpoint("sink", { receive: ({ data }) => got.resolve(collect(data)) });
    (await client.setupEndpointRef(uri)).send({ data: from(["a", "b"]) });
    expect(await got.promise).toEqual(["a", "b"]);
  });

  test("items may hold refs, and more streams in all than may be open at once", async () => {
    const { ask } = await serve(
      { list: (_, { self }) => counted((i) => ({ self, content: from([i]) }), 300).stream },
      { maxOpenStreams: 32 },
    );
    const contents = [];
    for await (const { self, content } of await ask("list")) {
      expect(await self.ask({ type: "ping" })).toBe("pong");
      contents.push(...(await collect(content)));
    }
    expect(contents).toEqual(range(300));
  });

  test("a received stream can be passed on, and leaving it stops the first producer", async () => {
    const source = counted();
    const origin = await serve({ get: () => source.stream });
    const { ask } = await serve({
      get: async (_, { env }) => (await env.setupEndpointRef(origin.ref.uri)).ask({ type: "get" }),
    });
    const seen = [];
    for await (const n of await ask("get")) if (seen.push(n) === 5000) break;
    await source.stopped;
    expect(seen).toEqual(range(5000));
    expect(source.pulled).toBeLessThan(20_000);
  });
});

describe("back-pressure", () => {
  test("nothing is pulled before the first read", async () => {
    const source = counted();
    const { ask } = await serve({ get: () => source.stream });
    await ask("get");
    expect(await settled(ask, () => source.pulled)).toBe(0);
  });

  test("256 MiB reach a reader that pauses, and the producer waits meanwhile", async () => {
    const source = counted((i) => Buffer.alloc(64 * KiB, i), 4096);
    // A window that is not set grows with the round trip, which a busy machine lengthens.
    const { ask } = await serve({ get: () => source.stream }, { streamWindowBytes: 256 * KiB });
    let read = 0;
    for await (const chunk of await ask("get")) {
      expect([chunk.length, chunk[0], chunk.at(-1)]).toEqual([64 * KiB, read % 256, read % 256]);
      if (read++ % 1024 === 0) await settled(ask, () => source.pulled);
      expect(source.pulled - read).toBeLessThanOrEqual(9);
    }
    expect(read).toBe(4096);
  });

  test("tiny items are bounded in number, not only in bytes", async () => {
    const source = counted(() => 0);
    const { ask } = await serve({ get: () => source.stream });
    await (await ask("get"))[Symbol.asyncIterator]().next();
    expect(await settled(ask, () => source.pulled)).toBeLessThanOrEqual(2048);
  });

  test("a stalled stream holds up neither another stream nor asks", async () => {
    const { ask } = await serve({
      big: () => counted(() => Buffer.alloc(MiB)).stream,
      small: () => from(range(10_000)),
    });
    await (await ask("big"))[Symbol.asyncIterator]().next();
    expect(await collect(await ask("small"))).toEqual(range(10_000));
    expect(await ask("ping")).toBe("pong");
  });

  test("a producer that never waits lets asks through, even with a huge window", async () => {
    const source = counted((i) => i, 1_000_000);
    const { ask } = await serve({ get: () => source.stream }, { streamWindowBytes: 1024 * MiB });
    const iterator = (await ask("get"))[Symbol.asyncIterator]();
    await iterator.next();
    await ask("ping");
    expect(source.pulled).toBeLessThan(100_000);
    await iterator.return();
  });
});
