import { formatAddress, type RpcAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import type { Events } from "../common/events.js";
import { WeakValueMap } from "../common/weak-value-map.js";
import type { Connection } from "../dialects/connection.js";
import type { Dispatcher } from "../dispatch/dispatcher.js";
import { Outbox, type OutboxDelegate } from "./outbox.js";
import { RemotePeer } from "./remote-peer.js";
import type { Watchdog } from "./watchdog.js";

// Who is connected. This folder dials, exchanges hellos, queues what cannot be written yet, dials again
// after a break, and gives up on peers that fall silent.

/** What the other end of a new pipe said about itself. A JVM has no instance id. */
export interface Introduction {
  readonly instance?: string | undefined;
  readonly address: RpcAddress | undefined;
}

const ORDERLY = new Set(["CONNECTION_CLOSED", "CONNECTION_IDLE", "ENV_STOPPED"]);

/** Keeps one Peer per remote env, for as long as it is connected or something refers to it. */
export class Peers {
  readonly connections = new Set<Connection>();
  readonly #delegate: OutboxDelegate;
  readonly #endpoints: Pick<Dispatcher, "postToAll">;
  readonly #events: Pick<Events, "connected" | "disconnected" | "warning">;
  readonly #watchdog: Watchdog;
  readonly #changed: () => void;
  readonly #outboxes = new WeakValueMap<string, Outbox>();
  readonly #byInstance = new WeakValueMap<string, RemotePeer>();
  /** Peers by the address that they claim. It is used to recognize a restarted peer, never to route messages. */
  readonly #byAdvertised = new WeakValueMap<string, RemotePeer>();
  #serial = 0;

  constructor(
    delegate: OutboxDelegate,
    endpoints: Pick<Dispatcher, "postToAll">,
    events: Pick<Events, "connected" | "disconnected" | "warning">,
    watchdog: Watchdog,
    changed: () => void,
  ) {
    this.#watchdog = watchdog;
    this.#delegate = delegate;
    this.#endpoints = endpoints;
    this.#events = events;
    this.#changed = changed;
  }

  /** Whether this is one of this env's peers. */
  has(peer: unknown): peer is RemotePeer {
    return peer instanceof RemotePeer && peer.state.outbox.hasDelegate(this.#delegate);
  }

  /** Makes a peer that cannot be dialled, for a pipe that the user supplied. */
  withoutAddress(): RemotePeer {
    return this.#newPeer(undefined);
  }

  /** The peer that answered a dial. */
  answered(outbox: Outbox, { instance, address }: Introduction): RemotePeer {
    const known = instance === undefined ? undefined : this.#byInstance.get(instance);
    const wasAlias = outbox.peer.state.outbox !== outbox && outbox.peer.isConnected;
    if (known) outbox.peer = known;
    else if (wasAlias) outbox.peer = new RemotePeer(++this.#serial, outbox.address, () => outbox);
    if (address) this.#byAdvertised.set(formatAddress(address), outbox.peer);
    return this.#recognize(outbox.peer, instance);
  }

  /** The peer that dialled us. */
  called({ instance, address }: Introduction): RemotePeer {
    const known = instance === undefined ? undefined : this.#byInstance.get(instance);
    if (known) return known;
    if (!address) return this.#recognize(this.#newPeer(undefined), instance);
    const earlier = this.#byAdvertised.get(formatAddress(address));
    const claimed = earlier && !earlier.isConnected ? earlier : this.outboxAt(address).peer;
    const isAnotherEnv = claimed.isConnected && instance !== undefined;
    return this.#recognize(isAnotherEnv ? this.#peerSharingAddress(claimed, address) : claimed, instance);
  }

  add(peer: RemotePeer, connection: Connection): void {
    const wasConnected = peer.isConnected;
    peer.state.connections.add(connection);
    this.connections.add(connection);
    this.#watchdog.add(connection);
    this.#changed();
    if (wasConnected) return;
    this.#endpoints.postToAll((endpoint) => endpoint.connected(peer));
    this.#events.connected(peer, connection.dialect);
  }

  remove(peer: RemotePeer, connection: Connection, reason: RpcError): void {
    peer.state.connections.delete(connection);
    this.connections.delete(connection);
    this.#watchdog.delete(connection);
    this.#changed();
    const broke = !ORDERLY.has(reason.code) || reason.cause !== undefined;
    if (broke) this.#endpoints.postToAll((endpoint) => endpoint.failed(peer, reason));
    if (peer.isConnected) return;
    this.#endpoints.postToAll((endpoint) => endpoint.disconnected(peer, reason));
    this.#events.disconnected(peer, reason);
  }

  outboxAt(address: RpcAddress): Outbox {
    // The TLS server name is part of the key, since a certificate checked against one name proves nothing of another.
    const key = formatAddress(address) + (address.servername ? ` ${address.servername}` : "");
    const outbox = this.#outboxes.get(key) ?? this.#newPeer(address).state.outbox;
    this.#outboxes.set(key, outbox);
    return outbox;
  }

  #newPeer(address: RpcAddress | undefined): RemotePeer {
    return new RemotePeer(++this.#serial, address, (peer) => new Outbox(this.#delegate, peer));
  }

  /** Makes a Peer for an env that claims a connected peer's address, and probes the first in case it has died. */
  #peerSharingAddress(connected: RemotePeer, address: RpcAddress): RemotePeer {
    for (const connection of connected.state.connections) connection.probe();
    this.#events.warning(
      `A second env advertises ${formatAddress(address)}. Unless the first has just died, give each its own advertisedHost or advertisedPort: refs from both lead there`,
    );
    return this.#newPeer(address);
  }

  /** Records a peer's instance id. A new id means that the peer restarted, so its old connections are closed. */
  #recognize(peer: RemotePeer, instance: string | undefined): RemotePeer {
    const { state } = peer;
    if (instance === undefined || instance === state.instance) return peer;
    if (state.instance !== undefined) {
      this.#byInstance.delete(state.instance);
      const reason = new RpcError("CONNECTION_CLOSED", `Peer ${peer.id} has restarted`);
      for (const connection of [...state.connections]) connection.client.close(reason);
    }
    state.instance = instance;
    this.#byInstance.set(instance, peer);
    return peer;
  }
}
