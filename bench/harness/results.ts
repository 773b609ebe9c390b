import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { drawChart } from "./chart.js";
import type { Row } from "./figures.js";
import { withFigures } from "./manual.js";
import { projectPath } from "./paths.js";
import { MACHINE } from "./processes.js";
import { type Results, SHOWN, trimmed } from "./shown.js";

const RESULTS = projectPath("bench/results.json");
const PAGES = ["docs/benchmarks.md", "README.md"].map(projectPath);
const CHART = projectPath("docs/benchmark.svg");

const readResults = (): Results => JSON.parse(readFileSync(RESULTS, "utf8"));

/** Replaces one workload as a whole, because only figures from the same run can be compared. */
export function saveRows(id: string, rows: readonly Row[]): void {
  const date = new Date().toISOString().slice(0, 10);
  const results = { ...readResults(), [id]: { date, machine: MACHINE, rows: trimmed(id, rows) } };
  const kept = Object.fromEntries(Object.keys(SHOWN).map((each) => [each, results[each]]));
  const rounded = (_key: string, value: unknown): unknown =>
    typeof value === "number" ? Number(value.toPrecision(4)) : value;
  writeFileSync(RESULTS, `${JSON.stringify(kept, rounded, 2)}\n`);
  // The file is checked in, so it must pass the lint.
  execFileSync(projectPath("node_modules/.bin/biome"), ["format", "--write", RESULTS], {
    cwd: projectPath(""),
    stdio: "pipe",
  });
}

/** Writes the figures of the manual and the README, and the chart, from the saved results. */
export function redraw(): void {
  const results = readResults();
  for (const page of PAGES) writeFileSync(page, withFigures(readFileSync(page, "utf8"), results));
  writeFileSync(CHART, drawChart(results));
}
