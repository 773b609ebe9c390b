import { ByteReader, ByteWriter } from "../../../common/bytes.js";
import { Queue } from "../../../common/queue.js";
import { StreamKind, violation } from "./records.js";

const LARGEST_SLAB = 8 * 1024;
const LARGEST_IN_SLAB = 512;

/** An item as it came. A value stays encoded until it is read, since decoded it can be far larger. */
export interface Arrival {
  readonly kind: number;
  /** The memory that holds the item, which other items may share. Read it through `readerOf`. */
  readonly reader: ByteReader;
  readonly start: number;
  readonly end: number;
  readonly handles: readonly object[] | undefined;
}

/** Returns a reader of the item's bytes, which is valid until the next call. */
export function readerOf({ reader, start, end }: Arrival): ByteReader {
  reader.position = start;
  reader.end = end;
  return reader;
}

/** A buffer that items are copied to. They share its reader and writer, which cost more to make than a small copy. */
interface Slab {
  readonly writer: ByteWriter;
  readonly reader: ByteReader;
}

function newSlab(byteCount: number): Slab {
  const writer = new ByteWriter(byteCount);
  return { writer, reader: new ByteReader(writer.bytes) };
}

/** The items of one stream that have arrived and are not yet read. */
export class Arrivals {
  readonly #whole = new Queue<Arrival>();
  /** The chunk whose pieces are still coming. */
  #partial: Arrival | undefined;
  #partialWriter: ByteWriter | undefined;
  /** The stream's own buffer for small items. In Node's shared pool, each small item could pin a whole slab. */
  #slab: Slab | undefined;
  readonly #largestSlab: number;

  constructor(windowBytes: number) {
    this.#largestSlab = Math.max(LARGEST_IN_SLAB, Math.min(windowBytes >> 2, LARGEST_SLAB));
  }

  get isMidChunk(): boolean {
    return this.#partial !== undefined;
  }

  /** Starts an item of `byteCount` bytes with the rest of `body`. */
  start(kind: number, byteCount: number, body: ByteReader, handles: Arrival["handles"]): void {
    const { writer, reader } = this.#slabFor(kind, byteCount);
    this.#partial = { kind, reader, start: writer.position, end: writer.position + byteCount, handles };
    this.#partialWriter = writer;
    this.continue(body);
  }

  continue(body: ByteReader): void {
    const partial = this.#partial;
    const writer = this.#partialWriter;
    if (!partial || !writer || body.remaining > partial.end - writer.position) {
      throw violation("it has more bytes than were announced");
    }
    writer.range(body, body.position, body.end);
    if (writer.position < partial.end) return;
    this.#whole.push(partial);
    this.dropPartial();
  }

  shift(): Arrival | undefined {
    // Drop the buffer when no item waits, so that a quiet stream holds no memory.
    if (this.#whole.length === 0) this.#slab = undefined;
    return this.#whole.shift();
  }

  dropPartial(): void {
    this.#partial = this.#partialWriter = undefined;
  }

  #slabFor(kind: number, byteCount: number): Slab {
    // A Uint8Array gets memory of its own, since users often take its `buffer` for the whole of it.
    if (byteCount > LARGEST_IN_SLAB || kind === StreamKind.UINT8_ARRAY) return newSlab(byteCount);
    const slab = this.#slab;
    if (slab && slab.writer.position + byteCount <= slab.writer.bytes.length) return slab;
    this.#slab = newSlab(slab ? this.#largestSlab : LARGEST_IN_SLAB);
    // Zero the new buffer, since a user can see all of it through a chunk's `buffer`.
    this.#slab.writer.bytes.fill(0);
    return this.#slab;
  }
}
