import { folders, keyRule } from "../../cluster/format.js";
import { shardOf } from "../../cluster/placement.js";
import { formatAddress } from "../../common/address.js";
import { checkOption } from "../../common/options.js";
import { CommandError, EXIT } from "../exit.js";
import type { StoreFlags } from "../open-store.js";
import { fields, print, printJson, tableOf } from "../output.js";
import { hosted, keyedNames, type Listing, namesUnder, withCluster } from "./with-cluster.js";

interface ShardRow {
  readonly endpoint: string;
  readonly shard: number;
  readonly member: string | null;
  readonly address: string | null;
  /** As text, because it may not fit a JSON number. */
  readonly epoch: string | null;
}

export async function members(cluster: string, flags: StoreFlags, signal: AbortSignal): Promise<void> {
  const { view } = await list(cluster, flags, signal);
  const recordsOf = (id: string, folder: string): number =>
    view.membersIn(folder).filter((member) => member.id === id).length;
  const rows = view.membersIn(folders.members).map(({ id, address }) => ({
    id,
    address: address ? formatAddress(address) : null,
    announces: namesUnder(view, "groups").filter((name) => view.get(folders.group(name) + id)),
    shards: Object.fromEntries(
      namesUnder(view, "hosts")
        .filter((name) => view.get(folders.hosts(name) + id))
        .map((name) => [name, recordsOf(id, folders.shards(name))]),
    ),
  }));
  if (flags.json) return printJson(rows);
  print(
    tableOf(rows, {
      MEMBER: (row) => row.id,
      ADDRESS: (row) => row.address ?? undefined,
      ANNOUNCES: (row) => row.announces.join(", ") || undefined,
      SHARDS: (row) =>
        Object.entries(row.shards)
          .map(([name, count]) => `${name}: ${count}`)
          .join(", ") || undefined,
    }),
  );
}

export async function shards(
  cluster: string,
  endpoint: string | undefined,
  flags: StoreFlags,
  signal: AbortSignal,
): Promise<void> {
  const listing = await list(cluster, flags, signal);
  const names = endpoint === undefined ? keyedNames(listing) : [hosted(listing, endpoint)];
  const rows = names.flatMap((name) =>
    Array.from({ length: listing.shards }, (_, shard) => rowOf(listing, name, shard)),
  );
  if (flags.json) return printJson(rows);
  print(
    tableOf(rows, {
      ENDPOINT: (row) => row.endpoint,
      SHARD: (row) => row.shard,
      MEMBER: (row) => row.member ?? undefined,
      ADDRESS: (row) => row.address ?? undefined,
      EPOCH: (row) => row.epoch ?? undefined,
    }),
  );
}

export async function owner(
  cluster: string,
  endpoint: string,
  key: string,
  flags: StoreFlags,
  signal: AbortSignal,
): Promise<void> {
  checkOption("key", key, keyRule);
  const listing = await list(cluster, flags, signal);
  const row = rowOf(listing, hosted(listing, endpoint), shardOf(key, listing.shards));
  if (row.member === null) {
    throw new CommandError(EXIT.notFound, `The key is in shard ${row.shard}, which has no owner now`);
  }
  if (flags.json) printJson({ key, ...row });
  else
    print(
      fields({
        Key: key,
        Shard: row.shard,
        Member: row.member,
        Address: `${row.address}`,
        Epoch: `${row.epoch}`,
      }),
    );
}

function list(cluster: string, flags: StoreFlags, signal: AbortSignal): Promise<Listing> {
  return withCluster(cluster, flags, signal, (listing) => listing);
}

function rowOf({ view }: Listing, endpoint: string, shard: number): ShardRow {
  const { member, revision } = view.get(folders.shards(endpoint) + shard) ?? {};
  if (!member?.address) return { endpoint, shard, member: null, address: null, epoch: null };
  return {
    endpoint,
    shard,
    member: member.id,
    address: formatAddress(member.address),
    epoch: String(revision),
  };
}
