import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";

/** Runs the auction example until the test ends. Its first lot closes after `seconds`. */
export async function startAuction(seconds, databaseUrl = "") {
  const child = spawn(process.execPath, ["examples/build/auction/main.js", "--seconds", `${seconds}`], {
    env: { ...process.env, DATABASE_URL: databaseUrl },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  const stop = () => {
    child.kill("SIGTERM");
    return exited;
  };
  onTestFinished(async () => void (await stop()));
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), exited]);
  const url = /http:\S+/.exec(line)?.[0];
  if (!url) throw new Error(`The auction did not start: ${line}`);
  return { line, url, stop, get: async (path) => (await fetch(url + path)).json() };
}
