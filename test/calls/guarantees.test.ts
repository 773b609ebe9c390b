import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { ERROR_CODES } from "../../src/common/errors.js";
import { resolveSettings } from "../../src/env/options.js";

const page = readFileSync(new URL("../../docs/guarantees.md", import.meta.url), "utf8");

/** The rows of every table that has a column called `key`, each keyed by its table's headings. */
function rowsWith(key) {
  const cells = (line) =>
    line
      .slice(1, -1)
      .split("|")
      .map((cell) => cell.trim().replaceAll("`", ""));
  return page.match(/(^\|.*\|\n)+/gm).flatMap((table) => {
    const [headings, _rule, ...rows] = table.trim().split("\n").map(cells);
    if (!headings.includes(key)) return [];
    return rows.map((row) => Object.fromEntries(headings.map((heading, i) => [heading, row[i]])));
  });
}

it("docs/guarantees.md has one row for each limit, with its default", async () => {
  const { limits: defaults } = await resolveSettings({});
  const numberIn = (text) => {
    const [amount, unit] = text.replaceAll(",", "").split(" ");
    return defaults[text] ?? Number(amount) * ({ KiB: 2 ** 10, MiB: 2 ** 20 }[unit] ?? 1);
  };
  const documented = rowsWith("Option").map((row) => [row.Option, numberIn(row.Default)]);
  const limits = Object.entries(defaults).filter(([, value]) => typeof value === "number");
  expect(documented.sort()).toEqual(limits.sort());
});

it("docs/guarantees.md has one row for each error code, with its delivery", () => {
  const rows = rowsWith("Code");
  expect(rows.map((row) => row.Code)).toEqual(ERROR_CODES);
  for (const { delivery } of rows) expect(delivery).toMatch(/^((not-handled|unknown|handled)(, |$))+$/);
});
