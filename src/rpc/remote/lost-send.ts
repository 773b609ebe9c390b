import { ifPossible, type RpcError } from "../../common/errors.js";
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

/** A send that holds streams. It can be lost as a message and by each stream, and makes one dead letter. */
export class StreamedSend {
  #report: ((error: RpcError) => void) | undefined;

  constructor(report: (error: RpcError) => void) {
    this.#report = report;
  }

  lose(error: RpcError): void {
    const report = this.#report;
    this.#report = undefined;
    report?.(error);
  }
}
