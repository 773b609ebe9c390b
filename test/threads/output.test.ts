import { execFile } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { fixture, upTo } from "./fixtures/support.js";

const lines = `${upTo(3000).join("\n")}\n`;

test.each(["ask", "send", "crash", "shutdown"])(
  "nothing that a thread prints is lost when the program's last step is: %s",
  async (ending) => {
    const folder = mkdtempSync(join(tmpdir(), "flintwire-output-"));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    const file = join(folder, "log");
    const program = [fileURLToPath(fixture("printer.js")), ending, file];
    const { stdout, stderr } = await promisify(execFile)(process.execPath, program);
    // After a crash, a replacement may have begun to load.
    expect(stdout.replace(/(load\w+\n)+$/, "")).toBe(`loading\nloaded\n${lines}`);
    expect(stderr).toBe(lines);
    if (ending === "shutdown") expect(readFileSync(file, "utf8")).toBe("saved");
  },
);

test("a thread can pipe chunks of any size to its output, and write in any encoding", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, [fileURLToPath(fixture("piper.js"))]);
  expect(stdout).toBe(`${"x".repeat(3 * 100_000)}done`);
});
