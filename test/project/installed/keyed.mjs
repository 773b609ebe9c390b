import { RpcEnv } from "flintwire";
import { joinCluster, memoryStore } from "flintwire/cluster";

const env = await RpcEnv.create({ port: 0 });
const cluster = await joinCluster(env, { name: "shop", store: memoryStore() });
const carts = await cluster.setupKeyedEndpoint("cart", (key) => ({ receiveAndReply: () => key }));
console.log(await carts.forKey("user-42").ask(null));
await env.shutdown();
