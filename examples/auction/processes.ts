import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Sale } from "./sale.js";

/** Long enough for a visitor to see that the process is gone. */
const DOWN_MS = 2000;

/** One of the three servers, as an orchestrator would run it. */
export class ServerProcess {
  readonly name: string;
  state: "starting" | "up" | "stopping" | "down" = "down";
  /** Where it answers HTTP while it is up. */
  port = 0;
  readonly #sale: Sale;
  #child: ChildProcess | undefined;
  #exited: Promise<unknown> | undefined;

  constructor(name: string, sale: Sale) {
    this.name = name;
    this.#sale = sale;
  }

  async start(): Promise<void> {
    const child = fork(new URL("./server.js", import.meta.url), [this.name, JSON.stringify(this.#sale)]);
    this.#child = child;
    this.state = "starting";
    this.#exited = once(child, "exit").then(() => {
      this.state = "down";
    });
    const port = await Promise.race([once(child, "message").then(([sent]) => sent), this.#exited]);
    if (typeof port !== "number") throw new Error(`Process ${this.name} could not start`);
    this.port = port;
    this.state = "up";
  }

  async stop(signal: NodeJS.Signals): Promise<void> {
    if (this.#child?.kill(signal)) this.state = "stopping";
    await this.#exited;
  }

  async crash(): Promise<void> {
    await this.stop("SIGKILL");
    await sleep(DOWN_MS);
    await this.start();
  }

  async restart(): Promise<void> {
    await this.stop("SIGTERM");
    await this.start();
  }

  toJSON(): object {
    return { name: this.name, state: this.state, pid: this.#child?.pid };
  }
}
