import { RpcError, type RpcErrorCode } from "../common/errors.js";
import type { CallOptions } from "./call-options.js";

/** The codes with which an env refuses a message whose endpoint is not there, or no longer. */
const MISPLACED: ReadonlySet<RpcErrorCode> = new Set(["NOT_OWNER", "ENDPOINT_NOT_FOUND", "ENV_STOPPED"]);
/** The codes with which a call fails when its connection cannot be made, or is lost. */
const CUT_OFF: ReadonlySet<RpcErrorCode> = new Set([
  "CONNECT_FAILED",
  "CONNECTION_CLOSED",
  "CONNECTION_IDLE",
  "PEER_UNRESPONSIVE",
]);

export function isMisplaced(code: RpcErrorCode): boolean {
  return MISPLACED.has(code);
}

/** Whether a failure says that the endpoint is elsewhere or out of reach, and nothing about the message. */
export function isGone({ code }: RpcError): boolean {
  return MISPLACED.has(code) || CUT_OFF.has(code);
}

export function isNotHandled(error: unknown): error is RpcError {
  return error instanceof RpcError && error.delivery === "not-handled";
}

/** Whether the handler ran and this is its outcome, as opposed to a failure on the way. */
export function isAnswer(error: unknown): boolean {
  return !(error instanceof RpcError) || error.delivery === "handled";
}

/** Whether a failed call is safe to retry: no handler saw it, or its caller allows it to be repeated. */
export function mayGoAgain(error: unknown, options: CallOptions | undefined): error is RpcError {
  if (isAnswer(error)) return false;
  return isNotHandled(error) || options?.idempotent === true || options?.idempotencyKey !== undefined;
}
