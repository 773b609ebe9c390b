import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { PassThrough, Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { failureOf, recorder } from "../support/envs.js";
import { connect, DIRECTIONS } from "./support/pairs.js";

const WAYS = DIRECTIONS.flatMap((each) => ["a message", "a reply"].map((way) => ({ ...each, way })));

describe.each(WAYS)("$direction, with a stream in $way", ({ way, ...pairing }) => {
  /** `source` as the other version receives it. */
  async function across(source) {
    let received: unknown;
    const { ref } = await connect(pairing, {
      receiveAndReply(message) {
        received = message.source;
        return way === "a reply" ? { source } : undefined;
      },
    });
    if (way === "a reply") return (await ref.ask({})).source;
    await ref.ask({ source });
    return received;
  }

  test("bytes of many windows arrive intact", async () => {
    const bytes = randomBytes(3_000_000);
    const stream = await across(Readable.from([bytes], { objectMode: false }));
    expect(bytes.equals(await buffer(stream))).toBe(true);
  });

  test("items of many windows arrive in order", async () => {
    const items = Array.from({ length: 5000 }, (_, n) => ({ n }));
    expect(await Readable.from(await across(Readable.from(items))).toArray()).toEqual(items);
  });

  test("an item may be large and binary, or hold a stream", async () => {
    const bytes = randomBytes(300_000);
    const stream = await across(
      Readable.from([bytes, Uint8Array.of(1), { inner: Readable.from(["a", "b"]) }]),
    );
    const [large, small, { inner }] = await Readable.from(stream).toArray();
    expect(bytes.equals(large)).toBe(true);
    expect(small).toStrictEqual(Uint8Array.of(1));
    expect(await Readable.from(inner).toArray()).toEqual(["a", "b"]);
  });

  test("the source's error follows its items", async () => {
    async function* failing() {
      yield "first";
      throw new RangeError("no more");
    }
    const reader = (await across(failing()))[Symbol.asyncIterator]();
    expect((await reader.next()).value).toBe("first");
    expect(await failureOf(reader.next())).toMatchObject({ name: "RangeError", message: "no more" });
  });

  test("a reader that leaves stops the source", async () => {
    const source = new PassThrough({ objectMode: true });
    const closed = once(source, "close").catch(() => {});
    source.write("first");
    const reader = (await across(source))[Symbol.asyncIterator]();
    expect((await reader.next()).value).toBe("first");
    await reader.return();
    await closed;
    expect(source).toMatchObject({ destroyed: true, readableEnded: false });
  });
});

test.each(DIRECTIONS)(
  "$direction, and sends past the release's 1,024 open streams wait their turn",
  async (pairing) => {
    const streams = recorder();
    const { ref } = await connect(pairing, { receive: ({ source }) => streams.push(source) });
    for (let n = 0; n < 1100; n++) ref.send({ source: Readable.from([n]) });
    await streams.reach(1024);
    for (let n = 0; n < 1100; n++)
      expect(await Readable.from((await streams.reach(n + 1))[n]).toArray()).toEqual([n]);
  },
);
