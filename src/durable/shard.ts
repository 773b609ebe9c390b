import type { RpcError } from "../common/errors.js";
import { Refusal } from "../dispatch/outcomes.js";
import type { ShardGrant } from "./store.js";

/** One shard, for as long as this host holds one grant of it. */
export interface Shard {
  readonly grant: ShardGrant;
  /** Fires when the grant ends. */
  readonly signal: AbortSignal;
  /** Why the grant is lost, or nothing while it holds. */
  check(): RpcError | undefined;
  /** Whether a commit under this grant has had an unknown outcome, so that a copy of it may still be on its way. */
  hasDoubts: boolean;
}

/** It is never "not-handled": a handler has run, and its writes may have landed. */
export function storeFailed(text: string, cause?: unknown): Refusal {
  return new Refusal("STORE_FAILED", text, { delivery: "unknown", cause });
}
