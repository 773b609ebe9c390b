import type * as Echo from "../children/echo.js";
import { nodeEcho } from "../harness/echo.js";
import { figureOf, ratioOf, summarise } from "../harness/figures.js";
import { atMost, type Entrants, type Measure, type Run, type Workload } from "../harness/run.js";

const CONNECTIONS = 5000;
/** What counts as a flat cost, for ten times the load. */
const FLAT = 1.25;

function flatCost(
  name: string,
  title: string,
  start: (run: Run, count: number) => Promise<Measure>,
  references: (run: Run) => Entrants = () => ({}),
): Workload {
  return {
    name,
    title,
    measure: (run) =>
      run.compare({ 1000: () => start(run, 1000), 10000: () => start(run, 10_000), ...references(run) }),
    targets: (rows) => [
      atMost(FLAT, "CPU per call, 10,000 / 1,000", ratioOf(rows, "10000", "1000", "cpuUs")),
    ],
  };
}

// No step of an ask searches, yet its cost grows a little with the count. More asks in flight leave the garbage
// collector more promises to copy, which --max-semi-space-size trades for memory. More endpoints fill the CPU's cache.
export const scale: Workload[] = [
  {
    name: "connections",
    title: "5,000 idle connections to one env, each of which has made an ask",
    async measure(run) {
      const server = run.child<typeof Echo>("echo", "connections server", ["--expose-gc"]);
      const client = run.child<typeof Echo>("echo", "connections client");
      const port = await server.call("serve", "flintwire", {});
      const before = await server.call("settledMemory");
      await client.call("connect", "flintwire", {}, port, CONNECTIONS);
      await client.call("drive", { kind: "object", inFlight: 1 }, 0);
      const after = await server.call("settledMemory");
      const each = (field: keyof NodeJS.MemoryUsage): number =>
        (after[field] - before[field]) / 1024 / CONNECTIONS;
      return [
        summarise("flintwire", [{ residentKiB: each("rss"), heapKiB: each("heapUsed") + each("external") }]),
      ];
    },
    targets: (rows) => [atMost(32, "resident memory per connection", figureOf(rows, "flintwire"), " KiB")],
  },
  flatCost(
    "in-flight",
    "64-byte string, by asks in flight",
    (run, inFlight) => nodeEcho(run, "flintwire", { kind: "string", inFlight }),
    // Waiting promises survive each young collection, whoever made them. These rows show that share.
    (run) => ({
      "bare-1000": () => nodeEcho(run, "bare", { kind: "string", inFlight: 1000 }),
      "bare-10000": () => nodeEcho(run, "bare", { kind: "string", inFlight: 10_000 }),
    }),
  ),
  flatCost("endpoints", "64-byte string, 256 in flight, by endpoints asked in turn", (run, endpoints) =>
    nodeEcho(run, "flintwire", { kind: "string", inFlight: 256 }, { endpoints }),
  ),
];
