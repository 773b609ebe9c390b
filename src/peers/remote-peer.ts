import { formatAddress, type RpcAddress } from "../common/address.js";
import type { Peer } from "../common/ref.js";
import type { Connection } from "../dialects/connection.js";
import type { Outbox } from "./outbox.js";

export interface PeerState {
  /** The route that refs from this peer take. */
  outbox: Outbox;
  /** The id of the env that was last seen as this peer. It changes when the peer restarts. */
  instance: string | undefined;
  readonly connections: Set<Connection>;
}

/** The Peer that users hold. Its state is private so that it prints, and travels, as an id and an address. */
export class RemotePeer implements Peer {
  readonly id: string;
  readonly address: RpcAddress | undefined;
  readonly #state: PeerState;

  constructor(serial: number, address: RpcAddress | undefined, outboxFor: (peer: RemotePeer) => Outbox) {
    this.id = `${address ? formatAddress(address) : "client"}#${serial}`;
    this.address = address;
    this.#state = { outbox: outboxFor(this), instance: undefined, connections: new Set() };
  }

  get state(): PeerState {
    return this.#state;
  }

  get isConnected(): boolean {
    return this.#state.connections.size > 0;
  }

  /** An open connection that no Outbox sends over. */
  get spareConnection(): Connection | undefined {
    return [...this.#state.connections].find(({ client, outbox }) => client.isOpen && !outbox);
  }
}
