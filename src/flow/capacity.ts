import type { Limits } from "../common/limits.js";
import { type Load, loadOf } from "./load.js";

// An inbox holds at most twice its limit, in three parts: half a limit until it is crowded, one limit
// for the connections' shares, and half a limit that it lends to senders who need more than their share.

export const LARGEST_WINDOW: Load = { messages: 16_384, bytes: 4 * 1024 * 1024 };
/** The most unconfirmed sends to one endpoint. It paces a loop of sends, which other senders wait behind. */
export const MAX_SENDS_IN_WINDOW = 2048;
/** Whatever waits in an inbox delays everyone else's calls, so senders are slowed early. */
const LARGEST_CROWD: Load = { messages: 4096, bytes: 8 * 1024 * 1024 };
/** Shares get smaller as connections are added, so that this many together stay under the limit. */
const CONNECTIONS_WITH_A_SHARE = 12_000;

export interface Capacity {
  /** `maxInboxMessages` and `maxInboxBytes`. */
  readonly limit: Load;
  /** With this much waiting in an inbox, a sender gets no credit until its own messages have had their turn. */
  readonly crowded: Load;
  /** Like `crowded`, but for all the keys of a family together. */
  readonly familyCrowded: Load;
  /** What a thread, which cannot borrow, may have on its way to one endpoint. No share is larger. */
  readonly window: Load;
}

export function inboxCapacity(limits: Pick<Limits, "maxInboxMessages" | "maxInboxBytes">): Capacity {
  const limit: Load = { messages: limits.maxInboxMessages, bytes: limits.maxInboxBytes };
  const part = (divisor: number, most: Load): Load =>
    loadOf((unit) => Math.max(1, Math.min(Math.floor(limit[unit] / divisor), most[unit])));
  return {
    limit,
    crowded: part(2, LARGEST_CROWD),
    familyCrowded: part(2, limit),
    window: part(4, LARGEST_WINDOW),
  };
}

/** What the n-th connection may always have on its way to each endpoint: a tenth of the limit, divided by n. */
export function shareOf({ limit, window }: Capacity, n: number): Load {
  const divisor = n > CONNECTIONS_WITH_A_SHARE ? Infinity : 10 * n;
  return loadOf((unit) => Math.min(Math.floor(limit[unit] / divisor) || 0, window[unit]));
}
