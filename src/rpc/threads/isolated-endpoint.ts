import { RpcError } from "../../common/errors.js";
import { checkOption, checkOptions, rules } from "../../common/options.js";
import type { CallServices } from "../calls/endpoint-ref.js";
import type { Handle } from "../dispatch/handlers.js";
import type { EndpointDefinition } from "../endpoint.js";
import { isStream } from "../streams/index.js";
import { detachBinary, isBinary, restoreBinary } from "./binary.js";
import { ThreadCodec } from "./codec.js";
import { DedicatedMessageLoop } from "./host/dedicated-loop.js";
import type { Side } from "./protocol.js";

export interface IsolatedEndpointOptions {
  /**
   * How many threads run the endpoint, each with state of its own. "auto" is one for each core, and at
   * least two. Default: 1. `spark.rpc.netty.dispatcher.numThreads`
   */
  readonly threads?: number | "auto" | undefined;
  /** Each thread passes a copy to the module's default export. It may hold refs. Default: undefined. */
  readonly data?: unknown;
}

const MAX_THREADS = 1024;
const threadCount = rules.integer(1, MAX_THREADS);

const OPTIONS = {
  threads: rules.rule(
    `"auto", or a whole number from 1 to ${MAX_THREADS}`,
    (value) => value === "auto" || threadCount(value) === undefined,
  ),
  data: (): undefined => undefined,
};

const moduleUrlRule = rules.rule(
  'the URL of a module, such as new URL("./worker.js", import.meta.url)',
  (value) => value instanceof URL || (typeof value === "string" && URL.canParse(value)),
);

/** @internal The endpoints of one env that run on threads. */
export class IsolatedEndpoints {
  readonly #services: CallServices;
  readonly #loops = new Set<DedicatedMessageLoop>();

  constructor(services: CallServices) {
    this.#services = services;
  }

  /** An ordinary endpoint that stands in for the module's. Its threads begin with its onStart. */
  define(name: string, moduleUrl: URL | string, options: IsolatedEndpointOptions): EndpointDefinition {
    checkOption("moduleUrl", moduleUrl, moduleUrlRule);
    checkOptions("setupIsolatedEndpoint", options, OPTIONS);
    const services = this.#services;
    const codec = new ThreadCodec(services.settings, services.settings.errors);
    const threads = countThreads(options.threads);
    const data = snapshot(codec, options.data);
    const isIntercepted = services.settings.interceptors?.some((each) => each.incoming) === true;
    const plan = { name, moduleUrl: String(moduleUrl), threads, data, isIntercepted, codec, services };
    const loop: DedicatedMessageLoop = new DedicatedMessageLoop(plan, () => this.#loops.delete(loop));
    return standIn(loop, isIntercepted, () => this.#loops.add(loop));
  }

  terminate(reason: RpcError): void {
    for (const loop of this.#loops) loop.terminate(reason);
  }
}

function standIn(
  loop: DedicatedMessageLoop,
  isIntercepted: boolean,
  starting: () => void,
): EndpointDefinition {
  const { AsyncLocalStorage } = process.getBuiltinModule("node:async_hooks");
  const forward =
    (side: Side): Handle =>
    (message, context) =>
      loop.run({ side, message, context, scope: isIntercepted ? AsyncLocalStorage.snapshot() : undefined });
  // What a handler threw goes back to its own thread, as it was thrown. Any other error is copied.
  const onError = (thrown: unknown): unknown =>
    loop.keptErrors.report(thrown) ? undefined : loop.run({ hook: "onError", error: { thrown } });
  return {
    get concurrency() {
      return loop.concurrency;
    },
    get onError() {
      return loop.has("onError") ? onError : undefined;
    },
    receive: forward("receive"),
    receiveAndReply: forward("receiveAndReply"),
    onStart: (context) => {
      starting();
      return loop.start(context);
    },
    onStop: () => loop.stop(),
    onConnected: (peer) => loop.broadcast("onConnected", peer),
    onDisconnected: (peer, reason) => loop.broadcast("onDisconnected", peer, reason),
    onNetworkError: (peer, error) => loop.broadcast("onNetworkError", peer, error),
  };
}

function countThreads(threads: IsolatedEndpointOptions["threads"] = 1): number {
  return threads === "auto"
    ? Math.max(2, process.getBuiltinModule("node:os").availableParallelism())
    : threads;
}

/** `data` as it is now, for the first threads and for any that replace them. */
function snapshot(codec: ThreadCodec, data: unknown): unknown {
  const { bytes, attachments } = codec.encode(data);
  if (attachments?.some(isStream)) {
    throw new RpcError("UNENCODABLE", "Option data cannot hold a stream, as it may be read more than once");
  }
  const copies = attachments?.map((each) =>
    isBinary(each) ? restoreBinary(detachBinary(each, false)) : each,
  );
  return codec.decode(bytes, copies);
}
