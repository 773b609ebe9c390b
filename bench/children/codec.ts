import { deepStrictEqual } from "node:assert";
import { Packr } from "msgpackr";
import { NativeCodec, ShapeTable } from "../../src/codec/index.js";
import { ByteReader, ByteWriter } from "../../src/common/bytes.js";
import { PAYLOADS } from "../contestants/messages.js";
import { checkValue, scanPayload } from "../contestants/msgpackr-guards.js";
import type { Figures } from "../harness/figures.js";

/** Appends to a writer and reads from a reader, as the RPC layer needs: a payload sits inside a frame. */
interface Codec {
  encode(writer: ByteWriter, value: unknown): void;
  decode(reader: ByteReader, length: number): unknown;
}

function native(): Codec {
  const codec = new NativeCodec({
    maxDepth: 64,
    maxValues: 1_000_000,
    errors: [],
    isAttachment: () => false,
  });
  const shapes = new ShapeTable(1024);
  return {
    encode: (writer, value) => codec.encode(writer, value, shapes),
    decode: (reader) => codec.decode(reader, shapes, undefined),
  };
}

function msgpackr(isGuarded: boolean): Codec {
  const structures: string[][] = [];
  const packr = new Packr({ structures, structuredClone: false, copyBuffers: true });
  return {
    encode(writer, value) {
      if (isGuarded) checkValue(value);
      writer.raw(packr.pack(value));
    },
    decode(reader, length) {
      const start = reader.skip(length);
      if (isGuarded) scanPayload(reader.bytes, start, reader.position, structures);
      // Its quickest way: given the same Buffer again, it keeps its DataView.
      return packr.unpack(reader.bytes, { start, end: reader.position } as never);
    },
  };
}

const CODECS = {
  flintwire: native,
  msgpackr: () => msgpackr(false),
  "msgpackr-guarded": () => msgpackr(true),
};

const VALUES = {
  string: PAYLOADS.string.make,
  object: PAYLOADS.object.make,
  list: () => {
    const statuses = PAYLOADS.object.make();
    return Array.from({ length: 10 }, (_, i) => statuses.slice(i * 100, (i + 1) * 100));
  },
};

export type CodecName = keyof typeof CODECS;
export type ValueName = keyof typeof VALUES;

let codec: Codec;
let values: unknown[];

export function prepare(codecName: CodecName, valueName: ValueName): void {
  codec = CODECS[codecName]();
  values = VALUES[valueName]();
}

export function measure(seconds: number): Figures {
  const writer = new ByteWriter();
  const lengths = values.map(() => 0);
  const encodeNs = nanosPerValue(seconds / 2, () => {
    writer.reset();
    for (let i = 0; i < values.length; i++) {
      const start = writer.position;
      codec.encode(writer, values[i]);
      lengths[i] = writer.position - start;
    }
  });
  const reader = new ByteReader(writer.toBuffer());
  const decoded: unknown[] = [];
  const decodeNs = nanosPerValue(seconds / 2, () => {
    reader.position = 0;
    for (let i = 0; i < values.length; i++) decoded[i] = codec.decode(reader, lengths[i] as number);
  });
  deepStrictEqual(decoded, values);
  return { roundTripNs: encodeNs + decodeNs, encodeNs, decodeNs, bytes: writer.position / values.length };
}

function nanosPerValue(seconds: number, pass: () => void): number {
  const start = performance.now();
  let passes = 0;
  for (; performance.now() - start < seconds * 1000; passes++) pass();
  return ((performance.now() - start) * 1e6) / (passes * values.length);
}
