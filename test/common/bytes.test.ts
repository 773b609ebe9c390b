import { expect, it } from "vitest";
import { ByteReader, ByteWriter } from "../../src/common/bytes.js";

it("copies a range of any length, and touches no byte beside it", () => {
  const source = Buffer.from(Array.from({ length: 210 }, (_, i) => i + 1));
  for (let length = 0; length <= 200; length++) {
    const writer = new ByteWriter(256);
    writer.bytes.fill(0);
    writer.u8(0);
    writer.range(new ByteReader(source), 3, 3 + length);
    const expected = Buffer.alloc(256);
    source.copy(expected, 1, 3, 3 + length);
    expect([writer.position, writer.bytes]).toEqual([1 + length, expected]);
  }
});

it.each(["", "a", "é€😀"])("writes and reads the text %j in a buffer that it fills exactly", (text) => {
  const size = 4 + Buffer.byteLength(text);
  const writer = new ByteWriter(size, size);
  writer.string(text);
  expect(writer.bytes.toString("utf8", 4)).toBe(text);
  expect(new ByteReader(writer.bytes).string()).toBe(text);
});
