import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { RpcError } from "../../src/common/errors.js";
import { hashOf } from "../../src/common/key-guard.js";
import { CLASSES, codecWith, LINES, loadJson, peerOn, thrownBy } from "./support.js";

const { decode, encode } = codecWith({ classes: CLASSES });
const unlimited = codecWith({ maxDepth: 200, maxValues: Infinity });

// Streams are spelled in hex. Handles count from 0: a descriptor takes one, then each of its object fields.
const hex = (value, bytes) => (value >>> 0).toString(16).padStart(2 * bytes, "0");
const int = (value) => hex(value, 4);
const utf = (text) => hex(text.length, 2) + Buffer.from(text).toString("hex");
const ref = (handle) => `71${int(0x7e0000 + handle)}`;
const intField = (name) => `49${utf(name)}`;
const objectField = (name) => `4c${utf(name)}74${utf("Ljava/lang/Object;")}`;
const descriptor = (name, fields = [], flags = "02", parent = "70") =>
  `72${utf(name)}${"00".repeat(8)}${flags}${hex(fields.length, 2)}${fields.join("")}78${parent}`;
const stream = (...parts) => Buffer.from(`aced0005${parts.join("")}`, "hex");
const array = (length) => `75${descriptor("[Ljava.lang.Object;")}${int(length)}`;
const anotherArray = (length) => `75${ref(0)}${int(length)}`;
const codeOf = (bytes, codec = { decode }) => thrownBy(() => codec.decode(bytes)).code;

describe("depth", () => {
  const nested = (levels) => stream(array(1), anotherArray(1).repeat(levels - 1), "70");

  test("100,000 levels are refused, whatever the limit", () => {
    expect(codeOf(nested(100_000))).toBe("LIMIT_EXCEEDED");
    expect(codeOf(nested(100_000), unlimited)).toBe("LIMIT_EXCEEDED");
  });

  test("100,000 superclasses or class annotations are refused", () => {
    expect(codeOf(stream("73", descriptor("A", [], "02", "").repeat(100_000), "70"))).toBe("LIMIT_EXCEEDED");
    expect(codeOf(stream(`73${descriptor("A").slice(0, -4)}`.repeat(100_000)))).toBe("LIMIT_EXCEEDED");
  });

  test("a long lineage that is built from references is refused", () => {
    const classes = Array.from(
      { length: 100 },
      (_, i) => `76${descriptor("A", [], "02", i ? ref(2 * i) : "70")}`,
    );
    expect(() => decode(stream(array(100), ...classes))).toThrow("superclasses");
  });

  test.each(LINES)("maxDepth means the same for writing and reading on Scala %s", (line) => {
    const wrap = (levels) => (levels === 0 ? 1 : new Map([["k", wrap(levels - 1)]]));
    const shallow = codecWith({ maxDepth: 5 });
    expect(shallow.decode(shallow.encode(wrap(5), peerOn(line)))).toEqual(wrap(5));
    expect(() => shallow.encode(wrap(6), peerOn(line))).toThrow("maxDepth (5)");
    expect(() => shallow.decode(encode(wrap(6), peerOn(line)))).toThrow("maxDepth (5)");
    expect(unlimited.decode(unlimited.encode(wrap(200), peerOn(line)))).toEqual(wrap(200));
    expect(() => unlimited.encode(wrap(201), peerOn(line))).toThrow("maxDepth (200)");
  });
});

