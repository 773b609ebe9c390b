import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { RpcError } from "../common/errors.js";
import type { Endpoint } from "./endpoint.js";
import type { InboxMessage } from "./inbox-message.js";

/** The right of some endpoints to answer, which they may lose at any moment. */
export interface Fence {
  /** Why the right is lost, or nothing while it holds. It is called before each handler and each reply. */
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
  /** The message that many places from the front of the inbox, if that is known. */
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
  /** The fence for an endpoint that starts now, or a promise after which to ask again. It throws to refuse. */
  fenceFor(name: string): Fence | Promise<void>;
  /** Sends on to the key's next owner what an endpoint sent to `context.self` during its handoff. */
  readonly passOn: ((message: InboxMessage) => void) | undefined;
  create(handle: KeyHandle, fence: Fence): Promise<Endpoint>;
}
