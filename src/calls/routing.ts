import type { EndpointAddress } from "../common/address.js";
import type { RpcError } from "../common/errors.js";
import type { DeadLetters } from "../common/events.js";
import type { Limits } from "../common/limits.js";
import { finishesWithin, Waiters } from "../common/waiting.js";
import type { Attempt } from "./ask.js";
import type { CallClock } from "./call-clock.js";
import type { Route } from "./route.js";

/** The route to one env. Its `ask` returns false when the sender should wait for room, as `send` does. */
export interface PeerRoute extends Route {
  ask(attempt: Attempt, message: unknown): boolean;
}

/** Where a group or a key can send a call: one member, or one owner. */
export interface Destination {
  readonly route: PeerRoute;
  /** The endpoint at this destination that takes the calls to `name`. */
  endpointFor(name: string): EndpointAddress;
  began(attempt: Attempt): void;
  /** Called when an attempt here is over. `failure` is undefined if it got a reply. */
  ended(attempt: Attempt, failure: unknown): void;
}

/** A message as it was at its call, kept until the call has settled. */
export interface KeptMessage {
  readonly size: number;
  readonly hasStreams: boolean;
  /** Whether a handler has begun to read a stream in the message, which rules out a retry. */
  readonly isSpent: boolean;
  /** Returns the message for a new attempt. Earlier attempts can then no longer read its streams. */
  forAttempt(): unknown;
  /** Decodes the message again, for a dead letter. */
  restore(): unknown;
  /** Frees the message. A `reason` means that it was never handled, and stops its unread streams. */
  release(reason: RpcError | undefined): void;
}

export interface RoutingParts {
  readonly limits: Pick<Limits, "maxOutboxMessages" | "maxOutboxBytes">;
  readonly clock: CallClock;
  readonly letters: DeadLetters;
  /** Encodes the message now, for `route` if that is known. Throws if it cannot travel. */
  keep(message: unknown, route: Route | undefined): KeptMessage;
}

/** What the routes of an env's groups and keys share, and their part in its shutdown. */
export class Routing {
  readonly parts: RoutingParts;
  /** The routes in which calls wait. */
  readonly waiting = new Set<{ failWaiting(error: RpcError): void }>();
  /** Why the env has stopped routing. Once this is set, no call begins or is retried. */
  stopReason: RpcError | undefined;
  /** True while connections close in good order. A written send is then no dead letter for lack of an answer. */
  isHandingOver = false;
  readonly #sendEnded = new Waiters();
  #sends = 0;
  #dropped = 0;
  #isClosed = false;

  constructor(parts: RoutingParts) {
    this.parts = parts;
  }

  sendBegan(): void {
    this.#sends++;
    this.parts.clock.keepAlive.hold();
  }

  sendEnded(): void {
    this.#sends--;
    this.parts.clock.keepAlive.release();
    this.#sendEnded.wake();
  }

  /** Resolves when no send is left, or when all are with peers and none has been answered for `graceMs`. */
  async flushed(graceMs: number): Promise<void> {
    while (this.#sends > 0 && !this.stopReason) {
      if (!(await finishesWithin(graceMs, this.#sendEnded.wait())) && this.waiting.size === 0) return;
    }
  }

  /** Gives the sends up to `timeoutMs` to be handled, and then stops routing. */
  async flush(reason: RpcError, timeoutMs: number, graceMs: number): Promise<void> {
    if (this.#sends > 0) await finishesWithin(timeoutMs, this.flushed(graceMs));
    this.#stop(reason);
  }

  /** Notes that the connections are closing in good order, so peers will handle the sends that they have. */
  handOver(): void {
    this.isHandingOver = !this.#isClosed;
  }

  /** Stops routing. Returns how many sends the shutdown dropped because they had no destination. */
  close(reason: RpcError): number {
    this.#isClosed = true;
    this.isHandingOver = false;
    this.#stop(reason);
    return this.#dropped;
  }

  #stop(reason: RpcError): void {
    this.stopReason = reason;
    const before = this.#sends;
    for (const route of [...this.waiting]) route.failWaiting(reason);
    this.#dropped += before - this.#sends;
    this.#sendEnded.wake();
  }
}