describe("the keys of a map or set", () => {
  const numbered = (length, key) => Array.from({ length }, (_, i) => key(i));
  const inOneBucket = (key) => {
    const keys = [];
    for (let i = 0; keys.length < 2048; i++) if (hashOf(key(i)) % 1024 === 0) keys.push(key(i));
    return keys;
  };
  /** A java.util.HashSet, whose descriptor and self take handles 0 and 1. */
  const hashSet = (members) =>
    stream(
      `73${descriptor("java.util.HashSet", [], "03")}770c${int(16)}3f400000${int(members.length)}`,
      members.join(""),
      "78",
    );

  test.each([
    ["Integers", () => inOneBucket((i) => i)],
    ["Doubles", () => inOneBucket((i) => i + 0.5)],
    ["long strings", () => numbered(129, (i) => String(i).padStart(16_384, "x"))],
  ])("are refused if their hashes collide: %s", (_, make) => {
    const keys = make();
    for (const collection of [new Set(keys), new Map(keys.map((key) => [key, "value"]))]) {
      expect(() => decode(encode(collection))).toThrow("colliding hashes");
    }
    const ordinary = new Set(numbered(keys.length, (i) => i));
    expect(decode(encode(ordinary))).toEqual(ordinary);
  });

  test("may repeat, as 1 and 1.0 do here, but not so often as to hide a collision", () => {
    const one = `73${descriptor("java.lang.Integer", [intField("value")])}${int(1)}`;
    expect(decode(hashSet([one, ref(3)]))).toEqual(new Set([1]));
    const others = numbered(1100, (i) => `73${ref(2)}${int(2 + i)}`);
    expect(decode(hashSet([one, ...others])).size).toBe(1101);
    expect(() => decode(hashSet([one, ...others, ...others]))).toThrow("repeated");
  });

  test("count by their length each time that they are shared", () => {
    const text = `74${utf("x".repeat(16_000))}`;
    expect(decode(hashSet([text, text, ref(3)])).size).toBe(1);
    expect(codeOf(hashSet([text, text, ...numbered(100_000, () => ref(3))]))).toBe("LIMIT_EXCEEDED");
  });

  test("a field name that V8 would hash by its length is refused", () => {
    const withField = (length) => stream("73", descriptor("A", [intField("x".repeat(length))]), int(1));
    expect(decode(withField(16_383)).className).toBe("A");
    expect(codeOf(withField(16_384))).toBe("UNDECODABLE");
  });
});

describe("claimed lengths", () => {
  test.each([
    ["an object array", array(2 ** 31 - 1)],
    ["a negative array", array(-1)],
    ["a long array", `75${descriptor("[J")}${int(2 ** 31 - 1)}`],
    ["a byte array", `75${descriptor("[B")}${int(2 ** 31 - 1)}`],
    ["a long string", "7c7fffffffffffffff"],
    ["a negative string", "7cffffffffffffffff"],
    ["a block", `73${descriptor("A", [], "03")}7a7fffffff`],
    ["a list of fields", `7372${utf("A")}${"00".repeat(8)}02ffff`],
    ["a list of interfaces", "737d7fffffff"],
  ])("%s that the input cannot hold is UNDECODABLE", (_, body) => {
    expect(codeOf(stream(body), unlimited)).toBe("UNDECODABLE");
  });

  test("nested arrays cannot each claim the rest of the input", () => {
    const bytes = stream(array(50_000), anotherArray(50_000).repeat(500), "70".repeat(50_000));
    expect(codeOf(bytes, unlimited)).toBe("LIMIT_EXCEEDED");
  });
});

