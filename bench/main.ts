import { Command } from "commander";
import { list, positive } from "./harness/flags.js";
import { MACHINE } from "./harness/processes.js";
import { type Outcome, redraw, saveOutcome } from "./harness/results.js";
import { Run, type Settings, type Workload } from "./harness/run.js";
import { figuresTable, printTable, targetsTable } from "./harness/tables.js";
import { bulk } from "./suites/bulk.js";
import { cli } from "./suites/cli.js";
import { cluster } from "./suites/cluster.js";
import { codec } from "./suites/codec.js";
import { durable } from "./suites/durable.js";
import { feeds } from "./suites/feeds.js";
import { groups } from "./suites/groups.js";
import { headline } from "./suites/headline.js";
import { keys } from "./suites/keys.js";
import { links } from "./suites/links.js";
import { peers } from "./suites/peers.js";
import { scale } from "./suites/scale.js";
import { secure } from "./suites/secure.js";
import { threads } from "./suites/threads.js";

const SUITES: Record<string, Workload[]> = {
  headline,
  peers,
  codec,
  bulk,
  links,
  scale,
  secure,
  threads,
  groups,
  cluster,
  keys,
  feeds,
  durable,
  cli,
};

const ALL = Object.entries(SUITES).flatMap(([suite, workloads]) =>
  workloads.map((workload) => ({ suite, id: `${suite}/${workload.name}`, workload })),
);
const IDS = ALL.map(({ id }) => id);

const namesOf = (workloads: Workload[]): string => workloads.map(({ name }) => name).join(", ");
const contents = Object.entries(SUITES).map(
  ([suite, workloads]) => `  ${suite.padEnd(9)}${namesOf(workloads)}`,
);

const program = new Command("npm run bench --")
  .description(
    "Measures flintwire beside its peers. Needs Linux, taskset, openssl, GNU time, Java 17 and micromamba.",
  )
  .argument("[suite...]", "the suites to run (default: all)")
  .option("-r, --rounds <count>", "measured runs of each contestant", positive, 9)
  .option("-s, --seconds <seconds>", "length of a run; a warm-up is twice as long", positive, 0.75)
  .option("--jvm-warmup <seconds>", "how long Spark's JVMs are warmed, once", positive, 15)
  .option("-w, --workloads <names>", "only these workloads, with commas between", list)
  .option("-c, --contestants <names>", "only these rows, with commas between; nothing is saved", list)
  .option(
    "--profile <folder>",
    "profile each Node process, and print its hottest functions; nothing is saved",
  )
  .option("--no-save", "leave bench/results.json and the docs alone")
  .option("--redraw", "measure nothing, and write the docs from bench/results.json")
  .addHelpText("after", `\nSuites and their workloads:\n${contents.join("\n")}`)
  .parse();
const settings = program.opts<Settings & { redraw?: boolean }>();

if (settings.redraw) {
  redraw(IDS);
  process.exit();
}

const chosen = (program.args.length > 0 ? program.args : Object.keys(SUITES))
  .flatMap((name) =>
    Object.hasOwn(SUITES, name)
      ? ALL.filter(({ suite }) => suite === name)
      : program.error(`No suite "${name}". See --help.`),
  )
  .filter(({ workload }) => settings.workloads?.includes(workload.name) ?? true);
for (const name of settings.workloads ?? []) {
  if (!chosen.some(({ workload }) => workload.name === name))
    program.error(`No workload "${name}". See --help.`);
}

const run = new Run(settings);
const outcomes: Outcome[] = [];
for (const { id, workload } of chosen) {
  console.log(`\n${id}: ${workload.title}`);
  try {
    const rows = await workload.measure(run);
    const targets = workload.targets(rows).filter(({ value }) => !Number.isNaN(value));
    printTable(figuresTable(rows));
    printTable(targetsTable([{ title: "", targets }]));
    outcomes.push({ title: id, rows, targets });
    if (settings.save && !settings.contestants && !settings.profile) {
      saveOutcome(id, { title: workload.title, rows, targets });
      redraw(IDS);
    }
  } catch (error) {
    console.error(`${id} failed:`, error);
    process.exitCode = 1;
  } finally {
    await run.endWorkload();
  }
}
await run.end();

console.log(`\nAll targets, on ${MACHINE}, after ${Math.round(process.uptime())} s:`);
printTable(targetsTable(outcomes), 2);
