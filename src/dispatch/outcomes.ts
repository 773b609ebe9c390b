import { recogniseAcrossCopies, sharedByCopies } from "../common/copies.js";
import { ifPossible, isError, messageOf, RemoteError, RpcError } from "../common/errors.js";
import type { Detached } from "../common/ref.js";
import { quote } from "../common/text.js";
import type { InboxMessage } from "./inbox-message.js";

// The ways for a handler to end, beside returning a reply or throwing.

class OwnDetachedReply {
  readonly promise: Promise<unknown>;
  /** The promise as it was given, since an ask to `context.self` is known by its class. */
  readonly given: PromiseLike<unknown>;

  constructor(promise: PromiseLike<unknown>) {
    this.given = promise;
    this.promise = Promise.resolve(promise);
    // The inbox attaches its own handler some turns later, so a rejection must not count as unhandled meanwhile.
    this.promise.catch(() => {});
  }
}
export const DetachedReply = sharedByCopies("DetachedReply", OwnDetachedReply);
export type DetachedReply = OwnDetachedReply;

/**
 * Return this from a handler or hook to free the inbox now, and reply when `promise` settles.
 *
 * @example
 * receiveAndReply: { find: ({ id }: { id: string }) => detached(database.find(id)) }
 */
export function detached<R>(promise: PromiseLike<R>): Detached<R> {
  return new DetachedReply(promise) as unknown as Detached<R>;
}

/** Returned by a built-in endpoint that will reply to the message, and finish it, without its inbox. */
export const ANSWERS_ITSELF: unique symbol = Symbol("flintwire.answersItself");

/** Thrown in a handler's place by the library, so that the caller gets it as an RpcError of its own call. */
export class Refusal extends RpcError {
  /** A plain RpcError copy, so that a caller which rethrows it is not taken to have refused its own message. */
  unmarked(): RpcError {
    return new RpcError(this.code, this.message, { delivery: this.delivery, cause: this.cause });
  }
}
recogniseAcrossCopies(Refusal, "Refusal");

export function unsendableReply(endpoint: string, cause: unknown): Refusal {
  const code = cause instanceof RpcError ? cause.code : "UNENCODABLE";
  const text = `The reply of ${quote(endpoint)} cannot be sent: ${messageOf(cause)}`;
  return new Refusal(code, text, { delivery: "handled" });
}

export function startFailed(endpoint: string, cause: unknown): RpcError {
  const text = `Endpoint ${quote(endpoint)} failed to start: ${messageOf(cause)}`;
  return new RpcError("START_FAILED", text, { cause });
}

/** Tells the caller what its handler threw. Returns the error if the library threw it in the handler's place. */
export function answerThrown(message: InboxMessage, thrown: unknown, endpoint: string): RpcError | undefined {
  let refusal: RpcError | undefined;
  try {
    if (thrown instanceof Refusal) refusal = thrown.unmarked();
    else message.source.handlerThrew?.(message);
    // Past the deadline, answer with a timeout, so that the caller sees the same even if its own timer is late.
    if (!refusal && message.remainingMs === 0) message.refuse(ranOutOfTime(endpoint));
    if (!refusal && message.wantsReply && !message.finished)
      message.source.replyThrown(message, asHandlerError(thrown));
  } catch (cause) {
    // Even looking at what was thrown can throw, if it has getters or is a proxy.
    const text = `Endpoint ${quote(endpoint)} threw something that cannot be sent: ${messageOf(cause)}`;
    if (message.wantsReply) message.refuse(new RpcError("UNENCODABLE", text, { delivery: "handled" }));
  }
  if (refusal) message.refuse(refusal);
  return refusal;
}

function ranOutOfTime(endpoint: string): RpcError {
  return new RpcError("TIMEOUT", `The ask timed out in a handler of ${quote(endpoint)}`, {
    delivery: "unknown",
  });
}

/** Whether `thrown` is how work ends when it is given `signal`, and that fires. */
export function isAbortBy(signal: AbortSignal, thrown: unknown): boolean {
  if (!signal.aborted) return false;
  return thrown === signal.reason || ifPossible(() => (thrown as Error).cause) === signal.reason;
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return (
    typeof value === "object" && value !== null && typeof (value as PromiseLike<unknown>).then === "function"
  );
}

/** What was thrown, as an error that cannot be mistaken for a failure of the caller's own ask. */
export function asHandlerError(thrown: unknown): Error {
  if (thrown instanceof RpcError) {
    const { name, message, stack, cause, code } = thrown;
    return new RemoteError({ name, message, stack, cause, fields: { code } });
  }
  if (isError(thrown)) return thrown;
  return new RemoteError({ name: "Error", message: `The handler threw ${messageOf(thrown)}`, cause: thrown });
}
