import type { Limits } from "../common/limits.js";
import { type Load, loadOf } from "./load.js";

// An inbox holds at most twice its limit: half a limit before it slows its senders, one limit for the fixed share of
// credit that each connection has, and half a limit of extra credit ("loans") for senders that need more.

export const LARGEST_WINDOW: Load = { messages: 16_384, bytes: 4 * 1024 * 1024 };
/** The most unconfirmed sends to one endpoint. It paces a loop of sends, which other senders wait behind. */
export const MAX_SENDS_IN_WINDOW = 2048;
/** The most that may wait in an inbox before its senders are slowed. It is low, since a backlog delays every caller. */
const LARGEST_CROWD: Load = { messages: 4096, bytes: 8 * 1024 * 1024 };
/** How many connections get a fixed share of credit. Each share is smaller, so their sum stays under the limit. */
const CONNECTIONS_WITH_A_SHARE = 12_000;

export interface Capacity {
  /** `maxInboxMessages` and `maxInboxBytes`. */
  readonly limit: Load;
  /** The backlog at which an inbox is "crowded": a sender then gets no credit until its queued messages have run. */
  readonly crowded: Load;
  /** Like `crowded`, but for all the keys of a family together. */
  readonly familyCrowded: Load;
  /** The credit that a thread, which cannot ask for more, has for one endpoint. No connection's share is larger. */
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

/** The n-th connection's fixed share of credit for each endpoint: a tenth of the inbox limit, divided by n. */
export function shareOf({ limit, window }: Capacity, n: number): Load {
  const divisor = n > CONNECTIONS_WITH_A_SHARE ? Infinity : 10 * n;
  return loadOf((unit) => Math.min(Math.floor(limit[unit] / divisor) || 0, window[unit]));
}
