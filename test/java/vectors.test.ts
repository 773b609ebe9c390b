import { describe, expect, test } from "vitest";
import { ByteReader } from "../../src/common/bytes.js";
import { RemoteError } from "../../src/common/errors.js";
import { CheckExistence, caseClass, JavaObject, JvmFailure, jvm, readUtf } from "../../src/java/index.js";
import { codecWith, FakeRef, loadJson, peerOn, thrownBy } from "./support.js";

const Point = caseClass("Point", {
  className: "org.apache.spark.peer.Point",
  uid: 1n,
  fields: { x: jvm.int, y: jvm.long, label: jvm.string },
});
const Ping = caseClass("Ping", { className: "org.apache.spark.peer.Ping$", uid: 2n });
const { decode, encode } = codecWith({ classes: [Point, Ping] });

const NASTY = "a\0é€😀";
const POINT = { type: "Point", x: 1, y: 2n, label: "p" };
const letters = (count) => [..."abcdef".slice(0, count)];
const numbered = (count) => new Map(letters(count).map((letter, i) => [letter, i + 1]));

// An expectation is a value, or a function that checks one.
const inert =
  (className, fields = {}) =>
  (value) => {
    expect(value).toBeInstanceOf(JavaObject);
    expect(value.className).toBe(className);
    expect(value.fields).toMatchObject(fields);
  };
const remote =
  (name, message, rest = {}) =>
  (value) => {
    expect(value).toBeInstanceOf(RemoteError);
    expect({ ...value, name: value.name, message: value.message }).toMatchObject({ name, message, ...rest });
  };
const failure = (check) => (value) => {
  expect(value).toBeInstanceOf(JvmFailure);
  check(value.error);
};
const holdsItself = (value) => {
  expect(value).toHaveLength(1);
  expect(value[0]).toBe(value);
};

