import { transfer } from "flintwire";
import { describe, expect, test } from "vitest";
import { connectedPair, createEnv, failureOf } from "../support/envs.js";
import bare from "./fixtures/bare.js";
import { collect, fixture } from "./fixtures/support.js";

async function onThread(data?) {
  const env = await createEnv({ port: 0 });
  return env.setupIsolatedEndpoint("it", fixture("bare.js"), { data });
}

const KINDS = {
  "an ArrayBuffer": () => Uint8Array.of(1, 2, 3).buffer,
  "a Buffer": () => Buffer.alloc(100, 7),
  "a large Float64Array": () => new Float64Array(5000).fill(1.5),
  "a DataView": () => new DataView(Uint8Array.of(4, 5).buffer),
};

describe.each(Object.entries(KINDS))("%s that is marked with transfer", (_, make) => {
  test("moves to a thread and back", async () => {
    const ref = await onThread();
    const value = make();
    const memory = value.buffer ?? value;
    expect(await ref.ask({ type: "moveBack", value: transfer(value) })).toStrictEqual(make());
    expect(memory.byteLength).toBe(0);
    expect(await ref.ask({ type: "keptBytes" })).toBe(0);
  });

  test("is copied over a socket, both ways", async () => {
    const { ref } = await connectedPair(bare());
    const value = make();
    expect(await ref.ask({ type: "moveBack", value: transfer(value) })).toStrictEqual(make());
    expect(value).toStrictEqual(make());
    expect(await ref.ask({ type: "keptBytes" })).toBeGreaterThan(0);
  });
});

describe("transfer", () => {
  test("copies a view of part of a buffer, and leaves the rest alone", async () => {
    const whole = Uint8Array.of(1, 2, 3, 4);
    const reply = await (await onThread()).ask({ type: "moveBack", value: transfer(whole.subarray(1, 3)) });
    expect([[...reply], [...whole]]).toEqual([
      [2, 3],
      [1, 2, 3, 4],
    ]);
  });

  test("moves a buffer that a message holds twice", async () => {
    const value = transfer(Uint8Array.of(1, 2));
    expect([...(await (await onThread()).ask({ type: "moveBack", again: value, value }))]).toEqual([1, 2]);
  });

  test("fails a message whose buffer has moved already, and the thread goes on", async () => {
    const ref = await onThread();
    const value = transfer(new ArrayBuffer(8));
    const back = await ref.ask({ type: "moveBack", value });
    expect(await failureOf(ref.ask({ type: "moveBack", value }))).toMatchObject({
      code: "UNENCODABLE",
      delivery: "not-handled",
      message: expect.stringContaining("detached"),
    });
    expect((await ref.ask({ type: "moveBack", value: back })).byteLength).toBe(8);
  });

  test("moves the items of a stream, and those that are never read harm nothing", async () => {
    const ref = await onThread();
    const chunks = (count) => ref.ask({ type: "chunks", count, size: 100_000 });
    for await (const _ of await chunks(200)) break;
    expect((await collect(await chunks(3))).map(({ data }) => data.at(-1))).toEqual([0, 1, 2]);
  });

  test("takes only binary data", () => {
    expect(() => transfer("text")).toThrow(expect.objectContaining({ code: "INVALID_OPTION" }));
  });
});
