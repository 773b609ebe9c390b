import { setTimeout } from "node:timers/promises";
import { getHeapStatistics } from "node:v8";
import { defineEndpoint, RpcEnv } from "flintwire";
import { type ClusterStore, joinCluster, memoryStore } from "flintwire/cluster";
import type { Figures } from "../harness/figures.js";
import { settledMemory } from "./echo.js";

export type Cause = "shutdown" | "idleness" | "lost lease";

const MiB = 2 ** 20;
const LEASE_MS = 3_600_000;
const IN_FLIGHT = 256;
/** A host looks for idle keys four times in `idleMs`. All are made within a quarter of it, so one look finds all. */
const IDLE_MS_PER_KEY = 0.4;
const SLOW_HANDLER_MS = 1000;

/** Follows the event loop and the heap. The function that it returns ends that, and gives the worst of each. */
function watchProcess(): () => { stallMs: number; heapBytes: number } {
  const worst = { stallMs: 0, heapBytes: 0 };
  let lookedAt = performance.now();
  const look = (): void => {
    const now = performance.now();
    worst.stallMs = Math.max(worst.stallMs, now - lookedAt);
    worst.heapBytes = Math.max(worst.heapBytes, getHeapStatistics().used_heap_size);
    lookedAt = now;
  };
  const timer = setInterval(look, 2);
  return () => {
    look();
    clearInterval(timer);
    return worst;
  };
}

/** Makes `count` keys in this process, and times their stops from the cause to the last onStop. */
export async function stopKeys(cause: Cause, count: number): Promise<Figures> {
  const memory = memoryStore();
  let leaseId = "";
  const store: ClusterStore = {
    grantLease: async (ttlMs) => (leaseId = await memory.grantLease(ttlMs)),
    renewLease: (...parameters) => memory.renewLease(...parameters),
    revokeLease: (...parameters) => memory.revokeLease(...parameters),
    create: (...parameters) => memory.create(...parameters),
    delete: (...parameters) => memory.delete(...parameters),
    watch: (...parameters) => memory.watch(...parameters),
  };
  const stopped = new Set<string>();
  let startedAt: number | undefined;
  let allStopped: () => void;
  const done = new Promise<void>((resolve) => (allStopped = resolve));
  const create = (key: string) =>
    defineEndpoint({
      receiveAndReply: { who: () => key },
      async onStop() {
        startedAt ??= performance.now();
        if (stopped.add(key).size === count) allStopped();
      },
    });

  const env = await RpcEnv.create({ port: 0, emitWarnings: false });
  const cluster = await joinCluster(env, { name: "bench", store, leaseMs: LEASE_MS });
  const idleMs = cause === "idleness" ? count * IDLE_MS_PER_KEY : LEASE_MS;
  const keyed = await cluster.setupKeyedEndpoint("it", create, { idleMs });
  let next = 0;
  async function lane(): Promise<void> {
    while (next < count) await keyed.forKey(`user-${next++}`).ask({ type: "who" });
  }
  await Promise.all(Array.from({ length: IN_FLIGHT }, lane));
  const { heapUsed } = await settledMemory();
  if (stopped.size > 0) throw new Error("Keys became idle while others were still being made");

  const endWatch = watchProcess();
  if (cause !== "idleness") startedAt = performance.now();
  if (cause === "lost lease") await store.revokeLease(leaseId);
  if (cause !== "shutdown") await done;
  else await env.shutdown();
  const wallMs = performance.now() - (startedAt as number);
  const { stallMs, heapBytes } = endWatch();
  return { wallMs, stallMs, heapRatio: heapBytes / heapUsed, lost: count - stopped.size };
}

/** A sender that obeys `drained()` floods slow keys over a socket, and asks a quiet key of the same name. */
export async function flood(keys: number, seconds: number): Promise<Figures> {
  const options = { name: "bench", store: memoryStore(), leaseMs: LEASE_MS };
  const slow = () =>
    defineEndpoint({
      receive: (_bytes: Buffer) => setTimeout(SLOW_HANDLER_MS),
      receiveAndReply: { ping: () => "pong" },
    });
  const host = await RpcEnv.create({ port: 0 });
  await (await joinCluster(host, options)).setupKeyedEndpoint("it", slow);
  const caller = await RpcEnv.create();
  const keyed = (await joinCluster(caller, options)).keyedRef<ReturnType<typeof slow>>("it");
  const refs = Array.from({ length: keys }, (_, n) => keyed.forKey(`slow-${n}`));
  await keyed.forKey("quiet").ask({ type: "ping" });

  const message = Buffer.alloc(2048);
  const endAt = performance.now() + seconds * 1000;
  async function send(): Promise<void> {
    for (; performance.now() < endAt; await setTimeout(1)) {
      for (const ref of refs) if (!ref.send(message)) await ref.drained();
    }
  }
  const figures = { inboxMiB: 0, earlyInboxMiB: 0, slowestMs: 0, peakMiB: 0, lost: 0 };
  async function askQuietKey(): Promise<void> {
    for (let askedAt = performance.now(); askedAt < endAt; askedAt = performance.now()) {
      await keyed.forKey("quiet").ask({ type: "ping" });
      figures.slowestMs = Math.max(figures.slowestMs, performance.now() - askedAt);
      const queuedMiB = (host.stats().endpoints[0]?.queuedBytes ?? 0) / MiB;
      const half = endAt - askedAt > seconds * 500 ? "earlyInboxMiB" : "inboxMiB";
      figures[half] = Math.max(figures[half], queuedMiB);
      await setTimeout(100);
    }
  }
  await Promise.all([send(), askQuietKey()]);
  return { ...figures, peakMiB: process.resourceUsage().maxRSS / 1024, lost: caller.stats().deadLetters };
}
