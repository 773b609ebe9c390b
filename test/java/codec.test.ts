import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ByteReader, ByteWriter } from "../../src/common/bytes.js";
import { RemoteError, RpcError } from "../../src/common/errors.js";
import { JavaCodec } from "../../src/java/codec.js";
import {
  CheckExistence,
  caseClass,
  JvmFailure,
  jvm,
  readUtf,
  ScalaLineNeeded,
  writeUtf,
} from "../../src/java/index.js";
import { readJava, writeJava } from "../../src/java.js";
import {
  CLASSES,
  codecWith,
  FakeRef,
  FLAT,
  Inner,
  LINES,
  peerOn,
  RICH,
  Rich,
  Stop,
  thrownBy,
} from "./support.js";

const { decode, encode } = codecWith({ classes: CLASSES });
const SEEDED = { seed: 20261225, numRuns: 300 };

const units = fc.array(fc.integer({ min: 0, max: 0xffff }), { maxLength: 90, size: "max" });
const text = fc.oneof(
  fc.string({ maxLength: 400, size: "max" }),
  fc.string(),
  units.map((all) => String.fromCharCode(...all)),
);
const long = fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n });
const flat = fc.record(
  {
    type: fc.constant("Flat"),
    z: fc.boolean(),
    b: fc.integer({ min: -128, max: 127 }),
    c: fc.integer({ min: 0, max: 0xffff }).map((unit) => String.fromCharCode(unit)),
    s: fc.integer({ min: -32768, max: 32767 }),
    i: fc.integer(),
    j: long,
    f: fc.float(),
    d: fc.double(),
    text,
  },
  { noNullPrototype: true },
);
const { value: anyValue } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(
      fc.constantFrom(null, undefined, { type: "Stop" }, RICH),
      fc.boolean(),
      fc.integer(),
      fc.double(),
      long,
      text,
      fc.uint8Array(),
      fc.date({ noInvalidDate: true }),
      flat,
    ),
    fc.array(tie("value"), { maxLength: 6 }),
    fc.array(tie("value"), { maxLength: 6 }).map((items) => new Set(items)),
    fc.array(fc.tuple(fc.oneof(text, long), tie("value")), { maxLength: 6 }).map((pairs) => new Map(pairs)),
  ),
}));

describe.each(LINES)("round trips for Scala %s", (line) => {
  const echo = (value) => decode(encode(value, peerOn(line)));

  test("any value comes back equal", () => {
    fc.assert(
      fc.property(anyValue, (value) => {
        expect(echo(value)).toStrictEqual(value);
      }),
      SEEDED,
    );
  });

  test("a flat case class comes back equal, alone or nested", () => {
    fc.assert(
      fc.property(flat, (value) => {
        expect([echo(value), ...echo([value])]).toStrictEqual([value, value]);
      }),
      SEEDED,
    );
  });

  test("strings come back on both sides of the 65,535-byte boundary", () => {
    for (const value of [
      "x".repeat(65535),
      "x".repeat(65536),
      "€".repeat(21845),
      "€".repeat(21846),
      "\0".repeat(40000),
    ]) {
      expect([echo(value), ...echo([value])]).toEqual([value, value]);
    }
  });

  test("refs come back, and an IPv6 host is bracketed on the wire", () => {
    const refs = [new FakeRef("a b", { host: "::1", port: 7 }), new FakeRef("c", undefined)];
    expect(echo(refs)).toStrictEqual(refs);
    expect(encode(refs, peerOn(line)).includes("spark://a b@[::1]:7")).toBe(true);
    const Register = caseClass("Register", {
      className: "demo.Register",
      uid: 1n,
      fields: { me: jvm.ref() },
    });
    const codec = codecWith({ classes: [Register] });
    const message = { type: "Register", me: refs[0] };
    expect(codec.decode(codec.encode(message, peerOn(line)))).toStrictEqual(message);
  });

  test("a lookup comes back", () => {
    expect(echo(new CheckExistence("echo"))).toStrictEqual(new CheckExistence("echo"));
  });

  test("an error keeps its name, message, code, cause and frames", () => {
    const thrown = Object.assign(new TypeError("boom", { cause: new RangeError("why") }), { code: "E_BOOM" });
    const { error } = echo(new JvmFailure(thrown));
    expect(error).toBeInstanceOf(RemoteError);
    expect([error.name, error.message, error.code]).toEqual(["TypeError", "boom", "E_BOOM"]);
    expect([error.cause.name, error.cause.message, error.cause.cause]).toEqual([
      "RangeError",
      "why",
      undefined,
    ]);
    expect(error.stack).toMatch(/^TypeError: boom\n {4}at .*codec\.test\.ts:\d+\)/);
    expect(echo(error).stack).toBe(error.stack);
  });

  test("a failure may be any thrown value, and a loop of causes is cut", () => {
    expect(echo(new JvmFailure("oops")).error).toMatchObject({ name: "Error", message: "oops" });
    const first = new Error("first");
    first.cause = new Error("second", { cause: first });
    expect(echo(first).cause).toMatchObject({ message: "second" });
    expect(echo(first).cause).not.toHaveProperty("cause");
  });

  test("what is shared is written once, and stays shared", () => {
    let value = ["leaf"];
    for (let level = 0; level < 60; level++) value = [value, value];
    const bytes = encode(value, peerOn(line));
    expect(bytes.length).toBeLessThan(4000);
    const [left, right] = decode(bytes);
    expect(left === right).toBe(true);
  });
});

