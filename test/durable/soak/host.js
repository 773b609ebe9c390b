// One host process of the soak.
import { RpcEnv } from "flintwire";
import { joinCluster } from "flintwire/cluster";
import { account } from "./account.js";
import { CLUSTER, openStore, stallable, WITHOUT } from "./stores.js";

/** Shorter than some alarms' delays, so that those must wake their keys. */
const IDLE_MS = 2000;

const { name, port, database, leaseMs, without } = JSON.parse(process.argv[2]);
const log = (_fields, text) => process.env.VERBOSE && console.log(`${name}: ${text}`);
const env = await RpcEnv.create({ port, logger: { debug() {}, warn: log, error: log } });
const opened = openStore(database);
const { store, stall } = stallable(without ? WITHOUT[without](opened) : opened);

process.once("disconnect", () => process.exit(1));
process.on("message", ({ what, ms }) => stall(what, ms));
process.once("SIGTERM", () => env.shutdown().then(() => process.exit()));

try {
  const cluster = await joinCluster(env, { name: CLUSTER, store, leaseMs });
  const create = (_key, durable) => account(cluster, durable);
  await cluster.setupDurableEndpoint("account", create, { idleMs: IDLE_MS });
  await cluster.setupDurableEndpoint("till", create, { idleMs: IDLE_MS, pipelined: true });
  process.send({ isReady: true });
} catch (error) {
  process.send({ isReady: false, problem: error.stack });
}
