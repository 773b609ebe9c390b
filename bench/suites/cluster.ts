import type * as Cluster from "../children/cluster.js";
import { nodeEcho } from "../harness/echo.js";
import { figureOf, pairedRatioOf, summarise } from "../harness/figures.js";
import { atLeast, atMost, type Workload } from "../harness/run.js";

const LOAD = { kind: "object", inFlight: 256 } as const;

const oneKey: Workload = {
  name: "one-key",
  title: "7-field object, 256 in flight, to one key or one plain endpoint",
  measure: (run) =>
    run.compare(
      { keyed: () => nodeEcho(run, "keyed", LOAD), plain: () => nodeEcho(run, "flintwire", LOAD) },
      run.finePace,
    ),
  targets: (rows) => [atLeast(0.9, "keyed / plain", pairedRatioOf(rows, "keyed", "plain"))],
};

/** Watch events are summed over all hosts. The counts vary a little between runs, because members' ids are random. */
function simulation(hosts: number, shards: number): Workload {
  return {
    name: `hosts-${hosts}`,
    title: `${hosts} hosts and ${shards} shards in one process, on the memory store`,
    async measure(run) {
      const child = run.child<typeof Cluster>("cluster", "simulation", ["--max-old-space-size=4096"]);
      const changes = await child.call("simulate", hosts, shards);
      return Object.entries(changes).map(([name, figures]) => summarise(name, [figures]));
    },
    targets: () => [],
  };
}

export const cluster: Workload[] = [
  oneKey,
  {
    name: "live-keys",
    title: "100,000 live keys in one process, each of which has answered an ask",
    async measure(run) {
      const child = run.child<typeof Cluster>("cluster", "live keys", ["--expose-gc"]);
      return [summarise("flintwire", [await child.call("liveKeys", 100_000)])];
    },
    targets: (rows) => [
      atMost(2, "memory per key", figureOf(rows, "flintwire"), " KiB"),
      atMost(0, "calls to the store", figureOf(rows, "flintwire", "storeCalls"), ""),
    ],
  },
  simulation(50, 512),
  simulation(500, 4096),
];
