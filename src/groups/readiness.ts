import type { EndpointRef } from "../calls/endpoint-ref.js";
import { messageOf, type RpcError } from "../common/errors.js";
import type { MemberState } from "../common/events.js";
import { printable } from "../common/text.js";
import { backoffMs, pause, Waiters } from "../common/waiting.js";
import type { Status, Watches } from "../peers/watches.js";

/** The least time between two lookups of a member, so that failing calls cannot cause a flood of them. */
const SHORTEST_PAUSE_MS = 10;

export type ReadinessState = Exclude<MemberState, "ejected" | "leaving">;

export interface ReadinessParts {
  readonly watches: Pick<Watches, "statusOf" | "canWatch">;
  readonly limits: { readonly maxRedialDelayMs: number };
}

const PROBLEMS = {
  connecting: "it has not answered yet",
  starting: "its onStart is still running",
  ready: undefined,
  draining: "it is stopping",
  "not-found": "its env has no endpoint of that name",
} as const;

/** Follows whether one endpoint can take calls. It watches one that exists, and keeps looking for one that does not. */
export class Readiness {
  state: ReadinessState = "connecting";
  problem: string | undefined = PROBLEMS.connecting;
  readonly #changed: (before: ReadinessState) => void;
  readonly #heard = new Waiters();
  readonly #closing = new AbortController();
  #watch = new AbortController();
  /** Aborted to cut short the pause before the endpoint is looked up again. */
  #hurry = new AbortController();

  constructor(changed: (before: ReadinessState) => void) {
    this.#changed = changed;
  }

  /** Whether the endpoint is stopping, missing or out of reach, and so must be looked up again. */
  get isGone(): boolean {
    return this.state === "draining" || this.state === "not-found" || this.state === "unreachable";
  }

  /** Keeps `state` up to date, until `close` is called. */
  async follow(ref: EndpointRef, { watches, limits }: ReadinessParts): Promise<void> {
    const closing = this.#closing.signal;
    for (let failures = 0; !closing.aborted; failures++) {
      this.#watch = new AbortController();
      const { signal } = this.#watch;
      try {
        let status = await watches.statusOf(ref, signal);
        while (!signal.aborted) {
          this.#learn(status);
          if (this.isGone) break;
          if (status.state === "ready") failures = 0;
          status = await status.past([status.state as "starting" | "ready" | "failed"], signal);
        }
      } catch (error) {
        if (!signal.aborted) this.lost(error as RpcError);
      }
      await pause(SHORTEST_PAUSE_MS, closing);
      await pause(backoffMs(failures, limits.maxRedialDelayMs), this.#hurry.signal);
    }
  }

  /** Resolves when the state is fresh. If the endpoint was gone, it is looked for now. */
  async check(): Promise<void> {
    if (this.#closing.signal.aborted || !(this.isGone || this.state === "connecting")) return;
    this.#hurry.abort();
    await this.#heard.wait();
  }

  /** Called when a call or the watch finds the endpoint gone. */
  lost(error: RpcError): void {
    this.#watch.abort();
    if (error.code === "ENV_STOPPED") this.#enter("draining", PROBLEMS.draining);
    else if (error.code === "ENDPOINT_NOT_FOUND") this.#enter("not-found", PROBLEMS["not-found"]);
    else this.#enter("unreachable", printable(error.message));
  }

  close(): void {
    for (const each of [this.#closing, this.#watch, this.#hurry]) each.abort();
    this.#heard.wake();
  }

  #learn({ state, error }: Status): void {
    if (state === "failed") this.#enter(state, `its onStart threw: ${printable(messageOf(error))}`);
    else if (state === "stopped") this.#enter("not-found", PROBLEMS["not-found"]);
    else this.#enter(state, PROBLEMS[state]);
  }

  #enter(state: ReadinessState, problem: string | undefined): void {
    if (this.#closing.signal.aborted) return;
    const before = this.state;
    this.state = state;
    this.problem = problem;
    this.#hurry = new AbortController();
    this.#heard.wake();
    if (state !== before) this.#changed(before);
  }
}
