import type { Metadata, Peer, Ref } from "../common/ref.js";
import type { PeerIdentity } from "../transport/authenticator.js";
import type { InboxMessage } from "./inbox-message.js";
import { type SelfInbox, selfRef } from "./self-ref.js";

// The public types of a RunContext are Context for a handler, and EndpointContext for a hook.

const NO_METADATA: Metadata = Object.freeze({});

export interface ContextInbox extends SelfInbox {
  /** The RpcEnv. It is only passed on to the user. */
  readonly env: object;
  readonly stopping: AbortSignal;
  requestStop(): void;
  /** Lets the inbox start another message while this message's handler goes on, and replies later. */
  detach(message: InboxMessage): void;
}

/** One run of a handler or a hook, and the context that it is given. A hook has no message. */
export class RunContext {
  readonly #inbox: ContextInbox;
  readonly #message: InboxMessage | undefined;
  #self: Ref | undefined;

  constructor(inbox: ContextInbox, message: InboxMessage | undefined) {
    this.#inbox = inbox;
    this.#message = message;
  }

  /** Lets the inbox start another message while this handler goes on. Static, so that handlers do not see it. */
  static detach(context: RunContext): void {
    if (context.#message) context.#inbox.detach(context.#message);
  }

  get self(): Ref {
    this.#self ??= selfRef(this.#inbox, this).typed();
    return this.#self;
  }

  get env(): object {
    return this.#inbox.env;
  }

  get signal(): AbortSignal {
    return this.#message?.signal ?? this.#inbox.stopping;
  }

  get draining(): AbortSignal {
    return this.#inbox.stopping;
  }

  // `stop` is a getter, so that it also works when destructured.
  get stop(): () => void {
    return () => this.#inbox.requestStop();
  }

  get sender(): Peer | undefined {
    return this.#message?.source.peer;
  }

  get identity(): PeerIdentity | undefined {
    return this.#message?.source.identity;
  }

  get metadata(): Metadata | undefined {
    return this.#message && (this.#message.metadata ?? NO_METADATA);
  }

  get remainingMs(): number | undefined {
    return this.#message?.remainingMs;
  }
}
