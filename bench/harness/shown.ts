import type { Figure, Row } from "./figures.js";

/** What the docs show of a workload. */
export interface Shown {
  /** The workload in a user's words. */
  readonly title: string;
  readonly rows: readonly string[];
  /** The first is the workload's main figure. */
  readonly figures: readonly Figure[];
}

export interface Saved {
  readonly date: string;
  readonly machine: string;
  readonly rows: readonly Row[];
}

/** By "suite/workload". */
export type Results = Partial<Record<string, Saved>>;

const FAST_PEERS = ["protomux", "erlang", "spark"];
const ALL_PEERS = [...FAST_PEERS, "moleculer", "capnweb", "grpc"];
const STORES = ["upsert", "row-lock", "workerd", "restate"];
const PISCINAS = ["piscina-sync", "piscina-async", "piscina-disabled"];

const rates = (title: string, others: readonly string[], ...figures: Figure[]): Shown => ({
  title,
  rows: ["flintwire", ...others],
  figures: ["perSecond", ...figures],
});

/** `npm run bench -- manual` measures these and no more, and results.json holds these and no more. */
export const SHOWN: Record<string, Shown> = {
  "headline/string": rates(
    "Asks of a 64-byte string",
    ["bare", ...ALL_PEERS],
    "halfLoadP50Us",
    "halfLoadP99Us",
  ),
  "headline/service": rates("Asks of an object, as a service", ["plain", ...FAST_PEERS]),
  "headline/group": rates("Asks through a group", ["plain"]),
  "headline/keyed": rates("Asks of 1,000 keys", ["plain"]),
  "headline/sends": rates("One-way sends", ["bare"]),
  "headline/file": {
    title: "A file as a stream",
    rows: ["flintwire", "bare", "bare-piped"],
    figures: ["mibPerSecond"],
  },
  "headline/single": rates("One ask in flight", ["bare", ...ALL_PEERS], "p99Us"),
  "peers/binary": rates("Asks of 1 MiB", FAST_PEERS),
  "threads/echo-256": rates("Asks of a thread", PISCINAS),
  "threads/transfer": rates("8 MiB moved to a thread", PISCINAS),
  "feeds/follower-delay": { title: "Followers’ delay", rows: ["flintwire"], figures: ["p99Ms"] },
  "feeds/follower-memory": {
    title: "Followers’ memory",
    rows: ["waiting", "stopped"],
    figures: ["hostKiB", "readerKiB"],
  },
  "durable/spread": rates("Durable writes to 1,000 keys", STORES, "halfLoadP99Us"),
  "durable/hot-key": rates("Durable writes to one hot key", STORES, "halfLoadP99Us"),
  "durable/lone-caller": rates("Durable writes by a lone caller", STORES, "halfLoadP99Us"),
};

export function shownOf(id: string): Shown {
  const shown = SHOWN[id];
  if (!shown) throw new Error(`The docs show nothing of "${id}"`);
  return shown;
}

/** Leaves out the rows and figures that the docs do not show. */
export function trimmed(id: string, rows: readonly Row[]): Row[] {
  const shown = shownOf(id);
  return rows
    .filter(({ name }) => shown.rows.includes(name))
    .map((row) => ({
      ...row,
      medians: Object.fromEntries(shown.figures.map((figure) => [figure, row.medians[figure]])),
    }));
}
