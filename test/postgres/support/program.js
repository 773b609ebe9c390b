import { spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { cachedTool } from "../../../scripts/cached-tool.js";

const START_TIMEOUT_MS = 120_000;
/** Postgres and PgBouncer refuse to run as root, so root runs them as "nobody". */
const USER = process.getuid() === 0 ? { uid: 65_534, gid: 65_534 } : undefined;

/** A temporary folder that a server may write in. It goes when this process does, if not before. */
export function serverFolder(name) {
  const path = mkdtempSync(join(tmpdir(), `flintwire-${name}-`));
  if (USER) chownSync(path, USER.uid, USER.gid);
  const remove = () => {
    process.off("exit", remove);
    rmSync(path, { recursive: true, force: true, maxRetries: 5 });
  };
  process.once("exit", remove);
  return { path, remove };
}

/** As `cachedTool`, in a place that the server's user can reach. Root's home is closed to others. */
export function serverProgram(source, name, version, program) {
  const cache = USER && !process.env.FLINTWIRE_CACHE ? "/var/cache/flintwire" : undefined;
  return cachedTool(source, name, version, { program, cache });
}

/** Runs a program to its end, as the server's user. */
export async function runProgram(program, args) {
  const running = new Program(program, args);
  if ((await running.exited) !== 0) throw new Error(`${basename(program)} failed:\n${running.log}`);
}

/** A program that runs as the server's user, and is stopped when this process ends. */
export class Program {
  /** The end of what it has printed. */
  log = "";
  #child;

  constructor(program, args, lastSignal = "SIGKILL") {
    const env = { PATH: process.env.PATH, LC_ALL: "C" };
    this.#child = spawn(program, args, { ...USER, cwd: "/", env, stdio: ["ignore", "ignore", "pipe"] });
    this.#child.stderr.setEncoding("utf8").on("data", (text) => {
      this.log = (this.log + text).slice(-16_000);
    });
    const kill = () => this.#child.kill("SIGCONT") && this.#child.kill(lastSignal);
    process.prependOnceListener("exit", kill);
    // The pipe closes when the program's own children have gone too.
    this.exited = once(this.#child, "close")
      .then(([code]) => code)
      .finally(() => process.off("exit", kill));
  }

  get pid() {
    return this.#child.pid;
  }

  get isRunning() {
    return this.#child.exitCode === null && this.#child.signalCode === null;
  }

  /** Resolves once it has printed something that `pattern` matches. */
  printed(pattern) {
    return new Promise((resolve, reject) => {
      const fail = () => reject(new Error(`${this.#child.spawnfile} did not print ${pattern}:\n${this.log}`));
      const check = () => {
        if (!pattern.test(this.log)) return;
        this.#child.stderr.off("data", check);
        resolve();
      };
      setTimeout(fail, START_TIMEOUT_MS).unref();
      this.exited.then(fail, reject);
      this.#child.stderr.on("data", check);
      check();
    });
  }

  async stop(signal) {
    this.#child.kill(signal);
    await this.exited;
  }
}
