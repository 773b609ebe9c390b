import type { RpcError } from "../common/errors.js";
import type { Peer } from "../common/ref.js";
import { type Endpoint, type Hook, NETWORK_HOOKS } from "./endpoint.js";
import type { Inbox } from "./inbox.js";

/** The most network events queued for one endpoint, so that peers that come and go cannot fill a stuck inbox. */
const MAX_QUEUED_EVENTS = 100_000;

/** Queues calls of one endpoint's onConnected, onDisconnected and onNetworkError hooks in its inbox. */
export class NetworkEvents {
  readonly #inbox: Inbox;
  readonly #endpoint: Endpoint;
  /** Peers that connected while the inbox had too many events. The endpoint is not told when they leave, either. */
  readonly #unannounced = new Set<Peer>();
  #queued = 0;

  private constructor(inbox: Inbox, endpoint: Endpoint) {
    this.#inbox = inbox;
    this.#endpoint = endpoint;
  }

  static for(inbox: Inbox, endpoint: Endpoint): NetworkEvents | undefined {
    return NETWORK_HOOKS.some((hook) => endpoint.has(hook)) ? new NetworkEvents(inbox, endpoint) : undefined;
  }

  connected(peer: Peer): void {
    if (this.#queued >= MAX_QUEUED_EVENTS) this.#unannounced.add(peer);
    else this.#post({ name: "onConnected", peer });
  }

  failed(peer: Peer, error: RpcError): void {
    if (this.#queued >= MAX_QUEUED_EVENTS) return;
    this.#post({ name: "onNetworkError", peer, error });
  }

  disconnected(peer: Peer, reason: RpcError): void {
    if (this.#unannounced.delete(peer)) return;
    this.#post({ name: "onDisconnected", peer, error: reason });
  }

  #post(hook: Hook): void {
    this.#queued++;
    this.#inbox.postTask((context) => {
      this.#queued--;
      return this.#endpoint.runHook(hook, context);
    });
  }
}
