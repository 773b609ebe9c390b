import type * as OneThread from "../children/one-thread.js";
import type * as Threads from "../children/threads.js";
import type { Setup } from "../contestants/contestant.js";
import type { Child } from "../harness/child.js";
import { nodeEcho } from "../harness/echo.js";
import { type Figures, fastestPeer, figureOf, pairedRatioOf, ratioOf } from "../harness/figures.js";
import { atLeast, atMost, type Entrants, type Measure, type Workload } from "../harness/run.js";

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

/** Which way of waking its thread suits piscina depends on the load and the machine, so each gets a row. */
const PISCINA_ATOMICS = ["sync", "async", "disabled"] as const;

function besidePiscina(
  goal: number,
  inFlight: number,
  drive: (child: Child<typeof OneThread>, seconds: number) => Promise<Figures>,
): Pick<Workload, "measure" | "targets"> {
  return {
    measure(run) {
      const enter = async (
        label: string,
        start: (child: Child<typeof OneThread>) => Promise<void>,
      ): Promise<Measure> => {
        const child = run.child<typeof OneThread>("one-thread", `${label} ${inFlight}`);
        await start(child);
        return (seconds) => drive(child, seconds);
      };
      const entrants: Entrants = {
        flintwire: () => enter("flintwire", (child) => child.call("startFlintwire")),
      };
      for (const atomics of PISCINA_ATOMICS) {
        const name = `piscina-${atomics}`;
        entrants[name] = () => enter(name, (child) => child.call("startPiscina", atomics, inFlight));
      }
      return run.compare(entrants, run.finePace);
    },
    targets(rows) {
      const best = fastestPeer(rows);
      return [
        atLeast(goal, `flintwire / piscina at its best (${best})`, pairedRatioOf(rows, "flintwire", best)),
      ];
    },
  };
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
    name: "echo-1",
    title: "7-field object to one thread and back, one in flight",
    ...besidePiscina(1, 1, (child, seconds) => child.call("driveEchoes", 1, seconds)),
  },
  {
    name: "echo-256",
    title: "7-field object to one thread and back, 256 in flight",
    ...besidePiscina(3, 256, (child, seconds) => child.call("driveEchoes", 256, seconds)),
  },
  // A moved buffer goes by postMessage, as in piscina, and its ask as a frame in shared memory. It pays for both.
  {
    name: "transfer",
    title: "8 MiB moved to one thread and back, one in flight",
    ...besidePiscina(1, 1, (child, seconds) => child.call("driveTransfers", seconds)),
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
