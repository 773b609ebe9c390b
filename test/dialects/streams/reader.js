// Prints a stream, and never shuts its env down.
import { RpcEnv } from "flintwire";

const env = await RpcEnv.create();
const ref = await env.setupEndpointRef(process.argv[2]);
for await (const item of await ref.ask({ type: "get" })) console.log(item);
