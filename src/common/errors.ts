import { types } from "node:util";
import { recogniseAcrossCopies } from "./copies.js";

/** Whether the handler cannot have run (so a retry is safe), may have run, or did run. */
export type Delivery = "not-handled" | "unknown" | "handled";

export const ERROR_CODES = [
  "INVALID_OPTION",
  "INVALID_URI",
  "LISTEN_FAILED",
  "CONNECT_FAILED",
  "AUTH_FAILED",
  "TLS_FAILED",
  "PROTOCOL_ERROR",
  "CONNECTION_CLOSED",
  "CONNECTION_IDLE",
  "PEER_UNRESPONSIVE",
  "TIMEOUT",
  "ABORTED",
  "OVERLOADED",
  "DEADLOCK",
  "ENV_STOPPED",
  "ENDPOINT_NOT_FOUND",
  "ENDPOINT_EXISTS",
  "START_FAILED",
  "NOT_OWNER",
  "UNSUPPORTED_MESSAGE",
  "INVALID_MESSAGE",
  "UNENCODABLE",
  "UNDECODABLE",
  "LIMIT_EXCEEDED",
  "UID_MISMATCH",
  "REQUEST_FAILED",
  "STREAM_NOT_FOUND",
  "STREAM_FAILED",
  "THREAD_CRASHED",
  "PERMISSION_DENIED",
  "NO_READY_MEMBER",
  "POSITION_UNAVAILABLE",
  "STORE_FAILED",
] as const;

export type RpcErrorCode = (typeof ERROR_CODES)[number];

export interface RpcErrorOptions {
  /** Default: "not-handled". */
  readonly delivery?: Delivery;
  readonly cause?: unknown;
}

/**
 * A failure of flintwire's own. What a remote handler threw is a {@link RemoteError} instead.
 *
 * @example
 * const isSafeToRetry = error instanceof RpcError && error.delivery === "not-handled";
 */
export class RpcError extends Error {
  readonly code: RpcErrorCode;
  readonly delivery: Delivery;

  constructor(code: RpcErrorCode, message: string, options: RpcErrorOptions = {}) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    this.delivery = options.delivery ?? "not-handled";
  }
}
RpcError.prototype.name = "RpcError";
recogniseAcrossCopies(RpcError, "RpcError");

/** The same error with another `delivery`, for a call that got further or less far. */
export function withDelivery(error: RpcError, delivery: Delivery): RpcError {
  if (error.delivery === delivery) return error;
  return new RpcError(error.code, error.message, { delivery, cause: error.cause });
}

/** An error as plain data. */
export interface ErrorParts {
  readonly name: string;
  readonly message: string;
  readonly stack?: string | undefined;
  readonly cause?: unknown;
  readonly fields?: Readonly<Record<string, unknown>> | undefined;
}

/** An error from another process or thread, with its name, message, fields, cause and stack. */
export class RemoteError extends Error {
  /** The original's own fields, such as `code`. */
  readonly [field: string]: unknown;
  declare readonly delivery: "handled";

  constructor(parts: ErrorParts) {
    super(parts.message);
    restoreError(this, parts);
    // A relayed RpcError's delivery was about another call, and would invite an unsafe retry.
    define(this, "delivery", "handled", false);
  }
}
recogniseAcrossCopies(RemoteError, "RemoteError");

/** Defines, rather than assigns, so that no field name can reach a setter or the prototype. */
export function restoreError<E extends Error>(error: E, parts: ErrorParts): E {
  for (const [key, value] of Object.entries(parts.fields ?? {})) define(error, key, value, true);
  define(error, "name", parts.name, false);
  define(error, "message", parts.message, false);
  define(error, "stack", parts.stack ?? `${parts.name}: ${parts.message}`, false);
  if (parts.cause !== undefined) define(error, "cause", parts.cause, false);
  return error;
}

function define(target: object, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
}

/** Whether a value is an Error, even from another realm. Under Jest, Node's own errors are from another realm. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

export function messageOf(thrown: unknown): string {
  try {
    return String(isError(thrown) ? thrown.message : thrown);
  } catch {
    return "a value that cannot be printed";
  }
}

/** Returns what `get` gives, or undefined if it throws. */
export function ifPossible<T>(get: () => T): T | undefined {
  try {
    return get();
  } catch {
    return undefined;
  }
}
