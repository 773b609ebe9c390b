import { deepStrictEqual } from "node:assert";
import { runInNewContext } from "node:vm";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ShapeTable } from "../../src/codec/index.js";
import { ByteReader, ByteWriter } from "../../src/common/bytes.js";
import { codec, codecWith, decode, encode, failureOf, hex, roundTrip, sync } from "./support.js";

describe("the format", () => {
  test.each([
    [null, "c0"],
    [true, "c3"],
    [undefined, "d4 00 00"],
    [127, "7f"],
    [-32, "e0"],
    [200, "cc c8"],
    [-33, "d1 ffdf"],
    [70_000, "d2 00011170"],
    [-0, "cb 8000000000000000"],
    [2 ** 31, "cb 41e0000000000000"],
    [-2n, "d3 fffffffffffffffe"],
    [-(2n ** 64n), "c7 0a 01 01 010000000000000000"],
    ["hi", "a2 6869"],
    ["é", "d9 02 c3a9"],
    ["\ud800", "d5 03 00d8"],
    [new Date(1), "d7 02 3ff0000000000000"],
    [Buffer.of(1, 2), "c4 02 0102"],
    [Uint16Array.of(1), "c7 03 04 05 0100"],
    [[1, []], "92 01 90"],
    [{ a: 1 }, "81 a161 01"],
    [new Map([[1, 2]]), "93 d5110000 01 02"],
    [new Set([1]), "92 d5120000 01"],
  ])("%o is %s", (value, bytes) => {
    expect(encode(value)).toEqual(hex(bytes));
    deepStrictEqual(decode(hex(bytes)), value);
  });

  test.each([
    ["d0 80", -128],
    ["cd ffff", 65_535],
    ["ce ffffffff", 2 ** 32 - 1],
    ["cf ffffffffffffffff", 2n ** 64n - 1n],
    ["ca 3fc00000", 1.5],
  ])("reads %s, which only other MessagePack writers produce", (bytes, value) => {
    expect(decode(hex(bytes))).toBe(value);
  });
});

