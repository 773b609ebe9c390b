import { messageOf, RpcError } from "../../common/errors.js";
import type { AskOptions, Peer, SendOptions } from "../../common/ref.js";
import type { Handle } from "../dispatch/handlers.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import { DetachedReply } from "../dispatch/outcomes.js";
import type { Context } from "../endpoint.js";
import { checkAskOptions, checkSendOptions } from "./call-options.js";
import type { EndpointRef } from "./endpoint-ref.js";

/** One ask or send. Changes to `message` and `metadata` take effect at `next()`. */
export interface Call {
  readonly kind: "ask" | "send";
  readonly endpoint: string;
  /** The other side: the receiver of an outgoing call, the sender of an incoming one. */
  readonly peer: Peer;
  message: unknown;
  readonly metadata: Record<string, string>;
}

export interface IncomingCall extends Call {
  readonly context: Context;
}

/** `next` carries the call on and gives its reply. What the interceptor returns becomes the reply. */
export interface Interceptor {
  outgoing?(call: Call, next: () => Promise<unknown>): unknown;
  incoming?(call: IncomingCall, next: () => Promise<unknown>): unknown;
}

type Step<C> = (call: C, next: () => Promise<unknown>) => unknown;

/** Runs without a pause up to the first `await`, so that calls keep their order and their values. */
function runChain<C>(steps: readonly Step<C>[], call: C, last: () => unknown): Promise<unknown> {
  const run = async (index: number): Promise<unknown> => {
    const step = steps[index];
    return step ? step(call, () => run(index + 1)) : last();
  };
  return run(0);
}

/** @internal */
export class Interceptors {
  readonly #outgoing: Step<Call>[];
  readonly #incoming: Step<IncomingCall>[];

  private constructor(list: readonly Interceptor[]) {
    this.#outgoing = list.flatMap((each) => each.outgoing?.bind(each) ?? []);
    this.#incoming = list.flatMap((each) => each.incoming?.bind(each) ?? []);
  }

  /** Nothing if none works in that direction, so that an unused hook costs one test. */
  static for(direction: keyof Interceptor, list: readonly Interceptor[] = []): Interceptors | undefined {
    return list.some((each) => each[direction]) ? new Interceptors(list) : undefined;
  }

  async ask(target: EndpointRef, message: unknown, options: AskOptions = {}): Promise<unknown> {
    checkAskOptions(options);
    const call = outgoingCall("ask", target, message, options);
    return runChain(this.#outgoing, call, () =>
      target.askDirectly(call.message, { ...options, metadata: call.metadata }),
    );
  }

  /** A failure cannot be thrown to the sender through the chain's promises, so it is a dead letter. */
  send(target: EndpointRef, message: unknown, options: SendOptions = {}): boolean {
    const call = outgoingCall("send", target, message, options);
    let hasRoom = true;
    runChain(this.#outgoing, call, () => {
      checkSendOptions({ metadata: call.metadata });
      hasRoom = target.route.send(target, call.message, call.metadata);
    }).catch((cause: unknown) => {
      const text = `An interceptor stopped the message: ${messageOf(cause)}`;
      const error = cause instanceof RpcError ? cause : new RpcError("ABORTED", text, { cause });
      const { peer, endpoint } = call;
      target.route.services.events.deadLetter({ direction: "outgoing", peer, endpoint, message, error });
    });
    return hasRoom;
  }

  /** Interceptors see a detached handler's real reply, while its inbox is still freed at once. */
  handle(message: InboxMessage, context: Context, handler: Handle): Promise<unknown> {
    const metadata = { ...message.metadata };
    message.metadata = metadata;
    const kind = message.wantsReply ? "ask" : "send";
    const { endpoint, content } = message;
    const call: IncomingCall = { kind, endpoint, peer: context.sender, message: content, metadata, context };
    return new Promise((resolve, reject) => {
      const chain: Promise<unknown> = runChain(this.#incoming, call, async () => {
        const outcome = await handler(call.message, context);
        if (!(outcome instanceof DetachedReply)) return outcome;
        resolve(new DetachedReply(chain));
        return outcome.promise;
      });
      chain.then(resolve, reject);
    });
  }
}

function outgoingCall(kind: Call["kind"], target: EndpointRef, message: unknown, options: SendOptions): Call {
  return { kind, endpoint: target.name, peer: target.peer, message, metadata: { ...options.metadata } };
}
