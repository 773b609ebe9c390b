import { addAbortSignal, Readable } from "node:stream";
import { checkAskOptions, checkWaitOptions, timeoutOf } from "../calls/call-options.js";
import { withAnySignal } from "../common/abort-watch.js";
import type { RpcAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { checkOptions, rules } from "../common/options.js";
import type { AskOptions, DrainedOptions } from "../common/ref.js";
import { type BlockingPort, blockForAnswer } from "../pipes/blocking-port.js";
import type { ThreadConnection } from "./connection.js";
import { type PackedError, unpackError } from "./errors.js";
import type { Tickets } from "./handles.js";
import type { BlockingAnswer, HostMethods } from "./protocol.js";

const FILE_METHODS = ["addFile", "addJar", "addDirectory", "removeFile", "removeJar", "removeDirectory"];

function onlyOnHost(what: string, advice = "Call it on the env's own thread"): never {
  throw new RpcError("INVALID_OPTION", `env.${what} is not available on an endpoint's thread. ${advice}`);
}

/** `context.env` in a thread. Each method is a call to the real env. */
export class ThreadEnv {
  readonly address: RpcAddress | undefined;
  readonly fileServer: object = Object.fromEntries(FILE_METHODS.map((name) => [name, this.#blocking(name)]));
  readonly endpointRef = this.#blocking("endpointRef");
  readonly stats = this.#blocking("stats");
  readonly setupEndpoint = (): never =>
    onlyOnHost("setupEndpoint", "Call it on the env's own thread, or use setupIsolatedEndpoint");
  readonly extend = (): never => onlyOnHost("extend");
  readonly updateTls = (): never => onlyOnHost("updateTls");
  readonly connect = async (): Promise<never> => onlyOnHost("connect");
  readonly accept = async (): Promise<never> => onlyOnHost("accept");
  readonly stop = async (ref: unknown): Promise<unknown> => this.#host.ask("env", ["stop", ref]);
  readonly shutdown = async (options?: unknown): Promise<unknown> =>
    this.#host.ask("env", ["shutdown", options]);
  readonly groupRef = (): never => onlyOnHost("groupRef");
  readonly #host: ThreadConnection<HostMethods>;
  readonly #tickets: Tickets;
  readonly #answers: BlockingPort;
  readonly #lookupTimeoutMs: number;

  constructor(
    host: ThreadConnection<HostMethods>,
    tickets: Tickets,
    answers: BlockingPort,
    lookupTimeoutMs: number,
    address?: RpcAddress,
  ) {
    this.address = address;
    this.#host = host;
    this.#tickets = tickets;
    this.#answers = answers;
    this.#lookupTimeoutMs = lookupTimeoutMs;
  }

  get closed(): never {
    return onlyOnHost("closed", "The thread ends before the env does: use onStop");
  }

  setupIsolatedEndpoint(name: string, moduleUrl: URL | string, options?: unknown): unknown {
    return this.#blocking("setupIsolatedEndpoint")(name, String(moduleUrl), options);
  }

  async setupEndpointRef(where: unknown, options: AskOptions = {}): Promise<unknown> {
    checkAskOptions(options, "setupEndpointRef");
    const { signal, parent, ...rest } = { ...options, timeoutMs: timeoutOf(options, this.#lookupTimeoutMs) };
    return withAnySignal([signal, parent?.signal], (either) =>
      this.#host.ask("env", ["setupEndpointRef", where, rest], either),
    );
  }

  async started(ref: unknown, options: DrainedOptions = {}): Promise<void> {
    await this.#wait("started", ref, options);
  }

  async watch(ref: unknown, options: DrainedOptions = {}): Promise<unknown> {
    const { reason, ...error } = (await this.#wait("watch", ref, options)) as {
      reason: string;
    } & PackedError;
    return error.code ? { reason, error: unpackError(error) } : { reason };
  }

  async openChannel(uri: string, options: Pick<AskOptions, "signal"> = {}): Promise<Readable> {
    checkOptions("openChannel", options, { signal: rules.signal });
    const opened = await this.#host.ask("env", ["openChannel", uri], options.signal);
    const { chunks, byteCount } = opened as { chunks: AsyncIterable<Buffer>; byteCount: number };
    const channel = Object.assign(Readable.from(chunks, { objectMode: false }), { byteCount });
    return options.signal ? addAbortSignal(options.signal, channel) : channel;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.shutdown();
  }

  #wait(method: string, ref: unknown, options: DrainedOptions): Promise<unknown> {
    checkWaitOptions(options, method);
    return this.#host.ask("env", [method, ref, { timeoutMs: options.timeoutMs }], options.signal);
  }

  /** Wraps a synchronous method of the env, by blocking on the host. The host never blocks, so this cannot deadlock. */
  #blocking(method: string): (...parameters: unknown[]) => unknown {
    return (...parameters) => {
      void this.#host.ask("envBlocking", [method, ...parameters]);
      const { value, ticket, error } = blockForAnswer(this.#answers) as BlockingAnswer;
      if (error) throw unpackError(error);
      return ticket ? this.#tickets.restore(ticket) : value;
    };
  }
}
