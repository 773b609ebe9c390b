// Counts primes on two worker processes, and kills one of them in the middle of the job.
import { type ChildProcess, fork } from "node:child_process";
import { RpcEnv } from "flintwire";
import { coordinator } from "./coordinator.js";

const LIMIT = 20_000_000;
const PART_SIZE = 2_000_000;
const NAMES = ["worker-1", "worker-2"];

const parts = Array.from({ length: LIMIT / PART_SIZE }, (_, i) => ({
  from: i * PART_SIZE,
  to: (i + 1) * PART_SIZE,
}));
const processes = new Map<string, ChildProcess>();
const hasWorked = new Set<string>();

const env = await RpcEnv.create({ port: 0 });
const { uri } = env.setupEndpoint(
  "coordinator",
  coordinator({
    parts,
    workers: NAMES.length,
    onAssigned(name) {
      const victim = processes.get(name);
      // The first worker to come back for a second part is killed while it holds that part.
      if (hasWorked.has(name) && ![...processes.values()].some((child) => child.killed)) {
        console.log(`killing ${name}`);
        victim?.kill("SIGKILL");
      }
      hasWorked.add(name);
    },
    onDone(primes) {
      console.log(`There are ${primes} primes below ${LIMIT}`);
      void env.shutdown();
    },
  }),
);

console.log(`coordinator at ${uri}`);
for (const name of NAMES) processes.set(name, fork(new URL("./worker.js", import.meta.url), [name, uri]));
