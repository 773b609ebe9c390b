import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createReadStream } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { PassThrough, Readable } from "node:stream";
import { RpcError } from "flintwire";
import { describe, expect, onTestFinished, test } from "vitest";
import { createEnv, deferred, proxyTo } from "../../support/envs.js";
import {
  closed,
  collect,
  counted,
  from,
  MiB,
  range,
  serve,
  settled,
  silent,
  untilFailure,
} from "./support.js";

describe("leaving early", () => {
  test("breaking out of the loop stops a generator", async () => {
    const source = counted();
    const { ask } = await serve({ get: () => source.stream });
    const stream = await ask("get");
    for await (const _ of stream) break;
    await source.stopped;
    expect(source.pulled).toBeLessThan(5000);
    await expect(collect(stream)).rejects.toMatchObject({ code: "STREAM_FAILED" });
  });

  test("it destroys a Readable and cancels a web stream that are waiting for data", async () => {
    const readable = silent();
    readable.push("x");
    const cancelled = deferred();
    const web = new ReadableStream({ start: (c) => c.enqueue("x"), cancel: cancelled.resolve });
    const { ask } = await serve({ get: () => [readable, web] });
    for (const stream of await ask("get")) for await (const _ of stream) break;
    await closed(readable);
    expect(await cancelled.promise).toMatchObject({ code: "ABORTED" });
  });

  test("it fires the handler's signal, which wakes a generator that is waiting", async () => {
    const woken = deferred();
    const { ask } = await serve({
      async *watch(_, { signal }) {
        const aborted = once(signal, "abort");
        yield "first";
        await aborted;
        woken.resolve(signal.reason);
      },
    });
    for await (const _ of await ask("watch")) break;
    expect(await woken.promise).toMatchObject({ code: "ABORTED" });
  });

  test("the signal waits for the reply's other streams, and stays quiet if all end well", async () => {
    const signals = [];
    const { ask } = await serve({
      get: (_, { signal }) => {
        signals.push(signal);
        return [from(range(10_000)), from([1])];
      },
    });
    await Promise.all((await ask("get")).map(collect));
    const [left, kept] = await ask("get");
    for await (const _ of left) break;
    await ask("ping");
    expect(signals.map((signal) => signal.aborted)).toEqual([false, false]);
    await collect(kept);
    expect(signals.map((signal) => signal.aborted)).toEqual([false, true]);
  });

  test("streams inside items that were never read are released", async () => {
    const inner = [];
    const source = counted((i) => {
      inner.push(silent());
      return { content: inner[i] };
    });
    const { ask } = await serve({ list: () => source.stream });
    for await (const _ of await ask("list")) {
      await settled(ask, () => source.pulled);
      break;
    }
    await Promise.all(inner.slice(1).map(closed));
    expect(inner.length).toBeGreaterThan(1);
    expect(inner[0].destroyed).toBe(false);
  });

  test("a clean-up that throws harms nothing else", async () => {
    const called = deferred();
    const iterator = {
      next: async () => ({ value: 1 }),
      return() {
        called.resolve();
        throw new Error("bad clean-up");
      },
    };
    const { ask } = await serve({ get: () => ({ [Symbol.asyncIterator]: () => iterator }) });
    for await (const _ of await ask("get")) break;
    await called.promise;
    expect(await ask("ping")).toBe("pong");
  });
});

