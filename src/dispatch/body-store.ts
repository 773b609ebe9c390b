import { ByteReader, ByteWriter } from "../common/bytes.js";
import type { InboxMessage } from "./inbox-message.js";

const PAGE_BYTES = 8 * 1024;
const SHARES_A_PAGE_BYTES = PAGE_BYTES / 4;
const MAX_SPARE_PAGES = 16;

interface Page {
  readonly writer: ByteWriter;
  readonly reader: ByteReader;
}

const sparePages: Page[] = [];

function newPage(): Page {
  const writer = new ByteWriter(PAGE_BYTES);
  return { writer, reader: new ByteReader(writer.bytes) };
}

/**
 * Copies waiting messages out of the socket's buffer, which they would otherwise pin or outlive.
 * Each inbox has its own pages, so that a slow one holds on to nothing but its own bytes.
 */
export class BodyStore {
  #page: Page | undefined;

  /** Copies a message's bytes into a shared page, or with `takesNoPage` into a buffer of their own size. */
  keep(message: InboxMessage, takesNoPage: boolean): void {
    const { body, start, end, size } = message;
    if (!body || body.isOwned) return;
    if (size > SHARES_A_PAGE_BYTES || takesNoPage) {
      message.hold(new ByteReader(Buffer.from(body.bytes.subarray(start, end))));
      return;
    }
    if (!this.#page || this.#page.writer.position + size > PAGE_BYTES) {
      this.#page = sparePages.pop() ?? newPage();
    }
    const { writer, reader } = this.#page;
    message.body = reader;
    message.start = writer.position;
    writer.range(body, start, end);
    message.end = writer.position;
  }

  /** Frees the current page for reuse. Call this only when every kept message has been read or dropped. */
  recycle(): void {
    if (!this.#page) return;
    this.#page.writer.position = 0;
    if (sparePages.length < MAX_SPARE_PAGES) sparePages.push(this.#page);
    this.#page = undefined;
  }
}
