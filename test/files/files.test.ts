import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { TransportClientFactory } from "flintwire/transport";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { closed, MiB, serve } from "../dialects/streams/support.js";
import { createEnv, mockServer } from "../support/envs.js";

const sha = (bytes) => createHash("sha256").update(bytes).digest("hex");
const NOT_FOUND = { code: "STREAM_NOT_FOUND" };

async function setUp(options = {}) {
  const root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "flintwire-files-")));
  onTestFinished(() => fs.rmSync(root, { recursive: true }));
  const write = (name, content = name) => {
    fs.mkdirSync(dirname(join(root, name)), { recursive: true });
    fs.writeFileSync(join(root, name), content);
    return join(root, name);
  };
  /** Larger than all the buffers on the way, and sparse. */
  const writeLarge = (size = 256 * MiB) => {
    const path = write("large", "");
    fs.truncateSync(path, size);
    return path;
  };
  const envs = await serve({}, options);
  const origin = `spark://127.0.0.1:${envs.server.address.port}`;
  const fetch = async (uri) => text(await envs.client.openChannel(uri));
  return { ...envs, files: envs.server.fileServer, root, origin, write, writeLarge, fetch };
}

async function countBytes(channel) {
  let count = 0;
  for await (const piece of channel) count += piece.length;
  return count;
}

/** Answers a request for "/f" with `byteCount`, and sends only `sent` of those bytes. */
async function partialServer(byteCount, sent, then = () => {}) {
  const mock = await mockServer((socket) =>
    socket.once("data", () => {
      const head = Buffer.from([
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        23,
        7,
        0,
        0,
        0,
        2,
        ...Buffer.from("/f"),
        ...Array(8).fill(0),
      ]);
      head.writeBigInt64BE(BigInt(byteCount), 15);
      socket.write(Buffer.concat([head, Buffer.alloc(sent)]));
      then(socket);
    }),
  );
  return { ...mock, uri: `spark://127.0.0.1:${mock.port}/f` };
}

