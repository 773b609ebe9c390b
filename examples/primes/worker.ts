import { implementEndpoint, RpcEnv } from "flintwire";
import type { Coordinator, Part, Worker } from "./protocol.js";

/** A sieve over one part. */
function countPrimes({ from, to }: Part): number {
  const isComposite = new Uint8Array(to - from);
  for (let factor = 2; factor * factor < to; factor++) {
    const first = Math.max(factor, Math.ceil(from / factor)) * factor;
    for (let n = first; n < to; n += factor) isComposite[n - from] = 1;
  }
  return isComposite.reduce((count, composite, i) => (composite || from + i < 2 ? count : count + 1), 0);
}

const [name = "", coordinatorUri = ""] = process.argv.slice(2);

// No port: the coordinator calls back over the connection that the worker opens.
const env = await RpcEnv.create();
const worker = env.setupEndpoint(
  "worker",
  implementEndpoint<Worker>({
    receiveAndReply: { countPrimes },
    onDisconnected: () => void env.shutdown(),
  }),
);
const coordinator = await env.setupEndpointRef<Coordinator>(coordinatorUri, { waitForPeer: true });
await coordinator.ask({ type: "register", name, worker });
