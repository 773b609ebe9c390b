import { describe, expect, test } from "vitest";
import { JavaObject } from "../../src/java/index.js";
import { CLASSES, codecWith, FLAT, LINES, loadJson, peerOn, RICH, thrownBy } from "./support.js";

const ABC = ["a", "b", "c"];
const PAIRS = ABC.map((key, i) => [key, i + 1]);

describe.each(LINES)("values recorded from Scala %s", (line) => {
  const samples = loadJson(`./samples/scala-${line}.json`);
  const bytesOf = (name) => Buffer.from(samples[name], "hex");
  const { decode } = codecWith({ classes: CLASSES });
  const expected = {
    list: ABC,
    set: new Set(ABC),
    map: new Map(PAIRS),
    emptyList: [],
    emptySet: new Set(),
    emptyMap: new Map(),
    singletons: [["a"], new Set(["a"]), new Map([["a", 1]])],
    longVector: Array.from({ length: 70 }, (_, i) => (i === 40 ? -1 : i)).slice(3),
    descendingRange: [9, 6, 3],
    wrappedInts: [1, 2],
    wrappedBytes: [1, -2],
    specializedPairs: new Map([1, 2, 3, 4, 5].map((key) => [key, BigInt(key + 1)])),
    tuple10: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
    timestamp: new Date(1700000000123),
    proxy: expect.objectContaining({ fields: { h: expect.objectContaining({ className: "demo.Handler" }) } }),
    stop: { type: "Stop" },
    flat: FLAT,
    rich: RICH,
  };

  test.each(Object.keys(samples))("%s decodes, the first time and the second", (name) => {
    const [group] = name.split(".");
    expect(expected).toHaveProperty(group);
    expect(decode(bytesOf(name))).toStrictEqual(expected[group]);
    expect(decode(bytesOf(name))).toStrictEqual(expected[group]);
  });

  describe("with no class declared", () => {
    const { decode, encode } = codecWith();

    test.each(["flat", "rich", "stop", "proxy"])("%s is written back byte for byte", (name) => {
      const value = decode(bytesOf(name));
      expect(value).toBeInstanceOf(JavaObject);
      expect(encode(value, peerOn(line))).toEqual(bytesOf(name));
    });

    test("a JavaObject's fields cannot be changed, since a change would not be sent", () => {
      const { fields } = decode(bytesOf("flat"));
      expect(() => Object.assign(fields, { i: 1 })).toThrow(TypeError);
    });

    test("a JavaObject goes to the other Scala line only if it holds no class of Scala's", () => {
      const other = peerOn(line === "2.12" ? "2.13" : "2.12");
      expect(encode(decode(bytesOf("flat"), peerOn(line)), other)).toEqual(bytesOf("flat"));
      expect(thrownBy(() => encode(decode(bytesOf("rich")), other))).toMatchObject({
        code: "UNENCODABLE",
        message: expect.stringContaining(`from Scala ${line}`),
      });
    });
  });
});
