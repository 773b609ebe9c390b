import type { RpcError } from "../common/errors.js";
import { Refusal } from "../dispatch/outcomes.js";
import type { ShardGrant } from "./store.js";

/** One shard, for one unbroken period in which this host owns it. */
export interface Shard {
  readonly grant: ShardGrant;
  /** Fires when this host no longer owns the shard. */
  readonly signal: AbortSignal;
  /** Returns an error if this host no longer owns the shard. */
  check(): RpcError | undefined;
  /** Whether a commit to this shard has had an unknown outcome, so that a copy of it may still be on its way. */
  hasDoubts: boolean;
}

/** Makes a STORE_FAILED error. Its delivery is "unknown": a handler has run, and its writes may be committed. */
export function storeFailed(text: string, cause?: unknown): Refusal {
  return new Refusal("STORE_FAILED", text, { delivery: "unknown", cause });
}
