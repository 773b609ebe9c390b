import type * as Flintwire from "flintwire";
import type * as Cluster from "flintwire/cluster";
import { type Connection, HOST, type Setup } from "./contestant.js";

// flintwire's keyed endpoints. The client copies the server's records into a store of its own, which serves as
// well as a shared one while no shard moves.

const OPTIONS = { name: "bench", leaseMs: 3_600_000 };

async function load({
  build = import.meta.resolve("flintwire"),
}: Setup): Promise<typeof Flintwire & typeof Cluster> {
  return { ...(await import(build)), ...(await import(new URL("cluster.js", build).href)) };
}

export async function serve(setup: Setup): Promise<number> {
  const { defineEndpoint, joinCluster, memoryStore, RpcEnv } = await load(setup);
  const env = await RpcEnv.create({ port: 0 });
  const store = memoryStore();
  const cluster = await joinCluster(env, { ...OPTIONS, store });
  await cluster.setupKeyedEndpoint("echo", () =>
    defineEndpoint({ receiveAndReply: (message: unknown) => message }),
  );
  env.setupEndpoint("records", {
    async receiveAndReply() {
      const entries = [];
      for await (const batch of store.watch("/", new AbortController().signal)) {
        entries.push(...batch);
        if (entries.filter(({ key }) => key.includes("/shards/")).length === 256) return entries;
      }
    },
  });
  return env.address.port;
}

export async function connect(port: number, setup: Setup): Promise<Connection> {
  const { joinCluster, memoryStore, RpcEnv } = await load(setup);
  const env = await RpcEnv.create();
  const store = memoryStore();
  const records = (await env
    .endpointRef(`spark://records@${HOST}:${port}`)
    .ask(null)) as Cluster.StoreEntry[];
  for (const { key, value } of records) await store.create(key, value);
  const keyed = (await joinCluster(env, { ...OPTIONS, store })).keyedRef("echo");
  const keys = Array.from({ length: setup.endpoints ?? 1 }, (_, i) => `user-${i}`);
  let next = 0;
  // `forKey` is part of each call, as it is in a program.
  const echo = <T>(message: T): Promise<T> => {
    if (next === keys.length) next = 0;
    return keyed.forKey(keys[next++] as string).ask(message) as Promise<T>;
  };
  const noSends = (): never => {
    throw new Error("Only asks are measured");
  };
  return { echo: { string: echo, object: echo, binary: echo }, send: noSends, received: noSends };
}
