import { isError, type RpcError } from "../common/errors.js";

/** The key has moved, or its owner, its store or the way to it has failed for now. */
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

/** Nobody serves the feed. That may be a restart, or a mistake that no waiting mends. */
const ABSENCES: ReadonlySet<string> = new Set([
  "CONNECT_FAILED",
  "NO_READY_MEMBER",
  "START_FAILED",
  "TIMEOUT",
]);

/** An RpcError that a handler or its stream threw arrives as a RemoteError, with the same name and code. */
export function codeOf(thrown: unknown): string {
  return isError(thrown) && thrown.name === "RpcError" ? (thrown as RpcError).code : "";
}

export function isBreak(thrown: unknown): boolean {
  return BREAKS.has(codeOf(thrown));
}

export function mayPass(thrown: unknown): boolean {
  const code = codeOf(thrown);
  // A reply that is only a stream can be past no limit but that of open streams.
  if (code === "LIMIT_EXCEEDED") return (thrown as RpcError).delivery === "handled";
  return BREAKS.has(code) || ABSENCES.has(code);
}
