import {
  type Figure,
  fastestPeer,
  figureOf,
  formatNumber,
  isPeer,
  pairedRatioOf,
  type Row,
} from "./figures.js";
import { formatRatio, labelOf } from "./labels.js";
import { type Results, SHOWN, shownOf } from "./shown.js";
import { aligned, spreadOf, type Table } from "./tables.js";

const BLOCK = /^(<!-- figures: (\S+) -->\n).*?^(<!-- end -->)$/gms;
const LEAD = "flintwire ÷ it";

/** Thrown for a figure that results.json lacks. */
class Unmeasured extends Error {}

/** Writes the text of one block. */
type Writer = (results: Results) => string;

const WRITERS: Record<string, Writer> = {
  source,
  asks: (results) => ranking(results, "headline/string"),
  service: (results) => ranking(results, "headline/service"),
  latency,
  single: (results) => ranking(results, "headline/single", "p99 µs", (row) => figure(row, "p99Us")),
  large: (results) => ranking(results, "peers/binary"),
  socket: (results) => pairs(results, ["headline/sends", "headline/file"]),
  routes: (results) => pairs(results, ["headline/group", "headline/keyed"]),
  threads: (results) => pairs(results, ["threads/echo-256", "threads/transfer"]),
  spread: (results) => writes(results, "durable/spread"),
  "hot-key": (results) => writes(results, "durable/hot-key"),
  "lone-caller": (results) => writes(results, "durable/lone-caller"),
  followers,
  behind,
  "ask-summary": askSummary,
  "write-summary": writeSummary,
};

/** Rewrites what stands between each `<!-- figures: NAME -->` and its `<!-- end -->`. */
export function withFigures(page: string, results: Results): string {
  return page.replace(BLOCK, (_block, start: string, name: string, end: string) => {
    const write = WRITERS[name];
    if (!write) throw new Error(`The page asks for the figures "${name}", which nothing writes`);
    try {
      return `${start}\n${write(results)}\n\n${end}`;
    } catch (error) {
      if (!(error instanceof Unmeasured)) throw error;
      return `${start}\n\`npm run bench -- manual\` puts its figures here.\n\n${end}`;
    }
  });
}

function rowsOf(results: Results, id: string): Row[] {
  const saved = results[id];
  if (!saved) throw new Unmeasured(id);
  return saved.rows.toSorted((a, b) => mainOf(b) - mainOf(a));
}

function rowOf(results: Results, id: string, name = "flintwire"): Row {
  const row = rowsOf(results, id).find((each) => each.name === name);
  if (!row) throw new Unmeasured(name);
  return row;
}

const mainOf = (row: Row): number => figureOf([row], row.name);

function figure({ medians }: Row, name: Figure, divisor = 1): string {
  if (medians[name] === undefined) throw new Unmeasured(name);
  return formatNumber(medians[name] / divisor);
}

function lead(results: Results, id: string, other: string): string {
  return formatRatio(pairedRatioOf(rowsOf(results, id), "flintwire", rowOf(results, id, other).name));
}

function source(results: Results): string {
  const sources = new Set(Object.values(results).map((saved) => `${saved?.machine}, ${saved?.date}`));
  return `Measured on ${[...sources].join("; and on ")}.`;
}

/** Every row of a workload, the fastest first, with one more column if it has a heading. */
function ranking(results: Results, id: string, heading?: string, cell?: (row: Row) => string): string {
  return markdown([
    ["", "per second", "spread", LEAD, ...(heading ? [heading] : [])],
    ...rowsOf(results, id).map((row) => [
      labelOf(row.name),
      formatNumber(mainOf(row)),
      spreadOf(row.rounds),
      row.name === "flintwire" ? "" : lead(results, id, row.name),
      ...(cell ? [cell(row)] : []),
    ]),
  ]);
}

function writes(results: Results, id: string): string {
  return ranking(results, id, "p99 ms, half load", (row) => figure(row, "halfLoadP99Us", 1000));
}

function latency(results: Results): string {
  return markdown([
    ["", "asks per second", "median ms", "p99 ms"],
    ...rowsOf(results, "headline/string").map((row) => [
      labelOf(row.name),
      figure(row, "perSecond", 2),
      figure(row, "halfLoadP50Us", 1000),
      figure(row, "halfLoadP99Us", 1000),
    ]),
  ]);
}

