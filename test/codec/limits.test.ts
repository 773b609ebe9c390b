import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ShapeTable } from "../../src/codec/index.js";
import { ByteWriter } from "../../src/common/bytes.js";
import { RpcError } from "../../src/common/errors.js";
import { hashOf } from "../../src/common/key-guard.js";
import { codec, codecWith, decode, encode, failureOf, hex } from "./support.js";

async function runFixture(flag: string, name: string) {
  const path = fileURLToPath(new URL(`fixtures/${name}`, import.meta.url));
  return JSON.parse((await promisify(execFile)(process.execPath, [flag, path])).stdout);
}

describe("budgets", () => {
  const error = Object.assign(new Error("x"), { stack: "" });

  test.each([
    ["an array", [1, 2], 3, 1],
    ["an object", { a: 1, b: { c: 2 } }, 6, 2],
    ["a Map", new Map([[1, [2]]]), 7, 2],
    ["a Set", new Set([1]), 5, 1],
    ["a Date and binary data", [new Date(0), Buffer.of(1), Uint8Array.of(1)], 11, 1],
    ["an error", error, 40, 2],
  ])("both sides count %s alike", (_, value, maxValues, maxDepth) => {
    const shapes = new ShapeTable(8);
    for (let i = 0; i < 2; i++) {
      const exact = codecWith({ maxValues, maxDepth });
      const bytes = exact.encode(value, shapes);
      exact.decode(bytes, shapes);
      for (const [option, limit] of Object.entries({ maxValues, maxDepth })) {
        const short = codecWith({ [option]: limit - 1 });
        const refusal = { code: "LIMIT_EXCEEDED", message: expect.stringContaining(option) };
        expect(failureOf(() => short.encode(value, shapes))).toMatchObject(refusal);
        expect(failureOf(() => short.decode(bytes, shapes))).toMatchObject(refusal);
      }
    }
  });

  test("100,000 levels are refused on both sides", () => {
    let nested: unknown = 0;
    for (let i = 0; i < 100_000; i++) nested = [nested];
    expect(failureOf(() => encode(nested)).code).toBe("LIMIT_EXCEEDED");
    expect(failureOf(() => decode(Buffer.alloc(100_000, 0x91))).code).toBe("LIMIT_EXCEEDED");
  });

  test("a few shared references cannot grow into a huge payload", () => {
    let doubled: unknown = 0;
    for (let i = 0; i < 60; i++) doubled = [doubled, doubled];
    expect(failureOf(() => encode(doubled)).code).toBe("LIMIT_EXCEEDED");
  });

  test("a text is held to the writer's limit by its real size", () => {
    const write = (length: number) => codec.encode(new ByteWriter(16, 1003), "x".repeat(length), undefined);
    write(1000);
    expect(failureOf(() => write(1001)).code).toBe("LIMIT_EXCEEDED");
  });

  test("the costliest payloads that fit the default budget fit a 256 MB heap", async () => {
    const outcomes = await runFixture("--max-old-space-size=256", "floods.js");
    expect(Object.keys(outcomes)).toHaveLength(12);
    for (const outcome of Object.values(outcomes)) expect(outcome).toEqual(["decoded", "LIMIT_EXCEEDED"]);
  });
});

describe("the keys of a Map or Set", () => {
  const numbered = <T>(length: number, key: (index: number) => T) => Array.from({ length }, (_, i) => key(i));
  const inOneBucket = (key: (index: number) => number) => {
    const keys: number[] = [];
    for (let i = 0; keys.length < 2048; i++) if (hashOf(key(i)) % 1024 === 0) keys.push(key(i));
    return keys;
  };

  test.each([
    ["bigints that end alike", () => numbered(2048, (i) => BigInt(i) << 64n)],
    ["integers", () => inOneBucket((i) => i)],
    ["fractions", () => inOneBucket((i) => i + 0.5)],
    [
      "integers ahead of ordinary keys",
      () => [...inOneBucket((i) => i), ...numbered(100_000, (i) => -1 - i)],
    ],
  ])("are refused if their hashes collide: %s", (_, make) => {
    const keys: unknown[] = make();
    for (const collection of [new Set(keys), new Map(keys.map((key) => [key, "value"]))]) {
      expect(failureOf(() => decode(encode(collection))).message).toContain("colliding hashes");
    }
  });

  test("are refused if over 128 long strings have one length, as are an object's", () => {
    const texts = (count: number) => numbered(count, (i) => String(i).padStart(16_384, "x"));
    for (const make of [
      (keys: string[]) => new Set(keys),
      (keys: string[]) => new Map(keys.map((key) => [key, 0])),
      (keys: string[]) => keys.map((key) => ({ [key]: 0 })),
    ]) {
      expect(decode(encode(make(texts(128))))).toEqual(make(texts(128)));
      expect(failureOf(() => decode(encode(make(texts(129))))).message).toContain("colliding hashes");
    }
    const ofManyLengths = new Set(numbered(200, (i) => "x".repeat(16_384 + i)));
    expect(decode(encode(ofManyLengths))).toHaveProperty("size", 200);
  });

  test("pass if they merely follow a pattern", () => {
    const patterns = [
      (i: number) => i << 16,
      (i: number) => i * 2 ** 40,
      (i: number) => BigInt(i) << 32n,
      String,
    ];
    for (const pattern of patterns) {
      const map = new Map(numbered<[unknown, number]>(20_000, (i) => [pattern(i), 0]));
      expect(decode(encode(map))).toHaveProperty("size", 20_000);
    }
  });
});

