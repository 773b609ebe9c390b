import { setTimeout } from "node:timers/promises";
import type * as Fleet from "../children/fleet.js";
import type { FleetName } from "../contestants/fleet.js";
import type { Child } from "../harness/child.js";
import { nodeEcho } from "../harness/echo.js";
import { figureOf, pairedRatioOf, ratioOf } from "../harness/figures.js";
import { atLeast, atMost, type Entrants, type Measure, type Run, type Workload } from "../harness/run.js";

const NAMES: FleetName[] = ["flintwire", "grpc", "moleculer"];
const ECHO = { kind: "string", inFlight: 256 } as const;
const IN_FLIGHT_BESIDE_SLOW = 32;
const FOUND_WITHIN_MS = 60_000;

type Process = Child<typeof Fleet>;

interface Replica {
  readonly child: Process;
  readonly port: number;
}

async function startReplica(run: Run, name: FleetName, port: number, delayMs: number): Promise<Replica> {
  const child = run.child<typeof Fleet>("fleet", `${name} replica`);
  return { child, port: await child.call("serve", name, port, delayMs) };
}

/** A replica for each delay, and a client that has reached them all. */
async function startFleet(run: Run, name: FleetName, delaysMs: number[]): Promise<[Process, Replica[]]> {
  const replicas = await Promise.all(delaysMs.map((delayMs) => startReplica(run, name, 0, delayMs)));
  const client = run.child<typeof Fleet>("fleet", `${name} client`);
  await client.call(
    "connect",
    name,
    replicas.map(({ port }) => port),
  );
  await client.call("startLoad", IN_FLIGHT_BESIDE_SLOW);
  for (const replica of replicas) await untilUsed(replica);
  await client.call("stopLoad");
  return [client, replicas];
}

async function untilUsed({ child, port }: Replica): Promise<void> {
  for (
    const end = performance.now() + FOUND_WITHIN_MS;
    (await child.call("served")) === 0;
    await setTimeout(20)
  ) {
    if (performance.now() > end) throw new Error(`The client never used the replica on port ${port}`);
  }
}

async function servedBy(replicas: readonly Replica[]): Promise<number> {
  const counts = await Promise.all(replicas.map(({ child }) => child.call("served")));
  return counts.reduce((sum, count) => sum + count);
}

const each = (run: Run, start: (run: Run, name: FleetName) => Promise<Measure>): Entrants =>
  Object.fromEntries(NAMES.map((name) => [name, () => start(run, name)]));

async function rate(run: Run, name: FleetName): Promise<Measure> {
  const [client] = await startFleet(run, name, [0, 0, 0]);
  return async (seconds) => {
    const tally = await client.call("drive", ECHO.inFlight, seconds);
    return { perSecond: tally.calls / tally.seconds, ...tally.latency };
  };
}

/** Each replica stops in turn, and the next waits until the client uses its successor. */
async function rollingRestart(run: Run, name: FleetName): Promise<Measure> {
  const [client, replicas] = await startFleet(run, name, [0, 0, 0]);
  return async () => {
    let handled = -(await servedBy(replicas));
    await client.call("startLoad", ECHO.inFlight);
    for (const [index, { child, port }] of replicas.entries()) {
      handled += await child.call("stop");
      await child.stop();
      const successor = await startReplica(run, name, port, 0);
      replicas[index] = successor;
      await untilUsed(successor);
    }
    const { answered, lost } = await client.call("stopLoad");
    handled += await servedBy(replicas);
    return { lost, unansweredRuns: handled - answered, calls: answered + lost };
  };
}

async function besideSlow(run: Run, name: FleetName): Promise<Measure> {
  const [client, replicas] = await startFleet(run, name, [50, 1, 1]);
  const slow = replicas.slice(0, 1);
  return async (seconds) => {
    const before = await servedBy(slow);
    const { calls, seconds: took, latency } = await client.call("drive", IN_FLIGHT_BESIDE_SLOW, seconds);
    const slowPercent = (100 * ((await servedBy(slow)) - before)) / calls;
    return { p99Us: latency?.p99Us, p50Us: latency?.p50Us, perSecond: calls / took, slowPercent };
  };
}

export const groups: Workload[] = [
  {
    name: "replicas",
    title: "64-byte string over three replicas, 256 in flight",
    measure: (run) => run.compare(each(run, rate), { warmUpSeconds: run.settings.seconds * 7 }),
    targets: (rows) =>
      NAMES.slice(1).map((peer) => atLeast(1, `flintwire / ${peer}`, ratioOf(rows, "flintwire", peer))),
  },
  {
    name: "restart",
    title: "a rolling restart of three replicas, 256 in flight",
    measure: (run) => run.compare(each(run, rollingRestart), { rounds: Math.min(run.settings.rounds, 3) }),
    targets: (rows) => {
      const rounds = rows.find(({ name }) => name === "flintwire")?.rounds ?? [Number.NaN];
      return [atMost(0, "asks that flintwire lost in its worst round", Math.max(...rounds), "")];
    },
  },
  {
    name: "slow-replica",
    title: "three replicas that take 50, 1 and 1 ms, 32 in flight",
    measure: (run) => run.compare(each(run, besideSlow), { seconds: run.settings.seconds * 4 }),
    targets: (rows) => [
      atMost(5, "the slow replica's share", figureOf(rows, "flintwire", "slowPercent"), "%"),
    ],
  },
  {
    name: "picking",
    title: "64-byte string, 256 in flight, by endpoints of one env: as a group, and as refs asked in turn",
    measure: (run) =>
      run.compare(
        {
          "group-10": () => nodeEcho(run, "flintwire", ECHO, { endpoints: 10, group: "any" }),
          "refs-10": () => nodeEcho(run, "flintwire", ECHO, { endpoints: 10 }),
          "group-1000": () => nodeEcho(run, "flintwire", ECHO, { endpoints: 1000, group: "any" }),
          "refs-1000": () => nodeEcho(run, "flintwire", ECHO, { endpoints: 1000 }),
        },
        run.finePace,
      ),
    // More endpoints cost something however they are chosen, so each group is set against its refs.
    targets(rows) {
      const cost = (size: number): number => pairedRatioOf(rows, `refs-${size}`, `group-${size}`);
      return [atMost(1.1, "a group's cost over refs, 1,000 members / 10", cost(1000) / cost(10))];
    },
  },
];