const BARE = {
  null: null,
  unit: undefined,
  true: true,
  false: false,
  byte: -128,
  short: -2,
  char: "€",
  int: 42,
  "int.min": -(2 ** 31),
  "long.min": -(2n ** 63n),
  "long.unsafe": 9007199254740993n,
  float: 1.5,
  double: 0.1,
  "double.nan": Number.NaN,
  "double.negativeZero": -0,
  string: "hello",
  "string.empty": "",
  "string.nasty": NASTY,
  "string.loneSurrogate": "\ud83d",
  "string.65535": "x".repeat(65535),
  "string.65536": "x".repeat(65536),
  bytes: Uint8Array.of(0, 1, 0x7f, 0x80, 0xff),
  "bytes.empty": new Uint8Array(0),
  "array.int": [1, -1],
  "array.long": [1n, -1n],
  "array.double": [1.5],
  "array.boolean": [true, false],
  "array.string": ["a", null, "a"],
  "array.nested": [[1], []],
  "array.cycle": holdsItself,
  backReference(value) {
    expect(value).toStrictEqual([POINT, POINT, POINT]);
    expect(value[1]).toBe(value[0]);
    expect(value[2]).not.toBe(value[0]);
  },
  caseClass: POINT,
  caseObject: { type: "Ping" },
  "caseObject.spark": inert("org.apache.spark.deploy.DeployMessages$RequestMasterState$"),
  none: undefined,
  some: "x",
  "some.null": null,
  either(value) {
    expect(value).toHaveLength(2);
    inert("scala.util.Left", { value: "l" })(value[0]);
    inert("scala.util.Right", { value: 1 })(value[1]);
  },
  tuple2: ["a", 1],
  "tuple2.specialized": [1, 2],
  tuple3: ["a", 2n, true],
  "list.empty": [],
  list: [1, 2, 3],
  "list.nested": [["a"], [], ["b"]],
  "list.shared"(value) {
    expect(value).toStrictEqual([["a"], ["a"]]);
    expect(value[1]).toBe(value[0]);
  },
  vector: ["a", "b"],
  "vector.empty": [],
  "seq.fromArray": ["a", "b"],
  arrayBuffer: ["a", "b"],
  range: [0, 1, 2],
  "map.empty": new Map(),
  "set.empty": new Set(),
  ...Object.fromEntries([1, 2, 3, 4, 6].map((size) => [`map.${size}`, numbered(size)])),
  ...Object.fromEntries([1, 2, 3, 4, 6].map((size) => [`set.${size}`, new Set(letters(size))])),
  "mutable.map": numbered(2),
  "mutable.set": new Set(["a"]),
  enumeration(value) {
    inert("scala.Enumeration$Val", { i: 1, name: null })(value);
    inert("org.apache.spark.TaskState$")(value.fields.$outer);
  },
  enum: inert("java.util.concurrent.TimeUnit", { name: "SECONDS" }),
  class: inert("java.lang.Class", { name: "java.lang.String" }),
  duration: inert("scala.concurrent.duration.FiniteDuration", {
    length: 5n,
    unit: { fields: { name: "SECONDS" } },
  }),
  externalizable(value) {
    inert("org.apache.spark.storage.BlockManagerId")(value);
    const data = new ByteReader(value.blockData);
    expect([readUtf(data), readUtf(data), data.i32(), data.u8(), data.remaining]).toEqual([
      "1",
      "host",
      7079,
      0,
      0,
    ]);
  },
  "blockData.long"(value) {
    inert("org.apache.spark.util.SerializableBuffer")(value);
    const data = new ByteReader(value.blockData);
    expect([data.i32(), data.slice(data.remaining)]).toEqual([1500, Buffer.alloc(1500)]);
  },
  "util.arrayList": ["a", 1, null],
  "util.arrayList.empty": [],
  "util.arrayList.cycle": holdsItself,
  "util.linkedList": ["a"],
  "util.hashMap": numbered(6),
  "util.hashMap.empty": new Map(),
  "util.linkedHashMap": (value) =>
    expect([...value]).toEqual([
      ["b", 2],
      ["a", 1],
    ]),
  "util.hashSet": new Set(["a", "b"]),
  "util.properties": new Map([["k", "v"]]),
  "util.date": new Date(1700000000000),
  "util.uuid": inert("java.util.UUID", { mostSigBits: 1n, leastSigBits: 2n }),
  bigDecimal: inert("java.math.BigDecimal", {
    scale: 2,
    intVal: { fields: { signum: -1, magnitude: Uint8Array.of(0x04, 0xd2) } },
  }),
  throwable(value) {
    remote("java.lang.RuntimeException", "boom")(value);
    expect(value.stack).toBe("java.lang.RuntimeException: boom\n    at a.B.run (B.java:7)");
    expect(value).not.toHaveProperty("cause");
  },
  "throwable.nested"(value) {
    remote("java.lang.RuntimeException", "outer")(value);
    remote("java.io.IOException", "middle")(value.cause);
    remote("java.lang.IllegalStateException", "")(value.cause.cause);
    expect(value.suppressed).toHaveLength(1);
    remote("java.lang.IllegalArgumentException", "extra")(value.suppressed[0]);
  },
  "throwable.cycle"(value) {
    remote("java.lang.Exception", "a")(value);
    remote("java.lang.Exception", "b")(value.cause);
    expect(value.cause.cause).toBe(value);
  },
  sparkException(value) {
    const fields = { errorClass: undefined, messageParameters: new Map(), context: [] };
    remote("org.apache.spark.SparkException", "refused", fields)(value);
    expect(value).not.toHaveProperty("cause");
  },
  "sparkException.errorClass": remote("org.apache.spark.SparkException", expect.stringContaining("oops"), {
    errorClass: "INTERNAL_ERROR",
    messageParameters: new Map([["message", "oops"]]),
  }),
  rpcFailure: failure(remote("java.lang.RuntimeException", "boom")),
  checkExistence: new CheckExistence("echo"),
  rpcAddress: inert("org.apache.spark.rpc.RpcAddress", { host: "worker.example", port: 7002 }),
  endpointRef: new FakeRef("Worker", { host: "worker.example", port: 7002 }),
  "endpointRef.noAddress": new FakeRef("Executor", undefined),
};

/** The content of an RPC, by the end of its `about`. */
const CONTENT = [
  [/String '([^']*)'/, (text) => text],
  [/CheckExistence[ (]'(\w+)'/, (name) => new CheckExistence(name)],
  [/content Boolean (\w+)$/, (word) => word === "true"],
  [/content BoxedUnit$/, () => undefined],
  [/content null$/, () => null],
  [
    /Ref spark:\/\/(\w+)@([\d.]+):(\d+)$/,
    (name, host, port) => new FakeRef(name, { host, port: Number(port) }),
  ],
  [/Ref spark-client:\/\/(\w+)$/, (name) => new FakeRef(name, undefined)],
  [
    /wrapping IllegalStateException 'boom' with a real stack/,
    () =>
      failure((error) => {
        remote("java.lang.IllegalStateException", "boom")(error);
        expect(error.stack).toMatch(
          /\n {4}at org\.apache\.spark\.rpc\.netty\.Inbox\.process \(Inbox\.scala:\d+\)/,
        );
      }),
  ],
  [
    /wrapping SparkException '(\w+)'$/,
    (message) => failure(remote("org.apache.spark.SparkException", message)),
  ],
  [
    /wrapping SparkException whose message starts '(.*)'$/,
    (start) => failure(remote("org.apache.spark.SparkException", expect.stringMatching(`^${start}`))),
  ],
  [/wrapping (java\S+) '(.*)'$/, (name, message) => failure(remote(name, message))],
  [/an object of class (\S+);/, (className) => inert(className)],
];