describe("bad bytes", () => {
  test.each([
    ["nothing", ""],
    ["the unused first byte", "c1"],
    ["an array that claims 2^31-1 items", "dd 7fffffff"],
    ["a map that claims 2^32-1 fields", "df ffffffff"],
    ["a string that claims 4 GiB", "db ffffffff"],
    ["a Buffer that claims 4 GiB", "c6 ffffffff"],
    ["a typed array that claims 4 GiB", "c9 ffffffff 04 02"],
    ["a key that is no string", "81 01 01"],
    ["broken UTF-8", "a1 ff"],
    ["half a UTF-16 unit", "d4 03 00"],
    ["half an Int32", "c7 03 04 08 0000"],
    ["an unknown kind of binary data", "d4 04 63"],
    ["a bigint without digits", "d4 01 00"],
    ["an unknown extension", "d4 63 00"],
    ["a tag outside an array", "d5 12 0000"],
    ["an unknown tag", "91 d5 63 0000"],
    ["a Map with a key but no value", "92 d5110000 01"],
    ["a Set that repeats a number", "93 d5120000 01 01"],
    ["a Map that repeats a number", "95 d5110000 01 c0 01 c0"],
    ["an error whose name is a number", "97 d5130000 90 01 a0 a0 c0 80"],
    ["an attachment that was not given", "d6 05 00000000"],
  ])("%s is undecodable", (_, bytes) => {
    expect(failureOf(() => decode(hex(bytes))).code).toBe("UNDECODABLE");
  });

  test("nested claims that each fit the input, but not together, are refused at once", () => {
    const bytes = Buffer.concat([hex("dc ffff".repeat(8)), Buffer.alloc(0xffff, 0xc1)]);
    expect(failureOf(() => decode(bytes)).message).toContain("claims more items than it has bytes");
  });

  const shapes = new ShapeTable(8);
  const sample = encode(
    [
      [{ id: 1 }, { id: 2.5 }, { id: 2n ** 70n }],
      new Map<unknown, unknown>([[new Date(0), new Set(["é", "\ud800", undefined])]]),
      Object.assign(new RangeError("x"), { stack: "at", code: -70_000 }),
      [Buffer.of(1), Float32Array.of(1)],
    ],
    shapes,
  );

  test("a payload cut anywhere is undecodable", () => {
    for (let end = 0; end < sample.length; end++) {
      expect(failureOf(() => decode(sample.subarray(0, end), shapes)).code).toBe("UNDECODABLE");
    }
  });

  test("a mutated payload gives a typed error, or a value that can be sent on", () => {
    const edits = fc.array(fc.tuple(fc.nat(sample.length - 1), fc.nat(255)), { minLength: 1, maxLength: 4 });
    fc.assert(
      fc.property(edits, (changes) => {
        const bytes = Buffer.from(sample);
        for (const [at, byte] of changes) bytes[at] = byte;
        let value: unknown;
        try {
          value = decode(bytes, shapes);
        } catch (error) {
          return error instanceof RpcError && error.code === "UNDECODABLE";
        }
        return encode(value).length > 0;
      }),
      { seed: 2, numRuns: 20_000 },
    );
  });
});

test("records are read where code generation is disallowed", async () => {
  const outcome = await runFixture("--disallow-code-generation-from-strings", "records.js");
  expect(outcome).toEqual({ shapes: 1, last: { type: "add", n: 999 } });
});
