import { join } from "node:path";
import { MiB } from "../children/pattern.js";
import type { Setup } from "../contestants/contestant.js";
import { nodeEcho, type Scenario } from "../harness/echo.js";
import { pairedRatioOf, type Row } from "../harness/figures.js";
import { buildOf, hasRouting, releases, WORKING_TREE } from "../harness/released.js";
import {
  atLeast,
  type Entrants,
  type Measure,
  type Pace,
  type Run,
  type Settings,
  type Target,
  type Workload,
} from "../harness/run.js";
import { bareStart, firstReply } from "../harness/startup.js";
import { nodeDownload } from "./bulk.js";
import { allPeers, BINARY, CLIENTS, fastPeers, OBJECT, SENDS } from "./peers.js";

/** A workload that other builds of flintwire can run too. */
export interface HotPath extends Pick<Workload, "name" | "title"> {
  /** Of the main figure. */
  readonly unit: "per s" | "MiB/s" | "ms";
  /** How many times the usual warm-up it needs. Default: 1. */
  readonly warmUps?: number;
  /** It needs a build that has groups and keyed endpoints. */
  readonly isRouted?: boolean;
  start(run: Run, build: string): Promise<Measure>;
  /** Who runs beside the working tree and the releases. */
  others(run: Run): Entrants;
  pace(settings: Settings): Pace;
  /** The least that flintwire's rate should be, over that of each of these rows. */
  readonly goals?: Record<string, number>;
}

const STRING: Scenario = { kind: "string", inFlight: 256 };
const SINGLE: Scenario = { kind: "string", inFlight: 1, pinned: true };
const FILE_BYTES = 256 * MiB;

const KEYS: Setup = { endpoints: 1000 };

const shortTurns = ({ rounds, seconds }: Settings): Pace => ({ rounds: rounds * 2, seconds: seconds / 4 });

function echoes(scenario: Scenario, setup: Setup = {}): Pick<HotPath, "unit" | "start" | "pace"> {
  return {
    unit: "per s",
    start: (run, build) => nodeEcho(run, "flintwire", scenario, { ...setup, build }),
    pace: shortTurns,
  };
}

function besideBare(name: string, title: string, scenario: Scenario): HotPath {
  return {
    name,
    title,
    ...echoes(scenario),
    others: (run) => ({ bare: () => nodeEcho(run, "bare", scenario) }),
  };
}

