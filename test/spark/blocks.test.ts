import { randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { BlockClient, optionsFromSparkConf } from "flintwire/spark";
import { ManagedBuffer, OneForOneStreamManager, sharedSecret, TransportServer } from "flintwire/transport";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { decodeStreamHandle, encodeOpenBlocks } from "../../src/spark/block-messages.js";
import { RELEASES, recorded } from "./recorded-spark.js";

const MIB = 1024 * 1024;

/** Serves `blocks` to any OpenBlocks, and counts the blocks that it is asked to send. */
async function blockServer(blocks: Buffer[], options = {}, clientOptions = {}) {
  const streams = new OneForOneStreamManager();
  const served = { count: 0, streams };
  const handler = {
    receive(client) {
      const handle = Buffer.alloc(13, 3);
      const buffers = blocks.map((block) => ManagedBuffer.fromBytes(block));
      handle.writeBigInt64BE(streams.registerStream(buffers, { client, appId: "app" }), 1);
      handle.writeInt32BE(blocks.length, 9);
      return handle;
    },
    streamManager: {
      openStream(id, client) {
        served.count++;
        return streams.openStream(id, client);
      },
      connectionTerminated: (client) => streams.connectionTerminated(client),
    },
  };
  const server = await TransportServer.listen({ port: 0, handler, ...options });
  const client = new BlockClient("app", clientOptions);
  onTestFinished(() => Promise.all([client.close(), server.close()]));
  const ids = blocks.map((_, index) => `shuffle_0_0_${index}`);
  return { server, client, served, ids, from: { executorId: "0", ...server.address } };
}

async function readAll(blocks) {
  const bodies = [];
  for await (const { body } of blocks) bodies.push(await buffer(body));
  return bodies;
}

describe.each(RELEASES)("the block protocol of Spark %s", (release) => {
  it("is written and read as recorded", () => {
    const request = recorded(release, "open-blocks-request");
    const [, appId, blockIds] = /appId (\S+), execId "0", \[(.*)\]/.exec(request.about);
    expect(encodeOpenBlocks(appId, "0", blockIds.split(", "))).toEqual(request.body);
    const reply = recorded(release, "open-blocks-reply");
    const { streamId, chunkCount } = decodeStreamHandle(reply.body);
    expect(reply.about).toContain(`streamId ${streamId}, numChunks ${chunkCount}`);
  });
});

describe("a block client", () => {
  it("yields blocks in order, empty ones and ones larger than its bound too", async () => {
    const blocks = [randomBytes(10), Buffer.alloc(0), randomBytes(9 * MIB), randomBytes(1)];
    const { client, from, ids } = await blockServer(blocks, {}, { maxBytesInFlight: 4 * MIB });
    const bodies = await readAll(client.fetch(from, ids));
    expect(bodies.map((body, index) => body.equals(blocks[index]))).toEqual([true, true, true, true]);
  });

  it("takes the options that Spark's settings give", async () => {
    const options = optionsFromSparkConf({ "spark.authenticate": "true", "spark.authenticate.secret": "s" });
    const auth = sharedSecret({ secret: "s", mode: "sasl" });
    const { client, from, ids } = await blockServer([Buffer.from("a")], { auth }, options);
    expect(await readAll(client.fetch(from, ids))).toEqual([Buffer.from("a")]);
  });

  it("runs ahead of its reader by no more than its bound", async () => {
    const blocks = Array.from({ length: 40 }, () => Buffer.alloc(MIB / 2));
    const { client, from, ids, served } = await blockServer(blocks, {}, { maxBytesInFlight: 6 * MIB });
    let taken = 0;
    for await (const { body } of client.fetch(from, ids)) {
      await vi.waitUntil(() => served.count >= Math.min(taken + 3, ids.length), {
        interval: 1,
        timeout: 30_000,
      });
      await buffer(body);
      expect(served.count).toBe(Math.min(taken++ + 3, ids.length));
    }
    expect(taken).toBe(40);
  });

  it("moves on past a block that is not read", async () => {
    const { client, from, ids } = await blockServer([Buffer.alloc(8 * MIB), Buffer.from("last")]);
    const read = [];
    for await (const { blockId, body } of client.fetch(from, ids)) {
      if (blockId === ids[1]) read.push(String(await buffer(body)));
    }
    expect(read).toEqual(["last"]);
  });

  it("frees the server's stream when the loop is left", async () => {
    const { client, from, ids, served } = await blockServer(Array(100).fill(Buffer.alloc(MIB)));
    for await (const _ of client.fetch(from, ids)) {
      expect(served.streams.streamCount).toBe(1);
      break;
    }
    await vi.waitUntil(() => served.streams.streamCount === 0, 30_000);
  });

  it("fails when the server goes away part of the way", async () => {
    const { client, from, ids, server } = await blockServer(Array(3).fill(Buffer.alloc(64 * MIB)));
    const { value } = await client.fetch(from, ids).next();
    await server.close();
    await expect(buffer(value.body)).rejects.toMatchObject({ code: "STREAM_FAILED" });
  });

  it("refuses a server that opens another number of blocks", async () => {
    const { client, from } = await blockServer([Buffer.alloc(1)]);
    await expect(readAll(client.fetch(from, ["a", "b"]))).rejects.toThrow(/opened 1 blocks of the 2/);
  });

  it("authenticates under the application's id", async () => {
    const auth = { secret: "s", mode: "sasl" } as const;
    const { client, from, ids } = await blockServer(
      [Buffer.from("x")],
      { auth: sharedSecret(auth) },
      { auth },
    );
    expect(await readAll(client.fetch(from, ids))).toEqual([Buffer.from("x")]);
  });
});
