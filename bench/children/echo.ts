import { setTimeout } from "node:timers/promises";
import type { Connection, Contestant, ContestantName, Setup } from "../contestants/contestant.js";
import type { Figures } from "../harness/figures.js";
import { driveAsks, driveSends, type Load, paceAsks, type Tally } from "./load.js";

const DIALS_AT_ONCE = 64;
const connections: Connection[] = [];

function load(name: ContestantName): Promise<Contestant> {
  return import(`../contestants/${name}.js`);
}

export async function serve(name: ContestantName, setup: Setup): Promise<number> {
  return (await load(name)).serve(setup);
}

/** Adds `count` clients, each with a connection of its own. */
export async function connect(
  name: ContestantName,
  setup: Setup,
  port: number,
  count: number,
): Promise<void> {
  const contestant = await load(name);
  for (let left = count; left > 0; left -= DIALS_AT_ONCE) {
    const dials = Array.from({ length: Math.min(left, DIALS_AT_ONCE) }, () =>
      contestant.connect(port, setup),
    );
    connections.push(...(await Promise.all(dials)));
  }
}

export function drive({ kind, inFlight }: Load, seconds: number): Promise<Tally> {
  if (kind === "send") return driveSends(connections[0] as Connection, inFlight, seconds);
  return driveAsks(connections, kind, inFlight, seconds);
}

export function pace({ kind }: Load, perSecond: number, seconds: number): Promise<Figures> {
  if (kind === "send") throw new Error("A send has no reply to time");
  return paceAsks(connections[0] as Connection, kind, perSecond, seconds);
}

/** Memory once garbage is gone. Needs --expose-gc. */
export async function settledMemory(): Promise<NodeJS.MemoryUsage> {
  for (let i = 0; i < 3; i++) {
    (gc as NodeJS.GCFunction)();
    await setTimeout(200);
  }
  return process.memoryUsage();
}
