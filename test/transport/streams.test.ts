import { randomBytes } from "node:crypto";
import { open, truncate } from "node:fs/promises";
import { dirname } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { describe, expect, it, vi } from "vitest";
import { ManagedBuffer, OneForOneStreamManager } from "../../src/transport.js";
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
  nextTurn,
  rawClient,
  stalled,
  tempFile,
} from "./support.js";

const memory = (content, options) => ManagedBuffer.fromBytes(bytes(content), options);
const serving = (openStream, options) => connected({ ...echo, streamManager: { openStream } }, options);

async function sparseFile(size) {
  const path = await tempFile("");
  await truncate(path, size);
  return path;
}

describe("streams", () => {
  it.each([0, 1, MIB, 5 * MIB + 3])("gives the exact bytes of a file of %d", async (size) => {
    const content = randomBytes(size);
    const path = await tempFile(content);
    const { client } = await serving(() => ManagedBuffer.fromFile(path));
    const body = await client.stream("f");
    expect(body.byteCount).toBe(size);
    expect((await buffer(body)).equals(content)).toBe(true);
  });

  it("serves a segment that lies past 32 bits, and closes the handle", async () => {
    const file = await open(await tempFile(""), "r+");
    await file.write("far away", 2 ** 32 + 5);
    const { client } = await serving(() => ManagedBuffer.fromFile(file, { offset: 2 ** 32 + 5, length: 3 }));
    expect(await text(await client.stream("f"))).toBe("far");
    await eventually(() => expect(file.fd).toBe(-1));
  });

  it("reports what cannot be served, without local paths, and carries on", async () => {
    const path = await tempFile("abc");
    const sources = {
      missing: () => ManagedBuffer.fromFile(`${path}.gone`),
      folder: () => ManagedBuffer.fromFile(dirname(path)),
      short: () => ManagedBuffer.fromFile(path, { length: 4 }),
      broken: () => Promise.reject(new Error("no luck")),
      good: () => ManagedBuffer.fromFile(path),
    };
    const { client } = await serving((id) => sources[id]?.());
    const ids = ["unknown", "missing", "folder", "short", "broken"];
    const errors = await Promise.all(ids.map((id) => failureOf(client.stream(id))));
    expect(errors.map(({ code }) => code)).toEqual([
      ...Array(3).fill("STREAM_NOT_FOUND"),
      "STREAM_FAILED",
      "STREAM_FAILED",
    ]);
    expect(errors[0].message).toContain("Stream 'unknown' was not found.");
    expect(errors.join()).not.toContain(dirname(path));
    expect(await text(await client.stream("good"))).toBe("abc");
  });

  it("answers in the order asked, though the first is slower to open", async () => {
    const gate = deferred();
    const { client } = await serving(async (id) => (id === "slow" ? memory(await gate.promise) : memory(id)));
    const texts = ["slow", "quick"].map(async (id) => text(await client.stream(id)));
    await client.sendRpc(bytes("both requests have arrived"));
    gate.resolve("slow");
    expect(await Promise.all(texts)).toEqual(["slow", "quick"]);
  });

  it("holds the sender back for a paused reader, and keeps frames out of the body", async () => {
    const path = await sparseFile(256 * MIB);
    const { client, reverse } = await serving(() => ManagedBuffer.fromFile(path));
    const body = await client.stream("f");
    const large = randomBytes(MIB);
    const replies = Promise.all([client.sendRpc(bytes("behind")), client.sendRpc(large)]);
    expect(await stalled(() => reverse.bytesWritten)).toBeLessThan(64 * MIB);
    expect(body.readableLength).toBeLessThan(2 * MIB);
    expect(reverse.unsentBytes).toBeLessThan(3 * MIB);
    const zeros = Buffer.alloc(4 * MIB);
    let zeroBytes = 0;
    for await (const piece of body)
      if (piece.equals(zeros.subarray(0, piece.length))) zeroBytes += piece.length;
    expect(zeroBytes).toBe(256 * MIB);
    expect(Buffer.concat(await replies).equals(Buffer.concat([bytes("behind"), large]))).toBe(true);
    await eventually(() => expect([reverse.streamsServed, reverse.transfersInProgress]).toEqual([1, 0]));
  });

  it("reads a header, a body that looks like a frame, and a reply, split at every byte", async () => {
    const { client, socket, received } = await clientOfMock();
    for (let at = 1, size = 2; at < size; at++) {
      const [opening, reply] = [client.stream("s"), client.sendRpc(bytes("x"))];
      const answer = { ...(await received(2 * at)).at(-1).header, type: "RpcResponse" };
      const body = encode(answer, "forged");
      const wire = Buffer.concat([
        encode({ type: "StreamResponse", streamId: "s", byteCount: body.length }, body),
        encode(answer, "real"),
      ]);
      size = wire.length;
      const split = client.bytesRead + at;
      socket.write(wire.subarray(0, at));
      while (client.bytesRead < split) await nextTurn();
      socket.write(wire.subarray(at));
      expect(await buffer(await opening)).toEqual(body);
      expect(String(await reply)).toBe("real");
    }
  });

  it.each(["before", "after"])("skips the body of a stream that is aborted %s it opens", async (when) => {
    const { client } = await serving(() => ManagedBuffer.fromBytes(Buffer.alloc(16 * MIB, 1)));
    const controller = new AbortController();
    const opening = client.stream("s", { signal: controller.signal });
    if (when === "after") await opening;
    controller.abort();
    await expect(opening.then(buffer)).rejects.toMatchObject({ code: "ABORTED" });
    expect((await buffer(await client.stream("next"))).length).toBe(16 * MIB);
  });

  it("fails a transfer that is cut, even if nobody is reading yet", async () => {
    const { client, socket, closed } = await clientOfMock();
    const opening = client.stream("s");
    socket.end(encode({ type: "StreamResponse", streamId: "s", byteCount: 10 }, "half!"));
    const body = await opening;
    await closed;
    const error = await failureOf(buffer(body));
    expect(error).toMatchObject({ code: "STREAM_FAILED", message: expect.stringContaining("5 of 10") });
  });

  it("fails a file that shrinks while it is served", async () => {
    const path = await sparseFile(256 * MIB);
    const { client, serverReason } = await serving(() => ManagedBuffer.fromFile(path));
    const body = await client.stream("f");
    await truncate(path, 10);
    await expect(buffer(body)).rejects.toMatchObject({ code: "STREAM_FAILED" });
    expect((await serverReason).message).toContain("shrank");
  });

  it("closes the file when its reader disconnects", async () => {
    const file = await open(await sparseFile(256 * MIB));
    const { client, reverse } = await serving(() => ManagedBuffer.fromFile(file));
    await client.stream("f");
    await stalled(() => reverse.bytesWritten);
    client.close();
    await eventually(() => expect(file.fd).toBe(-1));
  });

  it("releases a buffer that is found only after its reader has gone", async () => {
    const [asked, found, released] = [deferred(), deferred(), deferred()];
    const { client, reverse, serverReason } = await serving(() => asked.resolve() ?? found.promise);
    void failureOf(client.stream("s"));
    await asked.promise;
    client.close();
    await serverReason;
    found.resolve(memory("late", { onRelease: released.resolve }));
    await released.promise;
    expect(reverse.streamsServed).toBe(0);
  });

  it("disconnects a peer that queues more than maxQueuedTransfers", async () => {
    const { client, serverReason } = await serving(never, { maxQueuedTransfers: 3 });
    await Promise.all([1, 2, 3, 4].map(() => failureOf(client.stream("s"))));
    expect(await serverReason).toMatchObject({
      code: "OVERLOADED",
      message: expect.stringContaining("maxQueued"),
    });
  });

  it("counts maxChunksBeingTransferred over all connections, and frees a closed one's share", async () => {
    const openStream = (id) => (id === "stuck" ? never() : memory(id));
    const { server, client, reverse } = await serving(openStream, { maxChunksBeingTransferred: 1 });
    void failureOf(client.stream("stuck"));
    await client.sendRpc(bytes("the request has arrived"));
    await expect((await dial(server)).stream("s")).rejects.toMatchObject({ code: "CONNECTION_CLOSED" });
    reverse.close();
    expect(await text(await (await dial(server)).stream("s"))).toBe("s");
  });
});

