import { onAbort } from "../common/abort-watch.js";
import { type Delivery, RpcError } from "../common/errors.js";
import { checkOptions, rules } from "../common/options.js";

export interface CallOptions {
  /** How long to wait for the answer. Default: no limit, though `connectionTimeoutMs` still applies. */
  readonly timeoutMs?: number | undefined;
  readonly signal?: AbortSignal | undefined;
}

const callOptionRules = { timeoutMs: rules.duration, signal: rules.signal };

/** @internal */
export function aborted(what: string, signal: AbortSignal, delivery: Delivery): RpcError {
  return new RpcError("ABORTED", `${what} was aborted`, { delivery, cause: signal.reason });
}

/** @internal Runs a request under a timeout and a signal. `start` returns the way to give it up. */
export function call<T>(
  what: string,
  options: CallOptions | undefined,
  start: (resolve: (value: T) => void, reject: (error: unknown) => void) => () => void,
): Promise<T> {
  if (options === undefined) return new Promise(start);
  let timer: NodeJS.Timeout | undefined;
  let stopListening: (() => void) | undefined;
  return new Promise<T>((resolve, reject) => {
    checkOptions("a call", options, callOptionRules);
    const { timeoutMs = Number.POSITIVE_INFINITY, signal } = options;
    if (signal?.aborted) throw aborted(what, signal, "not-handled");
    const cancel = start(resolve, reject);
    const giveUp = (error: RpcError): void => {
      reject(error);
      cancel();
    };
    if (timeoutMs !== Number.POSITIVE_INFINITY) {
      const message = `${what} got no answer within timeoutMs (${timeoutMs})`;
      timer = setTimeout(() => giveUp(new RpcError("TIMEOUT", message, { delivery: "unknown" })), timeoutMs);
    }
    if (signal) stopListening = onAbort(signal, () => giveUp(aborted(what, signal, "unknown")));
  }).finally(() => {
    clearTimeout(timer);
    stopListening?.();
  });
}
