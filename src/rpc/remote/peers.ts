import { type EndpointAddress, formatAddress, type RpcAddress } from "../../common/address.js";
import { RpcError } from "../../common/errors.js";
import { WeakValueMap } from "../../common/weak-value-map.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { Load } from "../dispatch/capacity.js";
import type { Connection } from "./connection.js";
import { Outbox, type OutboxOwner } from "./outbox.js";
import { RemotePeer } from "./remote-peer.js";
import type { RemoteServices } from "./services.js";

/** What the other end of a new socket said about itself. A JVM has no instance id. */
export interface Introduction {
  readonly instance?: string | undefined;
  readonly address: RpcAddress | undefined;
}

const ORDERLY = new Set(["CONNECTION_CLOSED", "CONNECTION_IDLE", "ENV_STOPPED"]);

/** Keeps one Peer per remote env, for as long as it is connected or something refers to it. */
export class Peers {
  readonly connections = new Set<Connection>();
  readonly #services: RemoteServices;
  readonly #owner: OutboxOwner;
  readonly #changed: () => void;
  readonly #outboxes = new WeakValueMap<string, Outbox>();
  readonly #byInstance = new WeakValueMap<string, RemotePeer>();
  /** Only for knowing a peer again after it restarts. Messages never go by what a peer claims. */
  readonly #byAdvertised = new WeakValueMap<string, RemotePeer>();
  #serial = 0;
  /**
   * The most that credit can let into one inbox from the connections that are open. Only senders that
   * leave a window behind and dial again, over and over, get there.
   */
  creditedLimit: Load;

  constructor(services: RemoteServices, owner: OutboxOwner, changed: () => void) {
    this.#services = services;
    this.#owner = owner;
    this.#changed = changed;
    this.creditedLimit = services.dispatcher.capacity.overflowing;
  }

  refTo({ name, address }: EndpointAddress & { readonly address: RpcAddress }): EndpointRef {
    const { local } = this.#services;
    if (address.host === local.address?.host && address.port === local.address.port) return local.ref(name);
    return new EndpointRef(this.#outboxAt(address), name, address);
  }

  /** The same endpoint, over the one route that its env is sent to, whatever address it was found at. */
  onMainRoute(ref: EndpointRef): EndpointRef {
    const { route } = ref;
    if (!(route instanceof Outbox) || route.peer.state.outbox === route) return ref;
    const { state } = route.peer;
    if (!state.outbox.isActive) state.outbox = route;
    return new EndpointRef(state.outbox, ref.name, ref.address);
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
    const claimed = earlier && !earlier.isConnected ? earlier : this.#outboxAt(address).peer;
    const isAnotherEnv = claimed.isConnected && instance !== undefined;
    return this.#recognize(isAnotherEnv ? this.#namesakeOf(claimed, address) : claimed, instance);
  }

  add(connection: Connection): void {
    const { peer } = connection;
    const wasConnected = peer.isConnected;
    peer.state.connections.add(connection);
    this.connections.add(connection);
    this.#connectionsChanged();
    if (wasConnected) return;
    this.#services.dispatcher.postToAll((endpoint) => endpoint.connected(peer));
    this.#services.events.connected(peer, connection.dialect);
  }

  remove(connection: Connection, reason: RpcError): void {
    const { peer } = connection;
    const { dispatcher, events } = this.#services;
    peer.state.connections.delete(connection);
    this.connections.delete(connection);
    this.#connectionsChanged();
    const broke = !ORDERLY.has(reason.code) || reason.cause !== undefined;
    if (broke) dispatcher.postToAll((endpoint) => endpoint.failed(peer, reason));
    if (peer.isConnected) return;
    dispatcher.postToAll((endpoint) => endpoint.disconnected(peer, reason));
    events.disconnected(peer, reason);
  }

  #connectionsChanged(): void {
    const { overflowing, window } = this.#services.dispatcher.capacity;
    const senders = this.connections.size;
    this.creditedLimit = {
      messages: overflowing.messages + senders * window.messages,
      bytes: overflowing.bytes + senders * (window.bytes + this.#services.settings.maxMessageBytes),
    };
    this.#changed();
  }

  #outboxAt(address: RpcAddress): Outbox {
    const key = formatAddress(address);
    const outbox = this.#outboxes.get(key) ?? this.#newPeer(address).state.outbox;
    this.#outboxes.set(key, outbox);
    return outbox;
  }

  #newPeer(address: RpcAddress | undefined): RemotePeer {
    return new RemotePeer(++this.#serial, address, (peer) => new Outbox(this.#services, this.#owner, peer));
  }

  /** A caller's claim cuts off nobody. If it is a restart after all, the probe ends the sockets that were left. */
  #namesakeOf(connected: RemotePeer, address: RpcAddress): RemotePeer {
    for (const connection of connected.state.connections) connection.probe();
    this.#services.events.warning(
      `A second env advertises ${formatAddress(address)}. Unless the first has just died, give each its own advertisedHost or advertisedPort: refs from both lead there`,
    );
    return this.#newPeer(address);
  }

  /** Another instance that answers at a peer's address is a restart, so any socket that is left leads nowhere. */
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