describe("failures", () => {
  test("a producer's error comes after its items, with its class and fields", async () => {
    class DiskError extends Error {
      name = "DiskError";
      sector = 7;
    }
    const handlers = {
      async *get() {
        yield* range(100);
        throw new DiskError("unreadable");
      },
    };
    const { ask } = await serve(handlers, { errors: [DiskError] });
    const { items, error } = await untilFailure(await ask("get"));
    expect(items).toEqual(range(100));
    expect(error).toBeInstanceOf(DiskError);
    expect(error).toMatchObject({ message: "unreadable", sector: 7 });
  });

  test("a source that fails before it is read crashes nothing, and its reader gets the error", async () => {
    const source = deferred();
    const { ask } = await serve({
      get: () => {
        const missing = createReadStream(join(tmpdir(), `missing-${randomBytes(8).toString("hex")}`));
        source.resolve({ missing });
        return missing;
      },
    });
    const stream = await ask("get");
    await closed((await source.promise).missing);
    await expect(collect(stream)).rejects.toMatchObject({ code: "ENOENT" });
  });

  test("nor does one that fails while its message waits for a connection", async () => {
    const { ref } = await serve({ put: ({ data }) => collect(data) });
    const carrier = await serve({
      forward: ({ to }) => to.ask({ type: "put", data: silent().destroy(new Error("early")) }),
    });
    await expect(carrier.ask("forward", { to: ref })).rejects.toThrow("early");
  });

  test("a Readable that is destroyed without an error is no short success", async () => {
    const source = silent();
    source.push("some");
    const { ask } = await serve({ get: () => source });
    const iterator = (await ask("get"))[Symbol.asyncIterator]();
    await iterator.next();
    source.destroy();
    await expect(iterator.next()).rejects.toMatchObject({ code: "ERR_STREAM_PREMATURE_CLOSE" });
  });

  test.each([
    ["a function", () => () => {}, "UNENCODABLE"],
    ["too long a string", () => "x".repeat(2 * MiB), "LIMIT_EXCEEDED"],
    ["too long a buffer", () => Buffer.alloc(2 * MiB), "LIMIT_EXCEEDED"],
  ])("an item that is %s fails only its stream", async (_, bad, code) => {
    const source = counted((i) => (i === 0 ? "good" : bad()));
    const { ask } = await serve({ get: () => source.stream }, { maxMessageBytes: MiB });
    const { items, error } = await untilFailure(await ask("get"));
    expect(items).toEqual(["good"]);
    expect(error).toBeInstanceOf(RpcError);
    expect(error.code).toBe(code);
    await source.stopped;
    expect(await ask("ping")).toBe("pong");
  });

  test("an item past the reader's own limits fails only its stream", async () => {
    const source = counted((i) => (i === 0 ? "good" : [[[[[[[[i]]]]]]]]));
    const { ask } = await serve({ get: () => source.stream }, {}, { maxDepth: 6 });
    const { items, error } = await untilFailure(await ask("get"));
    expect([items, error.code]).toEqual([["good"], "LIMIT_EXCEEDED"]);
    await source.stopped;
  });

  test("a cut link is an error after what had arrived, and stops the producer", async () => {
    const source = new PassThrough({ objectMode: true });
    for (const n of range(10)) source.write({ n });
    const signal = deferred();
    const { server } = await serve({
      get: (_, context) => {
        signal.resolve(context.signal);
        return source;
      },
    });
    const proxy = await proxyTo(server.address);
    const other = await createEnv();
    const ref = await other.setupEndpointRef(`spark://service@127.0.0.1:${proxy.port}`);
    const stream = await ref.ask({ type: "get" });
    await stream[Symbol.asyncIterator]().next();
    await settled(
      (type) => ref.ask({ type }),
      () => source.readableLength,
    );
    proxy.cut();
    await closed(source);
    const { items, error } = await untilFailure(stream);
    expect(items.map(({ n }) => n)).toEqual(range(10).slice(1));
    expect(error).toMatchObject({ code: "CONNECTION_CLOSED", delivery: "unknown" });
    expect((await signal.promise).aborted).toBe(true);
  });

  test("a stream cannot be sent twice, and trying leaves the first use alone", async () => {
    const { ask } = await serve({ echo: ({ data }) => data });
    const data = Readable.from([1, 2, 3]);
    const echoed = await ask("echo", { data });
    await expect(ask("echo", { data })).rejects.toMatchObject({ code: "UNENCODABLE" });
    expect(await collect(echoed)).toEqual([1, 2, 3]);
  });

  test("the Spark dialect refuses a stream clearly", async () => {
    const { ref } = await serve({}, {}, { dialect: "spark" });
    await expect(ref.ask([from([1])])).rejects.toMatchObject({
      code: "UNENCODABLE",
      message: expect.stringMatching(/stream/i),
    });
  });
});

test("a signal stops a reply's stream that is read through Readable.from", async () => {
  const source = new PassThrough({ objectMode: true });
  const { ask } = await serve({ get: () => source });
  const stop = new AbortController();
  const items = Readable.from(await ask("get"), { signal: stop.signal }).on("data", () => stop.abort());
  source.write(1);
  expect((await once(items, "error"))[0].name).toBe("AbortError");
  await new Promise((resolve) => (source.closed ? resolve() : source.once("close", resolve)));
});

