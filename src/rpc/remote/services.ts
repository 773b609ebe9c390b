import type { CallServices } from "../calls/endpoint-ref.js";
import type { Dispatcher } from "../dispatch/dispatcher.js";
import type { LocalRoute } from "../dispatch/local-route.js";
import type { LazyJava } from "../spark-dialect/lazy-java.js";
import type { Payloads } from "./payloads.js";
import type { Peers } from "./peers.js";

/** What every connection of an env shares. */
export interface RemoteServices extends CallServices {
  readonly dispatcher: Dispatcher;
  readonly local: LocalRoute;
  readonly peers: Peers;
  readonly payloads: Payloads;
  readonly java: LazyJava;
}
