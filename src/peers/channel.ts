import type { ByteReader } from "../common/bytes.js";
import type { RpcError } from "../common/errors.js";
import type { Connection } from "../dialects/connection.js";
import type { ChannelListener, TransferRequest } from "../transport/channel-listener.js";
import type { TransportClient } from "../transport/client.js";
import type { ManagedBuffer } from "../transport/managed-buffer.js";
import type { RequestId } from "../wire/frames.js";

export interface ChannelDelegate {
  /** Makes a pipe's connection from its first frame. Returns true if the connection must still handle that frame. */
  identify(channel: Channel, body: ByteReader, ask?: RequestId): boolean;
  openFile(streamId: string): Promise<ManagedBuffer | undefined>;
  forget(channel: Channel, reason: RpcError): void;
}

/** An env's RPC handler for one pipe. Once the peer and its dialect are known, it passes frames to their Connection. */
export class Channel implements ChannelListener {
  readonly client: TransportClient;
  readonly wasDialled: boolean;
  /** How many pipes the env had when this pipe opened. Later pipes get a smaller share of credit. */
  readonly rank: number;
  connection: Connection | undefined;
  /** Called with the pipe's connection, or with the reason why there will be none. */
  onIdentified: ((outcome: Connection | RpcError) => void) | undefined;
  readonly #delegate: ChannelDelegate;

  constructor(client: TransportClient, wasDialled: boolean, rank: number, delegate: ChannelDelegate) {
    this.rank = rank;
    this.client = client;
    this.wasDialled = wasDialled;
    this.#delegate = delegate;
  }

  identified(outcome: Connection | RpcError): void {
    this.onIdentified?.(outcome);
    this.onIdentified = undefined;
  }

  request(idHigh: number, idLow: number, body: ByteReader): void {
    if (!this.connection && !this.#delegate.identify(this, body, { idHigh, idLow })) return;
    this.connection?.request(idHigh, idLow, body);
  }

  oneWay(body: ByteReader): void {
    if (!this.connection && !this.#delegate.identify(this, body)) return;
    this.connection?.oneWay(body);
  }

  async findTransfer(request: TransferRequest): Promise<ManagedBuffer | undefined> {
    const isFile = request.type === "StreamRequest" && !this.wasDialled;
    return isFile ? this.#delegate.openFile(request.streamId) : undefined;
  }

  drained(): void {
    this.connection?.drained();
  }

  closed(reason: RpcError): void {
    this.identified(reason);
    this.#delegate.forget(this, reason);
    this.connection?.closed(reason);
  }
}
