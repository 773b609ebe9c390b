import { EndpointRef } from "../calls/endpoint-ref.js";
import {
  addressProblem,
  canonicalHost,
  parseAddress,
  type RpcAddress,
  toAddress,
  unixAddress,
} from "../common/address.js";
import { quote } from "../common/text.js";
import { notWatchable } from "../peers/watches.js";

const MAX_MEMBERS = 10_000;

export interface ListDelegate {
  refAt(address: RpcAddress): EndpointRef;
  canWatch(ref: EndpointRef): boolean;
}

export interface ReadList {
  /** The members' refs, by member id. */
  readonly refs: ReadonlyMap<string, EndpointRef>;
  /** Why an entry, or the whole list, cannot be used. */
  readonly problems: readonly string[];
  readonly repeated: readonly string[];
}

/** Checks a list of members, and gives each its id. */
export function readList(list: unknown, delegate: ListDelegate): ReadList {
  const refs = new Map<string, EndpointRef>();
  const problems: string[] = [];
  const repeated: string[] = [];
  if (!Array.isArray(list)) problems.push("the members are not an array");
  else if (list.length === 0) problems.push("the list of members is empty");
  else if (list.length > MAX_MEMBERS) problems.push(`the list has over ${MAX_MEMBERS} members`);
  if (problems.length > 0) return { refs, problems, repeated };
  for (const [index, entry] of (list as unknown[]).entries()) {
    const address = entry instanceof EndpointRef ? undefined : addressIn(entry);
    const ref = address ? delegate.refAt(address) : entry;
    if (!(ref instanceof EndpointRef)) problems.push(problemWith(entry, index));
    else if (!delegate.canWatch(ref)) problems.push(notWatchable(ref));
    else if (refs.has(idOf(ref))) repeated.push(idOf(ref));
    else refs.set(idOf(ref), ref);
  }
  return { refs, problems, repeated };
}

/** A member's id is its URI. Peers without an address all share a URI, so their peer id is added. */
function idOf(ref: EndpointRef): string {
  return ref.address ? ref.uri : `${ref.uri}@${ref.peer.id}`;
}

function addressIn(entry: unknown): RpcAddress | undefined {
  if (typeof entry === "string") return parseAddress(entry);
  const { host, port, path, servername } = (entry ?? {}) as Record<string, unknown>;
  if (typeof path === "string") return unixAddress(path);
  const address = typeof host === "string" ? toAddress(host, port as number) : undefined;
  if (!address || servername === undefined) return address;
  const name = typeof servername === "string" ? canonicalHost(servername) : undefined;
  return name === undefined ? undefined : Object.freeze({ ...address, servername: name });
}

function problemWith(entry: unknown, index: number): string {
  if (typeof entry === "string") return `${quote(entry)} is not a host:port, since ${addressProblem(entry)}`;
  return `member ${index} is neither a valid address nor a ref`;
}
