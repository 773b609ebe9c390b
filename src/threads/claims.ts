import type { PendingTable } from "../transport/pending-table.js";

// A guest claims each message before it starts it, in memory that it shares with the host. The host claims
// one to take it back. Only the first claim holds, so both sides know whether a handler ran.
//
// A slot holds the newest request that was claimed in it. Requests that are far apart share a slot, and
// where that leaves a doubt, the guest runs the message and the host does not take it back.

const SLOTS = 4096;

export function newClaims(): Int32Array {
  return new Int32Array(new SharedArrayBuffer(SLOTS * 4));
}

/** Claims a request for the guest to run. Returns false if the host has taken it back. */
export function claimToStart(claims: Int32Array, request: number): boolean {
  return claim(claims, request) !== 0;
}

/** Takes a request back. Returns false if the guest may have started it, or has yet to see its slot's last claim. */
export function claimBack(claims: Int32Array, request: number, unanswered: PendingTable<object>): boolean {
  return !unanswered.get(Atomics.load(claims, request & (SLOTS - 1))) && claim(claims, request) > 0;
}

/** By how much the request is newer than the slot's last claim. Request ids count up, and wrap at 32 bits. */
function claim(claims: Int32Array, request: number): number {
  const slot = request & (SLOTS - 1);
  for (;;) {
    const newest = Atomics.load(claims, slot);
    const newerBy = (request - newest) | 0;
    if (newerBy <= 0 || Atomics.compareExchange(claims, slot, newest, request) === newest) return newerBy;
  }
}