describe("chunks", () => {
  async function chunkServer(options) {
    const streamManager = new OneForOneStreamManager(options);
    return { streamManager, ...(await connected({ streamManager })) };
  }

  it("serves each chunk once and in order, as a chunk or as a stream", async () => {
    const { streamManager, client } = await chunkServer();
    const content = randomBytes(3 * MIB);
    const onRelease = vi.fn();
    const file = ManagedBuffer.fromFile(await tempFile(content), { offset: 1, onRelease });
    const id = streamManager.registerStream([memory("", { onRelease }), file, memory("last", { onRelease })]);
    await expect(client.fetchChunk(id, 1)).rejects.toThrow(
      "Received out-of-order chunk index 1 (expected 0)",
    );
    const [first, second] = await Promise.all([client.fetchChunk(id, 0), client.fetchChunk(id, 1)]);
    expect([first.length, second.equals(content.subarray(1))]).toEqual([0, true]);
    expect(await text(await client.stream(`${id}_2`))).toBe("last");
    await expect(client.fetchChunk(id, 3)).rejects.toThrow(`streamId ${id} is closed`);
    expect(onRelease).toHaveBeenCalledTimes(3);
  });

  it("leaves no stream or handle of a closed connection, though one release throws", async () => {
    const { streamManager, client, reverse, serverReason } = await chunkServer();
    const path = await tempFile("x");
    const files = await Promise.all(Array.from({ length: 100 }, () => open(path)));
    for (const [i, file] of files.entries()) {
      const onRelease = () => i === 50 && JSON.parse("{");
      streamManager.registerStream([ManagedBuffer.fromFile(file, { onRelease })], { client: reverse });
    }
    expect(streamManager.streamCount).toBe(100);
    client.close();
    await serverReason;
    streamManager.registerStream([memory("too late")], { client: reverse });
    expect(streamManager.streamCount).toBe(0);
    await eventually(() => expect(files.filter(({ fd }) => fd !== -1)).toEqual([]));
  });

  it("keeps a stream from a peer of another application", () => {
    const manager = new OneForOneStreamManager();
    const id = manager.registerStream([memory("x")], { appId: "mine" });
    expect(() => manager.getChunk(id, 0, { identity: { appId: "other" } })).toThrow("another application");
    expect(manager.getChunk(id, 0, { identity: { appId: "mine" } })).toBeInstanceOf(ManagedBuffer);
  });

  it("refuses more than maxStreams", () => {
    const manager = new OneForOneStreamManager({ maxStreams: 1 });
    manager.registerStream([memory("x")]);
    expect(() => manager.registerStream([memory("y")])).toThrow("maxStreams");
  });
});

