import { setTimeout as sleep } from "node:timers/promises";
import type * as Caller from "../children/durable-caller.js";
import type * as Host from "../children/durable-host.js";
import type { Child } from "../harness/child.js";
import { type Figures, figureOf, pairedRatioOf, type Row, ratioOf, summarise } from "../harness/figures.js";
import { residentMiB } from "../harness/processes.js";
import { atLeast, atMost, type Measure, type Run, type Target, type Workload } from "../harness/run.js";
import { startPostgres, startRestate, startWorkerd } from "../harness/servers.js";
import { copyFirstKey, query } from "../harness/stored-keys.js";

/** Five contestants take part, so that the usual number of rounds would be slow. */
const MOST_ROUNDS = 5;
/** As long as a host takes from one look for near alarms to the next. */
const IDLE_SECONDS = 10;
const YEAR_MS = 365 * 24 * 3_600_000;

const newCaller = (run: Run, name: string, launcher?: string[]): Child<typeof Caller> =>
  run.child("durable-caller", `${name} caller`, [], launcher);

async function newHost(
  run: Run,
  url: string,
  name: string,
  options: Host.HostOptions = {},
): Promise<Child<typeof Host>> {
  const host = run.child<typeof Host>("durable-host", `${name} host`, ["--expose-gc"]);
  await host.call("serve", url, name, options);
  return host;
}

async function callerOf(run: Run, url: string, name: string, keys: number): Promise<Child<typeof Caller>> {
  const caller = newCaller(run, name);
  await caller.call("connect", url, name, keys);
  return caller;
}

/** A host of the endpoint `name`, and in another process its caller. */
async function pair(
  run: Run,
  url: string,
  name: string,
  keys: number,
  options: Host.HostOptions = {},
): Promise<Child<typeof Caller>> {
  await newHost(run, url, name, options);
  return callerOf(run, url, name, keys);
}

interface Load {
  readonly keys: number;
  readonly inFlight: number;
  readonly pipelined?: boolean;
}

function increments(
  name: string,
  title: string,
  load: Load,
  target: (rows: readonly Row[]) => Target,
): Workload {
  const { keys, inFlight, pipelined = false } = load;
  return {
    name,
    title: `acknowledged increments, every commit synced: ${title}`,
    async measure(run) {
      const url = await startPostgres(run);
      const enter = (caller: Child<typeof Caller>): Measure =>
        Object.assign((seconds: number) => caller.call("drive", inFlight, seconds), {
          atRate: (perSecond: number, seconds: number) => caller.call("pace", perSecond, seconds),
        });
      const peer = async (
        row: string,
        client: "upsert" | "rowLock" | "http",
        address: string | number,
        launcher?: string[],
      ): Promise<Measure> => {
        const caller = newCaller(run, row, launcher);
        await caller.call("connectPeer", client, String(address), keys);
        return enter(caller);
      };
      return run.compare(
        {
          flintwire: async () => enter(await pair(run, url, "counter", keys, { pipelined })),
          upsert: () => peer("upsert", "upsert", url),
          "row-lock": () => peer("row-lock", "rowLock", url),
          workerd: async () => peer("workerd", "http", await startWorkerd(run)),
          async restate() {
            const { port, launcher } = await startRestate(run);
            return peer("restate", "http", port, launcher);
          },
        },
        { rounds: Math.min(run.settings.rounds, MOST_ROUNDS), halfLoad: true },
      );
    },
    targets: (rows) => [target(rows)],
  };
}

const reads: Workload = {
  name: "reads",
  title: "a handler that only reads: 1,000 keys, 256 in flight",
  async measure(run) {
    const url = await startPostgres(run);
    const reader = async (name: string, isPlain: boolean): Promise<Measure> => {
      const caller = await pair(run, url, name, 1000, { isPlain });
      await caller.call("switchToReads", !isPlain);
      return (seconds) => caller.call("drive", 256, seconds);
    };
    return run.compare(
      { durable: () => reader("durable", false), keyed: () => reader("keyed", true) },
      run.finePace,
    );
  },
  targets: (rows) => [atLeast(0.9, "durable / keyed", pairedRatioOf(rows, "durable", "keyed"))],
};

const [SMALL_MAP, LARGE_MAP] = ["small map", "large map"];

const mapSize: Workload = {
  name: "map-size",
  title: "writes of one entry in a map of 100 or of 100,000, one in flight",
  async measure(run) {
    const url = await startPostgres(run);
    const writer = async (size: number): Promise<Measure> => {
      const caller = await pair(run, url, `map-${size}`, 1);
      await caller.call("switchToMap", size);
      return (seconds) => caller.call("drive", 1, seconds);
    };
    return run.compare({ [SMALL_MAP]: () => writer(100), [LARGE_MAP]: () => writer(100_000) }, run.finePace);
  },
  targets: (rows) => [atLeast(0.9, "large / small", pairedRatioOf(rows, LARGE_MAP, SMALL_MAP))],
};

const STORED = { "a thousand keys": 1000, "a million keys": 1_000_000 };
const [FEW, MANY] = Object.keys(STORED) as [string, string];

