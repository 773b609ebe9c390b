import { formatAddress, parseAddress, type RpcAddress } from "../common/address.js";
import { ifPossible, RpcError } from "../common/errors.js";
import { rules } from "../common/options.js";
import { quote } from "../common/text.js";
import type { StoreEntry } from "./store.js";

// What a cluster writes to its store. docs/cluster-format.md describes it, and it must keep opening.

const FORMAT = 1;
export const MAX_SHARDS = 16_384;
const MAX_KEY_BYTES = 512;

/** The rule for the names of clusters and of keyed endpoints, and for members' ids. */
export const nameRule = rules.rule(
  '1 to 64 ASCII letters, digits, "_", "." or "-"',
  (name) => typeof name === "string" && /^[\w.-]{1,64}$/.test(name),
);

export const keyRule = rules.rule(
  `well-formed text of 1 to ${MAX_KEY_BYTES} bytes`,
  (key) =>
    typeof key === "string" &&
    key !== "" &&
    // No UTF-16 unit takes more than three bytes, so most keys need no count.
    (key.length <= MAX_KEY_BYTES / 3 || Buffer.byteLength(key) <= MAX_KEY_BYTES) &&
    key.isWellFormed(),
);

/** One process, for as long as it keeps one lease. */
export interface ClusterMember {
  readonly id: string;
  /** Where the member listens. A member that only makes calls needs no address. */
  readonly address: RpcAddress | undefined;
}

/** Where a member's env listens. */
export interface Whereabouts {
  readonly address: RpcAddress | undefined;
  /** The ids of the listening socket and of the env that has bound it. Absent if the socket has no id. */
  readonly binding: { readonly socket: string; readonly env: string } | undefined;
}

export function prefixOf(cluster: string): string {
  return `/flintwire/${cluster}/`;
}

/** The key of the cluster's config record, which holds its format and number of shards. */
export const CONFIG = "config";

/** The key prefixes of a cluster's records in the store. Each record names a member, and is deleted with its lease. */
export const folders = {
  members: "members/",
  group: (endpoint: string): string => `groups/${encodeURIComponent(endpoint)}/`,
  hosts: (keyed: string): string => `hosts/${keyed}/`,
  shards: (keyed: string): string => `shards/${keyed}/`,
};

/** The number of the shard whose record is at `key`, if that is in `folder`. */
export function shardAt(key: string, folder: string): number | undefined {
  const shard = key.startsWith(folder) ? Number(key.slice(folder.length)) : Number.NaN;
  return Number.isInteger(shard) && key === folder + shard ? shard : undefined;
}

/** Matches the folders that this release knows. Any other is a later release's, and is ignored. */
export const KNOWN_FOLDER = /^(members|(groups|hosts|shards)\/[^/]+)\/$/;

export function writeConfig(shards: number): string {
  return JSON.stringify({ format: FORMAT, shards });
}

/** Checks the cluster's config record, and returns its number of shards. */
export function readConfig(entry: StoreEntry): number {
  const { format, shards } = fieldsOf(entry);
  if (Number.isInteger(format) && (format as number) > FORMAT) {
    const text = `${quote(entry.key)} is in format ${format}, and this flintwire reads format ${FORMAT}`;
    throw new RpcError("UNDECODABLE", `The cluster was made by a newer release: ${text}. Upgrade flintwire`);
  }
  if (format !== FORMAT) throw damaged(entry, "it has no format number");
  if (rules.integer(1, MAX_SHARDS)(shards)) throw damaged(entry, "it has no valid number of shards");
  return shards as number;
}

export function writeMember({ id, address }: ClusterMember, more?: object): string {
  return JSON.stringify({ member: id, address: address && formatAddress(address), ...more });
}

export function readMember(entry: StoreEntry, needsAddress: boolean): ClusterMember {
  const { member, address: text } = fieldsOf(entry);
  if (nameRule(member)) throw damaged(entry, "it names no member");
  const address = typeof text === "string" ? parseAddress(text) : undefined;
  if (!address && (needsAddress || text !== undefined)) throw damaged(entry, "it has no valid address");
  return { id: member as string, address };
}

function fieldsOf(entry: StoreEntry): Record<string, unknown> {
  const fields = ifPossible(() => JSON.parse(entry.value));
  if (rules.object(fields)) throw damaged(entry, "it is not a JSON object");
  return fields;
}

function damaged({ key }: StoreEntry, problem: string): RpcError {
  return new RpcError("UNDECODABLE", `The value of ${quote(key)} in the store is damaged: ${problem}`);
}
