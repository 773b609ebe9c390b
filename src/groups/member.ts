import type { Attempt } from "../calls/ask.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import { isAnswer } from "../calls/retry-rule.js";
import type { Destination, PeerRoute } from "../calls/routing.js";
import type { Slotted } from "../common/bag.js";
import type { RpcError } from "../common/errors.js";
import type { MemberState } from "../common/events.js";
import { EjectionHistory } from "./ejection.js";
import type { GroupMember } from "./group-ref.js";
import { Readiness } from "./readiness.js";
import { type Hashed, hashOf } from "./rendezvous.js";

/** How much each ask's outcome moves a member's `failureRate`. */
const RATE_STEP = 0.1;

export interface MemberDelegate {
  changed(member: Member): void;
  keepsFailing(member: Member): void;
  /** Called when a member has been removed from the list, and its last ask has ended. */
  left(member: Member): void;
}

/** One endpoint of a group, with its load and its health. */
export class Member implements Destination, Hashed, Slotted {
  readonly id: string;
  readonly hash: number;
  readonly ref: EndpointRef;
  readonly route: PeerRoute;
  readonly readiness: Readiness;
  readonly history = new EjectionHistory();
  pendingAsks = 0;
  /** The fraction of the member's recent asks that failed, in any way. */
  failureRate = 0;
  slot = 0;
  /** The timer that brings back a member left out for repeated failures. It is set only while the member is out. */
  ejection: NodeJS.Timeout | undefined = undefined;
  readonly #delegate: MemberDelegate;
  #isLeaving = false;

  constructor(id: string, ref: EndpointRef, route: PeerRoute, delegate: MemberDelegate) {
    this.id = id;
    this.hash = hashOf(id);
    this.ref = ref;
    this.route = route;
    this.#delegate = delegate;
    this.readiness = new Readiness((before) => {
      delegate.changed(this);
      // Count a broken connection as one failure, however many asks failed with it.
      if (before === "ready" && this.readiness.state === "unreachable") this.#linkFailed();
    });
  }

  get state(): MemberState {
    if (this.#isLeaving) return "leaving";
    const { state } = this.readiness;
    return state === "ready" && this.ejection ? "ejected" : state;
  }

  get problem(): string | undefined {
    if (this.#isLeaving) return "it is no longer listed";
    return this.state === "ejected" ? "its link keeps failing" : this.readiness.problem;
  }

  describe(): GroupMember {
    return { id: this.id, state: this.state, problem: this.problem, pendingAsks: this.pendingAsks };
  }

  explain(): string {
    return `${this.id} is ${this.state}${this.problem ? ` (${this.problem})` : ""}`;
  }

  endpointFor(): EndpointRef {
    return this.ref;
  }

  began({ routed }: Attempt): void {
    if (!routed?.isSend) this.pendingAsks++;
  }

  ended({ routed }: Attempt, failure: unknown): void {
    const error = isAnswer(failure) ? undefined : (failure as RpcError);
    const isGone = routed?.goneBecause || error?.code === "PROTOCOL_ERROR";
    if (error && this.state === "ready" && error.code === "TIMEOUT") this.#linkFailed();
    else if (error && this.readiness.state === "ready" && isGone) this.readiness.lost(error);
    if (routed?.isSend) return;
    if (!error) this.history.answered();
    if (error?.code !== "ABORTED")
      this.failureRate += RATE_STEP * (Number(failure !== undefined) - this.failureRate);
    if (--this.pendingAsks === 0 && this.#isLeaving) this.#delegate.left(this);
  }

  leave(): void {
    this.#isLeaving = true;
    this.readiness.close();
    clearTimeout(this.ejection);
    this.#delegate.changed(this);
    if (this.pendingAsks === 0) this.#delegate.left(this);
  }

  #linkFailed(): void {
    if (this.history.failed() && !this.ejection) this.#delegate.keepsFailing(this);
  }
}
