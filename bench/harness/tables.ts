import { type Figure, formatNumber, HEADINGS, type Row } from "./figures.js";
import type { Target } from "./run.js";

/** Lines of cells. The first line holds the headings. */
export type Table = string[][];

export interface Outcome {
  readonly title: string;
  readonly targets: readonly Target[];
}

export function figuresTable(rows: readonly Row[]): Table {
  const figures = [...new Set(rows.flatMap((row) => Object.keys(row.medians)))] as Figure[];
  const hasSpread = rows.some(({ rounds }) => rounds.length > 1);
  const line = (name: string, [main = "", ...others]: string[], spread: string): string[] =>
    hasSpread ? [name, main, spread, ...others] : [name, main, ...others];
  const headings = figures.map((figure) => HEADINGS[figure]);
  return [
    line("", headings, "spread"),
    ...rows.map(({ name, medians, rounds }) => {
      const cells = figures.map((figure) =>
        medians[figure] === undefined ? "" : formatNumber(medians[figure]),
      );
      return line(name, cells, spreadOf(rounds));
    }),
  ];
}

export function spreadOf(rounds: readonly number[]): string {
  return `${formatNumber(Math.min(...rounds))} to ${formatNumber(Math.max(...rounds))}`;
}

/** Each target under its workload's title. */
export function targetsTable(outcomes: readonly Outcome[]): Table {
  const lines = outcomes.flatMap(({ title, targets }) =>
    targets.map(({ name, value, unit, goal, met }, index) => [
      index === 0 ? title : "",
      name,
      `${formatNumber(value)}${unit}`,
      goal,
      met ? "met" : "MISSED",
    ]),
  );
  const headings = ["workload", "what", "measured", "target", ""];
  const hasFigures = (_cell: string, column: number): boolean => lines.some((line) => line[column]);
  return lines.length === 0 ? [] : [headings, ...lines].map((line) => line.filter(hasFigures));
}

/** Pads the cells of each column to one width. The first `textColumns` are aligned left, the others right. */
export function aligned(table: Table, textColumns = 1): Table {
  const width = (column: number): number => Math.max(...table.map((line) => line[column]?.length ?? 0));
  return table.map((line) =>
    line.map((text, i) => (i < textColumns ? text.padEnd(width(i)) : text.padStart(width(i)))),
  );
}

export function printTable(table: Table, textColumns?: number): void {
  for (const cells of aligned(table, textColumns)) console.log(`  ${cells.join("   ")}`.trimEnd());
}
