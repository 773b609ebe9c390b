import { clockMs } from "../common/clock.js";
import { messageOf, RpcError } from "../common/errors.js";
import { backoffMs, pause } from "../common/waiting.js";
import type { ClusterStore } from "./store.js";

/** The part of a lease that its holder counts on. The rest allows for a clock that is slower than the store's. */
const TRUSTED_PART = 0.8;
const RENEWALS_PER_LEASE = 3;

/**
 * A lease as its holder sees it. It ends here before it can expire in the store, and never comes back.
 *
 * The store starts its count after it gets a request, so a count from before that request was sent is the
 * earlier one, however long the request and its answer take.
 */
export class Lease {
  readonly id: string;
  /** When the last renewal that succeeded was sent, by `clockMs`. */
  renewedAt = 0;
  readonly #store: ClusterStore;
  readonly #ttlMs: number;
  readonly #ended = new AbortController();
  #deadline = 0;
  #timer: NodeJS.Timeout | undefined;
  #lastFailure: unknown;

  private constructor(store: ClusterStore, id: string, ttlMs: number, sentAt: number) {
    this.id = id;
    this.#store = store;
    this.#ttlMs = ttlMs;
    this.#countFrom(sentAt);
    void this.#keepRenewing(sentAt);
  }

  static async grant(store: ClusterStore, ttlMs: number): Promise<Lease> {
    const sentAt = clockMs();
    return new Lease(store, await store.grantLease(ttlMs), ttlMs, sentAt);
  }

  /** Whether the lease still holds. It reads the clock, as after a freeze a handler may run before any timer. */
  get isLive(): boolean {
    return clockMs() < this.#deadline;
  }

  /** Fires once `isLive` is false. */
  get ended(): AbortSignal {
    return this.#ended.signal;
  }

  end(why: string): void {
    this.#deadline = -Infinity;
    clearTimeout(this.#timer);
    this.#ended.abort(new RpcError("NOT_OWNER", why));
  }

  #countFrom(sentAt: number): void {
    this.renewedAt = sentAt;
    this.#deadline = sentAt + this.#ttlMs * TRUSTED_PART;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#runOut(), Math.max(0, this.#deadline - clockMs())).unref();
  }

  #runOut(): void {
    const why = this.#lastFailure === undefined ? "" : `: ${messageOf(this.#lastFailure)}`;
    this.end(`The lease was not renewed in time${why}`);
  }

  async #keepRenewing(grantedAt: number): Promise<void> {
    const intervalMs = this.#ttlMs / RENEWALS_PER_LEASE;
    let dueAt = grantedAt + intervalMs;
    for (let failures = 0; ; ) {
      await pause(Math.max(0, dueAt - clockMs()), this.ended);
      if (!this.isLive) return;
      const sentAt = clockMs();
      try {
        if (!(await this.#store.renewLease(this.id))) return this.end("The store has ended the lease");
        if (this.isLive) this.#countFrom(sentAt);
        this.#lastFailure = undefined;
        failures = 0;
        dueAt = sentAt + intervalMs;
      } catch (error) {
        this.#lastFailure = error;
        dueAt = clockMs() + backoffMs(failures++, intervalMs / 4);
      }
    }
  }
}
