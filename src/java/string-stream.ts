import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { STREAM_HEADER, Tag } from "./graph.js";
import { writeString } from "./primitives.js";
import { readUtf } from "./utf.js";

// A stream of one string is all that a hello needs, so the rest of the codec can wait for a JVM.

export function writeStringStream(writer: ByteWriter, text: string): void {
  writer.i32(STREAM_HEADER);
  writeString(writer, text);
}

/** Nothing, unless the stream holds a string of under 64 KiB. */
export function readStringStream(reader: ByteReader): string | undefined {
  const isString = reader.remaining >= 5 && reader.u32() === STREAM_HEADER && reader.u8() === Tag.String;
  return isString ? readUtf(reader) : undefined;
}
