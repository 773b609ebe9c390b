import { ifPossible, RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";

// Capturing a stack at each call would cost more than the call. But V8 gives an error that is made in a
// promise's callback the frames of the async functions that await that promise, so it is made there.

/** The name of the built-in endpoint that answers lookups and watches. It is left out of a user's errors. */
export const VERIFIER_NAME = "endpoint-verifier";

/** How many stack frames to hide from the user: those of the callbacks in `failedAsk` and `delayed`. */
const OWN_FRAMES = 2;

/** The original stack of each handler's error, since a handler may throw one object many times. */
const ownStacks = new WeakMap<object, string>();

/** How many asks have their outcome, and will settle within two microtasks. */
let delayedAsks = 0;

export type Settle = (outcome: unknown) => void;

export function typeOf(message: unknown): unknown {
  return typeof message === "object" ? (message as { type?: unknown } | null)?.type : undefined;
}

/** Returns a thenable that rejects an ask's promise, with an error that names the ask and its caller. */
export function failedAsk(error: unknown, endpoint: string, type: unknown): object {
  return delayed((_, reject) => reject(explained(error, endpoint, type)));
}

/** Returns the reply, delayed if need be, so that it does not overtake an earlier ask's failure. */
export function inOrder(reply: unknown): unknown {
  return delayedAsks === 0 ? reply : delayedReply(reply);
}

// This is a separate function, because a closure in `inOrder` would cost every reply an allocation.
function delayedReply(reply: unknown): object {
  return delayed((resolve) => resolve(reply));
}

/** Returns a thenable that runs `settle` in a promise callback, where V8 can see who awaits the ask. */
function delayed(settle: (resolve: Settle, reject: Settle) => void): object {
  const then = (resolve: Settle, reject: Settle): void => {
    const callback = (): void => {
      delayedAsks--;
      settle(resolve, reject);
    };
    // The final `.then(resolve)` settles nothing. It lets V8's async stack trace reach the code that awaits the ask.
    void Promise.resolve().then(callback).then(resolve);
  };
  delayedAsks++;
  return { then };
}

/** The error as its caller should see it. Call this in a callback of a promise that the caller awaits. */
export function explained(error: unknown, endpoint: string, type: unknown): unknown {
  const ask = `ask${typeof type === "string" ? ` ${quote(type)}` : ""} to ${quote(endpoint)}`;
  const explain = (): unknown =>
    error instanceof RpcError
      ? copyFor(error, endpoint === VERIFIER_NAME ? "" : ` (${ask})`)
      : withCaller(error as Error, ask);
  return ifPossible(explain) ?? error;
}

/** Copies the error, because all the asks on a connection share it. The suffix is never added twice. */
function copyFor(error: RpcError, suffix: string): RpcError {
  const copy = new RpcError(
    error.code,
    error.message + (error.message.endsWith(suffix) ? "" : suffix),
    error,
  );
  Error.captureStackTrace(copy, explained);
  return copy;
}

/** Extends the stack of a handler's error with the ask, and the code that awaits it. */
function withCaller(error: Error, ask: string): Error {
  const own = ownStacks.get(error) ?? error.stack;
  if (typeof own !== "string") return error;
  ownStacks.set(error, own);
  const here = { stack: "" };
  Error.captureStackTrace(here, explained);
  const callers = here.stack.split("\n").slice(1 + OWN_FRAMES);
  error.stack = [own, `    at ${ask}`, ...callers].join("\n");
  return error;
}
