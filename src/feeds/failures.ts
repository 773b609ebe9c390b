import { isError, type RpcError } from "../common/errors.js";

/** The codes which say that a feed's key has moved, or that its owner, store or connection has failed for now. */
const BREAKS: ReadonlySet<string> = new Set([
  "CONNECTION_CLOSED",
  "CONNECTION_IDLE",
  "PEER_UNRESPONSIVE",
  "ENV_STOPPED",
  "NOT_OWNER",
  "OVERLOADED",
  "STORE_FAILED",
  "THREAD_CRASHED",
]);

/** The codes which say that nobody serves a feed. That may be a restart, or a mistake that no waiting mends. */
const ABSENCES: ReadonlySet<string> = new Set([
  "CONNECT_FAILED",
  "NO_READY_MEMBER",
  "START_FAILED",
  "TIMEOUT",
]);

/** The code of an RpcError, or "". One that a handler threw arrives as a RemoteError with the same name and code. */
export function codeOf(thrown: unknown): string {
  return isError(thrown) && thrown.name === "RpcError" ? (thrown as RpcError).code : "";
}

export function isBreak(thrown: unknown): boolean {
  return BREAKS.has(codeOf(thrown));
}

export function mayPass(thrown: unknown): boolean {
  const code = codeOf(thrown);
  // If the handler ran, the limit is that on open streams, which may clear: a feed's reply can exceed no other.
  if (code === "LIMIT_EXCEEDED") return (thrown as RpcError).delivery === "handled";
  return BREAKS.has(code) || ABSENCES.has(code);
}
