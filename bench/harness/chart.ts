import { fastestPeer, formatNumber, pairedRatioOf, type Row } from "./figures.js";
import { formatRatio, labelOf } from "./labels.js";
import type { Results } from "./shown.js";

const WIDTH = 760;
const MARGIN = 24;
const BARS_LEFT = 170;
const LONGEST_BAR = 340;
const LINE = 22;

const PANELS = {
  "headline/string": "Asks per second: a 64-byte string, 256 in flight",
  "durable/spread": "Durable writes per second: 1,000 keys, 256 in flight, every commit synced",
};

// The chart brings its own background, so it reads the same on any page.
const STYLE = `
text { font: 13px system-ui, "Segoe UI", Helvetica, Arial, "DejaVu Sans", sans-serif; fill: #1f2328 }
.card { fill: #ffffff; stroke: #d1d9e0 }
.title { font-size: 15px; font-weight: 600 }
.note { font-size: 12px; fill: #59636e }
.ours { fill: #d9480f }
.peer { fill: #818b98 }
.floor { fill: none; stroke: #818b98; stroke-dasharray: 3 2 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .card { fill: #0d1117; stroke: #3d444d }
  .note { fill: #9198a1 }
  .ours { fill: #ff8a4c }
}`;

/** A panel of bars for each charted workload that has been run, each on a scale of its own. */
export function drawChart(results: Results): string {
  const parts: string[] = [];
  const machines = new Set<string>();
  let y = MARGIN + 12;
  for (const [id, title] of Object.entries(PANELS)) {
    const saved = results[id];
    if (!saved) continue;
    machines.add(saved.machine);
    parts.push(`<text class="title" x="${MARGIN}" y="${y}">${title}</text>`);
    const scale = LONGEST_BAR / Math.max(...saved.rows.map(rateOf));
    for (const row of saved.rows.toSorted((a, b) => rateOf(b) - rateOf(a))) {
      y += LINE;
      parts.push(drawBar(row, saved.rows, y + 4, scale));
    }
    y += 2 * LINE;
  }
  const method =
    "Medians over loopback. Each panel has its own scale, and a multiple is of the fastest peer.";
  const height = y + MARGIN;
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">
<title>Asks and durable writes per second of flintwire and its peers</title>
<style>${STYLE}
</style>
<rect class="card" x="0.5" y="0.5" width="${WIDTH - 1}" height="${height - 1}" rx="8"/>
${parts.join("\n")}
<text class="note" x="${MARGIN}" y="${y - 12}">${method}</text>
<text class="note" x="${MARGIN}" y="${y + 5}">${escapeXml([...machines].join("; "))}</text>
</svg>
`;
}

function drawBar(row: Row, rows: readonly Row[], y: number, scale: number): string {
  const isOurs = row.name.startsWith("flintwire");
  const kind = isOurs ? "ours" : row.name === "bare" ? "floor" : "peer";
  const width = Math.max(1, Math.round(rateOf(row) * scale));
  const peer = fastestPeer(rows);
  const times = formatRatio(pairedRatioOf(rows, row.name, peer));
  const note = isOurs ? `<tspan class="note" dx="8">${times}× ${labelOf(peer)}</tspan>` : "";
  return `<text x="${BARS_LEFT - 10}" y="${y}" text-anchor="end">${labelOf(row.name)}</text>
<rect class="${kind}" x="${BARS_LEFT}" y="${y - 12}" width="${width}" height="15" rx="2"/>
<text x="${BARS_LEFT + width + 8}" y="${y}">${formatNumber(rateOf(row))}${note}</text>`;
}

function rateOf(row: Row): number {
  return row.medians.perSecond ?? 0;
}

function escapeXml(text: string): string {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
}
