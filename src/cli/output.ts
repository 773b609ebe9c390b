import { once } from "node:events";
import { printable } from "../common/text.js";

// All that the command shows goes through this file, so that no peer's text reaches the terminal unescaped.

export type Cell = string | number | boolean | undefined;

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const GAP = "  ";

export function print(lines: readonly string[]): void {
  process.stdout.write(lines.map((line) => `${printable(line, Infinity)}\n`).join(""));
}

/** `printable` writes JSON's own escapes, so the result parses to the same value. */
export function printJson(value: unknown, indent = 2): void {
  print(JSON.stringify(value ?? null, null, indent).split("\n"));
}

/** A log keeps its tabs and line breaks. Whatever else could drive a terminal is escaped. */
export function logText(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(/[^\t\n]+/g, (run) => printable(run, Infinity));
}

/** Waits for a slow reader, so that endless output does not pile up in memory. */
export async function outputDrained(signal: AbortSignal): Promise<void> {
  if (process.stdout.writableNeedDrain) await once(process.stdout, "drain", { signal });
}

/** One line on standard error. */
export function warn(message: string): void {
  process.stderr.write(`flintwire: ${printable(withoutPasswords(message), 2000)}\n`);
}

/** An error may repeat an argument that was in the wrong place, and may have cut it short. */
function withoutPasswords(text: string): string {
  return text
    .replace(/\b(postgres|postgresql|pg):\/\/(?!user:password@host)\S*[^\s"']/gi, "$1://...")
    .replace(/\b(https?:\/\/[^\s:/@]*:)\S*@/gi, "$1...@")
    .replace(/\bpassword=\S*[^\s"']/g, "password=...");
}

/** Lines on standard error that are about the result and not part of it. */
export function printAside(lines: readonly string[]): void {
  process.stderr.write(logText(`${lines.join("\n")}\n`));
}

/** Aligned lines. A missing value shows as a dash. */
export function table(rows: readonly (readonly Cell[])[]): string[] {
  const texts = rows.map((row) => row.map((cell) => printable(String(cell ?? "-"), Infinity)));
  const widths: number[] = [];
  for (const row of texts) {
    row.forEach((text, column) => {
      widths[column] = Math.max(widths[column] ?? 0, text.length);
    });
  }
  const pad = (text: string, column: number, row: string[]): string =>
    column === row.length - 1 ? text : text.padEnd(widths[column] ?? 0);
  return texts.map((row) => row.map(pad).join(GAP));
}

/** A table with a heading and a cell for each entry of `columns`. */
export function tableOf<T>(
  items: readonly T[],
  columns: Readonly<Record<string, (item: T) => Cell>>,
): string[] {
  const cells = Object.values(columns);
  return table([Object.keys(columns), ...items.map((item) => cells.map((cell) => cell(item)))]);
}

/** Labels and values, without those that are missing. */
export function fields(values: Readonly<Record<string, Cell>>): string[] {
  return table(Object.entries(values).filter(([, value]) => value !== undefined));
}

export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return power === 0
    ? `${Math.round(bytes)} B`
    : `${(bytes / 1024 ** power).toFixed(1)} ${BYTE_UNITS[power]}`;
}