/** A database of its own, in which each of `count` keys has a value and a distant alarm. */
async function databaseWith(
  run: Run,
  server: string,
  count: number,
): Promise<{ url: string; caller: Child<typeof Caller> }> {
  await query(server, `CREATE DATABASE keys_${count}`);
  const url = new URL(`/keys_${count}`, server).href;
  const host = await newHost(run, url, "counter");
  const caller = await callerOf(run, url, "counter", 1000);
  await caller.call("storeFirstKey", Date.now() + YEAR_MS);
  await host.call("shutdown");
  await copyFirstKey(url, count);
  return { url, caller };
}

/** By Postgres's own count, for all the processes that use one database. */
async function idleTraffic(url: string): Promise<Figures> {
  const database = "(SELECT oid FROM pg_database WHERE datname = current_database())";
  await query(
    url,
    "CREATE EXTENSION pg_stat_statements",
    `SELECT pg_stat_statements_reset(0, ${database}, 0)`,
  );
  await sleep(IDLE_SECONDS * 1000);
  const [{ calls, pages }] = (await query(
    url,
    `SELECT sum(calls) AS calls, sum(shared_blks_hit + shared_blks_read) AS pages FROM pg_stat_statements
     WHERE dbid = ${database} AND query NOT LIKE '%pg_stat_statements%'`,
  )) as [{ calls: string; pages: string }];
  return { queriesPerSecond: Number(calls) / IDLE_SECONDS, pagesPerSecond: Number(pages) / IDLE_SECONDS };
}

const storedKeys: Workload = {
  name: "stored-keys",
  title:
    "a host's start until 1,000 keys have answered, and then its rest, where each stored key has a distant alarm",
  async measure(run) {
    const server = await startPostgres(run, {
      shared_preload_libraries: "pg_stat_statements",
      max_wal_size: "4GB",
    });
    const running = new Map<
      string,
      { url: string; caller: Child<typeof Caller>; host: Child<typeof Host> }
    >();
    async function entrant(name: string, count: number): Promise<Measure> {
      const { url, caller } = await databaseWith(run, server, count);
      return async () => {
        await running.get(name)?.host.call("shutdown");
        const startedAt = performance.now();
        const host = await newHost(run, url, "counter");
        await caller.call("switchToReads", false);
        const wallMs = performance.now() - startedAt;
        running.set(name, { url, caller, host });
        await host.call("settledMemory");
        return { wallMs, residentMiB: residentMiB(host.pid) };
      };
    }
    const entrants = Object.entries(STORED).map(([name, count]) => [name, () => entrant(name, count)]);
    const rows = await run.compare(Object.fromEntries(entrants), {
      rounds: Math.min(run.settings.rounds, 3),
    });
    for (const { caller } of running.values()) await caller.call("shutdown");
    await Promise.all(
      rows.map(async ({ name, medians }) =>
        Object.assign(medians, await idleTraffic(running.get(name)?.url as string)),
      ),
    );
    return rows;
  },
  targets: (rows) => [
    atMost(1.2, "start, many / few", ratioOf(rows, MANY, FEW)),
    atMost(1.2, "memory, many / few", ratioOf(rows, MANY, FEW, "residentMiB")),
    atMost(1.2, "idle queries, many / few", ratioOf(rows, MANY, FEW, "queriesPerSecond")),
    atMost(1.2, "pages that they read, many / few", ratioOf(rows, MANY, FEW, "pagesPerSecond")),
  ],
};

const recovery: Workload = {
  name: "recovery",
  title: "from kill -9 of one of two hosts until all of 100 keys have stored a write, with the default lease",
  async measure(run) {
    const url = await startPostgres(run);
    const caller = await pair(run, url, "counter", 100);
    const samples: Figures[] = [];
    while (samples.length < Math.min(run.settings.rounds, 3)) {
      samples.push(await caller.call("timeRecovery", (await newHost(run, url, "counter")).pid));
    }
    return [summarise("flintwire", samples)];
  },
  targets: (rows) => [atMost(7000, "the slowest", Math.max(...(rows[0]?.rounds ?? [])), " ms")],
};

const alarms: Workload = {
  name: "alarms",
  title: "how late 100 alarms begin on a quiet cluster, each of which has to wake its key",
  async measure(run) {
    const caller = await pair(run, await startPostgres(run), "counter", 100, { idleMs: 200 });
    return [summarise("flintwire", [await caller.call("timeAlarms", 1500, 30)])];
  },
  targets: (rows) => [atMost(100, "the latest", figureOf(rows, "flintwire", "slowestMs"), " ms")],
};

const over = (goal: number, peer: string) => (rows: readonly Row[]) =>
  atLeast(goal, `flintwire / ${peer}`, pairedRatioOf(rows, "flintwire", peer));

export const durable: Workload[] = [
  increments("spread", "1,000 keys, 256 in flight", { keys: 1000, inFlight: 256 }, over(5, "upsert")),
  increments(
    "hot-key",
    "one pipelined key, 64 in flight",
    { keys: 1, inFlight: 64, pipelined: true },
    over(20, "upsert"),
  ),
  increments("lone-caller", "one key, one in flight", { keys: 1, inFlight: 1 }, over(1.2, "row-lock")),
  reads,
  mapSize,
  storedKeys,
  recovery,
  alarms,
];
