import { printable, quote } from "../common/text.js";
import { setDeadline } from "../common/waiting.js";
import type { Dispatcher } from "./dispatcher.js";
import type { Inbox } from "./inbox.js";

const LOOK_AFTER_MS = 2500;
const MOST_NAMED = 3;

function finishedBy({ handled, failed }: Inbox): number {
  return handled + failed;
}

/**
 * Warns of a likely deadlock: a long `drained()` wait while one of this env's inboxes is full and finishes nothing.
 * Nobody can see who awaits a promise, but that endpoint is the likely one. One check serves all the waits.
 */
export class StuckWaits {
  readonly #dispatcher: Dispatcher;
  readonly #waits = new Set<{ readonly uri: string; looks: number }>();
  #cancelLook: (() => void) | undefined;

  constructor(dispatcher: Dispatcher) {
    this.#dispatcher = dispatcher;
  }

  /** Watches a wait for room at `uri`, and returns the way to stop that. */
  watch(uri: string): () => void {
    const wait = { uri, looks: 0 };
    if (this.#waits.add(wait).size === 1) this.#lookLater(new Map());
    return () => {
      if (this.#waits.delete(wait) && this.#waits.size === 0) this.#cancelLook?.();
    };
  }

  #lookLater(counts: ReadonlyMap<Inbox, number>): void {
    this.#cancelLook?.();
    this.#cancelLook = setDeadline(LOOK_AFTER_MS, () => this.#look(counts));
  }

  #look(earlier: ReadonlyMap<Inbox, number>): void {
    const crowded = this.#dispatcher.inboxes.filter(({ backlog }) => backlog.isCrowded);
    const stuck = crowded
      .filter((inbox) => earlier.get(inbox) === finishedBy(inbox))
      .slice(0, MOST_NAMED + 1);
    for (const wait of this.#waits) {
      const others = stuck.filter(({ ref }) => ref.uri !== wait.uri).slice(0, MOST_NAMED);
      if (wait.looks++ === 0 || others.length === 0) continue;
      this.#waits.delete(wait);
      const names = others.map(({ ref }) => quote(ref.name));
      this.#dispatcher.events.warning(
        `A wait for room at ${printable(wait.uri)} goes on, while ${names.join(" and ")} here has a full inbox and finishes nothing. If each waits for room in the other's inbox, it is a deadlock: give drained() a timeoutMs, or return detached(promise)`,
      );
    }
    if (this.#waits.size > 0) this.#lookLater(new Map(crowded.map((inbox) => [inbox, finishedBy(inbox)])));
  }
}
