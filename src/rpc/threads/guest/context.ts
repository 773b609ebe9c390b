import type { Metadata, Peer, Ref } from "../../../common/ref.js";
import type { PeerIdentity } from "../../../transport/authenticator.js";
import { SelfRef } from "../../dispatch/self-ref.js";
import type { Context, EndpointContext } from "../../endpoint.js";
import type { RpcEnv } from "../../env.js";
import type { Envelope } from "../protocol.js";
import type { HostCalls } from "./host-calls.js";

/** One run of a hook in a thread. */
export class GuestHookContext implements EndpointContext {
  readonly #host: HostCalls;
  readonly #controller: AbortController;
  #self: Ref | undefined;

  constructor(host: HostCalls, controller: AbortController) {
    this.#host = host;
    this.#controller = controller;
  }

  get self(): Ref {
    this.#self ??= new SelfRef(this.#host.self, () => this.#host.loneRun === this).typed();
    return this.#self;
  }

  get env(): RpcEnv {
    return this.#host.env;
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  // A getter, so that it also works when destructured.
  get stop(): () => void {
    return () => this.#host.link.tell("stop");
  }
}

/** One run of a handler in a thread. */
export class GuestHandlerContext extends GuestHookContext implements Context {
  readonly sender: Peer;
  readonly identity: PeerIdentity | undefined;
  readonly metadata: Metadata;

  constructor(host: HostCalls, controller: AbortController, { sender, identity, metadata }: Envelope) {
    super(host, controller);
    this.sender = host.borrowed.toPeer(sender);
    this.identity = identity && (host.values.unpack(identity) as PeerIdentity);
    this.metadata = metadata;
  }
}