describe("streams that nobody reads", () => {
  test.each([
    ["sender", { unreadStreamTimeoutMs: 20 }, {}],
    ["receiver", {}, { unreadStreamTimeoutMs: 20 }],
  ])(
    "are released at the %s's timeout, and a later read says so",
    async (_, serverOptions, clientOptions) => {
      const source = silent();
      const { ask } = await serve({ get: () => source }, serverOptions, clientOptions);
      const stream = await ask("get");
      await closed(source);
      await expect(collect(stream)).rejects.toMatchObject({
        code: "TIMEOUT",
        message: expect.stringContaining("unreadStreamTimeoutMs"),
      });
    },
  );

  test("are released when they are the reply to an ask that was given up", async () => {
    const source = silent();
    const [entered, finish] = [deferred(), deferred()];
    const { ask } = await serve({
      get: async () => {
        entered.resolve();
        await finish.promise;
        return { source };
      },
    });
    const controller = new AbortController();
    const asked = ask("get", {}, { signal: controller.signal });
    await entered.promise;
    controller.abort();
    finish.resolve();
    await expect(asked).rejects.toMatchObject({ code: "ABORTED" });
    await closed(source);
  });

  test("are released when their message cannot be delivered", async () => {
    const { server, client } = await serve({});
    const gone = server.setupEndpoint("gone", { receiveAndReply: () => {} });
    const ref = await client.setupEndpointRef(gone.uri);
    await server.stop(gone);
    const data = silent();
    await expect(ref.ask({ data })).rejects.toMatchObject({ code: "ENDPOINT_NOT_FOUND" });
    await closed(data);
  });

  test("are released when their handler throws, unless it had begun to read them", async () => {
    const reading = deferred();
    const { ask } = await serve({
      put: ({ used }) => {
        reading.resolve(collect(used));
        throw new Error("no room");
      },
    });
    const ignored = silent();
    await expect(ask("put", { ignored, used: from([1, 2]) })).rejects.toThrow("no room");
    await closed(ignored);
    expect(await reading.promise).toEqual([1, 2]);
  });

  test("are released when their reply is past maxOpenStreams", async () => {
    const sources = [silent(), silent()];
    const { ask } = await serve({ get: () => sources }, { maxOpenStreams: 1 });
    await expect(ask("get")).rejects.toThrow("maxOpenStreams (1)");
    await Promise.all(sources.map(closed));
  });

  test("count against maxOpenStreams until they are over", async () => {
    const { ask } = await serve({ get: () => from([1]) }, { maxOpenStreams: 2 }, {});
    const [first] = [await ask("get"), await ask("get")];
    await expect(ask("get")).rejects.toThrow("maxOpenStreams (2)");
    await collect(first);
    expect(await collect(await ask("get"))).toEqual([1]);
  });
});

describe("shutdown", () => {
  test("is not needed: a running stream holds its process open, and no longer", async () => {
    const source = new PassThrough({ objectMode: true });
    const { ask, ref } = await serve({ get: () => source });
    const reader = spawn(process.execPath, [join(import.meta.dirname, "reader.js"), ref.uri]);
    onTestFinished(() => void reader.kill());
    const exited = once(reader, "exit");
    const lines = createInterface({ input: reader.stdout })[Symbol.asyncIterator]();
    for (const word of ["one", "two"]) {
      source.write(word);
      expect((await lines.next()).value).toBe(word);
      await settled(ask, () => 0);
    }
    source.end();
    expect(await exited).toEqual([0, null]);
  });

  test("lets a running stream finish", async () => {
    const { ask, server } = await serve({ get: () => from(range(20_000)) }, { shutdownTimeoutMs: 50_000 });
    const seen = [];
    for await (const n of await ask("get")) if (seen.push(n) === 1) void server.shutdown();
    await server.closed;
    expect(seen).toEqual(range(20_000));
  });

  test("waits for the first read of a stream that it has just sent, and of one inside that", async () => {
    const { ask, server } = await serve({ get: () => from([from([1, 2])]) }, { shutdownTimeoutMs: 50_000 });
    const outer = await ask("get");
    const report = server.shutdown();
    const inner = [];
    for await (const stream of outer) inner.push(stream);
    expect(await Readable.from(inner[0]).toArray()).toEqual([1, 2]);
    expect(await report).toMatchObject({ timedOut: false });
  });

  test("does not run out of time for a stream that nobody reads", async () => {
    const { ask, server } = await serve({ get: () => from([1]) }, { shutdownTimeoutMs: 4000 });
    await ask("get");
    expect(await server.shutdown()).toMatchObject({ timedOut: false });
  });

  test("cuts a stalled stream at its deadline", async () => {
    const source = counted();
    const { ask, server } = await serve({ get: () => source.stream }, { shutdownTimeoutMs: 50 });
    const stream = await ask("get");
    await stream[Symbol.asyncIterator]().next();
    await server.shutdown();
    await source.stopped;
    expect((await untilFailure(stream)).error).toBeInstanceOf(RpcError);
  });
});
