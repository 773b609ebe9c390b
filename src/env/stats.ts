import { formatAddress } from "../common/address.js";
import { SparkConnection } from "../dialects/spark/connection.js";
import type { EndpointData } from "../dispatch/dispatcher.js";
import type { GroupStats } from "../groups/group-ref.js";
import type { ScalaLine } from "../java/index.js";
import type { Outboxes } from "../peers/outboxes.js";
import type { Peers } from "../peers/peers.js";
import type { RemotePeer } from "../peers/remote-peer.js";

export const STATS_ENDPOINT = "flintwire-stats";

export interface EndpointStats {
  readonly name: string;
  /** Messages waiting now, and their encoded size. */
  readonly queued: number;
  readonly queuedBytes: number;
  /** Asynchronous handlers in progress now, detached ones included. */
  readonly running: number;
  /** Totals since the endpoint was set up. */
  readonly handled: number;
  readonly failed: number;
  readonly waitMs: number;
  readonly runMs: number;
}

export interface PeerStats {
  readonly id: string;
  readonly address: string | undefined;
  /** Undefined while it is being dialled. */
  readonly dialect: "native" | "spark" | undefined;
  readonly scala: ScalaLine | undefined;
  /** It has said that it is shutting down, and refuses new messages. */
  readonly draining: boolean;
  /** Totals for the connections that are open now. */
  readonly bytesRead: number;
  readonly bytesWritten: number;
  /** Our asks that were written and await a reply. */
  readonly pendingAsks: number;
  /** Our messages that are not written yet. */
  readonly queued: number;
}

/** The totals of one name of durable endpoints, since this env began to host it. */
export interface DurableStats {
  /** The transactions that the database has answered. */
  readonly commits: number;
  /** The keys in them. Divide by `commits` for the mean size of a batch. */
  readonly committedKeys: number;
  /** Their time together. Divide by `commits` for the mean. */
  readonly commitMs: number;
  /** The transactions that ended in an error, or in which a key was refused. */
  readonly failedCommits: number;
  /** The tries of alarms that have begun. */
  readonly alarms: number;
  /** The tries that failed, or could not wake their key. */
  readonly failedAlarms: number;
  /** How late those that began were, together. Divide by `alarms` for the mean. */
  readonly alarmLateMs: number;
}

/** One name of keyed endpoints, which this env hosts or calls. */
export interface KeyedStats {
  readonly name: string;
  /** The keys that have an endpoint in this env now. */
  readonly keys: number;
  /** The shards that this env owns now. */
  readonly shards: number;
  /** This env's calls that wait for their key to have an owner. */
  readonly waiting: number;
  /** Present if this env hosts the name as a durable endpoint. */
  readonly durable?: DurableStats;
}

/** This env's part in one cluster. */
export interface ClusterStats {
  readonly name: string;
  /** How many members the store last listed. */
  readonly members: number;
  /** The time since the lease was last renewed. It goes on rising while the env has no lease. */
  readonly sinceRenewalMs: number;
  /** The total since the env joined. */
  readonly lostLeases: number;
  readonly keyed: readonly KeyedStats[];
}

export interface EnvStats {
  readonly uptimeMs: number;
  readonly deadLetters: number;
  readonly endpoints: readonly EndpointStats[];
  /** Those that are connected, or have messages waiting for them. */
  readonly peers: readonly PeerStats[];
  /** Those that have not been closed. */
  readonly groups: readonly GroupStats[];
  /** The clusters that this env has joined and not left. */
  readonly clusters: readonly ClusterStats[];
}

/** @internal */
export function endpointStats({ name, inbox }: Pick<EndpointData, "name" | "inbox">): EndpointStats {
  const { messages, bytes } = inbox.backlog;
  const { unfinished: running, handled, failed, waitMs, runMs } = inbox;
  return { name, queued: messages, queuedBytes: bytes, running, handled, failed, waitMs, runMs };
}

/** @internal */
export function peerStats(peers: Peers, outboxes: Outboxes): PeerStats[] {
  const queued = new Map<RemotePeer, number>();
  for (const { peer } of peers.connections) queued.set(peer as RemotePeer, 0);
  for (const outbox of outboxes.busy) queued.set(outbox.peer, (queued.get(outbox.peer) ?? 0) + outbox.queued);
  return [...queued].map(([peer, count]) => {
    const connections = [...peer.state.connections];
    const [first] = connections;
    return {
      id: peer.id,
      address: peer.address && formatAddress(peer.address),
      dialect: first?.dialect,
      scala: first instanceof SparkConnection ? first.scala : undefined,
      draining: connections.some((each) => each.isPeerDraining),
      bytesRead: connections.reduce((sum, each) => sum + each.client.bytesRead, 0),
      bytesWritten: connections.reduce((sum, each) => sum + each.client.bytesWritten, 0),
      pendingAsks: connections.reduce((sum, each) => sum + each.pendingAsks, 0),
      queued: count,
    };
  });
}
