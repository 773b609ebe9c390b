import type * as Echo from "../children/echo.js";
import type { Load, Tally } from "../children/load.js";
import type { ContestantName, Setup } from "../contestants/contestant.js";
import { ErlangNode } from "./erlang-node.js";
import type { Figures } from "./figures.js";
import { cpuMicros, onOneCore, peakMiB } from "./processes.js";
import { WORKING_TREE } from "./released.js";
import type { Measure, Run } from "./run.js";

export interface Scenario extends Load {
  /** Connections, each with `inFlight` calls. Default: 1. */
  readonly clients?: number;
  readonly pinned?: boolean;
}

/** The client's side of a contestant. */
interface Driver {
  drive(load: Load, seconds: number): Promise<Tally>;
  pace(load: Load, perSecond: number, seconds: number): Promise<Figures>;
}

/** Starts an echo server and its client, in a fresh Node process each. */
export async function nodeEcho(
  run: Run,
  contestant: ContestantName,
  scenario: Scenario,
  changes: Setup = {},
): Promise<Measure> {
  const setup = { build: WORKING_TREE, ...changes };
  const label = [
    setup.build === WORKING_TREE ? contestant : "released",
    setup.env?.dialect,
    setup.env?.auth?.mode,
    setup.asyncHandler ? "async" : "",
    setup.hooks,
    setup.path ? "unix" : "",
    setup.group ? "group" : "",
    scenario.kind,
    scenario.inFlight,
  ].join(" ");
  const server = run.child<typeof Echo>("echo", `${label} server`);
  const client = run.child<typeof Echo>("echo", `${label} client`);
  const port = await server.call("serve", contestant, setup);
  await client.call("connect", contestant, setup, port, scenario.clients ?? 1);
  return measuring(server.pid, client.pid, scenario, {
    drive: (...parameters) => client.call("drive", ...parameters),
    pace: (...parameters) => client.call("pace", ...parameters),
  });
}

export async function sparkEcho(run: Run, scenario: Scenario): Promise<Measure> {
  const pair = await run.spark();
  await pair.connect(scenario.clients ?? 1);
  run.defer(() => pair.connect(1));
  // A JVM compiles again when its load changes, and takes longer over it than Node.
  await pair.drive(scenario, run.settings.jvmWarmup / 5);
  return measuring(pair.server.pid as number, pair.client.pid as number, scenario, pair);
}

export async function erlangEcho(run: Run, scenario: Scenario): Promise<Measure> {
  const { server, client } = await ErlangNode.startPair(run);
  return measuring(server.pid, client.pid, scenario, client);
}

function measuring(server: number, client: number, scenario: Scenario, driver: Driver): Measure {
  const cpu = (): number => cpuMicros(server) + cpuMicros(client);
  const measure: Measure = async (seconds) => {
    const before = cpu();
    const tally = await driver.drive(scenario, seconds);
    return {
      perSecond: tally.calls / tally.seconds,
      ...tally.latency,
      cpuUs: (cpu() - before) / tally.calls,
      serverMiB: peakMiB(server),
      clientMiB: peakMiB(client),
    };
  };
  measure.atRate = (perSecond, seconds) => driver.pace(scenario, perSecond, seconds);
  return scenario.pinned ? (seconds) => onOneCore([server, client], () => measure(seconds)) : measure;
}
