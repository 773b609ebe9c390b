import type { Attributes } from "@opentelemetry/api";
import type { Call } from "../calls/interceptors.js";
import type { RpcAddress } from "../common/address.js";
import { isError, RpcError } from "../common/errors.js";
import { familyPrefixOf, withoutKey } from "../common/family-name.js";
import type { Peer } from "../common/ref.js";
import { printable } from "../common/text.js";
import type { RemotePeer } from "../peers/remote-peer.js";
import type { Failure } from "./stream-ends.js";

// The attributes of OpenTelemetry's semantic conventions for RPC.

export const OTHER = "_OTHER";
const IP_ADDRESS = /:|^[\d.]+$/;
const MAX_NAME_LENGTH = 100;
const MAX_ENDPOINTS = 1000;
const MAX_SERVERS = 1000;
const MAX_METHODS_OF_ENDPOINT = 100;
const MAX_ERROR_TYPES = 100;
/** These show nothing about whether the method exists, and any peer can provoke them. */
const REFUSALS = ["UNSUPPORTED_MESSAGE", "PERMISSION_DENIED"];

/** Adds `name` if there is room, and says whether it is in the set. */
function admit(names: Set<string>, name: string, max: number): boolean {
  if (names.size < max) names.add(name);
  return names.has(name);
}

/** The values that one side's metrics have used. Each makes a time series, and a peer can make up any number. */
export class KnownNames {
  readonly #methods = new Map<string, Set<string>>();
  readonly #errorTypes = new Set<string>();
  readonly #servers = new Set<string>();

  method(endpoint: string, method: string, errorType: string | undefined): string {
    const name = withoutKey(endpoint);
    const methods = this.#methods.get(name) ?? new Set();
    if (methods.has(method)) return method;
    if (errorType !== undefined && REFUSALS.includes(errorType)) return OTHER;
    if (methods.size === 0 && this.#methods.size >= MAX_ENDPOINTS) return OTHER;
    this.#methods.set(name, methods);
    return admit(methods, method, MAX_METHODS_OF_ENDPOINT) ? method : OTHER;
  }

  errorType(error: unknown): string {
    if (error instanceof RpcError) return error.code;
    const name = isError(error) ? printable(String(error.name), MAX_NAME_LENGTH) : OTHER;
    return admit(this.#errorTypes, name, MAX_ERROR_TYPES) ? name : OTHER;
  }

  server(address: RpcAddress | undefined): Attributes {
    const attributes = serverOf(address);
    return admit(this.#servers, Object.values(attributes).join(" "), MAX_SERVERS) ? attributes : {};
  }
}

export function methodOf({ endpoint, message }: Call): string {
  const type = (message as { type?: unknown } | null | undefined)?.type;
  const name = withoutKey(endpoint);
  return printable(typeof type === "string" ? `${name}/${type}` : name, MAX_NAME_LENGTH);
}

/** For spans only, since each key would make a time series. */
export function keyOf(endpoint: string): Attributes {
  const prefix = familyPrefixOf(endpoint);
  return prefix ? { "flintwire.key": endpoint.slice(prefix.length) } : {};
}

/** Whatever a handler or an interceptor throws has one status, unless it is an RpcError. */
export function statusOf(failure: Failure): string {
  if (!failure) return "OK";
  return failure.thrown instanceof RpcError ? failure.thrown.code : "APPLICATION_ERROR";
}

/** The address by which callers know the server. */
export function serverOf(address: RpcAddress | undefined): Attributes {
  if (!address) return {};
  if (address.path) return { "server.address": address.path };
  return { "server.address": address.servername ?? address.host, "server.port": address.port };
}

export function peerOf(peer: Peer): Attributes {
  return { ...networkPeerOf(peer), "flintwire.peer.id": peer.id };
}

/** The other end of the socket, which need not be where the peer says that it listens. */
function networkPeerOf(peer: Peer): Attributes {
  const [connection] = (peer as Partial<RemotePeer>).state?.connections ?? [];
  const address = connection?.client.remoteAddress;
  if (address?.path) return { "network.peer.address": address.path };
  if (!address || !IP_ADDRESS.test(address.host)) return {};
  return { "network.peer.address": address.host, "network.peer.port": address.port };
}
