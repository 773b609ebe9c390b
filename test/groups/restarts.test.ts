import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { audit, overtaken, rollingRestarts } from "./soak/rolling.js";

test("a rolling restart fails no ask, send or stream, and each call runs exactly once", async () => {
  const result = await rollingRestarts({ restarts: 4, signal: "SIGTERM" });
  expect(result).toMatchObject({ problems: [], failed: 0, ranTwice: 0 });
});

test("a kill fails only calls that were on that member and are not idempotent, as unknown", async () => {
  const result = await rollingRestarts({ restarts: 4, signal: "SIGKILL" });
  expect(result.problems).toEqual([]);
  expect(result.failed).toBeGreaterThan(0);
});

test("the audit finds each kind of fault", () => {
  const failure = (delivery, wasOnVictim) => ({ error: { delivery }, wasOnVictim });
  const failures = new Map([
    [4, failure("unknown", true)],
    [5, failure("unknown", true)],
    [6, failure("unknown", false)],
    [8, failure("not-handled", true)],
  ]);
  const history = { runs: [2, 2, 0, 1, 1, 1, 0, 1, 0], failures, isIdempotent: (id) => id % 2 === 1 };
  history.runs.push(1, 0, 0, 0, 0, 0);
  history.isSend = (id) => id >= 10;
  failures.set(12, failure("unknown")).set(14, failure("not-handled"));
  const faulted = (mayFail) => [...audit({ ...history, mayFail })].map((text) => Number(text.split(" ")[1]));
  expect(faulted(true)).toEqual([0, 2, 5, 6, 8, 14]);
  expect(faulted(false)).toEqual([0, 2, 4, 5, 6, 8, 10, 11, 12, 13, 14]);
});

test("the audit finds a send that ran after a later one of its key on one replica", () => {
  const journals = [
    [0, 4, 1, 2, 9, 3],
    [8, 6],
  ];
  expect([...overtaken({ journals, isSend: (id) => id < 8, keyOf: (id) => id % 2 })]).toEqual([
    "Send 2 ran after send 4 of the same key",
  ]);
});

test("examples/fleet fails no ask, and its client and server are under 30 lines together", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["examples/build/fleet/main.js"]);
  expect(stdout).toMatch(/\d+ asks answered by 6 processes, \d+ moved to another replica, 0 failed/);
  const code = ["client", "server"].map((name) => readFileSync(`examples/fleet/${name}.ts`, "utf8")).join("");
  expect(code.split("\n").length).toBeLessThan(30);
});
