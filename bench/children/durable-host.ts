import { defineEndpoint, RpcEnv } from "flintwire";
import { type Cluster, type Durable, joinCluster } from "flintwire/cluster";
import { postgresStore } from "flintwire/postgres";

function counter(_key: string, { storage }: Durable) {
  const count = storage.value<number>("count");
  const late = storage.value<number>("late");
  const entries = storage.map<number>("entries");
  function increment(): number {
    const next = (count.get() ?? 0) + 1;
    count.set(next);
    return next;
  }
  return defineEndpoint({
    receiveAndReply: {
      increment,
      read: () => count.get() ?? 0,
      pid: () => process.pid,
      fill({ from, to }: { from: number; to: number }) {
        for (let i = from; i < to; i++) entries.set(`entry-${i}`, 0);
      },
      /** Changes one of the map's entries. A prime stride spreads the writes over all of them. */
      put({ size }: { size: number }) {
        const next = increment();
        entries.set(`entry-${(next * 7919) % size}`, next);
        return next;
      },
      plan: ({ at }: { at: number }) => storage.setAlarm("ring", at, { type: "ring", at }),
      lateness: () => late.get(),
    },
    receive: { ring: ({ at }: { at: number }) => late.set(Date.now() - at) },
  });
}

/** The same reply as a counter's, from a keyed endpoint that is not durable. */
function inMemory() {
  return defineEndpoint({ receiveAndReply: { read: () => 1 } });
}

export type Counter = ReturnType<typeof counter>;

export interface HostOptions {
  readonly pipelined?: boolean;
  readonly idleMs?: number;
  /** Hosts a plain keyed endpoint, whose `read` always gives 1. */
  readonly isPlain?: boolean;
}

let env: RpcEnv | undefined;

export async function join(connectionString: string, port?: number): Promise<Cluster> {
  env = await RpcEnv.create({ port });
  return joinCluster(env, { name: "bench", store: postgresStore({ connectionString }) });
}

export async function serve(
  url: string,
  name: string,
  { isPlain, ...options }: HostOptions = {},
): Promise<void> {
  const cluster = await join(url, 0);
  if (isPlain) await cluster.setupKeyedEndpoint(name, inMemory);
  else await cluster.setupDurableEndpoint(name, counter, options);
}

export async function shutdown(): Promise<void> {
  await env?.shutdown();
}

export { settledMemory } from "./echo.js";
