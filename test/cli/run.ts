import { spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";

const MAIN = fileURLToPath(new URL("../../dist/cli/main.cjs", import.meta.url));

interface RunOptions {
  env?: Record<string, string>;
  cwd?: string;
  input?: string;
  /** Another copy of the command. */
  main?: string;
}

/** Starts the built command, with none of the user's own variables. */
export function start(args: string[], { env, cwd, input, main = MAIN }: RunOptions = {}) {
  const child = spawn(process.execPath, [main, ...args], { env: { ...env }, cwd });
  child.stdin.end(input);
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  const done = new Promise<{ code: number | null; stdout: string; stderr: string }>((resolve) =>
    child.once("close", (code) => resolve({ code, ...output })),
  );
  return { child, output, done };
}

export function flintwire(args: string[], options?: RunOptions) {
  return start(args, options).done;
}

/** The output of a command that must succeed, run with --json. */
export async function flintwireJson([first, ...rest]: string[], options?: RunOptions) {
  const words = first === "driver" ? [first, rest.shift()] : [first];
  const { code, stdout, stderr } = await flintwire([...words, "--json", ...rest], options);
  if (code !== 0) throw new Error(`flintwire ${words.join(" ")} exited with ${code}: ${stderr}`);
  return JSON.parse(stdout);
}

export function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), "flintwire-cli-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
