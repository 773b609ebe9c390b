import { clockMs } from "../common/clock.js";
import { formatBytes } from "./output.js";

const REDRAW_MS = 100;
const BAR_WIDTH = 24;
const CLEAR_LINE = "\r\u001b[2K";

export interface Terminal {
  readonly isTTY?: boolean;
  readonly columns?: number;
  write(text: string): unknown;
}

/** Passes `chunks` through, and draws their progress if `terminal` is one. */
export async function* withProgress(
  chunks: AsyncIterable<Uint8Array>,
  totalBytes: number,
  terminal: Terminal = process.stderr,
): AsyncGenerator<Uint8Array> {
  if (!terminal.isTTY) return yield* chunks;
  const startedAt = clockMs();
  let drawnAt = Number.NEGATIVE_INFINITY;
  let doneBytes = 0;
  try {
    for await (const chunk of chunks) {
      doneBytes += chunk.length;
      const now = clockMs();
      if (now - drawnAt >= REDRAW_MS || doneBytes === totalBytes) {
        drawnAt = now;
        const line = progressLine(doneBytes, totalBytes, now - startedAt);
        terminal.write(CLEAR_LINE + line.slice(0, (terminal.columns || 80) - 1));
      }
      yield chunk;
    }
  } finally {
    terminal.write(CLEAR_LINE);
  }
}

function progressLine(doneBytes: number, totalBytes: number, elapsedMs: number): string {
  const share = Math.min(doneBytes / totalBytes, 1);
  const bar = "#".repeat(Math.floor(share * BAR_WIDTH)).padEnd(BAR_WIDTH, "-");
  const rate = formatBytes((doneBytes * 1000) / Math.max(elapsedMs, 1));
  return `[${bar}] ${Math.floor(share * 100)}%  ${formatBytes(doneBytes)} of ${formatBytes(totalBytes)}  ${rate}/s`;
}
