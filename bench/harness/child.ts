import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { childPath } from "./paths.js";

const CALL_TIMEOUT_MS = 180_000;
const STOP_GRACE_MS = 5_000;

type Arguments<F> = F extends (...args: infer A) => unknown ? A : never;
type Result<F> = F extends (...args: never[]) => infer R ? Awaited<R> : never;

/** A Node process that runs a module's exported functions on request, one at a time. */
export class Child<Module> {
  readonly #process: ChildProcess;
  readonly #gone = new AbortController();
  readonly #exited: Promise<unknown>;

  /** `launcher` is a command that becomes the one which follows it, as `taskset` does. */
  constructor(module: string, nodeFlags: readonly string[], launcher: readonly string[] = []) {
    const [execPath, ...execArgv] = [...launcher, process.execPath, ...nodeFlags];
    this.#process = fork(childPath("host"), [childPath(module)], { execPath, execArgv });
    this.#exited = once(this.#process, "exit").finally(() =>
      this.#gone.abort(`The ${module} process exited`),
    );
  }

  get pid(): number {
    return this.#process.pid as number;
  }

  async call<K extends keyof Module>(name: K, ...args: Arguments<Module[K]>): Promise<Result<Module[K]>> {
    this.#process.send({ name, args });
    const timer = setTimeout(() => this.#gone.abort(`${String(name)} took too long`), CALL_TIMEOUT_MS);
    const [reply] = await once(this.#process, "message", { signal: this.#gone.signal }).finally(() =>
      clearTimeout(timer),
    );
    if (reply.failure) throw new Error(reply.failure);
    return reply.result;
  }

  async stop(): Promise<void> {
    if (this.#process.connected) this.#process.disconnect();
    const timer = setTimeout(() => this.#process.kill("SIGKILL"), STOP_GRACE_MS);
    await this.#exited;
    clearTimeout(timer);
  }
}
