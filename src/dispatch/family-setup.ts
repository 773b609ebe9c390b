import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { RpcError } from "../common/errors.js";
import type { Endpoint } from "./endpoint.js";
import type { InboxMessage } from "./inbox-message.js";

/** A check that this process still owns some keys. Their endpoints may answer only while it passes. */
export interface Fence {
  /** Returns an error if the keys are no longer ours. It is called before each handler and each reply. */
  check(): RpcError | undefined;
}

/** @internal What the maker of a key's endpoint may do with it. */
export interface KeyHandle {
  /** The endpoint's name, which is `#family#key`. */
  readonly name: string;
  /** Stops the endpoint, which begins no other message, and makes a new one that gets the waiting messages. */
  discard(): void;
  /** Has `listener` called when the endpoint has stopped, has failed to start, or is abandoned. */
  onEnd(listener: () => void): void;
  /** The message at `index` from the front of the inbox, if that is known. */
  waitingAt(index: number): InboxMessage | undefined;
}

/** @internal */
export interface FamilySetup {
  /** What the name of each endpoint begins with. */
  readonly prefix: string;
  readonly idleMs: number;
  readonly maxEndpoints: number;
  readonly hookTimeoutMs: number;
  /** Whether the endpoints are durable. Only those take an ask that has an idempotency key. */
  readonly isDurable: boolean;
  refTo(name: string): EndpointRef;
  /** The ownership check for an endpoint that starts now, or a promise after which to ask again. Throws to refuse. */
  fenceFor(name: string): Fence | Promise<void>;
  /** Sends on to the key's next owner what an endpoint sent to `context.self` during its handoff. */
  readonly passOn: ((message: InboxMessage) => void) | undefined;
  create(handle: KeyHandle, fence: Fence): Promise<Endpoint>;
}
