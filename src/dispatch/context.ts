import type { Metadata, Peer, Ref } from "../common/ref.js";
import type { PeerIdentity } from "../transport/authenticator.js";
import type { InboxMessage } from "./inbox-message.js";
import { type SelfInbox, selfRef } from "./self-ref.js";

// The public types of HookContext and HandlerContext are EndpointContext and Context.

const NO_METADATA: Metadata = Object.freeze({});

export interface ContextInbox extends SelfInbox {
  /** The RpcEnv. It is only passed on to the user. */
  readonly env: object;
  readonly stopping: AbortSignal;
  requestStop(): void;
  /** Lets the inbox start another message while this message's handler goes on, and replies later. */
  detach(message: InboxMessage): void;
}

/** One run of a handler or a hook, and what the contexts of both have. */
export interface RunContext {
  readonly self: Ref;
  readonly env: object;
  readonly signal: AbortSignal;
  readonly draining: AbortSignal;
  readonly stop: () => void;
}

/** One run of a handler. It is no subclass of a hook's context, since V8 in Node 20 is slow to make those. */
export class HandlerContext implements RunContext {
  readonly #inbox: ContextInbox;
  readonly #message: InboxMessage;
  #self: Ref | undefined;

  constructor(inbox: ContextInbox, message: InboxMessage) {
    this.#inbox = inbox;
    this.#message = message;
  }

  /** Lets the inbox start another message while this handler goes on. Static, so that handlers do not see it. */
  static detach(context: HandlerContext): void {
    context.#inbox.detach(context.#message);
  }

  get self(): Ref {
    this.#self ??= selfRef(this.#inbox, this).typed();
    return this.#self;
  }

  get sender(): Peer {
    return this.#message.source.peer;
  }

  get identity(): PeerIdentity | undefined {
    return this.#message.source.identity;
  }

  get metadata(): Metadata {
    return this.#message.metadata ?? NO_METADATA;
  }

  get remainingMs(): number {
    return this.#message.remainingMs;
  }

  get signal(): AbortSignal {
    return this.#message.signal;
  }

  get env(): object {
    return this.#inbox.env;
  }

  get draining(): AbortSignal {
    return this.#inbox.stopping;
  }

  // `stop` is a getter, so that it also works when destructured.
  get stop(): () => void {
    return () => this.#inbox.requestStop();
  }
}

/** One run of a hook. */
export class HookContext implements RunContext {
  readonly #inbox: ContextInbox;
  #self: Ref | undefined;

  constructor(inbox: ContextInbox) {
    this.#inbox = inbox;
  }

  get self(): Ref {
    this.#self ??= selfRef(this.#inbox, this).typed();
    return this.#self;
  }

  get signal(): AbortSignal {
    return this.draining;
  }

  get draining(): AbortSignal {
    return this.#inbox.stopping;
  }

  get env(): object {
    return this.#inbox.env;
  }

  get stop(): () => void {
    return () => this.#inbox.requestStop();
  }
}
