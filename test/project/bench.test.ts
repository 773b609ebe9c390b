import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { paceCalls } from "../../bench/children/load.js";
import { drawChart } from "../../bench/harness/chart.js";
import { withFigures } from "../../bench/harness/manual.js";
import { SHOWN, trimmed } from "../../bench/harness/shown.js";
import { criticalT, estimateRatio } from "../../bench/harness/statistics.js";

describe("the comparison's statistics", () => {
  test.each([
    [1, 0.05, 12.706],
    [2, 0.05, 4.303],
    [7, 0.05, 2.365],
    [7, 0.01, 3.499],
    [30, 0.001, 3.646],
    [120, 0.05, 1.98],
  ])("t for %d degrees at a risk of %d is %d, as in the printed tables", (degrees, risk, t) => {
    expect(criticalT(degrees, risk)).toBeCloseTo(t, 3);
  });

  test("the interval is that of Student's paired sleep data", () => {
    const differences = [1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8, 4.6, 1.4];
    const { ratio, low, high } = estimateRatio(differences.map(Math.exp), 0.05);
    expect([ratio, low, high].map((value) => Math.log(value).toFixed(4))).toEqual([
      "1.5800",
      "0.7001",
      "2.4599",
    ]);
  });

  test("one round is refused", () => expect(() => estimateRatio([2], 0.05)).toThrow("two rounds"));
});

describe("a paced load", () => {
  test("makes every call without waiting for replies", async () => {
    const replies = [];
    const call = () =>
      new Promise((resolve) => {
        if (replies.push(resolve) === 20) for (const reply of replies) reply();
      });
    const { p50Us, p99Us } = await paceCalls(call, 1000, 0.02);
    expect(replies).toHaveLength(20);
    expect(p99Us).toBeGreaterThan(p50Us);
  });

  test("fails with a call that fails", async () => {
    await expect(paceCalls(() => Promise.reject(new Error("wrong")), 1000, 0.02)).rejects.toThrow("wrong");
  });
});

describe("the manual's figures", () => {
  const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");
  const saved = JSON.parse(read("bench/results.json"));
  const block = (name) => `<!-- figures: ${name} -->\nstale\n<!-- end -->\n`;

  /** Results for every workload, in which each figure of a row is what `valueFor` gives. */
  const resultsWith = (valueFor) =>
    Object.fromEntries(
      Object.entries(SHOWN).map(([id, { rows, figures }]) => {
        const rowOf = (name) => ({
          name,
          medians: Object.fromEntries(figures.map((figure) => [figure, valueFor(id, name, figure)])),
          rounds: [valueFor(id, name, figures[0])],
        });
        return [id, { date: "2020-01-01", machine: "a machine", rows: rows.map(rowOf) }];
      }),
    );

  test.each(["README.md", "docs/benchmarks.md"])("in %s are those of results.json", (path) => {
    expect(read(path)).toContain("<!-- figures:");
    expect(withFigures(read(path), saved)).toBe(read(path));
  });

  test("in the chart are those of results.json", () => {
    expect(drawChart(saved)).toBe(read("docs/benchmark.svg"));
  });

  test("are all that results.json holds", () => {
    for (const [id, { rows }] of Object.entries(saved)) expect(trimmed(id, rows)).toEqual(rows);
  });

  test("all come from the workloads that are shown, and leave a page of ten minutes", () => {
    const results = resultsWith((_id, name) => (name === "flintwire" ? 3000 : 1000));
    const [page, readme] = ["docs/benchmarks.md", "README.md"].map((path) =>
      withFigures(read(path), results),
    );
    expect(page + readme).not.toMatch(/puts its figures here|NaN|undefined/);
    expect(readme).toContain("3.0 times a plain upsert");
    expect(page.split(/\s+/).length).toBeLessThan(2400);
  });

  test("name each peer that is ahead, and never the bare socket", () => {
    const results = resultsWith((id, name, figure) => {
      if (name === "bare" || (id === "peers/binary" && name === "erlang")) return 9000;
      if (figure === "halfLoadP99Us" && id === "durable/spread" && name === "upsert") return 1;
      return name === "flintwire" && figure === "perSecond" ? 3000 : 1000;
    });
    const lines = withFigures(block("behind"), results).replaceAll(/ +/g, " ").split("\n");
    expect(lines.slice(4, -3)).toEqual([
      "| Asks of 1 MiB | Erlang gen_server | |",
      "| Durable writes to 1,000 keys | | Postgres upsert |",
    ]);
  });

  test("say how to measure what is missing, and keep the prose", () => {
    expect(withFigures(`${block("asks")}Prose.`, {})).toMatch(
      /^.*\n\n`npm run bench -- manual`.*\n\n.*\nProse\.$/,
    );
  });

  test("refuse an unknown block", () => {
    expect(() => withFigures(block("aks"), saved)).toThrow('"aks", which nothing writes');
  });
});