describe("writing", () => {
  test.each([
    [1, "Integer"],
    [-(2 ** 31), "Integer"],
    [2 ** 31, "Double"],
    [-0, "Double"],
    [0.5, "Double"],
    [1n, "Long"],
  ])("%s is a %s", (value, box) => expect(encode(value).includes(`java.lang.${box}`)).toBe(true));

  test("only a value that differs between the Scala lines needs one", () => {
    for (const value of [
      "a",
      1,
      1n,
      true,
      null,
      undefined,
      new Date(0),
      new Uint8Array(1),
      new Error("e"),
      FLAT,
    ]) {
      expect(encode(value, peerOn())).toEqual(encode(value, peerOn("2.12")));
    }
    for (const value of [
      [],
      new Map(),
      new Set(),
      { type: "Stop" },
      RICH,
      new FakeRef("a"),
      new CheckExistence("a"),
      new JvmFailure("e"),
    ]) {
      expect(() => encode(value, peerOn())).toThrow(ScalaLineNeeded);
    }
  });

  test("a UID is chosen by the peer's line", () => {
    const codec = codecWith({
      classes: [
        caseClass("Both", { className: "Both", uid: { "2.12": 0x1212n, "2.13": 0x1313n } }),
        caseClass("New", { className: "New", uid: { "2.13": 1n } }),
      ],
    });
    expect(codec.encode({ type: "Both" }, peerOn("2.12")).toString("hex")).toContain("0000000000001212");
    expect(codec.encode({ type: "Both" }, peerOn("2.13")).toString("hex")).toContain("0000000000001313");
    expect(() => codec.encode({ type: "Both" }, peerOn())).toThrow(ScalaLineNeeded);
    expect(() => codec.encode({ type: "New" }, peerOn("2.12"))).toThrow("no uid for Scala 2.12");
  });

  const loop = [];
  loop.push(loop);
  test.each([
    [[{ a: 1 }], /message\[0\] .*a plain object has no JVM class.*caseClass/],
    [{ type: "Nope" }, /no class is declared for type "Nope".*classes option/],
    [new Map([["run", () => {}]]), /message\.run .*a function cannot travel/],
    [Symbol("s"), /a symbol cannot travel/],
    [2n ** 63n, /does not fit the 64 bits/],
    [new Date(Number.NaN), /a valid Date/],
    [new Int32Array(1), /an instance of Int32Array/],
    [(async function* () {})(), /a stream can only go to/],
    [loop, /message\[0\] .*contains itself/],
    [{ ...FLAT, i: 2 ** 31 }, /message\.i .*expected an Int.*got 2147483648/],
    [{ ...FLAT, j: 1 }, /message\.j .*expected a Long/],
    [{ ...FLAT, text: undefined }, /message\.text .*expected a string, got undefined/],
    [{ ...RICH, seq: [{ type: "Inner", id: 0.5, label: "" }] }, /message\.seq\[0\]\.id /],
    [{ ...RICH, inner: FLAT }, /message\.inner .*expected \{ type: "Inner" \}/],
    [{ ...RICH, colour: "Pink" }, /one of Red, Green, Blue/],
    [{ ...RICH, pair: [1] }, /a tuple \(an array of 2\)/],
    [{ ...RICH, ints: [null] }, /message\.ints\[0\] /],
  ])("refusal %# says where and why", (value, message) => {
    expect(thrownBy(() => encode(value))).toMatchObject({
      code: "UNENCODABLE",
      message: expect.stringMatching(message),
    });
  });

  test("a stream is appended, and a failure leaves the writer where it was", () => {
    const codec = new JavaCodec({ classes: CLASSES });
    const writer = new ByteWriter(4);
    writer.u8(7);
    expect(() => codec.encode(writer, { ...FLAT, text: 1 }, peerOn())).toThrow(RpcError);
    codec.encode(writer, "a", peerOn());
    expect(writer.toBuffer().toString("hex")).toBe("07aced000574000161");
  });
});

