import type { Caller } from "../calls/caller.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import { isSameAddress, type RpcAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";
import type { RefHome, RefResolver } from "../dialects/refs.js";
import type { LocalRoute } from "../dispatch/local-route.js";
import { Outbox } from "./outbox.js";
import type { Peers } from "./peers.js";
import type { RemotePeer } from "./remote-peer.js";

/** Makes the refs to other envs' endpoints. */
export class RemoteRefs {
  readonly #caller: Caller;
  readonly #local: LocalRoute;
  readonly #peers: Peers;

  constructor(caller: Caller, local: LocalRoute, peers: Peers) {
    this.#caller = caller;
    this.#local = local;
    this.#peers = peers;
  }

  at(name: string, address: RpcAddress): EndpointRef {
    if (isSameAddress(address, this.#local.address)) return this.#local.ref(name);
    return new EndpointRef(this.#caller, this.#peers.outboxAt(address), name, address);
  }

  /** Makes a ref to a peer's endpoint. `address` is what the peer advertises, if that is known. */
  of(peer: RemotePeer, name: string, address?: RpcAddress): EndpointRef {
    const { outbox } = peer.state;
    return new EndpointRef(this.#caller, outbox, name, address ?? outbox.address);
  }

  /** Returns a ref to the same endpoint over its peer's main outbox, whatever address the ref was made with. */
  onMainRoute(ref: EndpointRef): EndpointRef {
    const { route } = ref;
    if (!(route instanceof Outbox)) return ref;
    const { state } = route.peer as RemotePeer;
    if (!state.outbox.isActive) state.outbox = route;
    return state.outbox === route ? ref : this.of(route.peer, ref.name, ref.address);
  }

  /** Makes the resolver for the refs that travel over one connection to `peer`. */
  resolverFor(peer: RemotePeer, advertised: RpcAddress | undefined, sharesSockets: boolean): RefResolver {
    return {
      localAddress: this.#local.address,
      export: (ref) => this.#export(ref, peer, sharesSockets),
      local: (name) => this.#local.ref(name),
      ofPeer: (name) => this.of(peer, name, advertised),
      at: (name, address) => {
        if (sharesSockets || !address.path) return this.at(name, address);
        throw new RpcError("UNDECODABLE", "A peer on another machine sent a ref to a Unix socket");
      },
    };
  }

  /** Makes the resolver for the refs that travel over the env's connection to itself. */
  loopbackResolver(): RefResolver {
    const local = (name: string): EndpointRef => this.#local.ref(name);
    return {
      localAddress: this.#local.address,
      export: (ref) => (ref.route === this.#local ? "sender" : this.#export(ref, undefined, true)),
      local,
      ofPeer: local,
      at: (name, address) => this.at(name, address),
    };
  }

  #export(ref: EndpointRef, receiver: RemotePeer | undefined, sharesSockets: boolean): RefHome {
    if (ref.route === this.#local) {
      this.#local.markExported(ref.name);
      return "sender";
    }
    if (ref.peer === receiver) return "receiver";
    if (ref.address && (sharesSockets || !ref.address.path)) return "third";
    const why = ref.address
      ? "its env listens on a Unix socket, which that peer cannot dial"
      : "its env is in client mode, so it has no address";
    throw new RpcError(
      "UNENCODABLE",
      `The ref to ${quote(ref.name)} cannot be passed to a third peer: ${why}`,
    );
  }
}
