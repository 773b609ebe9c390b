import { type Delivery, ERROR_CODES, messageOf, RpcError } from "../../common/errors.js";
import { printable, quote } from "../../common/text.js";

// The text of RpcFailure frames. A JVM sends a stack trace, and only its first line is read here.

const NOT_FOUND = "org.apache.spark.SparkException: Could not find ";
const STOPPED = "org.apache.spark.rpc.RpcEnvStoppedException";
const OURS = /^flintwire\.RpcError \[(\w+), (not-handled|unknown|handled)\]: (.*)/;
const UID_MISMATCH =
  /^java\.io\.InvalidClassException: ([^;]+);.*? = (-?\d+), local class serialVersionUID = (-?\d+)/;
const UNREADABLE =
  /^java\.(lang\.ClassNotFound|io\.(InvalidClass|InvalidObject|StreamCorrupted|EOF|UTFDataFormat))/;
const NEEDS_AUTH = /Expected SaslMessage|Unknown challenge message|authentication is required/i;
const MAX_LINE = 2000;

export function formatRefusal(endpoint: string, error: RpcError): string {
  // These refusals use Spark's own wording, which also tells the peer that no handler ran.
  if (error.delivery === "not-handled") {
    if (error.code === "ENDPOINT_NOT_FOUND") return `${NOT_FOUND}${printable(endpoint)}.`;
    if (error.code === "ENV_STOPPED") return `${STOPPED}: RpcEnv already stopped.`;
  }
  return `flintwire.RpcError [${error.code}, ${error.delivery}]: ${printable(error.message)}`;
}

/** Formats a handler's error as text, for when it cannot be sent as an object. */
export function formatThrown(error: Error): string {
  return `flintwire.RpcError [REQUEST_FAILED, handled]: ${printable(`${error.name}: ${messageOf(error)}`)}`;
}

export function parseFailure(text: string): RpcError {
  const line = firstLine(text);
  const [, code, delivery, message = ""] = OURS.exec(line) ?? [];
  const known = ERROR_CODES.find((each) => each === code);
  if (known) return new RpcError(known, message, { delivery: delivery as Delivery });
  if (line.startsWith(NOT_FOUND)) {
    return new RpcError(
      "ENDPOINT_NOT_FOUND",
      `There is no endpoint named ${quote(line.slice(NOT_FOUND.length, -1))}`,
    );
  }
  if (line.startsWith(STOPPED)) return new RpcError("ENV_STOPPED", "The peer's RpcEnv has been shut down");
  const [, className, sent, expected] = UID_MISMATCH.exec(line) ?? [];
  if (className) {
    return new RpcError(
      "UID_MISMATCH",
      `Class ${className} was sent with UID ${sent}, but the peer's has UID ${expected}`,
    );
  }
  if (UNREADABLE.test(line)) return new RpcError("UNDECODABLE", `The peer cannot read the message: ${line}`);
  return new RpcError("REQUEST_FAILED", `The peer failed the request: ${line}`, { delivery: "unknown" });
}

export function wantsAuthentication(text: string): boolean {
  return NEEDS_AUTH.test(firstLine(text));
}

function firstLine(text: string): string {
  return printable(text.slice(0, MAX_LINE).split(/\r?\n/, 1)[0] ?? "", MAX_LINE);
}

export function authenticationRequired(peer: string): RpcError {
  const text = `${peer} requires authentication: set the auth option (spark.authenticate)`;
  return new RpcError("AUTH_FAILED", text);
}
