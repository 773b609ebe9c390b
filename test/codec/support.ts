import { NativeCodec, type NativeCodecOptions, type ShapeTable } from "../../src/codec/index.js";
import { ByteReader, ByteWriter } from "../../src/common/bytes.js";
import { RpcError } from "../../src/common/errors.js";

export function codecWith(options: Partial<NativeCodecOptions> = {}) {
  const defaults = { maxDepth: 64, maxValues: 1_000_000, errors: [], isAttachment: () => false };
  const codec = new NativeCodec({ ...defaults, ...options });
  const encode = (value: unknown, shapes?: ShapeTable) => {
    const writer = new ByteWriter(16);
    codec.encode(writer, value, shapes);
    return writer.toBuffer();
  };
  const decode = (bytes: Uint8Array, shapes?: ShapeTable) =>
    codec.decode(new ByteReader(bytes), shapes, undefined);
  const roundTrip = <T>(value: T, shapes?: ShapeTable) => decode(encode(value, shapes), shapes) as T;
  return { codec, encode, decode, roundTrip };
}

export const { codec, encode, decode, roundTrip } = codecWith();

export const hex = (text: string) => Buffer.from(text.replaceAll(" ", ""), "hex");

export function failureOf(action: () => unknown): RpcError {
  try {
    action();
  } catch (error) {
    if (error instanceof RpcError) return error;
    throw error;
  }
  throw new Error("Expected an RpcError, but nothing was thrown");
}

/** Gives `receiver` the shapes that it lacks, as a connection does. */
export function sync(sender: ShapeTable, receiver: ShapeTable) {
  const writer = new ByteWriter();
  sender.writeDefinitions(writer, receiver.count);
  receiver.readDefinitions(new ByteReader(writer.toBuffer()));
  return writer.position;
}
