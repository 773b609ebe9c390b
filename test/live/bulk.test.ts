import { dirname } from "node:path";
import {
  ManagedBuffer,
  OneForOneStreamManager,
  TransportClientFactory,
  TransportServer,
} from "flintwire/transport";
import { describe, expect, onTestFinished, test } from "vitest";
import { checksum, checksumOfStream, nodeEnv, noise, useFolder, useSparkPeer } from "./fixtures.js";
import { SPARK_VERSIONS } from "./support/index.js";

const write = useFolder();
const FILES = Object.entries({
  empty: 0,
  "with spaces.txt": 10,
  "100%.txt": 11,
  "a%20b+c.txt": 12,
  "数据.txt": 13,
  "large.bin": 9 * 2 ** 20 + 1,
}).map(([name, size]) => {
  const bytes = noise(size);
  write(`tree/sub/${name}`, bytes);
  return { name, bytes, path: write(name, bytes), sum: checksum(bytes) };
});
const TREE = dirname(write("tree/top.txt", "top"));

describe.each(SPARK_VERSIONS)("Spark %s", (version) => {
  const spark = useSparkPeer(version);

  describe("files", () => {
    test("Node downloads the JVM's files, jars and directories", async () => {
      const server = await spark.env("server");
      const env = await nodeEnv();
      const base = await server.run("addDirectory", "/tree", TREE);
      for (const { name, path, sum } of FILES) {
        const inTree = `${base}/sub/${encodeURIComponent(name)}`;
        for (const uri of [await server.run("addFile", path), await server.run("addJar", path), inTree]) {
          expect(await checksumOfStream(env.openChannel(uri)), uri).toBe(sum);
        }
      }
    });

    test("Node is told of a missing file, and gets the next", async () => {
      const server = await spark.env("server");
      const env = await nodeEnv();
      const uri = await server.run("addFile", FILES[1].path);
      await expect(env.openChannel(`${uri}.absent`)).rejects.toMatchObject({ code: "STREAM_NOT_FOUND" });
      expect(await checksumOfStream(env.openChannel(uri))).toBe(FILES[1].sum);
    });

    test("the JVM downloads Node's files, jars and directories", async () => {
      const client = await spark.env("client");
      const { fileServer } = await nodeEnv({ port: 0 });
      const base = await fileServer.addDirectory("/tree", TREE);
      for (const { name, path, sum } of FILES) {
        const inTree = `${base}/sub/${encodeURIComponent(name)}`;
        for (const uri of [await fileServer.addFile(path), await fileServer.addJar(path), inTree]) {
          expect(await client.run("download", uri), uri).toBe(sum);
        }
      }
    });

    test("the JVM is refused a missing file and one outside the directory, and gets the next", async () => {
      const client = await spark.env("client");
      const { fileServer } = await nodeEnv({ port: 0 });
      const base = await fileServer.addDirectory("/tree", TREE);
      for (const path of ["absent", "../large.bin"]) {
        await expect(client.run("download", `${base}/${path}`)).rejects.toThrow("was not found");
      }
      expect(await client.run("download", `${base}/top.txt`)).toBe(checksum(Buffer.from("top")));
    });
  });

  describe("the bare transport, Node as the client", () => {
    async function connect() {
      const factory = new TransportClientFactory();
      onTestFinished(() => factory.close());
      const port = Number(await spark.peer.run("serveBlocks"));
      const client = await factory.createClient({ host: "127.0.0.1", port });
      const paths = Buffer.from(FILES.map(({ path }) => path).join("\n"));
      return { client, register: async () => BigInt(String(await client.sendRpc(paths))) };
    }

    test("fetches chunks, all at once or as streams", async () => {
      const { client, register } = await connect();
      const [first, second] = [await register(), await register()];
      const sums = FILES.map(({ sum }) => sum);
      expect(await Promise.all(FILES.map((_, i) => client.fetchChunk(first, i).then(checksum)))).toEqual(
        sums,
      );
      expect(
        await Promise.all(FILES.map((_, i) => checksumOfStream(client.stream(`${second}_${i}`)))),
      ).toEqual(sums);
    });

    test("a chunk out of order fails, and the stream goes on", async () => {
      const { client, register } = await connect();
      const id = await register();
      await expect(client.fetchChunk(id, 1)).rejects.toThrow("out-of-order chunk index 1");
      expect(checksum(await client.fetchChunk(id, 0))).toBe(FILES[0].sum);
    });

    test("uploads from files and from memory", async () => {
      const { client } = await connect();
      for (const { name, bytes, path, sum } of FILES) {
        for (const body of [ManagedBuffer.fromFile(path), bytes]) {
          expect(String(await client.uploadStream(Buffer.from(name), body))).toBe(`${name} ${sum}`);
        }
      }
    });
  });

  describe("the bare transport, Node as the server", () => {
    /** Speaks the protocol of peer/Blocks.scala. */
    async function serve() {
      const streamManager = new OneForOneStreamManager();
      const handler = {
        streamManager,
        receive(client, paths) {
          const chunks = String(paths)
            .split("\n")
            .map((path) => ManagedBuffer.fromFile(path));
          return Buffer.from(String(streamManager.registerStream(chunks, { client })));
        },
        receiveStream: async (_client, meta, body) => Buffer.from(`${meta} ${await checksumOfStream(body)}`),
      };
      const server = await TransportServer.listen({ port: 0, handler });
      onTestFinished(() => server.close());
      const run = (command, ...rest) => spark.peer.run(command, server.address.port, ...rest);
      return { run, streamManager, register: () => run("register", ...FILES.map(({ path }) => path)) };
    }

    test("serves chunks, also as streams, and keeps nothing afterwards", async () => {
      const { run, register, streamManager } = await serve();
      const [first, second] = [await register(), await register()];
      for (const [i, { sum }] of FILES.entries()) {
        expect(await run("fetchChunk", first, i)).toBe(sum);
        expect(await run("stream", `${second}_${i}`)).toBe(sum);
      }
      expect(streamManager.streamCount).toBe(0);
    });

    test("a chunk out of order fails, and the stream goes on", async () => {
      const { run, register } = await serve();
      const id = await register();
      await expect(run("fetchChunk", id, 1)).rejects.toThrow(/ChunkFetchFailureException.*out-of-order/);
      expect(await run("fetchChunk", id, 0)).toBe(FILES[0].sum);
    });

    test("takes uploads", async () => {
      const { run } = await serve();
      for (const { name, path, sum } of FILES) expect(await run("upload", name, path)).toBe(`${name} ${sum}`);
    });
  });
});
