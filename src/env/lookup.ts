import { setTimeout as sleep } from "node:timers/promises";
import { checkAskOptions, timeoutOf } from "../calls/call-options.js";
import type { Caller } from "../calls/caller.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import { isGone } from "../calls/retry-rule.js";
import { withAnySignal } from "../common/abort-watch.js";
import { clockMs } from "../common/clock.js";
import { RpcError } from "../common/errors.js";
import type { Limits } from "../common/limits.js";
import type { AskOptions } from "../common/ref.js";
import { printable } from "../common/text.js";
import { backoffMs } from "../common/waiting.js";
import { VERIFIER_NAME } from "../dispatch/verifier.js";

interface Lookups {
  readonly direct: Caller;
  readonly limits: Pick<Limits, "lookupTimeoutMs" | "maxRedialDelayMs">;
  readonly stopping: AbortSignal;
}

/** Resolves if the ref's endpoint exists. With `waitForPeer` it also waits for the endpoint to be set up. */
export async function lookUp(
  ref: EndpointRef,
  given: AskOptions,
  { direct, limits, stopping }: Lookups,
): Promise<void> {
  checkAskOptions(given, "setupEndpointRef");
  const options = { ...given };
  const verifier = new EndpointRef(direct, ref.route, VERIFIER_NAME, ref.address);
  let timeoutMs = timeoutOf(options, limits.lookupTimeoutMs);
  const dueAt = clockMs() + timeoutMs;
  for (let failures = 0; ; failures++) {
    let failure = new RpcError("ENDPOINT_NOT_FOUND", `There is no endpoint at ${printable(ref.uri)}`);
    try {
      if ((await verifier.ask({ name: ref.name }, { ...options, timeoutMs })) === true) return;
    } catch (error) {
      // Unlike other asks, a lookup is always safe to repeat.
      if (!(error instanceof RpcError && isGone(error))) throw error;
      failure = error;
    }
    const delayMs = backoffMs(failures, limits.maxRedialDelayMs);
    if (!options.waitForPeer || stopping.aborted) throw failure;
    // An abort ends the pause, and the next ask reports it.
    await withAnySignal([stopping, options.signal, options.parent?.signal], (signal) =>
      sleep(Math.min(delayMs, Math.max(0, dueAt - clockMs())), undefined, { signal }).catch(() => {}),
    );
    if (stopping.aborted) throw stopping.reason;
    timeoutMs = dueAt - clockMs();
    if (timeoutMs < 1) throw failure;
  }
}
