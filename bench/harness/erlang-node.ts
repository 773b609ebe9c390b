import { type ChildProcessByStdio, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { CACHE, run as execute, failureOf } from "../../test/live/support/spark.js";
import type { Load, Tally } from "../children/load.js";
import { HOST } from "../contestants/contestant.js";
import type { Figures } from "./figures.js";
import { projectPath } from "./paths.js";
import type { Run } from "./run.js";

const ERLANG_VERSION = "29.0.1";
const INSTALL_TIMEOUT_MS = 540_000;
const ANSWER_TIMEOUT_MS = 180_000;

/** One scheduler, as Node has one thread. One that spun while idle would take the core from the other node. */
const TUNING = "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none +zdbbl 32768".split(" ");

/** The folder that FLINTWIRE_ERLANG names, else the cached one, installed if need be. */
async function findErlang(): Promise<string> {
  if (process.env.FLINTWIRE_ERLANG) return process.env.FLINTWIRE_ERLANG;
  const home = join(CACHE, `erlang-${ERLANG_VERSION}`);
  // An install holds its own path and cannot be renamed, so a file marks a whole one.
  const mark = join(home, "installed");
  if (existsSync(mark)) return home;
  await rm(home, { recursive: true, force: true });
  const install = ["create", "-y", "-p", home, "-c", "conda-forge", `erlang=${ERLANG_VERSION}`];
  await execute("micromamba", install, { timeout: INSTALL_TIMEOUT_MS }).catch((error: unknown) => {
    const advice = "Install micromamba, or set FLINTWIRE_ERLANG to the folder that holds bin/erl";
    throw new Error(`Erlang could not be installed: ${failureOf(error)}\n${advice}.`);
  });
  await writeFile(mark, "");
  return home;
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, HOST);
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** A node that runs contestants/bench.erl. It ends when its input does, so it never outlives this process. */
export class ErlangNode {
  readonly #process: ChildProcessByStdio<Writable, Readable, null>;
  readonly #lines: AsyncIterator<string>;
  readonly #closed: Promise<unknown>;

  private constructor(erl: string, args: readonly string[], folder: string) {
    // The nodes share a cookie, which the first one writes into HOME.
    const env = { PATH: process.env.PATH, HOME: folder, ERL_CRASH_DUMP_SECONDS: "0" };
    this.#process = spawn(erl, args, { cwd: folder, env, stdio: ["pipe", "pipe", "inherit"] });
    this.#lines = createInterface({ input: this.#process.stdout })[Symbol.asyncIterator]();
    this.#closed = once(this.#process, "close");
  }

  /** Both are told the server's port, so no epmd runs. The server listens on loopback, and the client nowhere. */
  static async startPair(run: Run): Promise<Record<"server" | "client", ErlangNode>> {
    const bin = join(await findErlang(), "bin");
    await execute(join(bin, "erlc"), ["-o", run.folder, projectPath("bench/contestants/bench.erl")]);
    const common = ["-noshell", "-start_epmd", "false", "-erl_epmd_port", `${await freePort()}`, ...TUNING];
    const start = async (role: string, ...flags: string[]): Promise<ErlangNode> => {
      const args = [...common, ...flags, "-name", `${role}@${HOST}`, "-pa", run.folder, "-s", "bench", role];
      const node = new ErlangNode(join(bin, "erl"), args, run.folder);
      run.defer(() => node.#stop());
      await node.#answer();
      return node;
    };
    return {
      server: await start("server", "-kernel", "inet_dist_use_interface", `{${HOST.replaceAll(".", ",")}}`),
      client: await start("client", "-dist_listen", "false"),
    };
  }

  get pid(): number {
    return this.#process.pid as number;
  }

  async drive({ kind, inFlight }: Load, seconds: number): Promise<Tally> {
    this.#process.stdin.write(`drive ${kind} ${inFlight} ${Math.round(seconds * 1000)}\n`);
    return JSON.parse(await this.#answer());
  }

  async pace({ kind }: Load, perSecond: number, seconds: number): Promise<Figures> {
    this.#process.stdin.write(`pace ${kind} ${Math.ceil(perSecond)} ${Math.round(seconds * 1000)}\n`);
    return JSON.parse(await this.#answer());
  }

  async #answer(): Promise<string> {
    const timer = setTimeout(() => this.#stop(), ANSWER_TIMEOUT_MS);
    const output: string[] = [];
    try {
      for (let line = await this.#lines.next(); !line.done; line = await this.#lines.next()) {
        if (line.value.startsWith("answer ")) return line.value.slice("answer ".length);
        output.push(line.value);
      }
    } finally {
      clearTimeout(timer);
    }
    throw new Error(`An Erlang node ended without an answer:\n${output.join("\n")}`);
  }

  #stop(): Promise<unknown> {
    this.#process.kill("SIGKILL");
    return this.#closed;
  }
}
