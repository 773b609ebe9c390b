import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { Decoder, type DecoderSettings } from "./decoder.js";
import { Encoder, type EncoderSettings } from "./encoder.js";
import { type ErrorClass, ErrorFactory } from "./errors.js";
import type { ShapeTable } from "./shape-table.js";

// This codec is our own because msgpackr 2.1 has no budget for depth or values: a few megabytes of empty maps
// exhaust a 256 MB heap. It also silently drops functions and an error's fields, and renames `__proto__`.
// With the checks that make it safe, it is slower on small messages. `npm run bench -- codec` compares them.

export { ShapeTable } from "./shape-table.js";

export interface NativeCodecOptions extends EncoderSettings {
  /** The classes that a decoded error may have. Any other becomes a RemoteError. */
  readonly errors: readonly ErrorClass[];
}

/** Turns values into payloads of the native dialect, and back. Calls may nest, as when a getter sends. */
export class NativeCodec {
  readonly #settings: EncoderSettings & DecoderSettings;
  // Only a nested call makes its own. Garbage brings collections sooner, and each copies every waiting ask.
  readonly #encoder: Encoder;
  readonly #decoder: Decoder;

  constructor({ maxDepth, maxValues, errors, types, isAttachment, attachesBinary }: NativeCodecOptions) {
    this.#settings = {
      maxDepth,
      maxValues,
      types,
      isAttachment,
      attachesBinary,
      errors: new ErrorFactory(errors),
    };
    this.#encoder = new Encoder(this.#settings);
    this.#decoder = new Decoder(this.#settings);
  }

  /**
   * Appends `value`, and returns its attachments if it has any. On failure the writer is where it was.
   * The receiver needs every shape that `shapes` holds afterwards.
   */
  encode(writer: ByteWriter, value: unknown, shapes: ShapeTable | undefined): object[] | undefined {
    const encoder = this.#encoder.isBusy ? new Encoder(this.#settings) : this.#encoder;
    return encoder.encode(writer, value, shapes);
  }

  /** Reads one value, which shares no memory with the reader, and leaves the reader after it. */
  decode(
    reader: ByteReader,
    shapes: ShapeTable | undefined,
    attachments: readonly object[] | undefined,
  ): unknown {
    const decoder = this.#decoder.isBusy ? new Decoder(this.#settings) : this.#decoder;
    return decoder.decode(reader, shapes, attachments);
  }
}
