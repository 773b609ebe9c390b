import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const FUZZER = fileURLToPath(new URL("./fuzzer.js", import.meta.url));
export const HEAP_MB = 256;

/** Fuzzes in a process of its own, so that running out of heap, or never ending, is a failure like any other. */
export async function runFuzzer({ seed, inputs, floodSizes, timeoutMs }) {
  const args = [`--max-old-space-size=${HEAP_MB}`, FUZZER, seed, inputs, floodSizes];
  try {
    const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: timeoutMs });
    return JSON.parse(stdout);
  } catch ({ killed, stderr }) {
    throw new Error(`The fuzzer ${killed ? "hung" : "failed"} with SEED=${seed}:\n${stderr}`);
  }
}
