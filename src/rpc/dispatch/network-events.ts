import type { RpcError } from "../../common/errors.js";
import type { Peer } from "../../common/ref.js";
import type { EndpointDefinition } from "../endpoint.js";
import type { Inbox } from "./inbox.js";

/** Peers that come and go must not grow a stuck inbox without end. */
const MAX_QUEUED_EVENTS = 100_000;

/** Posts the network hooks of one endpoint. */
export class NetworkEvents {
  readonly #inbox: Inbox;
  readonly #endpoint: EndpointDefinition;
  /** Peers that connected while the inbox was swamped with events. It hears nothing of that visit. */
  readonly #unannounced = new Set<Peer>();
  #queued = 0;

  private constructor(inbox: Inbox, endpoint: EndpointDefinition) {
    this.#inbox = inbox;
    this.#endpoint = endpoint;
  }

  static for(inbox: Inbox, endpoint: EndpointDefinition): NetworkEvents | undefined {
    const listens = endpoint.onConnected ?? endpoint.onDisconnected ?? endpoint.onNetworkError;
    return listens && new NetworkEvents(inbox, endpoint);
  }

  connected(peer: Peer): void {
    if (this.#queued >= MAX_QUEUED_EVENTS) this.#unannounced.add(peer);
    else this.#post((context) => this.#endpoint.onConnected?.(peer, context));
  }

  failed(peer: Peer, error: RpcError): void {
    if (this.#queued >= MAX_QUEUED_EVENTS) return;
    this.#post((context) => this.#endpoint.onNetworkError?.(peer, error, context));
  }

  disconnected(peer: Peer, reason: RpcError): void {
    if (this.#unannounced.delete(peer)) return;
    this.#post((context) => this.#endpoint.onDisconnected?.(peer, reason, context));
  }

  #post(hook: Parameters<Inbox["postHook"]>[0]): void {
    this.#queued++;
    this.#inbox.postHook((context) => {
      this.#queued--;
      return hook(context);
    });
  }
}
