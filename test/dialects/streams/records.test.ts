import fc from "fast-check";
import { expect, test } from "vitest";
import { NativeCodec } from "../../../src/codec/index.js";
import { ByteReader, ByteWriter } from "../../../src/common/bytes.js";
import { RpcError } from "../../../src/common/errors.js";
import { nextTurn, Waiters } from "../../../src/common/waiting.js";
import { StreamMux } from "../../../src/dialects/native/streams/mux.js";
import { StreamKind } from "../../../src/dialects/native/streams/records.js";
import { StreamWindows } from "../../../src/flow/stream-window.js";

const codec = new NativeCodec({ maxDepth: 16, maxValues: 1000, errors: [], isAttachment: () => false });
const CLOSED = new RpcError("CONNECTION_CLOSED", "closed");

/** A mux whose peer is the test. */
function connect(limits = {}) {
  const write = (writer, value) => codec.encode(writer, value, undefined);
  const read = (reader) => codec.decode(reader, undefined, undefined);
  const sent = [];
  const link = {
    startRecord: () => new ByteWriter(64),
    sendRecord: (writer) => sent.push(writer.toBuffer()),
    dropRecord() {},
    releaseStreamsIn() {},
    writeValue: write,
    readValue: read,
    writeThrown: write,
    readThrown: read,
    maxRecordBytes: 4096,
    windows: new StreamWindows(1024, true),
    waitingBytes: () => 0,
    holds: 0,
    hold: () => link.holds++,
    release: () => link.holds--,
  };
  const defaults = { maxOpenStreams: 4, unreadStreamTimeoutMs: Infinity };
  const mux = new StreamMux(link, { ...defaults, ...limits });
  const receive = (kind, id, ...rest) =>
    mux.receive(new ByteReader(Buffer.from([kind, ...u32(id), ...rest])));
  return { mux, link, receive, kinds: () => sent.map((record) => record[0]) };
}

const u32 = (n) => [n >>> 24, (n >> 16) & 255, (n >> 8) & 255, n & 255];
const firstRead = (mux, id) => mux.accept(id)[Symbol.asyncIterator]().next();

async function* two() {
  yield* [1, 2];
}

test.each([
  ["an unknown kind", [[99, 1]]],
  ["a record that is cut short", [[StreamKind.BUFFER, 1, 0]]],
  ["items past the credit", Array(6).fill([StreamKind.ITEM, 1, 7])],
  ["an item before the first read", [[StreamKind.ITEM, 2, 7]]],
  ["a piece that continues nothing", [[StreamKind.MORE, 1, 7]]],
  ["a piece longer than its chunk", [[StreamKind.BUFFER, 1, ...u32(1), 7, 7]]],
  [
    "an end in the middle of a chunk",
    [
      [StreamKind.BUFFER, 1, ...u32(2), 7],
      [StreamKind.END, 1],
    ],
  ],
  ["credit before the start", [[StreamKind.CREDIT, 1, ...u32(1)]]],
  ["a second start", Array(2).fill([StreamKind.START, 1, ...u32(1)])],
])("refuses %s", (_, records) => {
  const { mux, receive } = connect();
  mux.offer(two());
  void firstRead(mux, 1);
  mux.accept(2);
  for (const record of records.slice(0, -1)) receive(...record);
  expect(() => receive(...records.at(-1))).toThrow(expect.objectContaining({ code: "PROTOCOL_ERROR" }));
});

test("a chunk that claims more than a message may hold fails its stream alone", async () => {
  const { mux, receive, kinds } = connect();
  const read = firstRead(mux, 1);
  receive(StreamKind.BUFFER, 1, ...u32(2 ** 32 - 1), 7);
  receive(StreamKind.MORE, 1, 7);
  await expect(read).rejects.toMatchObject({ code: "LIMIT_EXCEEDED" });
  expect(kinds()).toEqual([StreamKind.START, StreamKind.CANCEL]);
});

test("a peer cannot open more than maxOpenStreams", () => {
  const { mux, kinds } = connect({ maxOpenStreams: 1 });
  mux.accept(1);
  expect(() => mux.accept(2)).toThrow("maxOpenStreams (1)");
  expect([mux.open, kinds()]).toEqual([1, [StreamKind.CANCEL]]);
});

test("a producer waits for a backlogged socket, whatever its credit", async () => {
  const { mux, link, receive, kinds } = connect();
  const written = new Waiters();
  link.waitingBytes = () => 2 ** 20;
  link.whenWritten = () => written.wait();
  receive(StreamKind.START, mux.offer(two()), ...u32(2 ** 30));
  for (let turn = 0; turn < 10; turn++) await nextTurn();
  expect([kinds(), link.holds]).toEqual([[], 1]);
  link.waitingBytes = () => 0;
  written.wake();
  await mux.whenIdle();
  expect([kinds(), link.holds]).toEqual([[StreamKind.ITEM, StreamKind.ITEM, StreamKind.END], 0]);
});

test("a withdrawn stream is untouched, and can be offered again", async () => {
  const { mux, receive, kinds } = connect({ maxOpenStreams: 1 });
  const stream = two();
  mux.withdraw(mux.offer(stream));
  receive(StreamKind.START, mux.offer(stream), ...u32(1024));
  await mux.whenIdle();
  expect(kinds()).toEqual([StreamKind.ITEM, StreamKind.ITEM, StreamKind.END]);
});

test("a stream that is decoded after its connection closed fails with the reason", async () => {
  const { mux, link } = connect();
  mux.close(CLOSED);
  await expect(firstRead(mux, 1)).rejects.toMatchObject({ code: "CONNECTION_CLOSED", delivery: "unknown" });
  expect([mux.open, link.holds]).toEqual([0, 0]);
});

test("any records are taken or refused with a typed error, and closing leaves nothing", async () => {
  const bytes = fc.array(fc.oneof(fc.constant(0), fc.nat(255)), { maxLength: 12 });
  const records = fc.array(fc.tuple(fc.nat(11), fc.nat(2), bytes));
  const property = fc.asyncProperty(records, async (all) => {
    const { mux, link, receive } = connect();
    mux.offer(two());
    const stream = mux.accept(1);
    const reading = (async () => {
      for await (const _ of stream);
    })();
    const outcome = Promise.allSettled([reading]);
    for (const [kind, id, rest] of all) {
      try {
        receive(kind, id, ...rest);
      } catch (error) {
        expect(error.code).toBe("PROTOCOL_ERROR");
        break;
      }
      await nextTurn();
    }
    mux.close(CLOSED);
    await outcome;
    expect([mux.open, mux.running, link.holds]).toEqual([0, 0, 0]);
  });
  await fc.assert(property, { seed: 3, numRuns: 2000 });
});
