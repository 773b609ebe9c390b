import { spawn } from "node:child_process";
import { once } from "node:events";
import type * as Echo from "../children/echo.js";
import { HOST } from "../contestants/contestant.js";
import { type Figures, figureOf } from "../harness/figures.js";
import { childPath } from "../harness/paths.js";
import { atMost, type Workload } from "../harness/run.js";

/** A start is short and varies much, so it gets more runs than other workloads. */
const STARTS_PER_ROUND = 5;

/** From spawning a Node process until it prints. */
async function timeToOutput(script: string, ...args: string[]): Promise<Figures> {
  const start = performance.now();
  const child = spawn(process.execPath, [childPath(script), ...args], {
    stdio: ["ignore", "pipe", "inherit"],
    timeout: 30_000,
  });
  let wallMs: number | undefined;
  child.stdout.once("data", (output) => {
    if (String(output) === "ready") wallMs = performance.now() - start;
  });
  const [code] = await once(child, "close");
  if (code !== 0 || wallMs === undefined) throw new Error(`${script} did not get ready and exit`);
  return { wallMs };
}

export const startup: Workload[] = [
  {
    name: "first-reply",
    title: "a new process imports, connects and gets its first reply",
    async measure(run) {
      const port = await run.child<typeof Echo>("echo", "startup server").call("serve", "flintwire", {});
      return run.compare(
        {
          flintwire: async () => () => timeToOutput("first-reply", `spark://echo-0@${HOST}:${port}`),
          bare: async () => () => timeToOutput("bare-start"),
        },
        { rounds: run.settings.rounds * STARTS_PER_ROUND },
      );
    },
    targets: (rows) => [
      atMost(40, "beyond a bare Node start", figureOf(rows, "flintwire") - figureOf(rows, "bare"), " ms"),
    ],
  },
];
