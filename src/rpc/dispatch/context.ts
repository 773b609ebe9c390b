import type { Metadata, Peer, Ref } from "../../common/ref.js";
import type { PeerIdentity } from "../../transport/authenticator.js";
import type { Context, EndpointContext } from "../endpoint.js";
import type { RpcEnv } from "../env.js";
import type { Inbox } from "./inbox.js";
import type { InboxMessage } from "./inbox-message.js";
import { SelfRef } from "./self-ref.js";

const NO_METADATA: Metadata = Object.freeze({});

/** One run of a hook, and the context that it is given. */
export class HookContext implements EndpointContext {
  readonly #inbox: Inbox;
  #self: Ref | undefined;

  constructor(inbox: Inbox) {
    this.#inbox = inbox;
  }

  get self(): Ref {
    const inbox = this.#inbox;
    this.#self ??= new SelfRef(inbox.ref, () => inbox.isBlockedBy(this)).typed();
    return this.#self;
  }

  get env(): RpcEnv {
    return this.#inbox.env;
  }

  get signal(): AbortSignal {
    return this.#inbox.stopping;
  }

  // A getter, so that it also works when destructured.
  get stop(): () => void {
    return () => void this.#inbox.stop();
  }
}

/** One run of a handler. */
export class HandlerContext extends HookContext implements Context {
  readonly #message: InboxMessage;

  constructor(inbox: Inbox, message: InboxMessage) {
    super(inbox);
    this.#message = message;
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

  override get signal(): AbortSignal {
    return this.#message.signal;
  }
}
