// Hosts "it" under a lease of an hour, and tells its parent when it does.
import { RpcEnv } from "flintwire";
import { etcdStore, joinCluster } from "flintwire/cluster";

const [name, endpoint, port] = process.argv.slice(2);
const env = await RpcEnv.create({ port: Number(port) });
const store = etcdStore({ endpoints: [endpoint] });
const cluster = await joinCluster(env, { name, store, shards: 8, leaseMs: 3_600_000 });
await cluster.setupKeyedEndpoint("it", () => ({ receiveAndReply: () => process.pid }));
process.send("ready");
