import type { ShapeTable } from "../../codec/index.js";
import { ByteWriter } from "../../common/bytes.js";
import type { Numbered } from "../../flow/goodbye.js";
import { Snapshot } from "../payloads.js";

const PAGE_BYTES = 16 * 1024;
export const LARGEST_IN_PAGE = PAGE_BYTES / 4;

/** The buffer that holds copies of small sends. All connections share it, so that an idle connection holds none. */
let page = new ByteWriter(0);

/** One of our sends, kept as it was sent until the peer confirms it, in case it becomes a dead letter. */
export class SentMessage implements Numbered {
  serial = 0;
  readonly endpoint: string;
  /** Whether the send has made its dead letter. It makes only one, even if several of its streams are lost too. */
  isReported = false;
  /** A value that cannot change, a Snapshot, or the page that holds its bytes. */
  #content: unknown;
  #start = 0;
  #end = 0;

  constructor(endpoint: string, content: unknown) {
    this.endpoint = endpoint;
    this.#content = content;
  }

  /** Copies a small payload without attachments into the shared page. A Buffer for each would slow a loop of sends. */
  static inPage(endpoint: string, source: ByteWriter, start: number): SentMessage {
    if (page.position + source.position - start > page.bytes.length) page = new ByteWriter(PAGE_BYTES);
    const sent = new SentMessage(endpoint, page);
    sent.#start = page.position;
    page.range(source, start, source.position);
    sent.#end = page.position;
    return sent;
  }

  /** Returns the message as a value or a Snapshot. `shapes` is the table that it was encoded with. */
  content(shapes: ShapeTable): unknown {
    if (!(this.#content instanceof ByteWriter)) return this.#content;
    return new Snapshot(this.#content.bytes.subarray(this.#start, this.#end), undefined, shapes);
  }
}
