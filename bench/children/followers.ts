import { createHistogram } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { defineEndpoint, follow, type LogEntry, RpcEnv } from "flintwire";
import { type Durable, joinCluster, type KeyedRef } from "flintwire/cluster";
import { sqliteStore } from "flintwire/sqlite";
import Database from "libsql";
import type { Figures } from "../harness/figures.js";

export { settledMemory } from "./echo.js";

interface Bid {
  readonly bidder: string;
  readonly cents: number;
  /** When it was due to be asked for, so that the delay covers the ask and its commit too. */
  readonly dueAt: number;
}

function lot(_key: string, { storage }: Durable) {
  const bids = storage.log<Bid>("bids");
  return defineEndpoint({
    receiveAndReply: {
      bid: ({ bid }: { bid: Bid }) => bids.append(bid),
      position: () => bids.position,
      watch: ({ after }: { after?: number }) => bids.follow(after),
    },
  });
}

/** The processes of one machine agree on it. */
const nowMs = (): number => Number(process.hrtime.bigint()) / 1e6;

let key: ReturnType<KeyedRef<ReturnType<typeof lot>>["forKey"]>;
let followers: AsyncIterableIterator<LogEntry<Bid>>[] = [];
/** The entry that every follower had last. */
let position = 0;

export async function join(file: string, isHost: boolean): Promise<void> {
  const env = await RpcEnv.create({ port: 0 });
  const store = sqliteStore(new Database(file));
  // A full collection, as a measure of memory makes, must not cost the lease.
  const cluster = await joinCluster(env, { name: "bench", store, leaseMs: 60_000, shards: 1 });
  if (isHost) await cluster.setupDurableEndpoint("lot", lot);
  key = cluster.keyedRef<ReturnType<typeof lot>>("lot").forKey("one");
  position = await key.ask({ type: "position" });
}

/** Keeps its pace however long an append takes. */
export async function append(count: number, perSecond: number): Promise<void> {
  const startAt = nowMs();
  const appends: Promise<number>[] = [];
  for (let n = 1; n <= count; n++) {
    const dueAt = startAt + (n * 1000) / perSecond;
    await sleep(Math.max(0, dueAt - nowMs()));
    appends.push(key.ask({ type: "bid", bid: { bidder: "bidder-1234", cents: 100 * n, dueAt } }));
  }
  await Promise.all(appends);
}

export function addFollowers(count: number): void {
  followers = Array.from({ length: count }, () => follow(key, { type: "watch" }, { after: position }));
}

let reading: Promise<Figures>;

/** Has each follower read `count` more entries, and then stop reading. */
export function startReading(count: number): void {
  const delaysUs = createHistogram();
  const from = position;
  position += count;
  async function read(follower: (typeof followers)[number]): Promise<void> {
    for (let expected = from + 1; expected <= position; expected++) {
      const { value: entry } = await follower.next();
      if (entry.position !== expected)
        throw new Error(`Entry ${entry.position} came in place of ${expected}`);
      delaysUs.record(Math.max(1, Math.round((nowMs() - entry.value.dueAt) * 1000)));
    }
  }
  reading = Promise.all(followers.map(read)).then(() => ({
    p99Ms: delaysUs.percentile(99) / 1000,
    p50Ms: delaysUs.percentile(50) / 1000,
    slowestMs: delaysUs.max / 1000,
  }));
}

export function finishReading(): Promise<Figures> {
  return reading;
}

/** Resolves when the host has sent all that it has credit for. */
export async function settle(): Promise<void> {
  for (let trips = 0; trips < 50; trips++) await key.ask({ type: "position" });
}
