import { AsyncLocalStorage } from "node:async_hooks";

/** Roughly the memory that the host keeps for each request, in array slots. */
const BALLAST_SLOTS = 256;

/**
 * Says which request the code on a thread runs for, so that the host can make its calls in the scope that the
 * interceptors gave that request. Following that slows promises, so only interceptors turn it on.
 */
export class HandlerScopes {
  readonly #store = new AsyncLocalStorage<{ readonly request: number; readonly ballast: unknown[] }>();
  readonly #collected: FinalizationRegistry<number>;

  /** `ended` is told when no timer, promise or stream of a request is left. */
  constructor(ended: (request: number) => void) {
    this.#collected = new FinalizationRegistry(ended);
  }

  get request(): number | undefined {
    return this.#store.getStore()?.request;
  }

  run<T>(request: number, handle: () => T): T {
    // The host frees a request's memory only after a garbage collection here. The ballast makes that come sooner.
    const store = { request, ballast: new Array(BALLAST_SLOTS) };
    this.#collected.register(store, request);
    return this.#store.run(store, handle);
  }
}
