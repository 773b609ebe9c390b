import type { EndpointRef } from "../calls/endpoint-ref.js";
import { ShapeTable } from "../codec/index.js";
import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import { isStream } from "../dialects/native/streams/sources.js";
import { type PayloadClasses, Payloads } from "../dialects/payloads.js";
import { Snapshot } from "../dialects/snapshot.js";
import type { Endpoint } from "../dispatch/endpoint.js";
import { DedicatedMessageLoop } from "./dedicated-loop.js";
import type { ThreadHost } from "./plan.js";
import { binaryOf, goesAsHandle, isBinary, memoryOf, typeOf } from "./transfer.js";

export interface IsolatedEndpointOptions {
  /**
   * How many threads run the endpoint, each with state of its own. "auto" is one for each core, and at
   * least two. Default: 1. `spark.rpc.netty.dispatcher.numThreads`
   */
  readonly threads?: number | "auto" | undefined;
  /** Each thread passes a copy to the module's default export. It may hold refs. Default: undefined. */
  readonly data?: unknown;
  /** Replaces a thread whose event loop has not answered for this long. Default: Infinity. */
  readonly stuckAfterMs?: number | undefined;
}

const MAX_THREADS = 1024;
const threadCount = rules.integer(1, MAX_THREADS);

const OPTIONS = {
  threads: rules.rule(
    `"auto", or a whole number from 1 to ${MAX_THREADS}`,
    (value) => value === "auto" || threadCount(value) === undefined,
  ),
  data: (): undefined => undefined,
  stuckAfterMs: rules.duration,
};

const moduleUrlRule = rules.rule(
  'the URL of a module, such as new URL("./worker.js", import.meta.url)',
  (value) => value instanceof URL || (typeof value === "string" && URL.canParse(value)),
);

/** @internal The endpoints of one env that run on threads. */
export class IsolatedEndpoints {
  readonly #host: ThreadHost;
  readonly #classes: PayloadClasses;
  readonly #loops = new Set<DedicatedMessageLoop>();

  constructor(host: ThreadHost, classes: PayloadClasses) {
    this.#host = host;
    this.#classes = classes;
  }

  /** Makes an endpoint that runs on threads. They are started by the endpoint's onStart. */
  define(ref: EndpointRef, moduleUrl: URL | string, options: IsolatedEndpointOptions): Endpoint {
    checkOption("moduleUrl", moduleUrl, moduleUrlRule);
    checkOptions("setupIsolatedEndpoint", options, OPTIONS);
    const { limits } = this.#host;
    const { stuckAfterMs = Infinity } = options;
    const payloads = new Payloads(limits, this.#classes, goesAsHandle);
    const shapes = new ShapeTable(limits.maxShapes);
    const given = {
      moduleUrl: String(moduleUrl),
      threads: countThreads(options.threads),
      data: copyOf(options.data, payloads),
    };
    return new DedicatedMessageLoop(
      { ...this.#host, ...given, ref, stuckAfterMs, payloads, shapes },
      this.#loops,
    );
  }

  terminate(reason: RpcError): void {
    for (const loop of this.#loops) loop.terminate(reason);
  }
}

function countThreads(threads: IsolatedEndpointOptions["threads"] = 1): number {
  return threads === "auto"
    ? Math.max(2, process.getBuiltinModule("node:os").availableParallelism())
    : threads;
}

/** `data` as it is now, for the first threads and for any that replace them. */
function copyOf(data: unknown, payloads: Payloads): unknown {
  const { bytes, attachments } = payloads.snapshot(data, undefined);
  if (attachments?.some(isStream)) {
    throw new RpcError("UNENCODABLE", "Option data cannot hold a stream, as it may be read more than once");
  }
  const copies = attachments?.map((each) =>
    isBinary(each) ? binaryOf(typeOf(each), memoryOf(each, false)) : each,
  );
  return payloads.restore(Snapshot.of(bytes, copies, undefined));
}
