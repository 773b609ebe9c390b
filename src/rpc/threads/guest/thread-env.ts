import { addAbortSignal, Readable } from "node:stream";
import type { RpcAddress } from "../../../common/address.js";
import { RpcError } from "../../../common/errors.js";
import { checkOptions, rules } from "../../../common/options.js";
import type { AskOptions, Ref } from "../../../common/ref.js";
import { checkAskOptions } from "../../calls/call-options.js";
import type { RpcEnv, ShutdownReport } from "../../env.js";
import type { FileChannel, FileServer } from "../../files/index.js";
import type { EnvStats } from "../../stats.js";
import type { IsolatedEndpointOptions } from "../isolated-endpoint.js";
import type { HostCalls } from "./host-calls.js";

function onlyOnHost(what: string, advice: string): RpcError {
  return new RpcError("INVALID_OPTION", `${what} is not available on an endpoint's thread. ${advice}`);
}

/** `context.env` in a thread. Each method is a call to the real env. */
export class ThreadEnv implements Pick<RpcEnv, keyof RpcEnv> {
  readonly #host: HostCalls;

  constructor(host: HostCalls) {
    this.#host = host;
  }

  get address(): RpcAddress | undefined {
    return this.#host.self.address;
  }

  get closed(): Promise<void> {
    throw onlyOnHost("env.closed", "The thread ends before the env does: use onStop");
  }

  get fileServer(): FileServer {
    const forward =
      (method: keyof FileServer) =>
      (...parameters: string[]): never =>
        this.#host.callBlocking("fileServer", [method, ...parameters]) as never;
    return {
      addFile: forward("addFile"),
      addJar: forward("addJar"),
      addDirectory: forward("addDirectory"),
      removeFile: forward("removeFile"),
      removeJar: forward("removeJar"),
      removeDirectory: forward("removeDirectory"),
    };
  }

  setupEndpoint(): never {
    throw onlyOnHost("env.setupEndpoint", "Call it on the env's own thread, or use setupIsolatedEndpoint");
  }

  setupIsolatedEndpoint<P>(name: string, moduleUrl: URL | string, options?: IsolatedEndpointOptions): Ref<P> {
    return this.#host.callBlocking("setupIsolatedEndpoint", [name, String(moduleUrl), options]) as Ref<P>;
  }

  async setupEndpointRef<P>(uri: string, options: AskOptions = {}): Promise<Ref<P>> {
    checkAskOptions(options, "setupEndpointRef");
    const { signal, ...rest } = options;
    return (await this.#host.call("setupEndpointRef", [uri, rest], signal)) as Ref<P>;
  }

  endpointRef<P>(uri: string): Ref<P> {
    return this.#host.callBlocking("endpointRef", [uri]) as Ref<P>;
  }

  async openChannel(
    uri: string,
    options: { readonly signal?: AbortSignal | undefined } = {},
  ): Promise<FileChannel> {
    checkOptions("openChannel", options, { signal: rules.signal });
    const { signal } = options;
    const opened = await this.#host.call("openChannel", [uri], signal);
    const { chunks, byteCount } = opened as { chunks: AsyncIterable<Buffer>; byteCount: number };
    const channel = Object.assign(Readable.from(chunks, { objectMode: false }), { byteCount });
    return signal ? addAbortSignal(signal, channel) : channel;
  }

  stats(): EnvStats {
    return this.#host.callBlocking("stats", []) as EnvStats;
  }

  async stop(ref: Pick<Ref, "name" | "peer">): Promise<void> {
    await this.#host.call("stop", [ref]);
  }

  async shutdown(options?: { readonly timeoutMs?: number | undefined }): Promise<ShutdownReport> {
    return (await this.#host.call("shutdown", [options])) as ShutdownReport;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.shutdown();
  }
}
