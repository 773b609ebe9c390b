import type { ShapeTable } from "../codec/index.js";
import { ByteReader, ByteWriter } from "../common/bytes.js";

const PAGE_BYTES = 16 * 1024;
export const LARGEST_IN_PAGE = PAGE_BYTES / 4;

/** Small snapshots are copied into this page, since a Buffer for each would cost more than the rest of a call. */
let page = new ByteWriter(0);

/** A value as it was at a call, kept as a native payload until it can be sent in either dialect. */
export class Snapshot {
  readonly size: number;
  readonly attachments: readonly object[] | undefined;
  readonly shapes: ShapeTable | undefined;
  readonly #memory: ByteReader | ByteWriter;
  readonly #start: number;

  private constructor(
    memory: ByteReader | ByteWriter,
    start: number,
    size: number,
    attachments: Snapshot["attachments"],
    shapes: Snapshot["shapes"],
  ) {
    this.size = size;
    this.attachments = attachments;
    this.shapes = shapes;
    this.#memory = memory;
    this.#start = start;
  }

  static of(bytes: Buffer, attachments: Snapshot["attachments"], shapes: Snapshot["shapes"]): Snapshot {
    return new Snapshot(new ByteReader(bytes), 0, bytes.length, attachments, shapes);
  }

  /** Keeps what `writer` has written since `start`. A large payload takes the writer's memory. */
  static from(
    writer: ByteWriter,
    start: number,
    attachments: Snapshot["attachments"],
    shapes: Snapshot["shapes"],
  ): Snapshot {
    const size = writer.position - start;
    if (size > LARGEST_IN_PAGE) return Snapshot.of(writer.take().subarray(start), attachments, shapes);
    if (page.position + size > page.bytes.length) page = new ByteWriter(PAGE_BYTES);
    page.range(writer, start, writer.position);
    return new Snapshot(page, page.position - size, size, attachments, shapes);
  }

  get bytes(): Buffer {
    return this.#memory.bytes.subarray(this.#start, this.#start + this.size);
  }

  writeTo(writer: ByteWriter): void {
    writer.range(this.#memory, this.#start, this.#start + this.size);
  }

  /** The same payload, with other objects in the places of its refs and streams. */
  withAttachments(attachments: readonly object[]): Snapshot {
    return new Snapshot(this.#memory, this.#start, this.size, attachments, this.shapes);
  }
}
