import { quote } from "../../common/text.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { PendingAsk } from "../calls/pending-ask.js";

/** How far into a local message to look for one of these. */
const SEARCH_DEPTH = 2;
const SEARCH_WIDTH = 32;

/** `context.self`. It knows which run it was given to, and so can tell an ask that would wait for ever. */
export class SelfRef extends EndpointRef {
  #blocksInbox: (() => boolean) | undefined;

  constructor(ref: EndpointRef, blocksInbox: () => boolean) {
    super(ref.route, ref.name, ref.address);
    this.#blocksInbox = blocksInbox;
  }

  /** A local message passes refs as they are. Whoever then asks through one is not its handler. */
  static disarmWithin(value: unknown, depth: number = SEARCH_DEPTH): void {
    if (typeof value !== "object" || value === null) return;
    if (#blocksInbox in value) {
      value.#blocksInbox = undefined;
    } else if (depth > 0 && Array.isArray(value)) {
      for (const item of value.slice(0, SEARCH_WIDTH)) SelfRef.disarmWithin(item, depth - 1);
    } else if (depth > 0 && Object.getPrototypeOf(value) === Object.prototype) {
      for (const item of Object.values(value)) SelfRef.disarmWithin(item, depth - 1);
    }
  }

  protected override post(ask: PendingAsk, message: unknown): void {
    super.post(ask, message);
    const blocksInbox = this.#blocksInbox;
    if (!blocksInbox) return;
    // A turn later, by when a handler that returns or detaches has done so.
    setImmediate(() => {
      if (!blocksInbox()) return;
      ask.giveUp(
        "DEADLOCK",
        `Endpoint ${quote(this.name)} asked itself while it was busy, and would wait for ever. ` +
          "Return detached(promise), use send, or raise its concurrency",
      );
    });
  }
}
