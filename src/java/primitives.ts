import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";
import { type Primitive, Tag } from "./graph.js";
import { MAX_UTF_BYTES, utfLength, writeShortAscii, writeUtfBytes } from "./utf.js";

export type PrimitiveCode = "Z" | "B" | "C" | "S" | "I" | "J" | "F" | "D";

export function isPrimitiveCode(code: string): code is PrimitiveCode {
  return code.length === 1 && "ZBCSIJFD".includes(code);
}

/** Whether the JVM type holds `value`. Only a float may round it. */
export function fitsPrimitive(code: string, value: unknown): value is Primitive {
  switch (code) {
    case "I":
      return typeof value === "number" && (value | 0) === value;
    case "D":
    case "F":
      return typeof value === "number";
    case "J":
      return typeof value === "bigint" && BigInt.asIntN(64, value) === value;
    case "Z":
      return typeof value === "boolean";
    case "S":
      return typeof value === "number" && (value << 16) >> 16 === value;
    case "B":
      return typeof value === "number" && (value << 24) >> 24 === value;
    default:
      return typeof value === "string" && value.length === 1;
  }
}

export function readPrimitive(reader: ByteReader, code: string): Primitive {
  switch (code) {
    case "I":
      return reader.i32();
    case "D":
      return reader.view.getFloat64(reader.skip(8));
    case "J":
      return reader.i64();
    case "Z":
      return reader.u8() !== 0;
    case "F":
      return reader.view.getFloat32(reader.skip(4));
    case "S":
      return reader.view.getInt16(reader.skip(2));
    case "B":
      return reader.view.getInt8(reader.skip(1));
    case "C":
      return String.fromCharCode(reader.u16());
    default:
      throw new RpcError("UNDECODABLE", "A field or array has an unknown type code");
  }
}

/** `value` must fit the type. */
export function writePrimitive(writer: ByteWriter, code: string, value: unknown): void {
  switch (code) {
    case "I":
      writer.i32(value as number);
      break;
    case "D": {
      const at = writer.skip(8);
      writer.view.setFloat64(at, value as number);
      break;
    }
    case "J":
      writer.i64(value as bigint);
      break;
    case "F": {
      const at = writer.skip(4);
      writer.view.setFloat32(at, value as number);
      break;
    }
    case "S":
      writer.u16(value as number);
      break;
    case "C":
      writer.u16((value as string).charCodeAt(0));
      break;
    default:
      writer.u8(Number(value));
  }
}

/** Writes a String object, tag and all. */
export function writeString(writer: ByteWriter, text: string): void {
  writer.u8(Tag.String);
  if (writeShortAscii(writer, text)) return;
  const length = utfLength(text);
  if (length > MAX_UTF_BYTES) {
    writer.bytes[writer.position - 1] = Tag.LongString;
    writer.i64(BigInt(length));
  } else {
    writer.u16(length);
  }
  writeUtfBytes(writer, text, length);
}
