import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Child } from "./child.js";
import { type Figures, figureOf, type Row, summarise } from "./figures.js";
import { onOneCore } from "./processes.js";
import { printProfile } from "./profiles.js";
import { SparkPair } from "./spark-pair.js";

export interface Settings {
  readonly rounds: number;
  readonly seconds: number;
  readonly jvmWarmup: number;
  readonly workloads?: readonly string[];
  readonly contestants?: readonly string[];
  readonly profile?: string;
}

export interface Target {
  readonly name: string;
  readonly value: number;
  readonly unit: string;
  readonly goal: string;
  readonly met: boolean;
}

export function atLeast(goal: number, name: string, value: number, unit = "×"): Target {
  return { name, value, unit, goal: `≥ ${goal}${unit}`, met: value >= goal };
}

export function atMost(goal: number, name: string, value: number, unit = "×"): Target {
  return { name, value, unit, goal: `≤ ${goal}${unit}`, met: value <= goal };
}

export interface Workload {
  readonly name: string;
  readonly title: string;
  measure(run: Run): Promise<Row[]>;
  targets(rows: readonly Row[]): Target[];
}

const FINE_STEPS = 5;

const HALF_LOAD_ROUNDS = 3;
/** In runs of the usual length. A 99th percentile needs more calls than a rate does. */
const HALF_LOAD_LENGTH = 1.5;

export interface Measure {
  /** Makes one run. A measure of fixed work ignores `seconds`. */
  (seconds: number): Promise<Figures>;
  /** Calls at an even rate, and gives the latency. */
  atRate?(perSecond: number, seconds: number): Promise<Figures>;
}

/** Starts a contestant's processes, by its name. */
export type Entrants = Record<string, () => Promise<Measure>>;

/** For a workload that the settings' own pace does not suit. */
export interface Pace {
  readonly rounds?: number;
  readonly seconds?: number;
  readonly warmUpSeconds?: number;
  /** Adds each entrant's latency at half of its own rate. */
  readonly halfLoad?: boolean;
}

export interface Started {
  readonly name: string;
  readonly measure: Measure;
}

/** Each entrant's medians. The order is reversed for each round, so that none always goes first. */
export async function inTurns(
  entrants: readonly Started[],
  rounds: number,
  play: (entrant: Started) => Promise<Figures>,
): Promise<Row[]> {
  const players = entrants.map((entrant) => ({ entrant, samples: [] as Figures[] }));
  for (let round = 0; round < rounds; round++) {
    for (const { entrant, samples } of round % 2 === 0 ? players : players.toReversed()) {
      samples.push(await play(entrant));
    }
  }
  return players.map(({ entrant, samples }) => summarise(entrant.name, samples));
}

/** One invocation of the benchmark: its settings, and the processes that it must end. */
export class Run {
  readonly settings: Settings;
  /** A scratch folder that goes at the end. */
  readonly folder: string = mkdtempSync(join(tmpdir(), "flintwire-bench-"));
  #cleanups: (() => Promise<unknown>)[] = [];
  #pids: number[] = [];
  #rows: readonly string[] | undefined;
  #spark: Promise<SparkPair> | undefined;

  constructor(settings: Settings) {
    this.settings = settings;
    // The folder may hold gigabytes, so it goes after an interruption too.
    process.once("exit", () => rmSync(this.folder, { recursive: true, force: true }));
    process.once("SIGINT", () => process.exit(130));
    process.once("SIGTERM", () => process.exit(143));
  }

  /** A fresh process for a module of bench/children, which lasts until the workload ends. */
  child<Module>(
    module: string,
    label: string,
    nodeFlags: readonly string[] = [],
    launcher: readonly string[] = [],
  ): Child<Module> {
    const { profile } = this.settings;
    const name = `${label.replaceAll(/\W+/g, "-")}-${Date.now()}.cpuprofile`;
    const profiling = profile ? ["--cpu-prof", `--cpu-prof-dir=${profile}`, `--cpu-prof-name=${name}`] : [];
    const child = new Child<Module>(module, [...nodeFlags, ...profiling], launcher);
    this.#pids.push(child.pid);
    this.defer(async () => {
      await child.stop();
      if (profile && existsSync(join(profile, name))) printProfile(join(profile, name));
    });
    return child;
  }

  /** Runs `work` with all of the workload's children on one core. */
  onOneCore<T>(work: () => Promise<T>): Promise<T> {
    return onOneCore(this.#pids, work);
  }

  /** Spark's two JVMs, which are warmed once and kept for every workload. */
  spark(): Promise<SparkPair> {
    this.#spark ??= SparkPair.start(this.settings.jvmWarmup);
    return this.#spark;
  }

  defer(cleanup: () => Promise<unknown>): void {
    this.#cleanups.push(cleanup);
  }

  /** Leaves all other contestants out, until the workload ends. */
  limitTo(rows: readonly string[] | undefined): void {
    this.#rows = rows;
  }

  wants(contestant: string): boolean {
    return [this.settings.contestants, this.#rows].every((names) => names?.includes(contestant) ?? true);
  }

  /** Warms each entrant, then runs them in turns, so that a change in the machine's mood hits all alike. */
  async compare(entrants: Entrants, pace: Pace = {}): Promise<Row[]> {
    const { rounds = this.settings.rounds, seconds = this.settings.seconds } = pace;
    const { warmUpSeconds = this.usualWarmUpSeconds } = pace;
    const started: Started[] = [];
    for (const [name, start] of Object.entries(entrants)) {
      if (this.wants(name)) started.push({ name, measure: await start() });
    }
    for (const { measure } of started) await measure(warmUpSeconds);
    const rows = await inTurns(started, rounds, ({ measure }) => measure(seconds));
    return pace.halfLoad ? this.#withHalfLoad(started, rows) : rows;
  }

  async #withHalfLoad(entrants: readonly Started[], rows: readonly Row[]): Promise<Row[]> {
    const { rounds, seconds } = this.settings;
    const paced = await inTurns(entrants, Math.min(rounds, HALF_LOAD_ROUNDS), async ({ name, measure }) => {
      if (!measure.atRate) throw new Error(`${name} cannot be called at an even rate`);
      const { p50Us, p99Us } = await measure.atRate(figureOf(rows, name) / 2, seconds * HALF_LOAD_LENGTH);
      return { halfLoadP50Us: p50Us, halfLoadP99Us: p99Us };
    });
    return rows.map((row, i) => ({ ...row, medians: { ...row.medians, ...paced[i]?.medians } }));
  }

  get usualWarmUpSeconds(): number {
    return this.settings.seconds * 2;
  }

  /** Many short runs. Between near equals, the machine's drift over a longer one would be all that showed. */
  get finePace(): Pace {
    return { rounds: this.settings.rounds * FINE_STEPS, seconds: this.settings.seconds / FINE_STEPS };
  }

  async endWorkload(): Promise<void> {
    this.#rows = undefined;
    this.#pids = [];
    await Promise.allSettled(this.#cleanups.splice(0).map((cleanup) => cleanup()));
  }

  async end(): Promise<void> {
    // A pair that failed to start has been reported by the workloads that needed it.
    await this.#spark?.then(
      (pair) => pair.stop(),
      () => {},
    );
  }
}
