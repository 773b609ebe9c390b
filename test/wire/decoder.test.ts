import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { ByteWriter } from "../../src/common/bytes.js";
import { RpcError } from "../../src/common/errors.js";
import { FrameType, writeOneWayHeader, writeRpcHeader } from "../../src/wire/frames.js";
import { collector, decode, encode, lengthField } from "./support.js";

const seeded = { seed: 7077, numRuns: 300 };
const bytes = fc.uint8Array({ maxLength: 300 }).map((array) => Buffer.from(array));
const text = fc.string({ unit: "grapheme", maxLength: 20 });
const int = fc.integer();
const id = { idHigh: int, idLow: int };
const chunk = { streamId: fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), chunkIndex: int };

const message = (type, fields, data = fc.constant(Buffer.alloc(0))) =>
  fc.tuple(fc.record(fields), data).map(([values, data]) => ({ header: { type, ...values }, data }));
const withBody = (type, fields) =>
  message(type, fields, bytes).map(({ header, data }) => ({
    header: { ...header, byteCount: data.length },
    data,
  }));

const messages = fc.array(
  fc.oneof(
    message("ChunkFetchRequest", chunk),
    message("ChunkFetchSuccess", chunk, bytes),
    message("ChunkFetchFailure", { ...chunk, error: text }),
    message("RpcRequest", id, bytes),
    message("RpcResponse", id, bytes),
    message("RpcFailure", { ...id, error: text }),
    message("StreamRequest", { streamId: text }),
    withBody("StreamResponse", { streamId: text }),
    message("StreamFailure", { streamId: text, error: text }),
    message("OneWayMessage", {}, bytes),
    withBody("UploadStream", { ...id, meta: bytes }),
    message("MergedBlockMetaRequest", {
      ...id,
      appId: text,
      shuffleId: int,
      shuffleMergeId: int,
      reduceId: int,
    }),
    message("MergedBlockMetaSuccess", { ...id, numChunks: int }, bytes),
  ),
  { minLength: 1, maxLength: 6 },
);
const encodeAll = (list) => Buffer.concat(list.map(({ header, data }) => encode(header, data)));

describe("any series of frames", () => {
  it("survives a split at every byte", () => {
    fc.assert(
      fc.property(messages, (sent) => {
        const wire = encodeAll(sent);
        for (let at = 0; at <= wire.length; at++) {
          expect(decode(wire.subarray(0, at), wire.subarray(at))).toEqual(sent);
        }
      }),
      { ...seeded, numRuns: 60 },
    );
  });

  it("survives arriving in pieces of any size", () => {
    fc.assert(
      fc.property(messages, fc.integer({ min: 1, max: 40 }), (sent, size) => {
        const wire = encodeAll(sent);
        const count = Math.ceil(wire.length / size);
        const pieces = Array.from({ length: count }, (_, i) => wire.subarray(i * size, (i + 1) * size));
        expect(decode(...pieces)).toEqual(sent);
      }),
      seeded,
    );
  });

  it("gives frames or a typed error when a byte is changed", () => {
    let refused = 0;
    fc.assert(
      fc.property(messages, fc.nat(), fc.integer({ min: 1, max: 255 }), (sent, at, flip) => {
        const wire = encodeAll(sent);
        wire[at % wire.length] ^= flip;
        try {
          decode(wire);
        } catch (error) {
          expect(error).toBeInstanceOf(RpcError);
          refused++;
        }
      }),
      { ...seeded, numRuns: 2000 },
    );
    expect(refused).toBeGreaterThan(100);
  });
});

it("writes the same bytes on the fast path as on the general one", () => {
  fc.assert(
    fc.property(int, int, bytes, (idHigh, idLow, data) => {
      const out = new ByteWriter(1);
      writeRpcHeader(out, FrameType.RpcResponse, idHigh, idLow, data.length);
      out.raw(data);
      writeOneWayHeader(out, data.length);
      out.raw(data);
      const general = [
        encode({ type: "RpcResponse", idHigh, idLow }, data),
        encode({ type: "OneWayMessage" }, data),
      ];
      expect(out.toBuffer()).toEqual(Buffer.concat(general));
    }),
    seeded,
  );
});

it("carries a body size past 32 bits", () => {
  const header = { type: "StreamResponse", streamId: "big", byteCount: 5 * 2 ** 30 + 1 };
  expect(decode(encode(header))[0].header).toEqual(header);
});

it.each([-1n, 2n ** 53n])("refuses a body size of %d", (byteCount) => {
  const frame = encode({ type: "StreamResponse", streamId: "s", byteCount: 0 });
  frame.writeBigInt64BE(byteCount, frame.length - 8);
  expect(() => decode(frame)).toThrow(`a body of ${byteCount} bytes`);
});

it("ignores the size field of an RPC, as Spark does", () => {
  const frame = encode({ type: "RpcRequest", idHigh: 0, idLow: 1 }, "ping");
  frame.writeInt32BE(-5, 17);
  expect(String(decode(frame)[0].data)).toBe("ping");
});

it("does not let a field reach into the next frame", () => {
  const frame = encode({ type: "StreamRequest", streamId: "a" });
  frame.writeInt32BE(5, 9);
  expect(() => decode(Buffer.concat([frame, frame]))).toThrow(/Malformed frame of type 6/);
});

it("spends memory on the bytes that arrive, not on the length that is claimed", () => {
  const opening = Buffer.concat([lengthField(2n ** 27n), Buffer.alloc(100)]);
  const before = process.memoryUsage().arrayBuffers;
  const decoders = Array.from({ length: 20 }, () => collector(2 ** 27).decoder);
  for (const decoder of decoders) decoder.push(opening);
  expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(2 ** 20);
  expect(decoders.every((decoder) => decoder.isMidFrame)).toBe(true);
});

it("recognises a TLS alert, which is shorter than a frame length", () => {
  expect(() => decode(Buffer.from("15030300020246", "hex"))).toThrow(/`tls` option/);
});
