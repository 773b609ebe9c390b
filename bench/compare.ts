import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { Command } from "commander";
import { formatNumber } from "./harness/figures.js";
import { list, positive } from "./harness/flags.js";
import { MACHINE } from "./harness/processes.js";
import { buildIn, buildOf, RELEASED_COMMIT, WORKING_TREE } from "./harness/released.js";
import { Run } from "./harness/run.js";
import { estimateRatio, geometricMean } from "./harness/statistics.js";
import { printTable } from "./harness/tables.js";
import { HOT_PATHS, type HotPath } from "./suites/headline.js";

/** The chance that a whole run calls any difference real where there is none. */
const RISK = 0.05;
const TURNS = 4;

const names = HOT_PATHS.map(({ name }) => name);
const program = new Command("npm run bench:compare --")
  .description("Compares the working tree with a commit, and says which differences are beyond the noise.")
  .argument(
    "[commit]",
    "a commit, or the folder of a checkout that has been built",
    RELEASED_COMMIT.slice(0, 7),
  )
  .option("-w, --workloads <names>", "with commas between", list, names)
  .option("-r, --rounds <count>", "rounds, each in new processes", positive, 6)
  .option(
    "-s, --seconds <seconds>",
    "each side's warm-up in a round, and then its measurement",
    positive,
    0.4,
  )
  .parse();
const { workloads, rounds, seconds } = program.opts<{
  workloads: string[];
  rounds: number;
  seconds: number;
}>();
const [commit] = program.processedArgs as [string];

if (!Number.isInteger(rounds) || rounds < 2) program.error("Give a whole number of rounds, 2 or more.");
const chosen = workloads.map(
  (wanted) =>
    HOT_PATHS.find(({ name }) => name === wanted) ??
    program.error(`No workload "${wanted}". There are: ${names.join(", ")}.`),
);

function baseBuild(): string {
  try {
    return existsSync(join(commit, "package.json")) ? buildIn(resolve(commit)) : buildOf(commit);
  } catch (error) {
    return program.error((error as Error).message);
  }
}

const base = baseBuild();
const run = new Run({ rounds, seconds, jvmWarmup: 0, save: false });

/**
 * Each side's main figure. One process can stay a few percent quicker than its twin for life, so rounds are
 * independent only in new processes.
 */
async function playRound(
  { start, warmUps = 1 }: HotPath,
  treeFirst: boolean,
): Promise<Record<"tree" | "base", number>> {
  const builds = { tree: WORKING_TREE, base };
  const order = treeFirst ? (["tree", "base"] as const) : (["base", "tree"] as const);
  try {
    const rows = await run.compare(
      Object.fromEntries(order.map((side) => [side, () => start(run, builds[side])])),
      { rounds: TURNS, seconds: seconds / TURNS, warmUpSeconds: seconds * warmUps },
    );
    const figure = (side: string): number =>
      geometricMean(rows.find(({ name }) => name === side)?.rounds ?? []);
    return { tree: figure("tree"), base: figure("base") };
  } finally {
    await run.endWorkload();
  }
}

const percent = (ratio: number): string => `${ratio < 1 ? "" : "+"}${((ratio - 1) * 100).toFixed(1)}%`;

const lines = [["", "working tree", commit, "speed", "interval", ""]];
for (const path of chosen) {
  console.log(`${path.name}: ${path.title}`);
  const played: Record<"tree" | "base", number>[] = [];
  for (let round = 0; round < rounds; round++) played.push(await playRound(path, round % 2 === 0));
  const speedUps = played.map(({ tree, base }) => (path.unit === "ms" ? base / tree : tree / base));
  const { ratio, low, high } = estimateRatio(speedUps, RISK / chosen.length);
  const typical = (side: "tree" | "base"): string =>
    `${formatNumber(geometricMean(played.map((round) => round[side])))} ${path.unit}`;
  lines.push([
    path.name,
    typical("tree"),
    typical("base"),
    percent(ratio),
    `${percent(low)} to ${percent(high)}`,
    low > 1 ? "FASTER" : high < 1 ? "SLOWER" : "within the noise",
  ]);
}

console.log(`\n${MACHINE}; ${rounds} rounds, ${Math.round(process.uptime())} s`);
printTable(lines);
