import type { EndpointAddress } from "../common/address.js";
import type { RpcError } from "../common/errors.js";
import type { Metadata, Peer } from "../common/ref.js";
import type { Attempt } from "./ask.js";

// The caller's side of a call. A ref gives each message to its Route, and a PendingCall settles the
// reply exactly once. Nothing here knows whether the endpoint is local, remote or on a thread.

/** The way to an endpoint: an Outbox, the local dispatcher, a thread's link to its env, or a choice among outboxes. */
export interface Route {
  readonly peer: Peer;
  /** Why new calls fail without waiting, as those of a closed group do. */
  readonly refusal?: RpcError | undefined;
  /** Fires if the key's present owner loses its lease. Its connection may look alive for much longer. */
  readonly ownerLost?: AbortSignal;
  /** Throws if the message cannot travel. */
  ask(attempt: Attempt, message: unknown): void;
  /**
   * Throws if the message cannot travel. False means that the sender should wait for room.
   * A route that chooses among peers puts its choice in `chosen`.
   */
  send(target: EndpointAddress, message: unknown, metadata?: Metadata, chosen?: { peer: Peer }): boolean;
  /** Calls `resume` once there is room to send. Returns how to cancel, or undefined if there is room now. */
  whenRoom(target: EndpointAddress, resume: () => void): (() => void) | undefined;
}

/** What a ref calls: an endpoint's name, and the route to it. */
export interface Target extends EndpointAddress {
  /** How error messages name the endpoint. */
  readonly uri: string;
  readonly route: Route;
  /** Throws unless these are valid options for an ask to this kind of ref. */
  checkOptions(options: unknown): void;
}
