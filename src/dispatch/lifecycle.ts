import { setMaxListeners } from "node:events";
import { RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";

/** "failed" means that onStart threw. Such an endpoint refuses its messages. */
export const ENDPOINT_STATES = ["starting", "ready", "failed", "draining", "stopped"] as const;
export type EndpointState = (typeof ENDPOINT_STATES)[number];

/** Where one endpoint is between its onStart and its onStop, for those who watch it. */
export class Lifecycle {
  state: EndpointState = "starting";
  /** What onStart threw. */
  error: Error | undefined = undefined;
  #listeners: Set<() => void> | undefined;
  #stopping: AbortController | undefined;
  #isStopAnnounced = false;

  /** The signal that fires at `announceStop`. It is made on first use, since it costs more than a stop does. */
  signalOf(endpoint: string): AbortSignal {
    if (!this.#stopping) {
      this.#stopping = new AbortController();
      // Every subscription to the endpoint may listen.
      setMaxListeners(0, this.#stopping.signal);
      if (this.#isStopAnnounced) this.announceStop(endpoint);
    }
    return this.#stopping.signal;
  }

  announceStop(endpoint: string): void {
    this.#isStopAnnounced = true;
    this.enter("draining");
    if (this.#stopping?.signal.aborted !== false) return;
    this.#stopping.abort(new RpcError("ABORTED", `Endpoint ${quote(endpoint)} is stopping`));
  }

  /** Moves to a new state, and tells the watchers. An endpoint that has begun to stop never goes back. */
  enter(state: EndpointState, error?: Error): void {
    if (state === this.state || this.state === "stopped") return;
    if (this.state === "draining" && state !== "stopped") return;
    this.state = state;
    this.error = error;
    for (const listener of this.#listeners ?? []) listener();
  }

  /** Calls `then` once the state is none of `states`, which may be now. Returns how to stop waiting. */
  whenPast(states: readonly EndpointState[], then: () => void): () => void {
    const stopWaiting = (): void => void this.#listeners?.delete(check);
    const check = (): void => {
      if (states.includes(this.state)) return;
      stopWaiting();
      then();
    };
    this.#listeners ??= new Set();
    this.#listeners.add(check);
    check();
    return stopWaiting;
  }
}
