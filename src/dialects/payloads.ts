import { EndpointRef, isRef } from "../calls/endpoint-ref.js";
import type { ErrorClass } from "../codec/errors.js";
import { NativeCodec, type NativeCodecOptions, type ShapeTable } from "../codec/index.js";
import { ByteReader, ByteWriter } from "../common/bytes.js";
import { ifPossible, type RpcError } from "../common/errors.js";
import type { Limits } from "../common/limits.js";
import { guardStream } from "../common/reply-streams.js";
import type { ValueType } from "../common/value-type.js";
import { JavaObject } from "../java/index.js";
import { isStream, releaseStream } from "./native/streams/sources.js";
import { Snapshot } from "./snapshot.js";

export type PayloadLimits = Pick<Limits, "maxDepth" | "maxValues" | "maxMessageBytes">;

/** The user's classes that a payload is rebuilt with. */
export interface PayloadClasses {
  readonly errors?: readonly ErrorClass[] | undefined;
  readonly types?: readonly ValueType[] | undefined;
}

function isAttachment(value: object): boolean {
  if (value instanceof EndpointRef || value instanceof JavaObject) return true;
  if (isRef(value)) throw new TypeError("a ref from another copy of flintwire cannot travel: send its uri");
  if (!isStream(value)) return false;
  // Catch a stream's errors as soon as it is seen, since its message may wait for a connection or never be sent.
  guardStream(value);
  return true;
}

export function releaseStreams(attachments: readonly object[] | undefined, reason: RpcError): void {
  for (const attachment of attachments ?? []) {
    if (isStream(attachment)) releaseStream(attachment, reason);
  }
}

/** The native codec, and the scratch space that messages are built in. */
export class Payloads {
  readonly codec: NativeCodec;
  readonly classes: PayloadClasses;
  readonly #maxBytes: number;
  // There are several scratch writers, because a getter in a message may itself send a message.
  readonly #writers: ByteWriter[] = [];

  /** `attachesBinary` is given only for a thread, and picks the binary data that travels beside the payload. */
  constructor(
    { maxDepth, maxValues, maxMessageBytes }: PayloadLimits,
    classes: PayloadClasses,
    attachesBinary?: NativeCodecOptions["attachesBinary"],
  ) {
    const orShared = (value: object): boolean => value instanceof SharedArrayBuffer || isAttachment(value);
    const { errors = [], types } = classes;
    this.codec = new NativeCodec({
      maxDepth,
      maxValues,
      errors,
      types,
      attachesBinary,
      isAttachment: attachesBinary ? orShared : isAttachment,
    });
    this.classes = classes;
    this.#maxBytes = maxMessageBytes;
  }

  borrow(): ByteWriter {
    return this.#writers.pop() ?? new ByteWriter(undefined, this.#maxBytes);
  }

  /** Borrows a writer that already holds a record's first byte. */
  startRecord(firstByte: number): ByteWriter {
    const writer = this.borrow();
    writer.u8(firstByte);
    return writer;
  }

  giveBack(writer: ByteWriter): void {
    writer.reset();
    this.#writers.push(writer);
  }

  snapshot(value: unknown, shapes: ShapeTable | undefined): Snapshot {
    const writer = this.borrow();
    try {
      const attachments = this.codec.encode(writer, value, shapes);
      return Snapshot.from(writer, 0, attachments, shapes);
    } finally {
      this.giveBack(writer);
    }
  }

  /** Whether a value can be encoded, and holds no ref, stream or handle. */
  isPlain(value: unknown): boolean {
    return ifPossible(() => this.snapshot(value, undefined).attachments === undefined) === true;
  }

  /** Decodes a Snapshot. Any other value is returned as it is. */
  restore(value: unknown): unknown {
    if (!(value instanceof Snapshot)) return value;
    return this.codec.decode(new ByteReader(value.bytes), value.shapes, value.attachments);
  }
}
