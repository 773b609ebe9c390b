import { RpcEnv } from "flintwire";

const env = await RpcEnv.create();
const ref = await env.setupEndpointRef(process.argv[2] as string);
process.stdout.write(String(await ref.ask("ready")));
await env.shutdown();
