import { Command } from "commander";
import { list, positive } from "./harness/flags.js";
import { MACHINE } from "./harness/processes.js";
import { redraw, saveRows } from "./harness/results.js";
import { Run, type Settings, type Workload } from "./harness/run.js";
import { SHOWN, shownOf } from "./harness/shown.js";
import { figuresTable, type Outcome, printTable, targetsTable } from "./harness/tables.js";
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
/** What the manual's page and the README show. Only this is saved. */
const MANUAL = "manual";
const forManual = ALL.flatMap((each) => (each.id in SHOWN ? [{ ...each, suite: MANUAL }] : []));

const namesOf = (workloads: Workload[]): string => workloads.map(({ name }) => name).join(", ");
const contents = Object.entries(SUITES).map(
  ([suite, workloads]) => `  ${suite.padEnd(9)}${namesOf(workloads)}`,
);

const program = new Command("npm run bench --")
  .description(
    "Measures flintwire beside its peers. Needs Linux, taskset, openssl, GNU time, Java 17, micromamba, unshare, nsenter and ip.",
  )
  .argument("[suite...]", `the suites to run (default: all), or "${MANUAL}" for the figures of the docs`)
  .option("-r, --rounds <count>", "measured runs of each contestant", positive, 9)
  .option("-s, --seconds <seconds>", "length of a run; a warm-up is twice as long", positive, 0.75)
  .option("--jvm-warmup <seconds>", "how long Spark's JVMs are warmed, once", positive, 15)
  .option("-w, --workloads <names>", "only these workloads, with commas between", list)
  .option("-c, --contestants <names>", "only these rows, with commas between; nothing is saved", list)
  .option(
    "--profile <folder>",
    "profile each Node process, and print its hottest functions; nothing is saved",
  )
  .option("--no-save", `with "${MANUAL}", leave bench/results.json and the docs alone`)
  .option("--redraw", "measure nothing, and write the docs from bench/results.json")
  .addHelpText("after", `\nSuites and their workloads:\n${contents.join("\n")}`)
  .parse();
const settings = program.opts<Settings & { save: boolean; redraw?: boolean }>();

if (settings.redraw) {
  redraw();
  process.exit();
}

const chosen = (program.args.length > 0 ? program.args : Object.keys(SUITES))
  .flatMap((name) => {
    const workloads = [...ALL, ...forManual].filter(({ suite }) => suite === name);
    return workloads.length > 0 ? workloads : program.error(`No suite "${name}". See --help.`);
  })
  .filter(({ workload }) => settings.workloads?.includes(workload.name) ?? true);
for (const name of settings.workloads ?? []) {
  if (!chosen.some(({ workload }) => workload.name === name))
    program.error(`No workload "${name}". See --help.`);
}

const run = new Run(settings);
const outcomes: Outcome[] = [];
for (const { suite, id, workload } of chosen) {
  console.log(`\n${id}: ${workload.title}`);
  try {
    if (suite === MANUAL) run.limitTo(shownOf(id).rows);
    const rows = await workload.measure(run);
    const targets = workload.targets(rows).filter(({ value }) => !Number.isNaN(value));
    printTable(figuresTable(rows));
    printTable(targetsTable([{ title: "", targets }]));
    outcomes.push({ title: id, targets });
    if (suite === MANUAL && settings.save && !settings.contestants && !settings.profile) {
      saveRows(id, rows);
      redraw();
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
