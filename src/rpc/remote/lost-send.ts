import type { RpcError } from "../../common/errors.js";
import type { Peer } from "../../common/ref.js";
import type { RemoteServices } from "./services.js";

/** Makes a dead letter of one of our sends. `sent` is its value or its Snapshot. */
export function reportLostSend(
  { events, payloads }: RemoteServices,
  peer: Peer,
  endpoint: string,
  sent: unknown,
  error: RpcError,
): void {
  events.deadLetter({
    direction: "outgoing",
    peer,
    endpoint,
    message: ifPossible(() => payloads.restore(sent)),
    error,
  });
}

/** For the details of a report, which is still worth making without them. */
export function ifPossible<T>(get: () => T): T | undefined {
  try {
    return get();
  } catch {
    return undefined;
  }
}
