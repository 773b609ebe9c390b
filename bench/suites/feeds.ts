import { join } from "node:path";
import type * as Followers from "../children/followers.js";
import type { Child } from "../harness/child.js";
import { type Figures, figureOf, summarise } from "../harness/figures.js";
import { cpuMicros } from "../harness/processes.js";
import { atMost, type Run, type Workload } from "../harness/run.js";

const FOLLOWERS = 10_000;
const PER_SECOND = 20;
/** Several times what a follower's window holds. */
const UNREAD_ENTRIES = 100;

type Side = Child<typeof Followers>;

/** A host of one durable key on SQLite, and the process that follows it over one connection. */
async function start(run: Run, name: string): Promise<{ host: Side; reader: Side }> {
  const host = run.child<typeof Followers>("followers", `${name} host`, ["--expose-gc"]);
  const reader = run.child<typeof Followers>("followers", `${name} reader`, ["--expose-gc"]);
  const file = join(run.folder, `${name}.db`);
  await host.call("join", file, true);
  await reader.call("join", file, false);
  return { host, reader };
}

async function deliver(host: Side, reader: Side, entries: number): Promise<Figures> {
  await reader.call("startReading", entries);
  const before = cpuMicros(host.pid) + cpuMicros(reader.pid);
  await host.call("append", entries, PER_SECOND);
  const delays = await reader.call("finishReading");
  return { ...delays, cpuUs: (cpuMicros(host.pid) + cpuMicros(reader.pid) - before) / entries / FOLLOWERS };
}

async function heapKiB(side: Side): Promise<number> {
  const { heapUsed, external } = await side.call("settledMemory");
  return (heapUsed + external) / 1024;
}

export const feeds: Workload[] = [
  {
    name: "follower-delay",
    title: "10,000 followers of one durable key, 20 entries a second, from the append's ask to each follower",
    measure: (run) =>
      run.compare(
        {
          async flintwire() {
            const { host, reader } = await start(run, "delay");
            await reader.call("addFollowers", FOLLOWERS);
            return (seconds) => deliver(host, reader, Math.ceil(seconds * PER_SECOND));
          },
        },
        // A run is long enough for a backlog to show, if the followers cannot keep up.
        { seconds: run.settings.seconds * 8 },
      ),
    targets: (rows) => [atMost(250, "99th percentile of delay", figureOf(rows, "flintwire"), " ms")],
  },
  {
    name: "follower-memory",
    title:
      "10,000 followers of one durable key, while they wait for an entry and once they have stopped reading",
    async measure(run) {
      const { host, reader } = await start(run, "memory");
      const before = { host: await heapKiB(host), reader: await heapKiB(reader) };
      async function each(): Promise<Figures> {
        await reader.call("settle");
        return {
          hostKiB: ((await heapKiB(host)) - before.host) / FOLLOWERS,
          readerKiB: ((await heapKiB(reader)) - before.reader) / FOLLOWERS,
        };
      }
      await reader.call("addFollowers", FOLLOWERS);
      await deliver(host, reader, PER_SECOND);
      await reader.call("startReading", 1);
      const waiting = await each();
      await host.call("append", 1 + UNREAD_ENTRIES, PER_SECOND);
      await reader.call("finishReading");
      return [summarise("waiting", [waiting]), summarise("stopped", [await each()])];
    },
    targets: (rows) =>
      rows.flatMap(({ name }) => [
        atMost(8, `${name}, at the host`, figureOf(rows, name, "hostKiB"), " KiB"),
        atMost(8, `${name}, at the reader`, figureOf(rows, name, "readerKiB"), " KiB"),
      ]),
  },
];