function check(value, expected) {
  if (typeof expected === "function") expected(value);
  else expect(value).toStrictEqual(expected);
}

function afterEnvelope(reader) {
  for (const _address of ["sender", "receiver"]) {
    if (reader.u8() === 1) reader.skip(reader.u16() + 4);
  }
  readUtf(reader);
  return reader.slice(reader.remaining);
}

function contentOf(name, bytes) {
  if (name.startsWith("envelope.")) return afterEnvelope(new ByteReader(bytes));
  const body = new ByteReader(bytes.subarray(bytes[8] === 9 ? 13 : 21));
  return bytes[8] === 4 ? body.bytes : afterEnvelope(body);
}

describe.each([
  ["3.5.5", "2.12"],
  ["4.1.2", "2.13"],
])("bytes recorded from Spark %s", (release, line) => {
  const entries = loadJson(`../vectors/core-${release}.json`).map((entry) => ({
    ...entry,
    bytes: Buffer.from(entry.hex, "hex"),
  }));
  const named = (pattern) => entries.filter(({ name }) => pattern.test(name));
  const bytesOf = (name) => entries.find((entry) => entry.name === name).bytes;

  test.each(named(/^(java|prefix)\./))("$name decodes", ({ name, bytes }) => {
    const key = name.slice(name.indexOf(".") + 1);
    expect(Object.keys(BARE)).toContain(key);
    const whole = name.startsWith("prefix.") ? Buffer.concat([bytes, Buffer.from(BARE[key])]) : bytes;
    const peer = peerOn();
    check(decode(whole, peer), BARE[key]);
    expect([undefined, line]).toContain(peer.scala);
  });

  // A failure frame holds text, not a Java stream.
  const rpcs = named(/^(rpc|envelope)\./).filter(({ about }) => !about.startsWith("RpcFailure frame"));
  test.each(rpcs)("the content of $name decodes", ({ name, about, bytes }) => {
    const content = contentOf(name, bytes);
    if (name === "rpc.notJava.request") {
      expect(thrownBy(() => decode(content))).toMatchObject({ code: "UNDECODABLE" });
      return;
    }
    const rule = CONTENT.find(([pattern]) => pattern.test(about));
    expect(rule, about).toBeDefined();
    check(decode(content), rule[1](...rule[0].exec(about).slice(1)));
  });

  test.each([
    "checkExistence",
    "rpcFailure",
    "endpointRef",
    "endpointRef.noAddress",
    "list",
    "list.empty",
    "none",
    "map.6",
    "tuple2",
  ])("java.%s gives the Scala line away", (name) => {
    const peer = peerOn();
    decode(bytesOf(`java.${name}`), peer);
    expect(peer.scala).toBe(line);
  });

  test("a Scala line that is already known is kept", () => {
    const other = line === "2.12" ? "2.13" : "2.12";
    const peer = peerOn(other);
    decode(bytesOf("java.checkExistence"), peer);
    expect(peer.scala).toBe(other);
  });

  test.each(["null", "unit", "string", "string.empty", "string.nasty", "string.loneSurrogate", "util.date"])(
    "java.%s is written as the JVM wrote it",
    (name) => expect(encode(BARE[name], peerOn(line))).toEqual(bytesOf(`java.${name}`)),
  );

  test.each([
    "caseObject.spark",
    "enumeration",
    "enum",
    "class",
    "duration",
    "externalizable",
    "util.uuid",
    "bigDecimal",
    "rpcAddress",
  ])("the JavaObject of java.%s is written back byte for byte", (name) =>
    expect(encode(decode(bytesOf(`java.${name}`)), peerOn(line))).toEqual(bytesOf(`java.${name}`)),
  );

  test("every proper prefix of a stream is UNDECODABLE", () => {
    for (const { name, bytes } of named(
      /^java\.(caseClass|rpcFailure|endpointRef|map\.6|bytes|externalizable)$/,
    )) {
      decode(bytes);
      for (let end = 0; end < bytes.length; end++) {
        expect(thrownBy(() => decode(bytes.subarray(0, end))).code, `${name} cut at ${end}`).toBe(
          "UNDECODABLE",
        );
      }
    }
  });

  test("no value shares memory with its input", () => {
    const [array, block] = ["bytes", "externalizable"].map((name) => Buffer.from(bytesOf(`java.${name}`)));
    const values = [decode(array), decode(block)];
    array.fill(0xee);
    block.fill(0xee);
    check(values[0], BARE.bytes);
    check(values[1], BARE.externalizable);
  });
});
