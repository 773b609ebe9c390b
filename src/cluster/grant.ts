import { setMaxListeners } from "node:events";
import { RpcError } from "../common/errors.js";
import type { Fence } from "../index.js";
import type { Lease } from "./lease.js";

/** What a keyed endpoint is told of this process's ownership of its key. */
export interface Ownership {
  /** A number that rises with each owner of the key. Have your database refuse writes with a lower one than it saw. */
  readonly epoch: bigint;
  /** Fires when this process no longer owns the key: after `onStop` in a handoff, and before it in a loss. */
  readonly signal: AbortSignal;
}

/** This process's right to one shard, for one epoch. Once it is lost it never comes back. */
export class Grant implements Fence {
  readonly shard: number;
  /** The key of the shard's record in the store. */
  readonly record: string;
  readonly ownership: Ownership;
  /** Whether the shard is being handed over. */
  isLeaving = false;
  readonly #lease: Lease;
  readonly #lost = new AbortController();
  #reason: RpcError | undefined;

  constructor(lease: Lease, epoch: bigint, shard: number, record: string) {
    this.shard = shard;
    this.record = record;
    this.ownership = Object.freeze({ epoch, signal: this.#lost.signal });
    this.#lease = lease;
    // Allow any number of listeners, since every key of the shard shares the signal.
    setMaxListeners(0, this.#lost.signal);
  }

  check(): RpcError | undefined {
    if (this.#reason || this.#lease.isLive) return this.#reason;
    return notOwner("its lease has run out");
  }

  end(why: string): void {
    this.#reason ??= notOwner(why);
    this.#lost.abort(this.#reason);
  }
}

export function notOwner(why: string): RpcError {
  return new RpcError("NOT_OWNER", `This process does not own the key: ${why}`);
}