export const HOT_PATHS: HotPath[] = [
  {
    name: "string",
    title: "64-byte string, 256 in flight",
    ...echoes(STRING),
    pace: (settings) => ({ ...shortTurns(settings), halfLoad: true }),
    others: (run) => ({
      "flintwire-spark": () => nodeEcho(run, "flintwire", STRING, { env: { dialect: "spark" } }),
      bare: () => nodeEcho(run, "bare", STRING),
      ...allPeers(run, STRING),
    }),
    goals: { bare: 0.9, spark: 20 },
  },
  {
    name: "signal",
    title: "64-byte string, 256 in flight, with a signal or with no options",
    ...echoes(STRING, { signal: true }),
    others: (run) => ({ plain: () => nodeEcho(run, "flintwire", STRING) }),
  },
  besideBare("object", "7-field object, 256 in flight", OBJECT),
  {
    name: "service",
    title: "7-field object, async handler, interceptors, 256 in flight",
    ...echoes(OBJECT, { asyncHandler: true, hooks: "interceptor" }),
    others: (run) => ({ plain: () => nodeEcho(run, "flintwire", OBJECT), ...fastPeers(run, OBJECT) }),
    goals: { protomux: 6 },
  },
  {
    name: "group",
    title: "64-byte string, 256 in flight, through a group of one or its plain ref",
    ...echoes(STRING, { group: "any" }),
    isRouted: true,
    others: (run) => ({ plain: () => nodeEcho(run, "flintwire", STRING) }),
    goals: { plain: 0.9 },
  },
  {
    name: "group-keys",
    title: "64-byte string, 256 in flight, to 1,000 keys of a group of one or its plain ref",
    ...echoes(STRING, { group: "keys" }),
    isRouted: true,
    others: (run) => ({ plain: () => nodeEcho(run, "flintwire", STRING) }),
  },
  {
    name: "keyed",
    title: "7-field object, 256 in flight, to 1,000 keys or 1,000 plain endpoints in turn",
    unit: "per s",
    isRouted: true,
    start: (run, build) => nodeEcho(run, "keyed", OBJECT, { ...KEYS, build }),
    pace: shortTurns,
    others: (run) => ({ plain: () => nodeEcho(run, "flintwire", OBJECT, KEYS) }),
    goals: { plain: 0.9 },
  },
  { ...besideBare("sends", "one-way sends of a 64-byte string", SENDS), goals: { bare: 0.7 } },
  besideBare("binary", "1 MiB each way, 4 in flight", BINARY),
  {
    name: "file",
    title: "a 256 MiB file as a stream value",
    unit: "MiB/s",
    start: (run, build) => nodeDownload(run, "value", FILE_BYTES, build),
    others: (run) => ({
      bare: () => nodeDownload(run, "bare", FILE_BYTES),
      // createReadStream reads 64 KiB at a time, where the bare row reads 1 MiB. This row shows that share.
      "bare-piped": () => nodeDownload(run, "piped", FILE_BYTES),
    }),
    pace: () => ({ seconds: 0 }),
    goals: { bare: 0.9 },
  },
  // Each read and write carries few messages, so system calls take most of the time.
  besideBare("clients", "64 clients, 4 in flight each", CLIENTS),
  // Node 26 drops the compiled code of a process that idles while the peers warm up. Use --contestants to avoid that.
  {
    name: "single",
    title: "one in flight, both processes on one core",
    ...echoes(SINGLE),
    // It makes few calls, and shares its core with the compiler.
    warmUps: 4,
    others: (run) => ({
      "flintwire-unix": () => nodeEcho(run, "flintwire", SINGLE, { path: join(run.folder, "echo.sock") }),
      bare: () => nodeEcho(run, "bare", SINGLE),
      ...allPeers(run, SINGLE),
    }),
  },
  {
    name: "startup",
    title: "import, connect and first reply",
    unit: "ms",
    start: firstReply,
    others: () => ({ "bare-start": async () => bareStart }),
    // A start is short and varies much.
    pace: ({ rounds }) => ({ rounds: rounds * 5 }),
  },
];

export const canRun = ({ isRouted }: HotPath, build: string): boolean => !isRouted || hasRouting(build);

const RELEASED = "released-";

function releasedEntrants(run: Run, path: HotPath): Entrants {
  return Object.fromEntries(
    releases()
      .filter((commit) => run.wants(RELEASED + commit) && canRun(path, buildOf(commit)))
      .map((commit) => [RELEASED + commit, () => path.start(run, buildOf(commit))]),
  );
}

/** flintwire is to be as quick as the better of the releases that ran. */
function againstReleases({ unit }: HotPath, rows: readonly Row[]): Target[] {
  const speedOver = (name: string): number =>
    unit === "ms" ? pairedRatioOf(rows, name, "flintwire") : pairedRatioOf(rows, "flintwire", name);
  return rows
    .filter(({ name }) => name.startsWith(RELEASED))
    .map(({ name }) => atLeast(1, `speed, flintwire / ${name}`, speedOver(name)))
    .sort((a, b) => a.value - b.value)
    .slice(0, 1);
}

export const headline: Workload[] = HOT_PATHS.map((path) => ({
  name: path.name,
  title: path.title,
  measure: (run) =>
    run.compare(
      {
        flintwire: () => path.start(run, WORKING_TREE),
        // The releases come next, so that they run close to flintwire in every round.
        ...releasedEntrants(run, path),
        ...path.others(run),
      },
      { ...path.pace(run.settings), warmUpSeconds: run.usualWarmUpSeconds * (path.warmUps ?? 1) },
    ),
  targets: (rows) => [
    ...Object.entries(path.goals ?? {}).map(([other, goal]) =>
      atLeast(goal, `flintwire / ${other}`, pairedRatioOf(rows, "flintwire", other)),
    ),
    ...againstReleases(path, rows),
  ],
}));
