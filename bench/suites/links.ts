import type * as Links from "../children/links.js";
import type * as ShapedLink from "../children/shaped-link.js";
import type { Child } from "../harness/child.js";
import { type Figures, figureOf, pairedRatioOf } from "../harness/figures.js";
import { peakMiB, residentMiB } from "../harness/processes.js";
import { releasedBuild } from "../harness/released.js";
import { atLeast, atMost, type Measure, type Run, type Workload } from "../harness/run.js";

const MiB = 1024 * 1024;
const TODAY = "flintwire";
const LONG_LINK: ShapedLink.Shape = { delayMs: 50, bytesPerSecond: 50 * MiB };
const SLOW_LINK: ShapedLink.Shape = { delayMs: 1, bytesPerSecond: 20 * MiB };
const SENDERS = 1000;

type Side = Child<typeof Links>;

async function startPair(run: Run, build: string, shape?: ShapedLink.Shape): Promise<[Side, Side]> {
  const server = run.child<typeof Links>("links", "server");
  const client = run.child<typeof Links>("links", "client");
  const port = await server.call("serve", build);
  const via = shape && (await run.child<typeof ShapedLink>("shaped-link", "link").call("open", port, shape));
  await client.call("connect", build, via ?? port);
  return [client, server];
}

function entrant(
  run: Run,
  version: "today" | "released",
  shape: ShapedLink.Shape | undefined,
  drive: (client: Side, seconds: number) => Promise<Figures>,
): () => Promise<Measure> {
  return async () => {
    const [client] = await startPair(run, version === "today" ? TODAY : await releasedBuild(), shape);
    return (seconds) => drive(client, seconds);
  };
}

/** In a new server each time, since a process never forgets its peak. */
async function growthFor(run: Run, build: string, asText: boolean): Promise<Figures> {
  const [client, server] = await startPair(run, build);
  const before = residentMiB(server.pid);
  await client.call("sendLarge", 100, 1, asText);
  const serverGrowthMiB = peakMiB(server.pid) - before;
  await Promise.all([client.stop(), server.stop()]);
  return { serverGrowthMiB };
}

export const links: Workload[] = [
  {
    name: "long-link",
    title: "a stream, and a run of sends, over 50 MiB/s with a 100 ms round trip",
    measure(run) {
      const stream = (client: Side, seconds: number): Promise<Figures> => client.call("readStream", seconds);
      const sends = (client: Side, seconds: number): Promise<Figures> =>
        client.call("runSends", 4096, seconds);
      return run.compare(
        {
          stream: entrant(run, "today", LONG_LINK, stream),
          sends: entrant(run, "today", LONG_LINK, sends),
          "released-stream": entrant(run, "released", LONG_LINK, stream),
          "released-sends": entrant(run, "released", LONG_LINK, sends),
        },
        { rounds: 3, seconds: 4, warmUpSeconds: 0.5 },
      );
    },
    targets: (rows) =>
      ["stream", "sends"].map((name) => atLeast(0.8, `${name} / link`, figureOf(rows, name) / 50)),
  },
  {
    name: "beside",
    title: "small asks beside a 60 MiB message, over 20 MiB/s",
    measure(run) {
      const drive = (client: Side, seconds: number): Promise<Figures> =>
        client.call("pingBeside", seconds > 0 ? 60 : 1);
      return run.compare(
        {
          flintwire: entrant(run, "today", SLOW_LINK, drive),
          released: entrant(run, "released", SLOW_LINK, drive),
        },
        { rounds: 3, warmUpSeconds: 0 },
      );
    },
    targets: (rows) => [
      atMost(
        0.1,
        "slowest ask / the message",
        figureOf(rows, "flintwire") / figureOf(rows, "flintwire", "wallMs"),
      ),
    ],
  },
  // glibc gives a block of over 32 MiB back to the kernel when it is freed, so each 60 MiB message pays for page
  // faults. MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=1000000000 avoids most of that, and the process keeps the
  // memory. Reusing one buffer would overwrite bytes that a handler may have kept.
  {
    name: "large",
    title: "the time for each MiB of one large ask, on loopback",
    measure(run) {
      const sized = (version: "today" | "released", mib: number): (() => Promise<Measure>) =>
        entrant(run, version, undefined, (client) => client.call("sendLarge", mib, 180 / mib));
      return run.compare({
        "6-MiB": sized("today", 6),
        "60-MiB": sized("today", 60),
        "released-6-MiB": sized("released", 6),
        "released-60-MiB": sized("released", 60),
      });
    },
    targets: (rows) => [atMost(1.5, "60 MiB / 6 MiB, for each MiB", pairedRatioOf(rows, "60-MiB", "6-MiB"))],
  },
  // Text peaks higher than bytes, because its receiver holds both the bytes and the string for a moment.
  {
    name: "peak",
    title: "what one message of 100 MiB adds to its receiver's peak memory",
    measure: (run) =>
      run.compare(
        {
          bytes: async () => () => growthFor(run, TODAY, false),
          text: async () => () => growthFor(run, TODAY, true),
          "released-bytes": async () => async () => growthFor(run, await releasedBuild(), false),
        },
        { rounds: 3 },
      ),
    targets: (rows) =>
      ["bytes", "text"].map((name) => atMost(2.2, `${name}: growth / size`, figureOf(rows, name) / 100)),
  },
  {
    name: "senders",
    title: "1,000 senders of 32 KiB messages to one slow endpoint, whose limit is 64 MiB",
    measure(run) {
      const flintwire = async (): Promise<Measure> => {
        const server = run.child<typeof Links>("links", "server");
        const port = await server.call("serve", TODAY);
        await run.child<typeof Links>("links", "senders").call("startCrowd", TODAY, port, SENDERS);
        return (seconds) => server.call("watchCrowd", seconds);
      };
      return run.compare({ flintwire }, { rounds: 1, seconds: 5 });
    },
    targets: (rows) => [
      atMost(2, "the inbox's peak / its limit", figureOf(rows, "flintwire") / 64),
      atLeast(SENDERS, "senders that got on", figureOf(rows, "flintwire", "senders"), ""),
    ],
  },
];
