import type { Attempt } from "../calls/ask.js";
import { ChoosingRoute } from "../calls/choosing-route.js";
import { isGone } from "../calls/retry-rule.js";
import type { RoutedAttempt } from "../calls/routed-call.js";
import type { Destination, PeerRoute, Routing } from "../calls/routing.js";
import type { WaitingTotal } from "../calls/waiting-list.js";
import type { EndpointAddress } from "../common/address.js";
import { RpcError, type RpcErrorCode } from "../common/errors.js";
import { backoffMs, setDeadline } from "../common/waiting.js";
import type { ClusterMember } from "./format.js";
import { LONGEST_RETRY_MS } from "./view.js";

/** How long the answers of an owner whose lease has ended may still be on their way. */
const LAST_ANSWERS_MS = 1000;
/** Failures that may be temporary, after which an ask with an idempotency key is retried. */
const PASSING: ReadonlySet<RpcErrorCode> = new Set(["STORE_FAILED", "START_FAILED", "OVERLOADED"] as const);

/** One owner of a shard, as a caller knows it. */
export class Owner implements Destination {
  readonly member: ClusterMember;
  readonly epoch: bigint;
  readonly route: PeerRoute;
  /** How many times the owner has turned calls away since its last reply. Each makes the next pause longer. */
  refusals = 0;

  constructor(member: ClusterMember, epoch: bigint, route: PeerRoute) {
    this.member = member;
    this.epoch = epoch;
    this.route = route;
  }

  endpointFor(name: string): EndpointAddress {
    return { name, address: this.member.address };
  }

  began(): void {}

  ended(_attempt: Attempt, failure: unknown): void {
    if (failure === undefined) this.refusals = 0;
  }
}

/** A caller's way to one shard. Calls wait while it has no owner, or has one that turns them away. */
export class ShardRoute extends ChoosingRoute<Owner> {
  owner: Owner | undefined;
  refusal: RpcError | undefined;
  readonly #label: string;
  /** The owner's latest refusal, for as long as calls pause because of it. */
  #pausedBy: RpcError | undefined;
  #pause: NodeJS.Timeout | undefined;
  #ownerLost: AbortController | undefined;

  constructor(routing: Routing, total: WaitingTotal, label: string) {
    super(routing, total, true);
    this.#label = label;
  }

  get obstacle(): RpcError {
    const label = this.#label;
    const why = this.#pausedBy ? `${label}: ${this.#pausedBy.message}` : `${label} is moving`;
    return new RpcError("NOT_OWNER", this.owner ? why : `${label} has no owner. Does any process host it?`);
  }

  get ownerLost(): AbortSignal {
    this.#ownerLost ??= new AbortController();
    return this.#ownerLost.signal;
  }

  /** Takes the shard's new owner. `wasLost` means that the last owner's lease ended before it handed the shard over. */
  moveTo(owner: Owner | undefined, wasLost: boolean): void {
    const sequence = this.sequence?.destination === this.owner ? this.sequence : undefined;
    this.owner = owner;
    this.#endPause();
    this.endSequence();
    if (wasLost) {
      this.#ownerLost?.abort();
      this.#ownerLost = undefined;
    }
    if (wasLost && sequence?.attempts.size) {
      setDeadline(LAST_ANSWERS_MS, () => {
        const reason = new RpcError("NOT_OWNER", `The owner of ${this.#label} has lost its lease`);
        for (const attempt of sequence.attempts.toArray()) attempt.giveUp(reason);
      });
    }
    this.review();
  }

  /** With a `reason`, calls fail at once until this is called with none. */
  refuseAll(reason: RpcError | undefined): void {
    this.refusal = reason;
    if (reason) this.failWaiting(reason);
  }

  /** Pauses calls after the owner refuses one, since our copy of the store may lag. A new owner ends the pause. */
  override attemptEnded(attempt: RoutedAttempt<Owner>, failure: unknown): void {
    const { destination: owner, goneBecause } = attempt;
    if (goneBecause && owner === this.owner && !this.#pausedBy) {
      const resume = (): void => {
        this.#endPause();
        this.review();
      };
      this.#pausedBy = goneBecause;
      this.#pause = setTimeout(resume, backoffMs(owner.refusals++, LONGEST_RETRY_MS)).unref();
    }
    super.attemptEnded(attempt, failure);
  }

  protected choose(): Owner | undefined {
    return this.#pausedBy ? undefined : this.owner;
  }

  protected retry(attempt: RoutedAttempt<Owner>, error: RpcError): "now" | "after a pause" | undefined {
    if (attempt.goneBecause) return "now";
    const mayPass = PASSING.has(error.code) || isGone(error);
    return attempt.idempotencyKey !== undefined && mayPass ? "after a pause" : undefined;
  }

  #endPause(): void {
    clearTimeout(this.#pause);
    this.#pausedBy = undefined;
  }
}