describe("the file server", () => {
  test("serves exact bytes, and tells their number first", async () => {
    const { files, client, write, origin } = await setUp();
    const bytes = randomBytes(3 * MiB + 1);
    expect(files.addFile(write("data.bin", bytes))).toBe(`${origin}/files/data.bin`);
    const channel = await client.openChannel(`${origin}/files/data.bin`);
    expect(channel.byteCount).toBe(bytes.length);
    expect(sha(await buffer(channel))).toBe(sha(bytes));
  });

  test("an empty file ends cleanly", async () => {
    const { files, fetch, write } = await setUp();
    expect(await fetch(files.addFile(write("empty", "")))).toBe("");
  });

  test("keeps files, jars and folders apart", async () => {
    const { files, fetch, write, origin, root } = await setUp();
    files.addFile(write("a/x"));
    expect(files.addJar(write("b/x"))).toBe(`${origin}/jars/x`);
    write("c/deep/x");
    expect(files.addDirectory("data/", join(root, "c"))).toBe(`${origin}/data`);
    const got = await Promise.all(
      ["files/x", "jars/x", "data/deep/x"].map((path) => fetch(`${origin}/${path}`)),
    );
    expect(got).toEqual(["a/x", "b/x", "c/deep/x"]);
  });

  test.each([
    ["a b.txt", "a%20b.txt"],
    ["100%20%.txt", "100%2520%25.txt"],
    ["数据.txt", "数据.txt"],
    ["#?[+&=@].txt", "%23%3F%5B+&=@%5D.txt"],
    ["..dots", "..dots"],
  ])("spells %s as Spark does, and serves it", async (name, escaped) => {
    const { files, fetch, write, origin, root } = await setUp();
    expect(files.addFile(write(name))).toBe(`${origin}/files/${escaped}`);
    expect(await fetch(`${origin}/files/${escaped}`)).toBe(name);
    expect(await fetch(`${files.addDirectory("/d", root)}/${encodeURIComponent(name)}`)).toBe(name);
  });

  test("what is unknown, deleted or a folder is not found", async () => {
    const { files, fetch, write, origin, root } = await setUp();
    files.addDirectory("/d", root);
    files.addFile(write("sub/deleted"));
    fs.rmSync(join(root, "sub/deleted"));
    for (const path of ["files/x", "files/deleted", "files", "other/x", "d", "d/", "d/sub", "d/x", "d/."]) {
      await expect(fetch(`${origin}/${path}`), path).rejects.toMatchObject(NOT_FOUND);
    }
  });

  test("removes by name, path or URI", async () => {
    const { files, fetch, write, root } = await setUp();
    const path = write("a b");
    const kinds = [
      [() => files.addFile(path), (key) => files.removeFile(key), ["a b", path], ""],
      [() => files.addJar(path), (key) => files.removeJar(key), ["a b", path], ""],
      [() => files.addDirectory("/d", root), (key) => files.removeDirectory(key), ["/d", root], "/a%20b"],
    ];
    for (const [add, remove, keys, suffix] of kinds) {
      for (const key of [...keys, add()]) {
        const uri = add() + suffix;
        expect(await fetch(uri)).toBe("a b");
        expect([remove(key), remove(key)]).toEqual([true, false]);
        await expect(fetch(uri)).rejects.toMatchObject(NOT_FOUND);
      }
    }
  });

  test("refuses what it could not serve, and says why", async () => {
    const { files, client, write, root } = await setUp();
    files.addFile(write("a/x"));
    expect(() => files.addFile(write("b/x"))).toThrow('"x" already stands for');
    expect(() => files.addFile(join(root, "missing"))).toThrow("does not exist");
    expect(() => files.addJar(root)).toThrow("not a regular file");
    expect(() => files.addFile(7)).toThrow("Invalid path");
    expect(() => files.addDirectory("/d", write("file"))).toThrow("not a directory");
    for (const base of ["/files", "jars/", "/", "/a/b", ".."]) {
      expect(() => files.addDirectory(base, root), base).toThrow("Invalid base");
    }
    expect(() => client.fileServer.addFile(write("y"))).toThrow("client mode");
  });

  test("no name reaches outside a served folder", async () => {
    const { files, fetch, write, root, server } = await setUp();
    const secret = write("secret");
    write("public-sibling/secret");
    const inside = write("public/sub/inside");
    fs.symlinkSync(secret, join(root, "public/to-file"));
    fs.symlinkSync(root, join(root, "public/to-parent"));
    fs.symlinkSync(join(root, "public-sibling"), join(root, "public/to-sibling"));
    fs.symlinkSync("loop", join(root, "public/loop"));
    fs.symlinkSync(inside, join(root, "public/to-inside"));
    fs.symlinkSync(join(root, "public"), join(root, "alias"));
    execFileSync("mkfifo", [join(root, "public/pipe")]);
    const base = files.addDirectory("/d", join(root, "alias"));
    const factory = new TransportClientFactory();
    onTestFinished(() => factory.close());
    const raw = await factory.createClient(server.address);

    const parents = ["../secret", "sub/../../secret", "../public/sub/inside", "..\\secret", secret];
    const encoded = ["%2e%2e/secret", "..%2fsecret", "%252e%252e/secret", "sub/inside%00", "sub/inside\0"];
    const special = ["to-file", "to-parent/secret", "to-sibling/secret", "loop", "pipe", "x".repeat(1000)];
    for (const name of [...parents, ...encoded, ...special]) {
      await expect(fetch(`${base}/${name}`), name).rejects.toMatchObject(NOT_FOUND);
      await expect(raw.stream(`/d/${name}`), name).rejects.toMatchObject(NOT_FOUND);
    }
    expect(await fetch(`${base}/to-inside`)).toBe("public/sub/inside");
    expect(await text(await raw.stream("d/sub/inside"))).toBe("public/sub/inside");
  });

  test("a file that shrinks while it is served is an error", async () => {
    const { files, client, writeLarge } = await setUp();
    const path = writeLarge();
    const channel = await client.openChannel(files.addFile(path));
    fs.truncateSync(path, 100 * MiB);
    await expect(countBytes(channel)).rejects.toMatchObject({ code: "STREAM_FAILED" });
  });

  test.runIf(process.platform === "linux")("closes its file when the reader leaves", async () => {
    const { files, client, writeLarge, root } = await setUp();
    const path = writeLarge();
    const isOpen = (fd) => {
      try {
        return fs.readlinkSync(`/proc/self/fd/${fd}`) === path;
      } catch {
        return false;
      }
    };
    const handles = () => fs.readdirSync("/proc/self/fd").filter(isOpen).length;
    const uris = [files.addFile(path), `${files.addDirectory("/d", root)}/large`];
    const channels = await Promise.all(uris.map((uri) => client.openChannel(uri)));
    expect(handles()).toBe(2);
    for (const channel of channels) channel.destroy();
    await vi.waitFor(() => expect(handles()).toBe(0), { timeout: 30_000 });
  });

  test("demands the env's secret", async () => {
    const { files, fetch, write } = await setUp({ auth: { secret: "open sesame", mode: "aes-gcm" } });
    const uri = files.addFile(write("x"));
    expect(await fetch(uri)).toBe("x");
    await expect((await createEnv()).openChannel(uri)).rejects.toMatchObject({ name: "RpcError" });
  });
});