describe("a round trip", () => {
  const anyText = fc.string({
    unit: fc.nat(0xffff).map((code) => String.fromCharCode(code)),
    maxLength: 100,
  });
  const anyValue = fc.anything({
    key: fc.oneof(fc.constantFrom("a", "b", "type", "__proto__", "7"), anyText),
    values: [
      anyText,
      fc.string(),
      fc.double(),
      fc.integer(),
      fc.bigInt(),
      fc.boolean(),
      fc.date({ noInvalidDate: true }),
      fc.constantFrom(null, undefined),
    ],
    withMap: true,
    withSet: true,
    withTypedArray: true,
    maxDepth: 3,
  });

  test("keeps any value, as a map and as a record", () => {
    const sender = new ShapeTable(1024);
    const receiver = new ShapeTable(1024);
    fc.assert(
      fc.property(anyValue, (value) => {
        for (const shapes of [undefined, sender, sender]) {
          const bytes = encode(value, shapes);
          sync(sender, receiver);
          deepStrictEqual(decode(bytes, receiver), value);
        }
      }),
      { seed: 1, numRuns: 1500 },
    );
    expect(receiver.count).toBeGreaterThan(5);
  });

  test.each([0, 15, 16, 31, 32, 85, 86, 255, 256, 21_845, 21_846, 65_535, 65_536])(
    "keeps size %i",
    (size) => {
      const numbers = Array.from({ length: size }, (_, i) => i);
      const texts = ["x", "é", "语", "\udc00"].map((char) => char.repeat(size));
      const object = Object.fromEntries(numbers.map((i) => [`k${i}`, i]));
      for (const value of [
        ...texts,
        numbers,
        object,
        new Set(numbers),
        Buffer.from(numbers),
        new Int8Array(numbers),
      ]) {
        deepStrictEqual(roundTrip(value), value);
        const roomy = new ByteWriter(1 << 20);
        codec.encode(roomy, value, undefined);
        deepStrictEqual(decode(roomy.toBuffer()), value);
      }
    },
  );

  test("keeps a byte-order mark, a replacement character and an invalid date", () => {
    expect(roundTrip("\ufeff\ufffd")).toBe("\ufeff\ufffd");
    expect(roundTrip(new Date(Number.NaN)).getTime()).toBeNaN();
  });

  test("tells apart short strings that share a hash", () => {
    expect(roundTrip(["Aa", "BB", "Aa"])).toEqual(["Aa", "BB", "Aa"]);
  });

  test("keeps the kind of binary data, and only the bytes in view", () => {
    const { buffer } = Uint8Array.from({ length: 32 }, (_, i) => i);
    for (const value of [buffer, new DataView(buffer, 3, 5), new BigInt64Array(buffer, 8, 2)]) {
      deepStrictEqual(roundTrip(value), value);
    }
    expect(roundTrip(new Uint8Array(buffer, 1, 2)).buffer.byteLength).toBe(2);
  });

  test("shares no memory with the input", () => {
    const value = [Buffer.alloc(10_000, 1), Buffer.of(1), Uint8Array.of(1), Uint8Array.of(1).buffer];
    const bytes = encode(value);
    const decoded = decode(bytes);
    bytes.fill(0);
    deepStrictEqual(decoded, value);
  });

  test("gives a class instance as plain data, and a hole as undefined", () => {
    class Point {
      x = 1;
      get y() {
        return 2;
      }
    }
    deepStrictEqual(roundTrip(new Point()), { x: 1 });
    deepStrictEqual(roundTrip(Object.assign(Object.create(null), { x: 1 })), { x: 1 });
    deepStrictEqual(roundTrip(new Array(1)), [undefined]);
  });

  test("knows the built-ins of another realm", () => {
    const value = runInNewContext("({ all: [new Date(1), new Map([[1, 2]]), Uint8Array.of(3)] })");
    deepStrictEqual(roundTrip(value), { all: [new Date(1), new Map([[1, 2]]), Uint8Array.of(3)] });
  });

  test("keeps __proto__ as an own key", () => {
    const shapes = new ShapeTable(8);
    for (let i = 0; i < 3; i++) {
      const decoded = roundTrip(JSON.parse('{ "__proto__": { "admin": true } }'), shapes);
      expect(Object.getPrototypeOf(decoded)).toBe(Object.prototype);
      expect(Object.entries(decoded)).toEqual([["__proto__", { admin: true }]]);
    }
  });

  test("keeps the highest array index as a key", () => {
    deepStrictEqual(roundTrip({ 1: "a", 4294967294: "b" }), { 1: "a", 4294967294: "b" });
  });
});

describe("a value that cannot travel", () => {
  test.each([
    [() => 1, "a function"],
    [Symbol("s"), "a symbol"],
    [Object.assign(Promise.resolve(), { extra: 1 }), "Promise"],
    [/x/, "RegExp"],
    [new WeakMap(), "WeakMap"],
    [new URL("spark://a@b:1"), "URL"],
    [new AbortController().signal, "AbortSignal"],
    [new SharedArrayBuffer(1), "SharedArrayBuffer"],
    [Object("text"), "String"],
    [[1].values(), "Array Iterator"],
    [{ async *[Symbol.asyncIterator]() {} }, "a stream"],
  ])("is refused with its path: %#", (value, named) => {
    const error = failureOf(() => encode({ jobs: [0, { "on done": value }] }));
    expect(error.code).toBe("UNENCODABLE");
    expect(error.message).toContain('message.jobs[1]["on done"]: ');
    expect(error.message).toContain(named);
  });

  test("a cycle is named where it closes, whichever limit it meets first", () => {
    const parent = { padding: "x".repeat(100), children: [] as unknown[] };
    parent.children.push({ parent });
    for (const attempt of [
      () => encode(parent),
      () => codecWith({ maxValues: 30 }).encode(parent),
      () => codecWith({ maxDepth: Infinity, maxValues: Infinity }).encode(parent),
      () => codec.encode(new ByteWriter(16, 500), parent, undefined),
    ]) {
      expect(failureOf(attempt)).toMatchObject({
        code: "UNENCODABLE",
        message: "Cannot encode message.children[0].parent: it refers back to a value that holds it",
      });
    }
  });

  test("a value that appears twice is no cycle", () => {
    const shared = { n: 1 };
    expect(roundTrip([shared, shared])).toEqual([shared, shared]);
  });

  test("a getter's error is the cause, and the writer is left where it was", () => {
    const cause = new Error("no");
    const writer = new ByteWriter();
    writer.u8(1);
    const value = Object.defineProperty({ a: 1 }, "b", {
      enumerable: true,
      get() {
        throw cause;
      },
    });
    const error = failureOf(() => codec.encode(writer, value, undefined));
    expect(error).toMatchObject({ code: "UNENCODABLE", message: "Cannot encode message.b: no", cause });
    expect(writer.position).toBe(1);
  });
});

