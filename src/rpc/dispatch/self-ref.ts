import { RpcError } from "../../common/errors.js";
import { quote } from "../../common/text.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { PendingAsk } from "../calls/pending-ask.js";

/** How far into a local message to look for one of these. */
const SEARCH_DEPTH = 2;
const SEARCH_WIDTH = 32;

/** `context.self`. It knows which run it was given to, and so can tell a wait that would never end. */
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

  override drained(): Promise<void> {
    return new Promise((resolve, reject) => {
      super.drained().then(resolve, reject);
      this.#ifStillBlocking(() => {
        const text = this.#deadlockText("waited for room in its own inbox", "Return detached(promise)");
        reject(new RpcError("DEADLOCK", text));
      });
    });
  }

  protected override post(ask: PendingAsk, message: unknown): void {
    super.post(ask, message);
    this.#ifStillBlocking(() =>
      ask.giveUp("DEADLOCK", this.#deadlockText("asked itself", "Return detached(promise), use send")),
    );
  }

  /** Looks a turn later, by when a handler that returns or detaches has done so. */
  #ifStillBlocking(deadlocked: () => void): void {
    const blocksInbox = this.#blocksInbox;
    if (blocksInbox) setImmediate(() => blocksInbox() && deadlocked());
  }

  #deadlockText(deed: string, advice: string): string {
    return `Endpoint ${quote(this.name)} ${deed} while it was busy, and would wait for ever. ${advice}, or raise its concurrency`;
  }
}
