import type * as Keys from "../children/keys.js";
import { figureOf, type Row, ratioOf, summarise } from "../harness/figures.js";
import { atMost, type Workload } from "../harness/run.js";

const FEW = "10,000 keys";
const MANY = "100,000 keys";

function stops(name: string, cause: Keys.Cause): Workload {
  return {
    name,
    title: `all the keys of a host stop by ${cause}`,
    async measure(run) {
      const rows: Row[] = [];
      for (const [row, count] of [
        [FEW, 10_000],
        [MANY, 100_000],
      ] as const) {
        const child = run.child<typeof Keys>("keys", row, ["--expose-gc"]);
        rows.push(summarise(row, [await child.call("stopKeys", cause, count)]));
      }
      return rows;
    },
    targets: (rows) => [
      atMost(5000, "time to stop 100,000", figureOf(rows, MANY), " ms"),
      atMost(100, "longest stall", figureOf(rows, MANY, "stallMs"), " ms"),
      atMost(1.5, "peak heap / heap before", figureOf(rows, MANY, "heapRatio")),
      atMost(12, "time for 100,000 / for 10,000", ratioOf(rows, MANY, FEW)),
      atMost(0, "keys with no onStop", figureOf(rows, MANY, "lost"), ""),
    ],
  };
}

export const keys: Workload[] = [
  stops("stop-by-shutdown", "shutdown"),
  stops("stop-by-idleness", "idleness"),
  stops("stop-by-lost-lease", "lost lease"),
  {
    name: "flood-of-keys",
    title: "30 s of 2 KiB sends to 2,000 keys that take a second each, under a 256 MB heap",
    async measure(run) {
      const child = run.child<typeof Keys>("keys", "flood", ["--max-old-space-size=256"]);
      return [summarise("flintwire", [await child.call("flood", 2000, 30)])];
    },
    targets(rows) {
      const growth = figureOf(rows, "flintwire") / figureOf(rows, "flintwire", "earlyInboxMiB");
      return [
        atMost(1.1, "inbox peak, second half / first half", growth),
        atMost(1000, "slowest answer of a quiet key", figureOf(rows, "flintwire", "slowestMs"), " ms"),
        atMost(0, "dead letters", figureOf(rows, "flintwire", "lost"), ""),
      ];
    },
  },
];
