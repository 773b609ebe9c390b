import type { Attachment } from "./protocol.js";

type Binary = ArrayBuffer | ArrayBufferView;
type BinaryAttachment = Extract<Attachment, { kind: "binary" }>;

/** From this size, binary data gets memory of its own, which moves to the other thread without a copy. */
export const LARGE_BINARY_BYTES = 16 * 1024;

const types = process.getBuiltinModule("node:util/types");

export function isBinary(value: object): value is Binary {
  return ArrayBuffer.isView(value) || types.isArrayBuffer(value);
}

/** Copies the bytes, unless nobody else can see them and they are all that their memory holds. */
export function detachBinary(value: Binary, isOurs: boolean): BinaryAttachment {
  const view = ArrayBuffer.isView(value)
    ? new Uint8Array(value.buffer, value.byteOffset, value.byteLength)
    : new Uint8Array(value);
  const canMove = isOurs && view.byteLength === view.buffer.byteLength;
  const type = Buffer.isBuffer(value) ? "Buffer" : (value as Uint8Array)[Symbol.toStringTag];
  return { kind: "binary", type, memory: (canMove ? view : view.slice()).buffer as ArrayBuffer };
}

export function restoreBinary({ type, memory }: BinaryAttachment): Binary {
  if (type === "ArrayBuffer") return memory;
  return type === "Buffer" ? Buffer.from(memory) : new (Reflect.get(globalThis, type))(memory);
}
