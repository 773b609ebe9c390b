import type { ErrorClass } from "../../codec/errors.js";
import { NativeCodec } from "../../codec/index.js";
import { ByteReader, ByteWriter } from "../../common/bytes.js";
import { JavaObject } from "../../java/index.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { Limits } from "../options.js";
import { isStream } from "../streams/index.js";
import { LARGE_BINARY_BYTES } from "./binary.js";

export interface Encoded {
  /** Has its memory to itself. */
  readonly bytes: Uint8Array;
  readonly attachments: readonly object[] | undefined;
}

function isAttachment(value: object): boolean {
  return (
    value instanceof EndpointRef ||
    value instanceof JavaObject ||
    value instanceof SharedArrayBuffer ||
    isStream(value)
  );
}

/** The native codec, as threads use it. Structured cloning would empty refs, and strip errors and Buffers. */
export class ThreadCodec {
  readonly #codec: NativeCodec;
  readonly #maxBytes: number;
  /** Absent while in use, because a getter in a message may itself send one. */
  #spareWriter: ByteWriter | undefined;

  constructor({ maxDepth, maxValues, maxMessageBytes }: Limits, errors: readonly ErrorClass[] = []) {
    const minAttachedBytes = LARGE_BINARY_BYTES;
    this.#codec = new NativeCodec({ maxDepth, maxValues, errors, isAttachment, minAttachedBytes });
    this.#maxBytes = maxMessageBytes;
  }

  encode(value: unknown): Encoded {
    const writer = this.#spareWriter ?? new ByteWriter(undefined, this.#maxBytes);
    this.#spareWriter = undefined;
    try {
      const attachments = this.#codec.encode(writer, value, undefined) as object[] | undefined;
      return { bytes: new Uint8Array(writer.bytes.subarray(0, writer.position)), attachments };
    } finally {
      writer.reset();
      this.#spareWriter = writer;
    }
  }

  decode(bytes: Uint8Array, attachments: readonly unknown[] | undefined): unknown {
    return this.#codec.decode(new ByteReader(bytes), undefined, attachments);
  }
}