describe("blow-ups", () => {
  const range = (end) =>
    `73${descriptor("scala.collection.immutable.Range", ["end", "start", "step"].map(intField))}${int(end)}${int(0)}${int(1)}`;

  test("maxValues bounds reading and writing", () => {
    const small = codecWith({ maxValues: 100 });
    expect(small.decode(stream(array(50), "70".repeat(50)))).toHaveLength(50);
    expect(() => small.decode(stream(array(101), "70".repeat(101)))).toThrow("maxValues (100)");
    expect(() => small.encode(new Array(101).fill(null))).toThrow("maxValues (100)");
    expect(() => encode(new Array(2 ** 32 - 1))).toThrow("maxValues");
  });

  test("a huge range is not expanded", () => {
    expect(decode(stream(range(1000)))).toHaveLength(1000);
    expect(codeOf(stream(range(2 ** 31 - 1)), unlimited)).toBe("LIMIT_EXCEEDED");
  });

  test("2^80 leaves made of shared references stay shared", () => {
    const levels = 80;
    const deep = codecWith({ maxDepth: 100 });
    const seconds = Array.from({ length: levels - 1 }, (_, i) => ref(levels - i));
    const value = deep.decode(stream(array(2), anotherArray(2).repeat(levels - 1), "7070", ...seconds));
    expect(value[0] === value[1] && value[0].length).toBe(2);
    expect(deep.encode(value).length).toBeLessThan(4000);
  });

  test("many views of one array are paid for one by one", () => {
    const view = descriptor("java.util.Arrays$ArrayList", [objectField("a")]);
    const views = (count) =>
      stream(
        array(count + 1),
        `73${view}`,
        anotherArray(10_000),
        "70".repeat(10_000),
        `73${ref(2)}${ref(5)}`.repeat(count),
      );
    expect(decode(views(2)).map((list) => list.length)).toEqual([10_000, 10_000, 10_000]);
    expect(codeOf(views(5000), unlimited)).toBe("LIMIT_EXCEEDED");
  });

  test("many exceptions cannot each print one long message", () => {
    const throwable = descriptor("java.lang.Throwable", [objectField("detailMessage")]);
    const errors = (count) =>
      stream(
        array(count + 1),
        `73${throwable}74${utf("x".repeat(60_000))}`,
        `73${ref(2)}${ref(5)}`.repeat(count),
      );
    expect(decode(errors(1))[1].message).toHaveLength(60_000);
    expect(codeOf(errors(5000), unlimited)).toBe("LIMIT_EXCEEDED");
  });

  const holdingItself = (className, fields) =>
    stream(
      "73",
      descriptor(className, fields.map(objectField)),
      ref(1 + fields.length).repeat(fields.length),
    );
  const LINKED = [
    ["a ListSet", "scala.collection.immutable.ListSet$Node", ["$outer", "elem"]],
    ["a TreeSet", "scala.collection.immutable.TreeSet", ["key", "left", "right", "tree"]],
  ];

  test.each([["an Option", "scala.Some", ["value"]], ...LINKED])(
    "%s that is its own content is refused",
    (_, className, fields) => {
      expect(codeOf(holdingItself(className, fields), unlimited)).toBe("LIMIT_EXCEEDED");
    },
  );

  test.each(LINKED)(
    "%s that leads back to itself is refused there, with its budget unspent",
    (_, className, fields) => {
      expect(() => decode(holdingItself(className, fields))).toThrow("holds one of its own nodes twice");
    },
  );
});

describe("names that a peer chooses", () => {
  const withProto = (className) => stream("73", descriptor(className, [objectField("__proto__")]), array(0));

  test("__proto__ is a field like any other", () => {
    const { fields } = decode(withProto("A"));
    const error = decode(withProto("java.lang.Throwable"));
    expect([Object.entries(fields), Object.entries(error)]).toEqual([
      [["__proto__", []]],
      [["__proto__", []]],
    ]);
    expect(Object.getPrototypeOf(fields)).toBe(Object.prototype);
    expect(error).toBeInstanceOf(Error);
  });

  test("an exception cannot claim that it is safe to retry", () => {
    const bytes = stream(
      "73",
      descriptor("java.lang.Throwable", [objectField("delivery")]),
      "74",
      utf("not-handled"),
    );
    expect(decode(bytes).delivery).toBe("handled");
  });

  test("a class name cannot drive a terminal through an error message", () => {
    expect(thrownBy(() => decode(stream("75", descriptor("\u001b[2J")))).message).toContain("\\u001b[2J");
  });
});

test.each([
  ["an unknown tag", "00"],
  ["a reference to nothing", ref(0)],
  ["a descriptor as a value", array(1) + ref(0)],
  ["a class that extends itself", `73${descriptor("A", [], "02", ref(0))}`],
  ["an object with no class", "7370"],
  ["an array of an unknown type", `75${descriptor("[X")}${int(1)}00`],
  ["a field that is named like an index", `73${descriptor("A", [intField("1000")])}${int(0)}`],
  ["a map with half an entry", `73${descriptor("java.util.HashMap", [], "03")}7078`],
  ["a box with no value", `73${descriptor("java.lang.Integer")}`],
  ["an Externalizable without block data", `73${descriptor("A", [], "04")}`],
])("%s is UNDECODABLE", (_, body) => expect(codeOf(stream(body))).toBe("UNDECODABLE"));

test("a real stream with changed bytes gives a value or a typed error", () => {
  const corpus = LINES.flatMap((line) => Object.values(loadJson(`./samples/scala-${line}.json`)));
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
  fc.assert(
    fc.property(fc.constantFrom(...corpus), edits, (sample, changes) => {
      const bytes = Buffer.from(sample, "hex");
      for (const [at, byte] of changes) bytes[at % bytes.length] = byte;
      try {
        decode(bytes);
      } catch (error) {
        expect(error).toBeInstanceOf(RpcError);
        expect(["UNDECODABLE", "LIMIT_EXCEEDED"]).toContain(error.code);
      }
    }),
    { seed: 20261225, numRuns: 5000 },
  );
});
