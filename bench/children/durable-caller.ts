import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { KeyedRef } from "flintwire/cluster";
import * as peers from "../contestants/counters.js";
import { type Figures, percentile } from "../harness/figures.js";
import { type Counter, join } from "./durable-host.js";
import { paceCalls } from "./load.js";

const FILLED_AT_ONCE = 10_000;

let keys: string[] = [];
let call: peers.Increment;
let counters: KeyedRef<Counter>;
let isReading = false;
let next = 0;
/** For each key, the increments that were acknowledged and the highest count in a reply. They must agree. */
const tallies = new Map<string, { acknowledged: number; highest: number }>();

function useKeys(count: number): void {
  keys = Array.from({ length: count }, (_, i) => `key-${i}`);
  for (const key of keys) tallies.set(key, { acknowledged: 0, highest: 0 });
}

const everyKey = <T>(action: (key: string, index: number) => Promise<T>): Promise<T[]> =>
  Promise.all(keys.map(action));

export async function connectPeer(
  peer: keyof typeof peers,
  address: string,
  keyCount: number,
): Promise<void> {
  useKeys(keyCount);
  call = await { ...peers }[peer](address, keys);
}

export async function connect(url: string, name: string, keyCount: number): Promise<void> {
  useKeys(keyCount);
  counters = (await join(url)).keyedRef<Counter>(name);
  call = (key) => counters.forKey(key).ask({ type: "increment" });
}

/** Calls each key once. From then on a call only reads. */
export async function switchToReads(storesFirst: boolean): Promise<void> {
  if (storesFirst) await everyKey(call);
  isReading = true;
  call = (key) => counters.forKey(key).ask({ type: "read" });
  await everyKey(checkedCall);
}

/** Gives each key a map of `size` entries. From then on a call writes one of them too. */
export async function switchToMap(size: number): Promise<void> {
  for (let from = 0; from < size; from += FILLED_AT_ONCE) {
    await everyKey((key) =>
      counters.forKey(key).ask({ type: "fill", from, to: Math.min(size, from + FILLED_AT_ONCE) }),
    );
  }
  call = (key) => counters.forKey(key).ask({ type: "put", size });
}

async function checkedCall(key = keys[next++ % keys.length] as string): Promise<void> {
  const count = await call(key);
  if (isReading) {
    if (count !== 1) throw new Error(`${key} read ${count}, and not 1`);
    return;
  }
  const tally = tallies.get(key) as { acknowledged: number; highest: number };
  tally.acknowledged++;
  tally.highest = Math.max(tally.highest, count);
}

function checkTallies(): void {
  for (const [key, { acknowledged, highest }] of tallies) {
    if (acknowledged !== highest)
      throw new Error(`${key} counted ${highest} after ${acknowledged} increments`);
  }
}

/** Keeps `inFlight` calls going, to the keys in turn. It goes on until each key has had one. */
export async function drive(inFlight: number, seconds: number): Promise<Figures> {
  const start = performance.now();
  let isOver = false;
  let calls = 0;
  setTimeout(() => {
    isOver = true;
  }, seconds * 1000);
  async function lane(): Promise<void> {
    for (; !isOver || next < keys.length; calls++) await checkedCall();
  }
  await Promise.all(Array.from({ length: inFlight }, lane));
  const perSecond = calls / ((performance.now() - start) / 1000);
  checkTallies();
  return { perSecond };
}

export async function pace(perSecond: number, seconds: number): Promise<Figures> {
  const latency = await paceCalls(() => checkedCall(), perSecond, seconds);
  checkTallies();
  return latency;
}

/** Kills a host once it owns keys, and times an increment of every key from then. */
export async function timeRecovery(pid: number): Promise<Figures> {
  const owners = (): Promise<number[]> => everyKey((key) => counters.forKey(key).ask({ type: "pid" }));
  for (let tries = 0; !(await owners()).includes(pid); await sleep(100)) {
    if (++tries === 300) throw new Error("The new host was given no keys");
  }
  call = (key) => counters.forKey(key).ask({ type: "increment" }, { idempotencyKey: randomUUID() });
  await everyKey(checkedCall);
  // How much of the lease is left depends on when the host last renewed it.
  await sleep(1000 + Math.random() * 1700);
  const killedAt = performance.now();
  process.kill(pid, "SIGKILL");
  await everyKey(checkedCall);
  checkTallies();
  return { wallMs: performance.now() - killedAt };
}

/** Sets an alarm for each key, `gapMs` apart and from `firstMs` on, and gives how late their handlers began. */
export async function timeAlarms(firstMs: number, gapMs: number): Promise<Figures> {
  await everyKey(checkedCall);
  const first = Date.now() + firstMs;
  await everyKey((key, index) => counters.forKey(key).ask({ type: "plan", at: first + index * gapMs }));
  await sleep(first + keys.length * gapMs + 2000 - Date.now());
  const late = await everyKey(async (key) => {
    const ms = await counters.forKey(key).ask({ type: "lateness" });
    if (ms === undefined) throw new Error(`The alarm of ${key} has not fired after 2 s`);
    return ms;
  });
  return { wallMs: percentile(late, 0.5), slowestMs: Math.max(...late) };
}

/** Stores the first key with a count of 1 and an alarm at `at`, for others to be copied from. */
export async function storeFirstKey(at: number): Promise<void> {
  const key = counters.forKey(keys[0] as string);
  await key.ask({ type: "increment" });
  await key.ask({ type: "plan", at });
}

export { shutdown } from "./durable-host.js";
