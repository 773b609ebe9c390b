import { existsSync } from "node:fs";
import { join } from "node:path";
import type * as Bulk from "../children/bulk.js";
import { GiB, MiB, writePatternFile } from "../children/pattern.js";
import type { Child } from "../harness/child.js";
import { figureOf, type Row, ratioOf, summarise } from "../harness/figures.js";
import { cpuMicros, peakMiB, residentMiB } from "../harness/processes.js";
import { WORKING_TREE } from "../harness/released.js";
import { atLeast, atMost, type Measure, type Run, type Workload } from "../harness/run.js";

/** Past what 32 bits can count. */
const HUGE = 5 * GiB;

async function fileOf(run: Run, size: number): Promise<string> {
  const path = join(run.folder, `${size}.bin`);
  if (!existsSync(path)) await writePatternFile(path, size);
  return path;
}

async function startPair(
  run: Run,
  label: string,
  size: number,
  build: string = WORKING_TREE,
): Promise<Record<"server" | "client", Child<typeof Bulk>>> {
  const server = run.child<typeof Bulk>("bulk", `${label} server`);
  const client = run.child<typeof Bulk>("bulk", `${label} client`);
  await client.call("connect", build, await server.call("serve", build, await fileOf(run, size)));
  return { server, client };
}

/** A run reads the file once, and again until its time is up. */
export async function nodeDownload(run: Run, way: Bulk.Way, size: number, build?: string): Promise<Measure> {
  const { server, client } = await startPair(run, `download ${way}`, size, build);
  const cpu = (): number => cpuMicros(server.pid) + cpuMicros(client.pid);
  return async (seconds) => {
    const before = cpu();
    let [bytes, taken] = [0, 0];
    do {
      taken += await client.call("download", way, size);
      bytes += size;
    } while (taken < seconds);
    return { mibPerSecond: bytes / MiB / taken, cpuUsPerMiB: (cpu() - before) / (bytes / MiB) };
  };
}

async function sparkDownload(run: Run, way: "channel" | "stream"): Promise<Measure> {
  const pair = await run.spark();
  const uri = await pair.addFile(await fileOf(run, GiB));
  return async () => ({ mibPerSecond: GiB / MiB / (await pair.download(way, uri, GiB)) });
}

/** One transfer between fresh processes, whose peak is so the transfer's own. */
async function growthOf(run: Run, name: string, way: Bulk.Way): Promise<Row[]> {
  if (!run.wants(name)) return [];
  const { server, client } = await startPair(run, `slow ${way}`, HUGE);
  const before = { server: residentMiB(server.pid), client: residentMiB(client.pid) };
  const seconds = await client.call("downloadSlowly", way, HUGE);
  const figures = {
    serverGrowthMiB: peakMiB(server.pid) - before.server,
    clientGrowthMiB: peakMiB(client.pid) - before.client,
    mibPerSecond: HUGE / MiB / seconds,
  };
  return [summarise(name, [figures])];
}

export const bulk: Workload[] = [
  {
    name: "file",
    title: "a 1 GiB file from the page cache, through openChannel",
    measure: (run) =>
      run.compare({
        flintwire: () => nodeDownload(run, "file", GiB),
        bare: () => nodeDownload(run, "bare", GiB),
        spark: () => sparkDownload(run, "channel"),
        "spark-stream": () => sparkDownload(run, "stream"),
      }),
    targets: (rows) => [
      atLeast(2, "openChannel, flintwire / spark", ratioOf(rows, "flintwire", "spark")),
      atLeast(0.9, "flintwire / bare", ratioOf(rows, "flintwire", "bare")),
    ],
  },
  {
    name: "slow-reader",
    title: "5 GiB to a slow reader, as a file and as a stream value",
    measure: async (run) => [
      ...(await growthOf(run, "flintwire", "file")),
      ...(await growthOf(run, "flintwire-value", "value")),
    ],
    targets: (rows) =>
      rows.map(({ name, medians: { serverGrowthMiB = Number.NaN, clientGrowthMiB = Number.NaN } }) =>
        atMost(64, `${name}, the larger growth`, Math.max(serverGrowthMiB, clientGrowthMiB), " MiB"),
      ),
  },
  {
    name: "beside-stream",
    title: "asks, one in flight, on a connection that also carries a stream value",
    async measure(run) {
      const { client } = await startPair(run, "beside stream", GiB);
      const entrant = (traffic: Bulk.Traffic) => async (): Promise<Measure> => (seconds) =>
        client.call("pingBeside", traffic, seconds);
      return run.compare({
        idle: entrant("idle"),
        streaming: entrant("streaming"),
        stalled: entrant("stalled"),
      });
    },
    targets: (rows) => [
      atMost(
        20,
        "p99 while streaming / idle p50",
        figureOf(rows, "streaming", "p99Us") / figureOf(rows, "idle"),
      ),
      atMost(1.25, "p50 while stalled / idle p50", ratioOf(rows, "stalled", "idle")),
    ],
  },
];
