import { readFileSync } from "node:fs";
import { NativeCodec, ShapeTable } from "../../build/modules/codec/index.js";
import { ByteWriter } from "../../build/modules/common/bytes.js";
import { FrameType } from "../../build/modules/wire/frames.js";

/** Every hex string in some JSON files. */
function recordings(...paths) {
  const text = paths.map((path) => readFileSync(new URL(path, import.meta.url), "utf8")).join();
  return [...new Set(text.match(/(?<=")(?:[0-9a-f]{2}){5,}(?=")/g))].map((hex) => Buffer.from(hex, "hex"));
}

const SPARK = recordings(
  ...["core", "services"].flatMap((set) =>
    ["3.5.5", "4.1.2"].map((each) => `../vectors/${set}-${each}.json`),
  ),
  ...["2.12", "2.13"].map((line) => `../java/samples/scala-${line}.json`),
).filter(({ length }) => length < 16 * 1024);

const JAVA_MAGIC = Buffer.from("aced0005", "hex");
export const BODY_OFFSETS = {
  [FrameType.RpcRequest]: 21,
  [FrameType.RpcResponse]: 21,
  [FrameType.OneWayMessage]: 13,
};

export const frames = SPARK.filter((bytes) => bytes.readUInt32BE(0) === 0 && bytes.length > 8);

export const javaStreams = SPARK.filter((bytes) => bytes.includes(JAVA_MAGIC)).map((bytes) =>
  bytes.subarray(bytes.indexOf(JAVA_MAGIC)),
);

export const envelopes = [
  ...frames.filter((frame) => frame[8] === FrameType.RpcRequest).map((frame) => frame.subarray(21)),
  ...SPARK.filter((bytes) => bytes[0] === 1),
]
  .filter((body) => body.indexOf(JAVA_MAGIC) > 0)
  .map((body) => body.subarray(0, body.indexOf(JAVA_MAGIC)));

export const failureTexts = frames
  .filter((frame) => frame[8] === FrameType.RpcFailure)
  .map((frame) => frame.subarray(21, 400));

export function written(write) {
  const writer = new ByteWriter(256);
  write(writer);
  return writer.toBuffer();
}

export const ATTACHMENT = new (class Attached {})();
export const codec = new NativeCodec({
  maxDepth: 64,
  maxValues: 1_000_000,
  errors: [RangeError],
  isAttachment: (value) => value === ATTACHMENT,
});

/** With a fixed stack, so that a seed gives the same inputs on any machine. */
export const sampleError = (ErrorClass, options) =>
  Object.assign(new ErrorClass("it failed", options), {
    code: "E_SAMPLE",
    stack: "Error: it failed\n  at f",
  });

const point = (x) => ({ x, y: -x, label: `p${x}` });
const VALUES = [
  [null, undefined, true, false, 0, -1, 200, -200, 70_000, -70_000, 2 ** 31, 0.5, Number.NaN],
  [1n, -(2n ** 63n), 2n ** 64n - 1n, 10n ** 40n, new Date(1e12)],
  ["", "short", "x".repeat(40), "é€😀".repeat(40), "lone \ud800"],
  [Buffer.from("bytes"), Uint8Array.of(1, 2), Float64Array.of(1.5), BigInt64Array.of(1n), new ArrayBuffer(3)],
  new Map([
    ["k", new Set([1, "two", [3]])],
    [point(1), new Map()],
  ]),
  { 0: "index", 4294967294: "far", "a key": {}, constructor: [], nested: [[[{ deep: [[]] }]]] },
  Array.from({ length: 20 }, (_, index) => point(index)),
  sampleError(RangeError, { cause: sampleError(TypeError, { cause: point(2) }) }),
  { type: "register", ref: ATTACHMENT, at: point(3) },
];

export const shapes = new ShapeTable(64);
export const payloads = [undefined, shapes, shapes, shapes].flatMap((table) =>
  VALUES.map((value) => written((writer) => codec.encode(writer, value, table))),
);
