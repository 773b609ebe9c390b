import { ByteWriter } from "../../src/common/bytes.js";
import { FrameDecoder } from "../../src/wire/frame-decoder.js";
import { type Header, readHeader, writeHeader } from "../../src/wire/frames.js";

/** A frame, with its payload or with the body that follows it. */
export interface Message {
  header: Header;
  data: Buffer;
}

export function encode(header: Header, data: Uint8Array | string = ""): Buffer {
  const bytes = Buffer.from(data);
  const out = new ByteWriter(64);
  writeHeader(out, header, "byteCount" in header ? 0 : bytes.length);
  out.raw(bytes);
  return out.toBuffer();
}

export function collector(maxFrameBytes = 1 << 20) {
  const messages: Message[] = [];
  const decoder: FrameDecoder = new FrameDecoder(
    {
      frame(type, frame) {
        const header = readHeader(type, frame);
        messages.push({ header, data: frame.copy(frame.remaining) });
        if ("byteCount" in header) decoder.expectBody(header.byteCount);
      },
      body(piece) {
        const last = messages.at(-1) as Message;
        last.data = Buffer.concat([last.data, piece]);
      },
    },
    maxFrameBytes,
  );
  return { decoder, messages };
}

export function decode(...chunks: Buffer[]): Message[] {
  const { decoder, messages } = collector();
  for (const chunk of chunks) decoder.push(chunk);
  return messages;
}

export function lengthField(length: bigint): Buffer {
  const field = Buffer.alloc(8);
  field.writeBigInt64BE(length);
  return field;
}
