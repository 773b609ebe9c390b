import { clockMs, systemClock } from "../common/clock.js";
import type { InboxMessage } from "./inbox-message.js";

/** The longest time between two checks for slow handlers. A stopped inbox may stay in memory for this long. */
const LONGEST_PAUSE_MS = 500;

export interface WatchedInbox {
  /** Whether the inbox is being watched. Only {@link SlowHandlers} sets this field. */
  isWatched: boolean;
  readonly unfinishedMessages: readonly InboxMessage[];
}

/** Reports each handler that holds its slot past slowHandlerMs, as it runs. One timer serves all of an env's inboxes. */
export class SlowHandlers {
  readonly #slowMs: number;
  readonly #report: (message: InboxMessage, durationMs: number) => void;
  readonly #inboxes: WatchedInbox[] = [];
  #cancelLook: (() => void) | undefined;

  constructor(slowMs: number, report: (message: InboxMessage, durationMs: number) => void) {
    this.#slowMs = slowMs;
    this.#report = report;
  }

  /** Starts to watch an inbox. Call this when one of its handlers has returned a promise. */
  watch(inbox: WatchedInbox): void {
    if (inbox.isWatched || this.#slowMs === Infinity) return;
    inbox.isWatched = true;
    if (this.#inboxes.push(inbox) > 1) return;
    this.#cancelLook = systemClock.after(Math.min(this.#slowMs / 2, LONGEST_PAUSE_MS), () => this.#look());
  }

  close(): void {
    this.#cancelLook?.();
  }

  #look(): void {
    const now = clockMs();
    for (const inbox of this.#inboxes.splice(0)) {
      inbox.isWatched = false;
      for (const message of inbox.unfinishedMessages) {
        if (message.isReportedSlow || !message.holdsSlot) continue;
        const durationMs = now - message.startedAt;
        message.isReportedSlow = durationMs > this.#slowMs;
        if (message.isReportedSlow) this.#report(message, durationMs);
        else this.watch(inbox);
      }
    }
  }
}
