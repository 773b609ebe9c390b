import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { availableParallelism, cpus } from "node:os";
import { drawChart } from "./chart.js";
import type { Row } from "./figures.js";
import { projectPath } from "./paths.js";
import type { Target } from "./run.js";

const RESULTS = projectPath("bench/results.json");
const CHART = projectPath("docs/benchmark.svg");

export interface Outcome {
  readonly title: string;
  readonly rows: readonly Row[];
  readonly targets: readonly Target[];
}

export interface SavedOutcome extends Outcome {
  readonly date: string;
  readonly machine: string;
}

/** By "suite/workload". */
export type Results = Record<string, SavedOutcome>;

/** Replaces one workload as a whole, because only figures from the same run can be compared. */
export async function saveOutcome(id: string, outcome: Outcome): Promise<void> {
  const results: Results = existsSync(RESULTS) ? JSON.parse(await readFile(RESULTS, "utf8")) : {};
  results[id] = {
    date: new Date().toISOString().slice(0, 10),
    machine: `${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.versions.node}`,
    ...outcome,
  };
  const rounded = (_key: string, value: unknown): unknown =>
    typeof value === "number" ? Number(value.toPrecision(4)) : value;
  await writeFile(RESULTS, `${JSON.stringify(results, rounded, 2)}\n`);
  // The file is checked in, so it must pass the lint.
  execFileSync(projectPath("node_modules/.bin/biome"), ["format", "--write", RESULTS], {
    cwd: projectPath(""),
    stdio: "pipe",
  });
  const chart = drawChart(results);
  if (chart) await writeFile(CHART, chart);
}