/** flintwire beside each floor of some workloads, and beside their fastest peer. */
function pairs(results: Results, ids: readonly string[]): string {
  const lines = ids.flatMap((id) => {
    const { title, figures } = shownOf(id);
    const [rows, ours] = [rowsOf(results, id), rowOf(results, id)];
    const rate = (row: Row): string =>
      formatNumber(mainOf(row)) + (figures[0] === "mibPerSecond" ? " MiB" : "");
    return rows
      .filter(({ name }) => (isPeer(name) ? name === fastestPeer(rows) : name !== "flintwire"))
      .map((other, i) => [
        ...(i === 0 ? [title, rate(ours), spreadOf(ours.rounds)] : ["", "", ""]),
        labelOf(other.name),
        rate(other),
        lead(results, id, other.name),
      ]);
  });
  return markdown([["", "per second", "spread", "beside", "per second", LEAD], ...lines]);
}

function followers(results: Results): string {
  const delay = rowOf(results, "feeds/follower-delay");
  const memory = (name: string): string => {
    const row = rowOf(results, "feeds/follower-memory", name);
    return `${figure(row, "hostKiB")} KiB at the host and ${figure(row, "readerKiB")} KiB at the reader`;
  };
  return [
    `The 99th percentile of delay is ${figure(delay, "p99Ms")} ms, with a spread of ${spreadOf(delay.rounds)}.`,
    `A follower that waits costs ${memory("waiting")}. One that has stopped reading costs ${memory("stopped")}.`,
  ].join(" ");
}

/** Each workload in which some peer has a higher rate than flintwire, or a lower 99th percentile. */
function behind(results: Results): string {
  const lines = Object.entries(SHOWN).flatMap(([id, { title, figures }]) => {
    const rows = results[id]?.rows ?? [];
    if (figures[0] !== "perSecond") return [];
    const tail = figures.find((name) => name === "p99Us" || name === "halfLoadP99Us");
    const peersWith = (isAhead: (name: string) => boolean): string =>
      [
        ...new Set(
          rows
            .map(({ name }) => name)
            .filter(isPeer)
            .filter(isAhead)
            .map(labelOf),
        ),
      ].join(", ");
    const quicker = peersWith((name) => pairedRatioOf(rows, "flintwire", name) < 1);
    const steadier = peersWith(
      (name) => !!tail && figureOf(rows, name, tail) < figureOf(rows, "flintwire", tail),
    );
    return quicker || steadier ? [[title, quicker, steadier]] : [];
  });
  if (lines.length === 0) return "No peer was ahead in this run.";
  return markdown([["", "has a higher rate", "has a lower p99"], ...lines], 3);
}

function askSummary(results: Results): string {
  const id = "headline/string";
  const over = (peer: string): string => `${lead(results, id, peer)} times ${labelOf(peer)}`;
  const versusFastest = (other: string): string => {
    const peer = fastestPeer(rowsOf(results, other));
    return `${lead(results, other, peer)} times ${labelOf(peer)}`;
  };
  return [
    `With 256 small asks in flight between two processes, flintwire answers ${figure(rowOf(results, id), "perSecond")} a second:`,
    `${over("protomux")}, ${over("spark")} and ${over("grpc")}. Beside the fastest peer, its rate is`,
    `${versusFastest("headline/service")} with an async handler and interceptors on its side only,`,
    `${versusFastest("headline/single")} with one ask in flight, and ${versusFastest("peers/binary")} with messages of 1 MiB.`,
  ].join(" ");
}

function writeSummary(results: Results): string {
  const id = "durable/spread";
  return [
    `Over 1,000 durable keys it stores ${figure(rowOf(results, id), "perSecond")} writes a second, each synced before its reply:`,
    `${lead(results, id, "upsert")} times a plain upsert on the same Postgres, ${lead(results, id, "workerd")} times workerd`,
    `and ${lead(results, id, "restate")} times Restate. A lone caller, whose commits nobody shares, gets`,
    `${lead(results, "durable/lone-caller", "upsert")} times the upsert’s rate.`,
  ].join(" ");
}

function markdown(table: Table, textColumns = 1): string {
  const [headings = [], ...lines] = aligned(table, textColumns);
  const rule = headings.map(({ length }, i) => (i < textColumns ? "-" : "-:").padStart(length, "-"));
  return [headings, rule, ...lines].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}