describe("openChannel", () => {
  test.each([
    ["http://127.0.0.1:1/files/x", "start with spark://"],
    [undefined, "start with spark://"],
    ["spark://127.0.0.1/files/x", "port"],
    ["spark://name@127.0.0.1:1/files/x", "host"],
    ["spark://127.0.0.1:1/", "no path"],
    ["spark://127.0.0.1:1/files/x?y", "query"],
    ["spark://127.0.0.1:1/files/100%", "%25"],
    ["spark://127.0.0.1:1/files/\ud800", "well-formed"],
  ])("refuses the URI %j", async (uri, problem) => {
    await expect((await createEnv()).openChannel(uri)).rejects.toMatchObject({
      code: "INVALID_URI",
      message: expect.stringContaining(problem),
    });
  });

  test("a transfer cut halfway is an error, not a short success", async () => {
    const { uri } = await partialServer(1000, 500, (socket) => socket.end());
    const channel = await (await createEnv()).openChannel(uri);
    await expect(buffer(channel)).rejects.toMatchObject({
      code: "STREAM_FAILED",
      message: expect.stringContaining("500 of 1000"),
    });
  });

  test("tells a size past 32 bits", async () => {
    const { uri } = await partialServer(5 * 2 ** 30, 1);
    expect((await (await createEnv()).openChannel(uri)).byteCount).toBe(5 * 2 ** 30);
  });

  test("hangs up once all has arrived, read or not", async () => {
    const { uri, sockets } = await partialServer(10, 10);
    const channel = await (await createEnv()).openChannel(uri);
    await closed(sockets.items[0]);
    expect(await countBytes(channel)).toBe(10);
  });

  test("notices a server that freezes before its answer, or within it", async () => {
    const env = await createEnv({ livenessTimeoutMs: 400 });
    const mute = await mockServer(() => {});
    await expect(env.openChannel(`spark://127.0.0.1:${mute.port}/f`)).rejects.toMatchObject({
      code: "PEER_UNRESPONSIVE",
    });
    const channel = await env.openChannel((await partialServer(1000, 500)).uri);
    await expect(buffer(channel)).rejects.toMatchObject({
      code: "STREAM_FAILED",
      cause: { code: "PEER_UNRESPONSIVE" },
    });
  });

  test("a paused reader outlasts every timeout of both sides, and holds up nothing", async () => {
    const limits = {
      livenessTimeoutMs: 800,
      connectionTimeoutMs: 800,
      connectTimeoutMs: 800,
      unusedTimeoutMs: 800,
    };
    const { files, client, ask, fetch, write, writeLarge } = await setUp(limits);
    const channel = await client.openChannel(files.addFile(writeLarge(64 * MiB)));
    expect(await ask("ping")).toBe("pong");
    expect(await fetch(files.addFile(write("small")))).toBe("small");
    // The passing of time is what is tested.
    await sleep(2400);
    expect(channel.readableLength).toBeLessThan(4 * MiB);
    expect(await countBytes(channel)).toBe(64 * MiB);
  });

  test("a signal aborts before the dial, during the opening and during the reading", async () => {
    const env = await createEnv();
    const { uri, sockets } = await partialServer(1000, 500);
    const ABORTED = { code: "ABORTED" };
    await expect(env.openChannel(uri, { signal: AbortSignal.abort() })).rejects.toMatchObject(ABORTED);

    const opening = new AbortController();
    const mute = await mockServer((socket) => socket.once("data", () => opening.abort()));
    const opened = env.openChannel(`spark://127.0.0.1:${mute.port}/f`, { signal: opening.signal });
    await expect(opened).rejects.toMatchObject(ABORTED);

    const reading = new AbortController();
    const channel = await env.openChannel(uri, { signal: reading.signal });
    reading.abort();
    await expect(buffer(channel)).rejects.toMatchObject(ABORTED);
    expect(sockets.items.length).toBe(1);
    await Promise.all([...sockets.items, ...mute.sockets.items].map(closed));
  });

  test("shutdown fails a download under way, and later ones", async () => {
    const env = await createEnv();
    const { uri } = await partialServer(1000, 500);
    const failed = once(await env.openChannel(uri), "error");
    await env.shutdown();
    expect((await failed)[0]).toMatchObject({ code: "STREAM_FAILED", cause: { code: "ENV_STOPPED" } });
    await expect(env.openChannel(uri)).rejects.toMatchObject({ code: "ENV_STOPPED" });
  });

  test("a download is no peer: it fires no connection event", async () => {
    const { server, files, write } = await setUp();
    const events = [];
    const watcher = server.setupEndpoint("watcher", {
      onConnected: (peer) => events.push(peer),
      onDisconnected: (peer) => events.push(peer),
      receiveAndReply: () => events.length,
    });
    const before = await watcher.ask("count");
    expect(await text(await (await createEnv()).openChannel(files.addFile(write("x"))))).toBe("x");
    expect(await watcher.ask("count")).toBe(before);
  });
});
