import { type Figure, HEADINGS, type Row } from "./figures.js";
import type { Outcome } from "./results.js";
import type { Target } from "./run.js";

export function formatNumber(value: number): string {
  return value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
}

export function printOutcome({ rows, targets }: Outcome): void {
  const [main, ...others] = [...new Set(rows.flatMap((row) => Object.keys(row.medians)))] as Figure[];
  if (!main) return;
  const cell = ({ medians }: Row, figure: Figure): string =>
    medians[figure] === undefined ? "" : formatNumber(medians[figure]);
  const spread = ({ rounds }: Row): string =>
    rounds.length > 1 ? `${formatNumber(Math.min(...rounds))} to ${formatNumber(Math.max(...rounds))}` : "";
  printColumns([
    ["", HEADINGS[main], rows.some(spread) ? "spread" : "", ...others.map((figure) => HEADINGS[figure])],
    ...rows.map((row) => [
      row.name,
      cell(row, main),
      spread(row),
      ...others.map((figure) => cell(row, figure)),
    ]),
  ]);
  printTargets(targets);
}

export function printTargets(targets: readonly Target[]): void {
  printColumns(
    targets.map(({ name, value, unit, goal, met }) => [
      `${met ? "met   " : "MISSED"}  ${name}`,
      `${formatNumber(value)}${unit}`,
      `target ${goal}`,
    ]),
  );
}

/** The first column is aligned left, the others right. */
function printColumns(lines: readonly string[][]): void {
  const width = (column: number): number => Math.max(...lines.map((line) => line[column]?.length ?? 0));
  for (const line of lines) {
    const cells = line.map((text, i) => (i === 0 ? text.padEnd(width(i)) : text.padStart(width(i))));
    console.log(`  ${cells.join("   ")}`);
  }
}
