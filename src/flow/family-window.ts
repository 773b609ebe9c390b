import { type Load, loadOf, reaches } from "./load.js";

// Each key of a family has its own credit, so a slow key holds up no other. With the "families" capability a
// sender also keeps to one window over all of them, or its credit would grow with the number of keys.

const SHARES_IN_WINDOW = 4;

function windowOf(share: Load): Load {
  return loadOf((unit) => SHARES_IN_WINDOW * Math.max(1, share[unit]));
}

/** A sender never waits with less than twice this unconfirmed, so from here a receiver pays all that it can. */
export function familyDueAt(share: Load): Load {
  const window = windowOf(share);
  return loadOf((unit) => window[unit] / 8);
}

/** What one connection has written to the keys of one family, and has not had confirmed. */
export class FamilyWindow implements Load {
  messages = 0;
  bytes = 0;
  readonly #window: Load;
  /** The keys that wait with nothing unconfirmed, in turn. Any other key is resumed by its own payment. */
  readonly #waiting = new Set<string>();

  constructor(share: Load) {
    this.#window = windowOf(share);
  }

  /**
   * Whether a key with `own` unconfirmed may write. Busy keys share half of the window, and none may take more
   * of that than it leaves free. The other half is kept for keys with nothing unconfirmed.
   */
  allows(key: string, own: Load, hasLoan: boolean): boolean {
    const window = this.#window;
    if (own.messages > 0) {
      return this.messages + own.messages < window.messages / 2 && this.bytes + own.bytes < window.bytes / 2;
    }
    if (!reaches(this, window)) return true;
    // A large message has waited for its loan already, and would lose that while it waited again.
    if (
      hasLoan &&
      !reaches(
        this,
        loadOf((unit) => 2 * window[unit]),
      )
    )
      return true;
    this.#waiting.add(key);
    return false;
  }

  spend(bytes: number): void {
    this.messages++;
    this.bytes += bytes;
  }

  paid(messages: number, bytes: number, resume: (key: string) => void): void {
    this.messages -= messages;
    this.bytes -= bytes;
    for (const key of this.#waiting) {
      if (reaches(this, this.#window)) return;
      this.#waiting.delete(key);
      resume(key);
    }
  }
}