describe("reading", () => {
  const declaring = (fields) =>
    codecWith({ classes: [caseClass("Inner", { className: "demo.Inner", uid: 9n, fields })] });
  const inner = encode(RICH.inner);

  test("bytes after the value are ignored", () => {
    for (const value of ["a", FLAT, FLAT, RICH]) {
      expect(decode(Buffer.concat([encode(value), Buffer.from("junk")]))).toStrictEqual(value);
    }
  });

  test("an undeclared field is dropped, and a missing Option is undefined", () => {
    const { decode } = declaring({ id: jvm.int, later: jvm.option(jvm.int) });
    expect(decode(inner)).toStrictEqual({ type: "Inner", id: 1, later: undefined });
  });

  test("a field that is missing or of another type is named", () => {
    expect(() => declaring({ size: jvm.int }).decode(inner)).toThrow('"demo.Inner": it has no field size');
    expect(() => declaring({ id: jvm.long }).decode(inner)).toThrow(
      /Field id of demo.Inner should hold a Long/,
    );
  });

  test("a class whose layout was learned is still checked", () => {
    const { decode } = declaring({ id: jvm.int, label: jvm.string });
    const withNull = declaring({ id: jvm.int, label: jvm.nullable(jvm.string) });
    expect(decode(inner)).toStrictEqual(RICH.inner);
    const nulled = Buffer.concat([inner.subarray(0, -6), Buffer.of(0x70)]);
    expect(withNull.decode(nulled)).toStrictEqual({ ...RICH.inner, label: null });
    expect(() => decode(nulled)).toThrow(/holds null. Declare it with jvm.nullable/);
    const renamed = Buffer.from(inner.toString("latin1").replace("label", "lapel"), "latin1");
    expect(() => decode(renamed)).toThrow("no field label");
  });
});

test("a call may start another on the same codec", () => {
  const seen = [];
  const peer = {
    scala: "2.13",
    toRef: ({ name }) => [name, decode(encode(RICH))],
    fromRef(ref) {
      seen.push(decode(encode(FLAT)));
      return ref;
    },
  };
  expect(decode(encode([1, new FakeRef("r"), RICH], peer), peer)).toStrictEqual([1, ["r", RICH], RICH]);
  expect(seen).toStrictEqual([FLAT]);
});

describe("modified UTF-8", () => {
  test("any text comes back", () => {
    fc.assert(
      fc.property(text, (value) => {
        const writer = new ByteWriter(1);
        writeUtf(writer, value);
        expect(writer.toBuffer().subarray(2).includes(0)).toBe(false);
        expect(readUtf(new ByteReader(writer.toBuffer()))).toBe(value);
      }),
      SEEDED,
    );
  });

  test.each(["0004f09f9880", "000180", "0001c3a9", "0002e282", "0002c341"])("%s is refused", (hex) => {
    expect(thrownBy(() => readUtf(new ByteReader(Buffer.from(hex, "hex")))).code).toBe("UNDECODABLE");
  });

  test("text that a u16 cannot count is refused", () => {
    expect(thrownBy(() => writeUtf(new ByteWriter(), "é".repeat(32768))).code).toBe("UNENCODABLE");
  });
});

describe("declarations", () => {
  const declare = (options) => () => caseClass("A", { className: "demo.A", uid: 1n, ...options });
  const listing =
    (...classes) =>
    () =>
      new JavaCodec({ classes });

  test.each([
    [declare({ className: "demo/A" }), "className"],
    [declare({ uid: 1 }), "uid"],
    [declare({ uid: 2n ** 63n }), "uid"],
    [declare({ uid: { "2.11": 1n } }), "uid"],
    [declare({ feilds: {} }), "feilds"],
    [declare({ fields: { type: jvm.int } }), "named type"],
    [declare({ fields: { ["__proto__"]: jvm.int } }), "__proto__"],
    [declare({ fields: { me: jvm.ref } }), 'field "me"'],
    [() => jvm.list("int"), "jvm.list"],
    [() => jvm.tuple(), "from 1 to 22"],
    [() => jvm.enumeration({ className: "demo.E", uid: 1n, values: [] }), "end in $"],
    [listing(Stop, Stop), 'type "Stop" is declared twice'],
    [
      listing(Rich, caseClass("Inner", { className: "other.Inner", uid: 1n })),
      'type "Inner" is declared twice',
    ],
    [listing(Inner, caseClass("Other", { className: "demo.Inner", uid: 1n })), 'className "demo.Inner"'],
    [listing(Stop, null), "classes[1]"],
    [listing(jvm.int), "use caseClass"],
    [() => new JavaCodec({ maxDepth: 0 }), "maxDepth"],
    [() => new JavaCodec({ maxDepth: 201 }), "from 1 to 200"],
  ])("mistake %# is refused by name", (action, mention) => {
    expect(thrownBy(action)).toMatchObject({
      code: "INVALID_OPTION",
      message: expect.stringContaining(mention),
    });
  });

  test("they survive being posted to a thread", () => {
    expect(codecWith({ classes: structuredClone(CLASSES) }).decode(encode(RICH))).toStrictEqual(RICH);
  });
});

describe("readJava and writeJava", () => {
  test("round-trip a value", () => {
    expect(
      readJava(writeJava(RICH, { classes: CLASSES, scala: "2.12" }), { classes: CLASSES }),
    ).toStrictEqual(RICH);
  });

  test("leave a ref as a JavaObject", () => {
    const bytes = encode(new FakeRef("a", undefined));
    expect(readJava(bytes).fields.endpointAddress.fields.name).toBe("a");
    expect(writeJava(readJava(bytes), { scala: "2.13" })).toEqual(bytes);
  });

  test("name the option that is missing or wrong", () => {
    expect(() => writeJava([1])).toThrow("needs option scala");
    expect(() => writeJava(1, { scala: "3" })).toThrow("option scala");
    expect(() => readJava("aced")).toThrow("Uint8Array");
  });
});
