import type { ByteReader } from "../../common/bytes.js";
import type { RpcError } from "../../common/errors.js";
import type { TransportClient } from "../../transport/client.js";
import type { ChannelListener } from "../../transport/frame-handler.js";
import type { Connection } from "./connection.js";

export interface RequestId {
  readonly high: number;
  readonly low: number;
}

export interface ChannelOwner {
  /** Gives the channel its connection, going by its first frame. Returns whether that is still to be handled. */
  identify(channel: Channel, body: ByteReader, ask?: RequestId): boolean;
  forget(channel: Channel, reason: RpcError): void;
}

/** A socket before and after its dialect is known. */
export class Channel implements ChannelListener {
  readonly client: TransportClient;
  connection: Connection | undefined;
  cancelDeadline: (() => void) | undefined;
  readonly #owner: ChannelOwner;

  constructor(client: TransportClient, owner: ChannelOwner) {
    this.client = client;
    this.#owner = owner;
  }

  request(idHigh: number, idLow: number, body: ByteReader): void {
    if (!this.connection && !this.#owner.identify(this, body, { high: idHigh, low: idLow })) return;
    this.connection?.request(idHigh, idLow, body);
  }

  oneWay(body: ByteReader): void {
    if (!this.connection && !this.#owner.identify(this, body)) return;
    this.connection?.oneWay(body);
  }

  drained(): void {
    this.connection?.drained();
  }

  closed(reason: RpcError): void {
    this.cancelDeadline?.();
    this.#owner.forget(this, reason);
    this.connection?.closed(reason);
  }
}
