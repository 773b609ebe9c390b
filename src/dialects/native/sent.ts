import type { Numbered } from "../../flow/goodbye.js";

/** One of our sends, kept as it was sent until the peer confirms it, in case it becomes a dead letter. */
export class SentMessage implements Numbered {
  serial = 0;
  readonly endpoint: string;
  /** A value that cannot change, or a Snapshot. */
  readonly content: unknown;
  /** Whether the send has made its dead letter. It makes only one, even if several of its streams are lost too. */
  isReported = false;

  constructor(endpoint: string, content: unknown) {
    this.endpoint = endpoint;
    this.content = content;
  }
}
