import { expect, test } from "vitest";
import { StreamWindows } from "../../../src/flow/stream-window.js";
import { deferred } from "../../support/envs.js";
import { counted, KiB, range, serve, settled } from "./support.js";

test("by default one connection carries 20,000 quiet streams, and each gets its item", async () => {
  const news = deferred();
  const { ask, client } = await serve({
    async *watch({ n }) {
      yield [n, await news.promise];
    },
  });
  const streams = await Promise.all(range(20_000).map((n) => ask("watch", { n })));
  const reads = streams.map((stream) => stream[Symbol.asyncIterator]().next());
  expect(await ask("ping")).toBe("pong");
  expect(client.stats().peers).toHaveLength(1);
  news.resolve("news");
  expect((await Promise.all(reads)).map(({ value }) => value)).toEqual(range(20_000).map((n) => [n, "news"]));
});

test("past 1,024 streams a producer runs only 4 KiB ahead of a reader that has stopped", async () => {
  const source = counted(() => "x".repeat(KiB));
  const { ask } = await serve({
    async *quiet() {
      yield await new Promise(() => {});
    },
    busy: () => source.stream,
  });
  for (const stream of await Promise.all(range(1024).map(() => ask("quiet"))))
    stream[Symbol.asyncIterator]()
      .next()
      .catch(() => {});
  await (await ask("busy"))[Symbol.asyncIterator]().next();
  expect(await settled(ask, () => source.pulled)).toBe(5);
});

test("a full window goes to the next stream once its own has closed", () => {
  const windows = new StreamWindows(256 * KiB, false);
  const full = range(1024).map(() => windows.open(false));
  windows.open(false).close();
  expect(windows.open(false).size).toBe(4 * KiB);
  full[0].close();
  expect([true, false, false].map((staysNarrow) => windows.open(staysNarrow).size / KiB)).toEqual([
    4, 256, 4,
  ]);
});

test("a streamWindowBytes that is set holds for every stream", () => {
  const windows = new StreamWindows(32 * KiB, true);
  expect(new Set(range(2000).map((n) => windows.open(n % 2 === 0).size))).toEqual(new Set([32 * KiB]));
});
