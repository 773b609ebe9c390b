import type * as Threads from "../children/threads.js";
import type { Setup } from "../contestants/contestant.js";
import { nodeEcho } from "../harness/echo.js";
import { figureOf, ratioOf } from "../harness/figures.js";
import { atLeast, atMost, type Measure, type Workload } from "../harness/run.js";

const BURN_MS = 5;
/** At a few hundred calls a second, V8 takes this long to optimise the way to a thread. */
const WARM_UP_SECONDS = 10;

/** The work that takes BURN_MS on this machine, and its result. */
async function calibrate(): Promise<{ steps: number; expected: number }> {
  const { burn } = await import("../children/burner.js");
  const trialSteps = 2_000_000;
  const trials = Array.from({ length: 20 }, () => {
    const start = performance.now();
    burn(trialSteps);
    return performance.now() - start;
  });
  const steps = Math.round((trialSteps * BURN_MS) / Math.min(...trials));
  return { steps, expected: burn(steps) };
}

export const threads: Workload[] = [
  {
    name: "burn",
    title: "a handler that burns 5 ms of CPU; the latency is of pings to another endpoint",
    async measure(run) {
      const { steps, expected } = await calibrate();
      const start = async (count: number): Promise<Measure> => {
        const port = await run.child<typeof Threads>("threads", `burn ${count} server`).call("serve", count);
        const client = run.child<typeof Threads>("threads", `burn ${count} client`);
        await client.call("connect", port);
        return (seconds) => client.call("drive", steps, expected, seconds);
      };
      return run.compare(
        { "1-thread": () => start(1), "2-threads": () => start(2) },
        { warmUpSeconds: WARM_UP_SECONDS },
      );
    },
    targets: (rows) => [
      atLeast(1.7, "two threads / one", ratioOf(rows, "2-threads", "1-thread")),
      atMost(10, "p99 of a ping beside two threads", figureOf(rows, "2-threads", "p99Us") / 1000, " ms"),
    ],
  },
  {
    name: "hooks",
    title: "64-byte string, 256 in flight, by hooks installed on both sides",
    measure(run) {
      const start = (setup: Setup): Promise<Measure> =>
        nodeEcho(run, "flintwire", { kind: "string", inFlight: 256 }, setup);
      return run.compare(
        {
          none: () => start({}),
          idle: () => start({ hooks: "idle" }),
          interceptor: () => start({ hooks: "interceptor" }),
        },
        run.finePace,
      );
    },
    targets: (rows) => [
      atMost(1.03, "CPU per call, idle hooks / none", ratioOf(rows, "idle", "none", "cpuUs")),
    ],
  },
];
