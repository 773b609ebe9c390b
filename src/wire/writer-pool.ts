import { ByteWriter } from "../common/bytes.js";

/** Spare buffers that all connections share, so that an idle connection holds none. */
export class WriterPool {
  readonly #spare: ByteWriter[] = [];
  readonly #initialCapacity: number;
  readonly #maxSpareBytes: number;
  #spareBytes = 0;

  constructor(initialCapacity: number, maxSpareBytes: number) {
    this.#initialCapacity = initialCapacity;
    this.#maxSpareBytes = maxSpareBytes;
  }

  take(): ByteWriter {
    const writer = this.#spare.pop();
    if (writer === undefined) return new ByteWriter(this.#initialCapacity);
    this.#spareBytes -= writer.bytes.length;
    return writer;
  }

  give(writer: ByteWriter): void {
    writer.reset();
    if (this.#spareBytes + writer.bytes.length > this.#maxSpareBytes) return;
    this.#spareBytes += writer.bytes.length;
    this.#spare.push(writer);
  }
}
