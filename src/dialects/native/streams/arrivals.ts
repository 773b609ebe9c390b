import type { ByteReader } from "../../../common/bytes.js";
import { Queue } from "../../../common/queue.js";
import { StreamKind, violation } from "./records.js";

const LARGEST_SLAB = 8 * 1024;
const LARGEST_IN_SLAB = 512;

/** An item as it came. A value stays encoded until it is read, since decoded it can be far larger. */
export interface Arrival {
  readonly kind: number;
  readonly bytes: Buffer;
  readonly handles: readonly unknown[] | undefined;
}

/** The items of one stream that have arrived and are not yet read. */
export class Arrivals {
  readonly #whole = new Queue<Arrival>();
  /** The chunk whose pieces are still coming. */
  #partial: Arrival | undefined;
  #filled = 0;
  /** The stream's own buffer for small items. In Node's shared pool, each small item could pin a whole slab. */
  #slab: Buffer | undefined;
  #slabUsed = 0;
  readonly #largestSlab: number;

  constructor(windowBytes: number) {
    this.#largestSlab = Math.max(LARGEST_IN_SLAB, Math.min(windowBytes >> 2, LARGEST_SLAB));
  }

  get isMidChunk(): boolean {
    return this.#partial !== undefined;
  }

  /** Starts an item of `byteCount` bytes with the rest of `body`. */
  start(kind: number, byteCount: number, body: ByteReader, handles: Arrival["handles"]): void {
    this.#partial = { kind, bytes: this.#allocate(kind, byteCount), handles };
    this.#filled = 0;
    this.continue(body);
  }

  continue(body: ByteReader): void {
    const partial = this.#partial;
    if (!partial || body.remaining > partial.bytes.length - this.#filled) {
      throw violation("it has more bytes than were announced");
    }
    this.#filled += body.bytes.copy(partial.bytes, this.#filled, body.position, body.end);
    if (this.#filled < partial.bytes.length) return;
    this.#whole.push(partial);
    this.#partial = undefined;
  }

  shift(): Arrival | undefined {
    // A quiet stream holds no slab.
    if (this.#whole.length === 0) this.#slab = undefined;
    return this.#whole.shift();
  }

  dropPartial(): void {
    this.#partial = undefined;
  }

  #allocate(kind: number, byteCount: number): Buffer {
    // A Uint8Array gets memory of its own, since users often take its `buffer` for the whole of it.
    if (byteCount > LARGEST_IN_SLAB || kind === StreamKind.UINT8_ARRAY)
      return Buffer.allocUnsafeSlow(byteCount);
    if (!this.#slab || this.#slabUsed + byteCount > this.#slab.length) {
      this.#slab = Buffer.alloc(this.#slab ? this.#largestSlab : LARGEST_IN_SLAB);
      this.#slabUsed = 0;
    }
    this.#slabUsed += byteCount;
    return this.#slab.subarray(this.#slabUsed - byteCount, this.#slabUsed);
  }
}
