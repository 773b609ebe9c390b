import type { Clock } from "../common/clock.js";
import { type Load, loadOf, NO_LOAD } from "./load.js";

// Each key of a family has its own credit, so a slow key holds up no other. With the "families" capability a
// sender also keeps to one window over all of them, or its credit would grow with the number of keys.

const SHARES_IN_WINDOW = 4;
const SMALL_BYTES = 1024;
/** How long a send waits before it may use a second window. The handlers that fill the first may be waiting for it. */
const OVERDUE_MS = 2000;

function windowOf(share: Load): Load {
  return loadOf((unit) => SHARES_IN_WINDOW * Math.max(1, share[unit]));
}

/** How much owed credit for a family's keys is returned at once. A blocked sender is owed at least twice this. */
export function familyDueAt(share: Load): Load {
  const window = windowOf(share);
  return loadOf((unit) => window[unit] / 8);
}

/**
 * How many times the family's window may be unconfirmed before this message must wait, if its key has nothing
 * unconfirmed. Small messages and asks get more, so that a flood of large sends to stuck keys does not block them.
 */
export function windowsFor(bytes: number, isSend: boolean, hasLoan: boolean): number {
  if (bytes <= SMALL_BYTES) return 4;
  if (!isSend) return 3;
  // A message that has been granted extra credit would lose that credit if it had to wait again.
  return hasLoan ? 2 : 1;
}

/** What one connection has written to the keys of one family, and has not had confirmed. */
export class FamilyWindow {
  #messages = 0;
  #bytes = 0;
  readonly #window: Load;
  /** What is unconfirmed at the key with the most bytes. It is not counted, so one huge message blocks no other key. */
  #largest = NO_LOAD;
  /** The blocked keys with nothing unconfirmed, by `windowsFor`. Other keys resume when their own credit returns. */
  readonly #waiting = new Map<number, Set<string>>();
  #overdue = new Set<string>();
  #cancelTimer: (() => void) | undefined;
  readonly #clock: Clock;
  readonly #resume: (key: string) => void;

  constructor(share: Load, clock: Clock, resume: (key: string) => void) {
    this.#window = windowOf(share);
    this.#clock = clock;
    this.#resume = resume;
  }

  /** Whether a key with `own` unconfirmed may write more. Such keys share half the window, and leave room free. */
  allowsMore(own: Load): boolean {
    const window = this.#window;
    return this.#messages + own.messages < window.messages / 2 && this.#bytes + own.bytes < window.bytes / 2;
  }

  /** Whether a key with nothing unconfirmed may write. If not, it is resumed in its turn. */
  allowsFirst(key: string, usualWindows: number): boolean {
    const windows = usualWindows === 1 && this.#overdue.has(key) ? 2 : usualWindows;
    if (this.#isWithin(windows)) return true;
    if (windows === 1) this.#cancelTimer ??= this.#clock.after(OVERDUE_MS, () => this.#resumeOverdue());
    this.#waiting.set(windows, (this.#waiting.get(windows) ?? new Set<string>()).add(key));
    return false;
  }

  /** Counts a message to `key`. `account` is what is unconfirmed at that key, this message included. */
  spend(key: string, account: Load, bytes: number): void {
    if (this.#overdue.size > 0) this.#overdue.delete(key);
    this.#messages++;
    this.#bytes += bytes;
    if (account.bytes > this.#largest.bytes) this.#largest = account;
  }

  paid(messages: number, bytes: number): void {
    this.#messages -= messages;
    this.#bytes -= bytes;
    for (const [windows, keys] of this.#waiting) {
      for (const key of keys) {
        if (!this.#isWithin(windows)) break;
        keys.delete(key);
        this.#resume(key);
      }
    }
  }

  close(): void {
    this.#cancelTimer?.();
  }

  #resumeOverdue(): void {
    this.#cancelTimer = undefined;
    this.#overdue = this.#waiting.get(1) ?? new Set();
    this.#waiting.delete(1);
    for (const key of this.#overdue) this.#resume(key);
  }

  #isWithin(windows: number): boolean {
    const { messages, bytes } = this.#window;
    return this.#messages < windows * messages && this.#bytes - this.#largest.bytes < windows * bytes;
  }
}
