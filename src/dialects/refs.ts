import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { RpcAddress } from "../common/address.js";

/** Whose endpoint a ref names, as the two ends of a connection see it. */
export type RefHome = "sender" | "receiver" | "third";

/** Turns refs into what one connection's peer can use, and back. */
export interface RefResolver {
  /** Where this env listens. */
  readonly localAddress: RpcAddress | undefined;
  /** Says whose endpoint a ref names, as the ref is sent. Throws if the peer could not reach that endpoint. */
  export(ref: EndpointRef): RefHome;
  local(name: string): EndpointRef;
  ofPeer(name: string): EndpointRef;
  at(name: string, address: RpcAddress): EndpointRef;
}
