import { setTimeout as sleep } from "node:timers/promises";
import { clockMs } from "../common/clock.js";
import { RpcError } from "../common/errors.js";
import type { AskOptions } from "../common/ref.js";
import { printable } from "../common/text.js";
import { backoffMs } from "../common/waiting.js";
import { checkAskOptions } from "./calls/call-options.js";
import { EndpointRef } from "./calls/endpoint-ref.js";
import { VERIFIER_NAME } from "./dispatch/verifier.js";

/** The peer went away while we asked. Unlike other asks, a lookup is always safe to repeat. */
const PEER_LEFT = new Set(["CONNECTION_CLOSED", "CONNECTION_IDLE", "PEER_UNRESPONSIVE", "ENV_STOPPED"]);

/** Resolves if the ref's endpoint exists. With `waitForPeer` it also waits for the endpoint to be set up. */
export async function lookUp(ref: EndpointRef, options: AskOptions, stopping: AbortSignal): Promise<void> {
  checkAskOptions(options, "setupEndpointRef");
  const { settings } = ref.route.services;
  const verifier = new EndpointRef(ref.route, VERIFIER_NAME, ref.address);
  let timeoutMs = options.timeoutMs ?? settings.lookupTimeoutMs;
  const dueAt = clockMs() + timeoutMs;
  for (let failures = 0; ; failures++) {
    let failure = new RpcError("ENDPOINT_NOT_FOUND", `There is no endpoint at ${printable(ref.uri)}`);
    try {
      if ((await verifier.askDirectly({ name: ref.name }, { ...options, timeoutMs })) === true) return;
    } catch (error) {
      if (!(error instanceof RpcError && PEER_LEFT.has(error.code))) throw error;
      failure = error;
    }
    const delayMs = backoffMs(failures, settings.maxRedialDelayMs);
    if (!options.waitForPeer || stopping.aborted) throw failure;
    const signal = options.signal ? AbortSignal.any([stopping, options.signal]) : stopping;
    // An abort ends the pause, and the next ask reports it.
    await sleep(Math.min(delayMs, Math.max(0, dueAt - clockMs())), undefined, { signal }).catch(() => {});
    if (stopping.aborted) throw stopping.reason;
    timeoutMs = dueAt - clockMs();
    if (timeoutMs < 1) throw failure;
  }
}
