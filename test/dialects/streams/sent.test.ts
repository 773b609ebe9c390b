import { describe, expect, test } from "vitest";
import { connectedPair, deferred, recorder } from "../../support/envs.js";
import { collect, counted, from, range } from "./support.js";

async function pair(receive, options = {}) {
  const letters = recorder();
  const client = { onDeadLetter: letters.push, shutdownTimeoutMs: 50_000, ...options };
  return { letters, ...(await connectedPair({ receive }, { client })) };
}

describe("a stream in a one-way message", () => {
  test.each([
    ["an open connection", ({ ref }) => ref],
    [
      "a connection that is still to be dialled",
      ({ client, server }) => client.endpointRef(`spark://it@localhost:${server.address.port}`),
    ],
  ])("arrives whole when a shutdown follows at once, over %s", async (_name, refOf) => {
    const read = deferred();
    const envs = await pair(({ numbers }) => collect(numbers).then(read.resolve, read.reject));
    refOf(envs).send({ numbers: from(range(5000)) });
    expect(await envs.client.shutdown()).toMatchObject({ timedOut: false });
    expect(await read.promise).toEqual(range(5000));
    expect(envs.letters.items).toEqual([]);
  });

  test("makes one dead letter if a shutdown has to give it up", async () => {
    const { client, ref, letters } = await pair(() => {});
    ref.send({ name: "both", first: from([1]), second: from([2]) });
    expect(await client.shutdown({ timeoutMs: 10 })).toMatchObject({ timedOut: true });
    expect(letters.items).toMatchObject([
      { endpoint: "it", message: { name: "both" }, error: { code: "ENV_STOPPED", delivery: "unknown" } },
    ]);
  });

  test("makes a dead letter if nobody reads it in time", async () => {
    const { ref, letters } = await pair(() => {}, { unreadStreamTimeoutMs: 20 });
    ref.send({ numbers: from([1]) });
    expect(await letters.reach(1)).toMatchObject([{ error: { code: "TIMEOUT" } }]);
  });

  test("is not lost when its reader leaves early", async () => {
    const source = counted();
    const { client, ref, letters } = await pair(async ({ numbers }) => {
      for await (const _ of numbers) break;
    });
    ref.send({ numbers: source.stream });
    await source.stopped;
    expect(await client.shutdown()).toMatchObject({ timedOut: false });
    expect(letters.items).toEqual([]);
  });

  test("holds up no shutdown when its handler throws without reading it", async () => {
    const { client, ref } = await pair(() => Promise.reject(new Error("no")));
    ref.send({ numbers: from([1]) });
    expect(await client.shutdown({ timeoutMs: 5000 })).toMatchObject({ timedOut: false });
  });
});
