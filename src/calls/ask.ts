import type { EndpointAddress } from "../common/address.js";
import type { Delivery, RpcError } from "../common/errors.js";
import type { Metadata, Peer } from "../common/ref.js";
import type { Numbered } from "../flow/goodbye.js";
import type { CallOptions } from "./call-options.js";

/** Whatever holds an ask at the moment: a waiting list, a connection or a local inbox. */
export interface AskCarrier {
  /** What has kept the ask from being sent, if anything has. */
  readonly obstacle?: RpcError | undefined;
  /** The peer that has the ask. */
  readonly peer?: Peer | undefined;
  /** Makes sure that the handler never starts, if that is still possible, and says how far the ask got. */
  withdraw(): Delivery;
  /** Drops the ask, because nobody awaits its reply any more. */
  abandon(ask: Ask, reason: RpcError): void;
}

/** What a call to a group or a key tells its receiver, beside the message. */
export interface Routed {
  /** Whether the call is a send. It travels as an ask with an empty reply, so that it can go elsewhere if refused. */
  readonly isSend: boolean;
  /** The number shared by calls that must keep their order, or 0 if order does not matter. */
  readonly sequence: number;
  readonly idempotencyKey: string | undefined;
  /** Whether the receiver's interceptor refused the call. If so, the error's code may be about another call. */
  wasDeclined: boolean;
  /** The attempt's failure, if that says that the endpoint is elsewhere or out of reach. */
  readonly goneBecause: RpcError | undefined;
  /** Called if a stream that the send carries is cut short. */
  streamLost(reason: RpcError): void;
}

/** Anything that awaits a reply. It is no base class, since V8 in Node 20 is slow to make a subclass's objects. */
export interface Ask extends Numbered {
  carrier: AskCarrier | undefined;
  requestId: number;
  /** The routing details of a call to a group or a key. */
  readonly routed?: Routed;
  /** The endpoint that is asked. The calls between an env and its threads have none. */
  readonly target?: EndpointAddress;
  /** Whether the ask's owner decides what becomes of it if its connection closes. Otherwise it is rejected. */
  readonly outlivesConnection?: boolean;
  resolve(reply: unknown): void;
  reject(error: unknown): void;
}

/** One try at getting a call to its endpoint. A call that is never retried is its own attempt. */
export interface Attempt extends Ask {
  readonly target: EndpointAddress;
  readonly options: CallOptions | undefined;
  /** The time that the call had left when this attempt began. */
  readonly timeoutMs: number;
  /** When the caller asked, by `clockMs`. An attempt that a group or a key has made has none. */
  readonly startedAt?: number;
  readonly settled: boolean;
  /** The caller's own metadata object, which is replaced by a copy if the attempt has to wait. */
  metadata: Metadata | undefined;
  /** Ends the call as timed out. */
  expire(): void;
  /** Cancels the attempt's timeout, for a route whose other end enforces it. */
  stopClock?(): void;
}
