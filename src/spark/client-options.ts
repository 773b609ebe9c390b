import { checkOption, checkOptions, rules } from "../common/options.js";
import type { AskOptions } from "../common/ref.js";
import type { RpcEnvOptions } from "../rpc/options.js";

/** The options of the client-mode env that a client makes for itself. `optionsFromSparkConf` gives them. */
export interface ClientOptions extends Omit<RpcEnvOptions, "port" | "classes"> {
  /** Cancels connecting. */
  readonly signal?: AbortSignal | undefined;
}

export interface RequestOptions {
  /** For each message that the request takes. Default: the client's `askTimeoutMs`. */
  readonly timeoutMs?: number | undefined;
  readonly signal?: AbortSignal | undefined;
}

export const REQUEST_RULES = { timeoutMs: rules.duration, signal: rules.signal };

export const namesRule = rules.rule(
  "an array of strings that are not empty",
  (value) => Array.isArray(value) && value.every((name) => rules.string(name) === undefined),
);

/** Checks a request's options, which may have `more`, and returns those that its asks take. */
export function askOptions(what: string, options: RequestOptions, more = {}): AskOptions {
  checkOptions(what, options, { ...REQUEST_RULES, ...more });
  return { timeoutMs: options.timeoutMs, signal: options.signal };
}

export function envOptionsOf(options: ClientOptions): RpcEnvOptions {
  checkOption("options", options, rules.object);
  const { signal: _, ...rest } = options;
  return rest;
}
