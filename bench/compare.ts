import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { Command } from "commander";
import { figureOf, formatNumber, pairedRatioOf, type Row } from "./harness/figures.js";
import { list, positive } from "./harness/flags.js";
import { MACHINE } from "./harness/processes.js";
import { buildIn, buildOf, releases, WORKING_TREE } from "./harness/released.js";
import { inTurns, Run, type Started } from "./harness/run.js";
import { estimateRatio, geometricMean } from "./harness/statistics.js";
import { printTable } from "./harness/tables.js";
import { canRun, HOT_PATHS, type HotPath } from "./suites/headline.js";

/** The chance that a whole run calls any difference in one measure real where there is none. */
const RISK = 0.05;
const LONG_TURNS = 4;
const SHORT_TURN_SECONDS = 0.01;

const names = HOT_PATHS.map(({ name }) => name);
const program = new Command("npm run bench:compare --")
  .description(
    "Compares the working tree with commits, in speed and in CPU time, and says what is beyond the noise.",
  )
  .argument("[commit...]", "commits, or folders of checkouts that have been built (default: the releases)")
  .option("-w, --workloads <names>", "with commas between", list, names)
  .option("-r, --rounds <count>", "rounds, each in new processes", positive, 6)
  .option(
    "-s, --seconds <seconds>",
    "each side's warm-up in a round, and then each of its two measurements",
    positive,
    0.4,
  )
  .parse();
const { workloads, rounds, seconds } = program.opts<{
  workloads: string[];
  rounds: number;
  seconds: number;
}>();
const commits = program.args.length > 0 ? program.args : releases();

if (commits.length === 0) program.error("Name a commit to compare with.");
if (!Number.isInteger(rounds) || rounds < 2) program.error("Give a whole number of rounds, 2 or more.");
const chosen = workloads.map(
  (wanted) =>
    HOT_PATHS.find(({ name }) => name === wanted) ??
    program.error(`No workload "${wanted}". There are: ${names.join(", ")}.`),
);

function baseBuild(commit: string): string {
  try {
    return existsSync(join(commit, "package.json")) ? buildIn(resolve(commit)) : buildOf(commit);
  } catch (error) {
    return program.error((error as Error).message);
  }
}

const TREE = "working tree";
const bases = commits.map((commit) => ({ name: commit, build: baseBuild(commit) }));
const basesOf = (path: HotPath): typeof bases => bases.filter(({ build }) => canRun(path, build));
const risk = RISK / chosen.flatMap(basesOf).length;
const run = new Run({ rounds, seconds, jvmWarmup: 0 });

/** A row for each side. Those of `cpu` have the user and system time of both processes, for each call or MiB. */
type Round = Record<"main" | "cpu", Row[]>;

/** One process can stay a few percent quicker than its twin for life, so rounds are independent only in new ones. */
async function playRound(path: HotPath, round: number): Promise<Round> {
  const builds = [{ name: TREE, build: WORKING_TREE }, ...basesOf(path)];
  const first = round % builds.length;
  const sides: Started[] = [];
  try {
    for (const { name, build } of [...builds.slice(first), ...builds.slice(0, first)]) {
      sides.push({ name, measure: await path.start(run, build) });
    }
    const playFor = (total: number): Promise<Row[]> =>
      inTurns(sides, LONG_TURNS, ({ measure }) => measure(total / LONG_TURNS));
    await playFor(seconds * (path.warmUps ?? 1));
    const main = await playFor(seconds);
    // A start is timed from outside, and makes no run of calls.
    return { main, cpu: path.unit === "ms" ? [] : await run.onOneCore(() => cpuTimesOf(path, sides)) };
  } finally {
    await run.endWorkload();
  }
}

/** Short turns give both sides the same load on the machine. One core leaves out waking another, which varies most. */
function cpuTimesOf({ unit }: HotPath, sides: readonly Started[]): Promise<Row[]> {
  // A file is read whole, however short the turn.
  const turns = unit === "MiB/s" ? LONG_TURNS : Math.ceil(seconds / SHORT_TURN_SECONDS);
  return inTurns(sides, turns, async ({ measure }) => {
    const { cpuUs, cpuUsPerMiB } = await measure(SHORT_TURN_SECONDS);
    return { cpuUs: cpuUs ?? cpuUsPerMiB };
  });
}

const percent = (ratio: number): string => `${ratio < 1 ? "" : "+"}${((ratio - 1) * 100).toFixed(1)}%`;

/** Both sides' figures and the change. The interval widens with the number of lines, by Bonferroni's correction. */
function cells(played: readonly Round[], base: string, figure: keyof Round, unit: string): string[] {
  const ratios = played.map((round) => pairedRatioOf(round[figure], TREE, base));
  const { ratio, low, high } = estimateRatio(ratios, risk);
  const typical = (side: string): string =>
    `${formatNumber(geometricMean(played.map((round) => figureOf(round[figure], side))))} ${unit}`;
  const [above, below] = unit.endsWith("/s") || unit === "per s" ? ["BETTER", "WORSE"] : ["WORSE", "BETTER"];
  const verdict = low > 1 ? above : high < 1 ? below : "within the noise";
  return [typical(TREE), typical(base), percent(ratio), `${percent(low)} to ${percent(high)}`, verdict];
}

const headings = ["", "against", TREE, "the other", "change", "interval", ""];
const [speeds, cpuTimes] = [[headings], [headings]];
for (const path of chosen) {
  console.log(`${path.name}: ${path.title}`);
  if (basesOf(path).length === 0) {
    console.log("  Left out: no build to compare with has groups and keys.");
    continue;
  }
  const played: Round[] = [];
  for (let round = 0; round < rounds; round++) played.push(await playRound(path, round));
  for (const { name } of basesOf(path)) {
    speeds.push([path.name, name, ...cells(played, name, "main", path.unit)]);
    if (path.unit === "ms") continue;
    cpuTimes.push([path.name, name, ...cells(played, name, "cpu", path.unit === "MiB/s" ? "µs/MiB" : "µs")]);
  }
}

console.log(`\n${MACHINE}; ${rounds} rounds, ${Math.round(process.uptime())} s\n\nSpeed`);
printTable(speeds, 2);
console.log("\nCPU time for each call: user and system, both processes, on one core");
printTable(cpuTimes, 2);
