/** "failed" means that onStart threw. Such an endpoint refuses its messages. */
export const ENDPOINT_STATES = ["starting", "ready", "failed", "draining", "stopped"] as const;
export type EndpointState = (typeof ENDPOINT_STATES)[number];

/** Where one endpoint is between its onStart and its onStop, for those who watch it. */
export class Lifecycle {
  state: EndpointState = "starting";
  /** What onStart threw. */
  error: Error | undefined = undefined;
  #listeners: Set<() => void> | undefined;

  /** An endpoint that has begun to stop never goes back. */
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
