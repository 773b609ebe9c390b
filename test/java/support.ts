import { readFileSync } from "node:fs";
import { ByteReader, ByteWriter } from "../../src/common/bytes.js";
import { JavaCodec } from "../../src/java/codec.js";
import { caseClass, jvm } from "../../src/java/index.js";

export const LINES = ["2.12", "2.13"] as const;

export class FakeRef {
  constructor(name, address) {
    Object.assign(this, { name, address });
  }
}

export function peerOn(scala?) {
  return {
    scala,
    toRef: ({ name, address }) => new FakeRef(name, address),
    fromRef: (value) => (value instanceof FakeRef ? value : undefined),
  };
}

export const Stop = caseClass("Stop", { className: "demo.Stop$", uid: 1n });
export const Inner = caseClass("Inner", {
  className: "demo.Inner",
  uid: 2n,
  fields: { id: jvm.int, label: jvm.string },
});
export const Flat = caseClass("Flat", {
  className: "demo.Flat",
  uid: 3n,
  fields: {
    z: jvm.boolean,
    b: jvm.byte,
    c: jvm.char,
    s: jvm.short,
    i: jvm.int,
    j: jvm.long,
    f: jvm.float,
    d: jvm.double,
    text: jvm.string,
  },
});
export const Rich = caseClass("Rich", {
  className: "demo.Rich",
  uid: 4n,
  fields: {
    inner: Inner,
    maybe: jvm.option(jvm.long),
    nothing: jvm.option(jvm.string),
    seq: jvm.list(Inner),
    set: jvm.set(jvm.short),
    map: jvm.map(jvm.string, jvm.double),
    ints: jvm.array(jvm.int),
    inners: jvm.array(Inner),
    bytes: jvm.bytes,
    pair: jvm.tuple(jvm.int, jvm.long),
    colour: jvm.enumeration({ className: "demo.Colour$", uid: 6n, values: ["Red", "Green", "Blue"] }),
    date: jvm.date,
    any: jvm.any,
    boxed: jvm.nullable(jvm.int),
    absent: jvm.nullable(jvm.string),
  },
});

/** The values of samples/Samples.scala. */
export const FLAT = { type: "Flat", z: true, b: -1, c: "€", s: -2, i: -3, j: -4n, f: 1.5, d: 0.1, text: "t" };
export const RICH = {
  type: "Rich",
  inner: { type: "Inner", id: 1, label: "one" },
  maybe: 2n,
  nothing: undefined,
  seq: [{ type: "Inner", id: 2, label: "two" }],
  set: new Set([3]),
  map: new Map([["k", 1]]),
  ints: [4, 5],
  inners: [{ type: "Inner", id: 3, label: "three" }],
  bytes: Uint8Array.of(6),
  pair: [7, 8n],
  colour: "Green",
  date: new Date(9),
  any: { type: "Stop" },
  boxed: 10,
  absent: null,
};

export const CLASSES = [Stop, Flat, Rich];

/** One codec, with functions on bytes. */
export function codecWith(options = {}) {
  const codec = new JavaCodec(options);
  return {
    decode: (bytes, peer = peerOn()) => codec.decode(new ByteReader(bytes), peer),
    encode(value, peer = peerOn("2.13")) {
      const writer = new ByteWriter(8);
      codec.encode(writer, value, peer);
      return writer.toBuffer();
    },
  };
}

export function loadJson(path) {
  return JSON.parse(readFileSync(new URL(path, import.meta.url), "utf8"));
}

export function thrownBy(action) {
  try {
    action();
  } catch (error) {
    return error;
  }
  throw new Error("Nothing was thrown");
}
