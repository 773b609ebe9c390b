/** Everything that a run can report, with its column heading. */
export const HEADINGS = {
  perSecond: "per s",
  mibPerSecond: "MiB/s",
  roundTripNs: "both ns",
  encodeNs: "encode ns",
  decodeNs: "decode ns",
  bytes: "bytes",
  wallMs: "ms",
  slowestMs: "slowest ms",
  msPerMiB: "ms/MiB",
  inboxMiB: "inbox peak MiB",
  senders: "senders",
  p50Us: "p50 µs",
  p99Us: "p99 µs",
  p50Ms: "p50 ms",
  p99Ms: "p99 ms",
  halfLoadP50Us: "p50 µs at half load",
  halfLoadP99Us: "p99 µs at half load",
  cpuUs: "CPU µs/call",
  cpuUsPerMiB: "CPU µs/MiB",
  peakMiB: "peak MiB",
  serverMiB: "server peak MiB",
  clientMiB: "client peak MiB",
  serverGrowthMiB: "server growth MiB",
  clientGrowthMiB: "client growth MiB",
  residentKiB: "resident KiB each",
  hostKiB: "host KiB each",
  readerKiB: "reader KiB each",
  residentMiB: "resident MiB",
  queriesPerSecond: "idle queries per s",
  pagesPerSecond: "idle pages per s",
  storeCalls: "store calls",
  watchEvents: "watch events",
  watchMiB: "watched MiB",
  heapKiB: "heap and buffers KiB each",
  stallMs: "longest stall ms",
  heapRatio: "peak heap / heap before",
  earlyInboxMiB: "inbox peak MiB, first half",
  lost: "lost",
  unansweredRuns: "runs beyond the answers",
  calls: "calls",
  slowPercent: "% to the slow one",
} as const;

export type Figure = keyof typeof HEADINGS;

/** One run's measurements. The first is the main one. */
export type Figures = { [F in Figure]?: number };

/** A contestant's medians over all rounds. */
export interface Row {
  readonly name: string;
  readonly medians: Figures;
  /** The main figure of each round. */
  readonly rounds: readonly number[];
}

export function formatNumber(value: number): string {
  return value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
}

export function percentile(values: readonly number[], fraction: number): number {
  const sorted = Float64Array.from(values).sort();
  const at = (sorted.length - 1) * fraction;
  const below = sorted[Math.floor(at)] ?? Number.NaN;
  return below + ((sorted[Math.ceil(at)] ?? below) - below) * (at % 1);
}

export function latencyOf(millis: readonly number[]): Figures {
  return { p50Us: percentile(millis, 0.5) * 1000, p99Us: percentile(millis, 0.99) * 1000 };
}

export function summarise(name: string, samples: readonly Figures[]): Row {
  const figures = Object.keys(samples[0] ?? {}) as Figure[];
  const series = (figure: Figure): number[] => samples.map((sample) => sample[figure] ?? Number.NaN);
  const medians = Object.fromEntries(figures.map((figure) => [figure, percentile(series(figure), 0.5)]));
  return { name, medians, rounds: series(figures[0] as Figure) };
}

/** A row's figure, by default its main one. NaN if the row was not run, which drops the targets that need it. */
export function figureOf(rows: readonly Row[], name: string, figure?: Figure): number {
  const medians = rows.find((row) => row.name === name)?.medians ?? {};
  return (figure ? medians[figure] : Object.values(medians)[0]) ?? Number.NaN;
}

export function ratioOf(rows: readonly Row[], name: string, other: string, figure?: Figure): number {
  return figureOf(rows, name, figure) / figureOf(rows, other, figure);
}

/** The median of the ratios within each round. It leaves out the machine's drift, which hides a small difference. */
export function pairedRatioOf(rows: readonly Row[], name: string, other: string): number {
  const roundsOf = (wanted: string): readonly number[] =>
    rows.find((row) => row.name === wanted)?.rounds ?? [];
  const ratios = roundsOf(name).map((figure, round) => figure / (roundsOf(other)[round] ?? Number.NaN));
  return percentile(ratios, 0.5);
}

/** Rows of flintwire's own, and the bare socket, which is a floor and no library. */
const NO_PEER = /^(flintwire|released|plain|bare)/;

export const isPeer = (name: string): boolean => !NO_PEER.test(name);

export function fastestPeer(rows: readonly Row[]): string {
  const peers = rows.map(({ name }) => name).filter(isPeer);
  return peers.sort((a, b) => figureOf(rows, b) - figureOf(rows, a))[0] ?? "";
}
