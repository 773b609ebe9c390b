import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";

const node = (...args) =>
  promisify(execFile)(process.execPath, args, { cwd: join(import.meta.dirname, "../../..") });

test("the streams example stores, searches and fetches a log, and exits", async () => {
  // A folder of its own, since other tests build the examples at the same time.
  const build = "examples/build/streams-test";
  const output = ["--outDir", build, "--tsBuildInfoFile", `${build}/.tsbuildinfo`];
  await node("node_modules/typescript/bin/tsc", "-p", "examples", ...output);
  const { stdout, stderr } = await node(`${build}/streams/main.js`);
  expect(stderr).toBe("");
  expect(stdout.trim().split("\n")).toEqual([
    expect.stringMatching(/^Stored 200000 lines at spark:\/\/127\.0\.0\.1:\d+\/logs\/access\.log$/),
    "Line 97: GET /orders/97 status=500",
    "Line 194: GET /orders/194 status=500",
    "Line 291: GET /orders/291 status=500",
    "Fetched 5888895 bytes: the checksum matches",
  ]);
});
