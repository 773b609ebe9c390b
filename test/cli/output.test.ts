import { expect, it } from "vitest";
import { formatBytes, table } from "../../src/cli/output.js";
import { withProgress } from "../../src/cli/progress.js";
import { statsScreen } from "../../src/cli/stats-screen.js";
import { toJson } from "../../src/cli/to-json.js";

it("aligns a table after escaping its cells", () => {
  expect(
    table([
      ["a\n", 1],
      ["b", undefined],
    ]),
  ).toEqual(["a\\u000a  1", "b        -"]);
});

it("gives sizes in binary units", () => {
  expect([0, 1023, 1536, 5 * 2 ** 30].map(formatBytes)).toEqual(["0 B", "1023 B", "1.5 KiB", "5.0 GiB"]);
});

it.each([true, false])("draws progress only on a terminal (%s), and clears it", async (isTTY) => {
  const written = [];
  const chunks = [Buffer.alloc(1024), Buffer.alloc(3072)];
  const passed = [];
  for await (const chunk of withProgress(chunks, 4096, { isTTY, write: (text) => written.push(text) }))
    passed.push(chunk);
  expect(passed).toEqual(chunks);
  const drawn = [
    expect.stringMatching(/\[#{6}-{18}\] 25% {2}1.0 KiB of 4.0 KiB/),
    expect.stringContaining("100%"),
    "\r\u001b[2K",
  ];
  expect(written).toEqual(isTTY ? drawn : []);
});

it("shows rates and means since the previous update", () => {
  const stats = (uptimeMs, handled, runMs, bytesRead) => ({
    uptimeMs,
    deadLetters: 0,
    endpoints: [{ name: "e", queued: 1, running: 2, failed: 3, waitMs: 0, handled, runMs }],
    peers: [{ id: "p", dialect: "native", pendingAsks: 0, queued: 0, bytesWritten: 0, bytesRead }],
  });
  const lines = statsScreen(stats(3000, 300, 1100, 5096), stats(1000, 100, 100, 1000)).map((line) =>
    line.split(/ {2,}/),
  );
  expect(lines).toContainEqual(["e", "1", "2", "300", "3", "100.0", "0.00", "5.00"]);
  expect(lines).toContainEqual(["p", "native", "0", "0", "2.0 KiB/s", "0 B/s"]);
});

it("turns a reply into JSON without losing what JSON lacks", () => {
  const loop: Record<string, unknown> = {};
  loop.self = loop;
  const reply = [
    1n,
    2n ** 60n,
    Number.NaN,
    Buffer.from("hi"),
    new Map([["a", new Set([1])]]),
    new Map([[1, 2]]),
    loop,
  ];
  expect(toJson(reply)).toEqual([
    1,
    "1152921504606846976",
    "NaN",
    "aGk=",
    { a: [1] },
    [[1, 2]],
    { self: "[circular]" },
  ]);
});

it("refuses a reply whose shared parts unfold without bound", () => {
  let reply: unknown = "x".repeat(1 << 20);
  for (let level = 0; level < 60; level++) reply = [reply, reply];
  expect(() => toJson(reply)).toThrow(/too large/);
});
