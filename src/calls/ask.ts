import type { EndpointAddress } from "../common/address.js";
import type { ByteReader } from "../common/bytes.js";
import { type Delivery, type RpcError, withDelivery } from "../common/errors.js";
import type { Metadata, Peer } from "../common/ref.js";
import type { Numbered } from "../flow/goodbye.js";
import type { RpcResponseCallback } from "../transport/channel-listener.js";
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

/** The connection that an ask was written to. */
export interface ReplyReader extends AskCarrier {
  readReply(ask: Ask, body: ByteReader): void;
  readFailure(ask: Ask, text: string): void;
  /** Called when an ask leaves this connection, answered or not. */
  askEnded(): void;
  /** Says whether the peer may have handled an ask that is still unanswered when the connection closes. */
  deliveryOf(ask: Ask): Delivery;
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

/** Anything that awaits a reply. The transport calls it back, and its connection decodes the answer. */
export abstract class Ask implements RpcResponseCallback, Numbered {
  carrier: AskCarrier | undefined = undefined;
  requestId = 0;
  serial = 0;
  /** The routing details of a call to a group or a key. `declare` spares other asks the field's memory. */
  declare readonly routed?: Routed;

  /** The endpoint that is asked. The calls between an env and its threads have none. */
  declare readonly target?: EndpointAddress;

  abstract resolve(reply: unknown): void;
  abstract reject(error: unknown): void;

  onResponse(body: ByteReader): void {
    this.#leaveConnection().readReply(this, body);
  }

  onFailure(text: string): void {
    this.#leaveConnection().readFailure(this, text);
  }

  onClosed(reason: RpcError): void {
    this.reject(withDelivery(reason, this.#leaveConnection().deliveryOf(this)));
  }

  /** Tells the ask's connection that the ask has ended, and returns it. Only a written ask gets here. */
  #leaveConnection(): ReplyReader {
    const connection = this.carrier as ReplyReader;
    connection.askEnded();
    return connection;
  }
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