describe("uploads", () => {
  const receiveStream = async (_, meta, body) => Buffer.concat([meta, await buffer(body)]);

  it("carries files, bytes and nothing, with requests between them", async () => {
    const { client } = await connected({ ...echo, receiveStream });
    const content = randomBytes(3 * MIB + 1);
    const file = ManagedBuffer.fromFile(await tempFile(content));
    const replies = await Promise.all([
      client.uploadStream(bytes("a"), file),
      client.sendRpc(bytes("b")),
      client.uploadStream(bytes("c"), content),
      client.uploadStream(bytes("d"), bytes("")),
    ]);
    expect(
      Buffer.concat(replies).equals(Buffer.concat([bytes("a"), content, bytes("bc"), content, bytes("d")])),
    ).toBe(true);
  });

  it("shares the socket with a stream that the same side is serving", async () => {
    const content = randomBytes(8 * MIB);
    const handler = { streamManager: { openStream: () => ManagedBuffer.fromBytes(content) } };
    const { client, reverse } = await connected({ receiveStream }, {}, { handler });
    const results = await Promise.all([
      client.uploadStream(bytes(""), content),
      reverse.stream("s").then(buffer),
    ]);
    expect(results.map((result) => result.equals(content))).toEqual([true, true]);
  });

  it("is refused by a peer with no handler for it, and the connection lives on", async () => {
    const { client } = await connected(echo);
    await expect(client.uploadStream(bytes(""), Buffer.alloc(8 * MIB))).rejects.toThrow(
      "does not accept uploads",
    );
    expect(String(await client.sendRpc(bytes("x")))).toBe("x");
  });

  it("fails before anything is sent if the file is missing", async () => {
    const { client } = await connected({ receiveStream });
    const missing = ManagedBuffer.fromFile(`${await tempFile("")}.gone`);
    const error = await failureOf(client.uploadStream(bytes(""), missing));
    expect(error).toMatchObject({ code: "STREAM_FAILED", delivery: "not-handled" });
    expect([client.bytesWritten, client.outstandingRpcs]).toEqual([0, 0]);
  });

  it("goes at the pace of its handler", async () => {
    const arrived = deferred();
    const { client } = await connected({
      receiveStream: (_, _meta, body) => arrived.resolve(body) ?? never(),
    });
    void failureOf(client.uploadStream(bytes(""), ManagedBuffer.fromFile(await sparseFile(5 * 1024 * MIB))));
    expect((await arrived.promise).byteCount).toBe(5 * 1024 * MIB);
    expect(await stalled(() => client.bytesWritten)).toBeLessThan(64 * MIB);
  });

  it("is an error for its handler when it is cut", async () => {
    const outcome = deferred();
    const { server } = await connected({
      receiveStream: (_, _meta, body) => buffer(body).catch(outcome.resolve),
    });
    const header = { type: "UploadStream", idHigh: 0, idLow: 1, meta: bytes(""), byteCount: 10 };
    (await rawClient(server)).socket.end(encode(header, "half!"));
    expect((await outcome.promise).code).toBe("STREAM_FAILED");
  });

  it("is refused past maxUploadsInProgress", async () => {
    const { client } = await connected({ receiveStream: never }, { maxUploadsInProgress: 1 });
    void failureOf(client.uploadStream(bytes(""), bytes("x")));
    await expect(client.uploadStream(bytes(""), bytes("y"))).rejects.toThrow("maxUploadsInProgress");
  });
});