describe("a payload among other bytes", () => {
  class Handle {}
  const { codec: attaching } = codecWith({
    isAttachment: (value) => value instanceof Handle || Symbol.asyncIterator in value,
  });

  test("is appended, and read up to its end", () => {
    const writer = new ByteWriter();
    writer.u8(9);
    expect(codec.encode(writer, { a: [1] }, undefined)).toBeUndefined();
    writer.u8(8);
    const reader = new ByteReader(writer.toBuffer());
    expect([reader.u8(), codec.decode(reader, undefined, undefined), reader.u8()]).toEqual([
      9,
      { a: [1] },
      8,
    ]);
  });

  test("holds one index for each distinct attachment", () => {
    const handle = new Handle();
    const stream = { async *[Symbol.asyncIterator]() {} };
    const writer = new ByteWriter();
    const attachments = attaching.encode(writer, [handle, { stream }, handle], undefined);
    expect(attachments).toHaveLength(2);
    expect(attachments?.[0]).toBe(handle);
    expect(attachments?.[1]).toBe(stream);
    const read = (given: unknown[]) => attaching.decode(new ByteReader(writer.toBuffer()), undefined, given);
    expect(read(["h", "s"])).toEqual(["h", { stream: "s" }, "h"]);
    expect(failureOf(() => read(["h"])).code).toBe("UNDECODABLE");
  });

  test("owes nothing to the payloads before it, even one that failed", () => {
    const { codec: small, roundTrip: smallTrip } = codecWith({
      maxValues: 4,
      isAttachment: (value) => value instanceof Handle,
    });
    const write = (value) => small.encode(new ByteWriter(), value, undefined);
    for (let i = 0; i < 3; i++) {
      expect(failureOf(() => write({ a: new Handle(), b() {} })).message).toContain("encode message.b:");
      expect(write([1, 2, 3])).toBeUndefined();
      expect(smallTrip([1, 2, 3])).toEqual([1, 2, 3]);
    }
  });

  test("is not disturbed by a getter that uses the same codec and shapes", () => {
    const shapes = new ShapeTable(8);
    const value = {
      before: new Handle(),
      get inner() {
        attaching.encode(new ByteWriter(), [new Handle()], shapes);
        return roundTrip({ n: 1 }, shapes);
      },
    };
    for (let i = 0; i < 3; i++) {
      const writer = new ByteWriter();
      expect(attaching.encode(writer, value, shapes)).toHaveLength(1);
      const decoded = attaching.decode(new ByteReader(writer.toBuffer()), shapes, ["h"]);
      expect(decoded).toEqual({ before: "h", inner: { n: 1 } });
    }
  });

  test("stays well formed when a getter changes its container", () => {
    const list: unknown[] = [];
    const set = new Set<unknown>();
    const meddler = {
      get n() {
        list.length = 1;
        set.add(Symbol());
        return 1;
      },
    };
    list.push(meddler, 2);
    expect(roundTrip([list, "end"])).toEqual([[{ n: 1 }, undefined], "end"]);
    set.clear();
    set.add(meddler);
    expect(roundTrip([set, "end"])).toEqual([new Set([{ n: 1 }]), "end"]);
  });
});
