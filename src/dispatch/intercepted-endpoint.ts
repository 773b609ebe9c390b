import { type Call, runChain, type Step } from "../calls/interceptors.js";
import { CallScope, inScope } from "../common/call-scope.js";
import { ifPossible, RpcError } from "../common/errors.js";
import type { Peer } from "../common/ref.js";
import { produceIn, streamsOf } from "../common/reply-streams.js";
import { quote } from "../common/text.js";
import { HandlerContext } from "./context.js";
import type { Endpoint } from "./endpoint.js";
import type { InboxMessage } from "./inbox-message.js";
import { LocalAsk } from "./local-route.js";
import { DetachedReply, isThenable, Refusal } from "./outcomes.js";

/** Runs the incoming interceptors around each of an endpoint's handlers. */
export function intercepted(endpoint: Endpoint, steps: readonly Step[]): Endpoint {
  if (steps.length === 0) return endpoint;
  return {
    get concurrency(): number {
      return endpoint.concurrency;
    },
    get startError(): unknown {
      return endpoint.startError;
    },
    has: (hook) => endpoint.has(hook),
    runHook: (hook, context) => inScope(hook.message?.scope, () => endpoint.runHook(hook, context)),
    handle(kind, content, context, message): Promise<unknown> {
      const call = new IncomingCall(kind, content, context, message);
      return new InterceptedRun(endpoint, call, message).through(steps);
    },
  };
}

/** What the incoming interceptors see of a call. It is a class, since a literal with a getter is slow to make. */
class IncomingCall implements Call {
  readonly kind: Call["kind"];
  readonly endpoint: string;
  readonly peer: Peer;
  message: unknown;
  readonly metadata: Record<string, string>;
  readonly context: HandlerContext;

  constructor(kind: Call["kind"], content: unknown, context: HandlerContext, message: InboxMessage) {
    this.kind = kind;
    this.endpoint = message.endpoint;
    this.peer = context.sender;
    this.message = content;
    this.metadata = message.metadata = message.metadata ? { ...message.metadata } : {};
    this.context = context;
  }

  get remainingMs(): number {
    return this.context.remainingMs;
  }
}

/** One message's way through the interceptors to its handler. */
class InterceptedRun {
  readonly #endpoint: Endpoint;
  readonly #call: IncomingCall;
  readonly #message: InboxMessage;
  #hasRun = false;
  #refusal: Refusal | undefined;

  constructor(endpoint: Endpoint, call: IncomingCall, message: InboxMessage) {
    this.#endpoint = endpoint;
    this.#call = call;
    this.#message = message;
  }

  through(steps: readonly Step[]): Promise<unknown> {
    const chain = runChain(steps, this.#call, () => this.#runHandler());
    if (this.#hasRun) return chain;
    return chain.catch((thrown: unknown) => {
      if (!this.#hasRun) this.#refusal = ifPossible(() => asRefusal(thrown));
      if (this.#refusal) this.#message.wasDeclined = true;
      throw this.#refusal ?? thrown;
    });
  }

  #runHandler(): unknown {
    const { kind, message: content, context } = this.#call;
    const message = this.#message;
    // An interceptor may have refused the call while one further in was still waiting.
    if (this.#refusal) throw this.#refusal;
    if (!this.#hasRun && message.remainingMs === 0) {
      throw new Refusal("TIMEOUT", `The ask timed out in an interceptor of ${quote(message.endpoint)}`);
    }
    this.#hasRun = true;
    const scope = new CallScope();
    message.scope = scope;
    return this.#replyIn(this.#endpoint.handle(kind, content, context, message), scope);
  }

  #replyIn(outcome: unknown, scope: CallScope): unknown {
    if (isThenable(outcome)) return Promise.resolve(outcome).then((value) => this.#replyIn(value, scope));
    if (outcome instanceof DetachedReply) {
      // The inbox may start its next message now, while the interceptors wait for the real reply.
      HandlerContext.detach(this.#call.context);
      return this.#replyIn(outcome.promise, scope);
    }
    return this.#message instanceof LocalAsk ? keptIn(scope, outcome) : outcome;
  }
}

/** Binds the reply's streams to the handler's async context, or a local caller would run them in its own. */
function keptIn(scope: CallScope, reply: unknown): unknown {
  for (const stream of streamsOf(reply)) produceIn(scope, stream);
  return reply;
}

/** Turns an interceptor's RpcError into a refusal: whatever its `delivery` says, this call's handler has not run. */
function asRefusal(thrown: unknown): Refusal | undefined {
  return thrown instanceof RpcError
    ? new Refusal(thrown.code, thrown.message, { cause: thrown.cause })
    : undefined;
}
