import { RpcError } from "../common/errors.js";
import { checkOptions, LONGEST_TIMER_MS, rules } from "../common/options.js";
import type { AskOptions } from "../common/ref.js";

export const MAX_METADATA_ENTRIES = 64;
export const MAX_NAME_BYTES = 1024;

/** The options of any ask. Each kind of ref takes some of them. */
export interface CallOptions extends AskOptions {
  readonly idempotent?: boolean | undefined;
  readonly hedgeAfterMs?: number | undefined;
  readonly idempotencyKey?: string | undefined;
}

export const endpointName = rules.rule(
  `well-formed text of 1 to ${MAX_NAME_BYTES} bytes`,
  (name) =>
    typeof name === "string" &&
    name !== "" &&
    Buffer.byteLength(name) <= MAX_NAME_BYTES &&
    name.isWellFormed(),
);

const metadata = rules.rule(`an object of up to ${MAX_METADATA_ENTRIES} strings`, (value) => {
  if (rules.object(value) !== undefined || Symbol.iterator in (value as object)) return false;
  const values = Object.values(value as object);
  return values.length <= MAX_METADATA_ENTRIES && values.every((item) => typeof item === "string");
});

const parent = rules.rule("a handler's context", (value) => {
  const { remainingMs, signal } = (value ?? {}) as { remainingMs?: unknown; signal?: unknown };
  return typeof remainingMs === "number" && !Number.isNaN(remainingMs) && signal instanceof AbortSignal;
});

const WAIT_OPTIONS = { timeoutMs: rules.duration, signal: rules.signal };
export const SEND_OPTIONS = { metadata };
export const ASK_OPTIONS = { ...WAIT_OPTIONS, waitForPeer: rules.boolean, metadata, parent };

export function checkAskOptions(options: unknown, what = "ask"): void {
  checkOptions(what, options, ASK_OPTIONS);
}

export function checkWaitOptions(options: unknown, what: string): void {
  checkOptions(what, options, WAIT_OPTIONS);
}

export function checkSendOptions(options: unknown): void {
  checkOptions("send", options, SEND_OPTIONS);
}

/** Copies a call's options, since the caller may change its object while the call waits. */
export function withTimeout(options: CallOptions | undefined, timeoutMs: number): CallOptions {
  // With `timeoutMs` after the spread, V8 would give each copy a class of its own, and an ask would take twice as long.
  const copy = { timeoutMs, ...options };
  copy.timeoutMs = timeoutMs;
  return copy;
}

/** How long a call may take from now. A parent's deadline replaces the default, and shortens a timeout. */
export function timeoutOf({ timeoutMs, parent }: AskOptions, defaultMs: number): number {
  const leftMs = parent?.remainingMs ?? Infinity;
  if (leftMs <= 0) throw new RpcError("TIMEOUT", "The call was not made: its parent's deadline has passed");
  return leftMs === Infinity
    ? (timeoutMs ?? defaultMs)
    : Math.min(timeoutMs ?? leftMs, leftMs, LONGEST_TIMER_MS);
}
