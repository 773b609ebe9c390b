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

/** One run of a hook, and the context that it is given. */
export class HookContext {
  readonly #inbox: ContextInbox;
  #self: Ref | undefined;

  constructor(inbox: ContextInbox) {
    this.#inbox = inbox;
  }

  protected static inboxOf(context: HookContext): ContextInbox {
    return context.#inbox;
  }

  get self(): Ref {
    this.#self ??= selfRef(this.#inbox, this).typed();
    return this.#self;
  }

  get env(): object {
    return this.#inbox.env;
  }

  get signal(): AbortSignal {
    return this.#inbox.stopping;
  }

  get draining(): AbortSignal {
    return this.#inbox.stopping;
  }

  // `stop` is a getter, so that it also works when destructured.
  get stop(): () => void {
    return () => this.#inbox.requestStop();
  }
}

/** One run of a handler. */
export class HandlerContext extends HookContext {
  readonly #message: InboxMessage;

  constructor(inbox: ContextInbox, message: InboxMessage) {
    super(inbox);
    this.#message = message;
  }

  /** Lets the inbox start another message while this handler goes on. Static, so that handlers do not see it. */
  static detach(context: HandlerContext): void {
    HookContext.inboxOf(context).detach(context.#message);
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

  override get signal(): AbortSignal {
    return this.#message.signal;
  }
}
