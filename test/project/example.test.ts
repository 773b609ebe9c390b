import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";

test("the coordinator example reassigns a killed worker's part, gets the right count and exits", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["examples/build/primes/main.js"]);
  expect(stdout).toMatch(/worker-\d failed \(CONNECTION_CLOSED\): reassigning/);
  expect(stdout).toContain("There are 1270607 primes below 20000000");
});
