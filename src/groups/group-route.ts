import { ChoosingRoute, type Sequence } from "../calls/choosing-route.js";
import { isGone } from "../calls/retry-rule.js";
import type { RoutedAttempt, RoutedCall } from "../calls/routed-call.js";
import type { Routing } from "../calls/routing.js";
import type { WaitingTotal } from "../calls/waiting-list.js";
import type { BusyMap } from "../common/busy-map.js";
import { RpcError, type RpcErrorCode } from "../common/errors.js";
import { setDeadline } from "../common/waiting.js";
import type { Member } from "./member.js";
import type { Members } from "./members.js";

/** The codes of refusals that are about one member, so that another member may well take the message. */
const WORTH_ANOTHER_MEMBER: ReadonlySet<RpcErrorCode> = new Set([
  "OVERLOADED",
  "THREAD_CRASHED",
  "UNSUPPORTED_MESSAGE",
  "NO_READY_MEMBER",
] as const);
/** Failures that are never retried: the caller gave up, or any member would refuse the call alike. */
const FINAL: ReadonlySet<RpcErrorCode> = new Set([
  "TIMEOUT",
  "ABORTED",
  "PERMISSION_DENIED",
  "INVALID_MESSAGE",
  "UNENCODABLE",
  "LIMIT_EXCEEDED",
] as const);
/** How many attempts a call gets beyond one for each member. It ends a call that ready members keep refusing. */
const SPARE_ATTEMPTS = 5;
/** How long a moved key waits for each answer from its old member. A long poll there must not stall the key. */
const LAST_ANSWERS_MS = 2000;

/** What the routes of one group share. */
export interface RouteDelegate {
  readonly routing: Routing;
  readonly members: Members;
  readonly waitingTotal: WaitingTotal;
  readonly closeReason: RpcError | undefined;
  /** Describes what is wrong with each member. */
  explain(): string;
  /** Looks again for every member that is gone, and then tells the routes that wait. */
  check(): Promise<void>;
  reviewed(route: GroupRoute, hasWaiting: boolean): void;
  asked(nowMs: number): void;
  /** Takes one retry from the group's retry budget. Returns false if none is left. */
  spend(): boolean;
  /** Counts and reports a retry. With no `error`, it is a parallel attempt for `hedgeAfterMs`. */
  retrying(member: Member, error: RpcError | undefined): void;
}

/** A route to a group's members. A call that finds none ready makes the group look for them again. */
export abstract class GroupRoute extends ChoosingRoute<Member> {
  protected readonly group: RouteDelegate;

  constructor(group: RouteDelegate, keepsOrder: boolean) {
    super(group.routing, group.waitingTotal, keepsOrder);
    this.group = group;
  }

  get obstacle(): RpcError {
    return new RpcError("NO_READY_MEMBER", this.group.explain());
  }

  get refusal(): RpcError | undefined {
    return this.group.closeReason;
  }

  get hasImpatientCalls(): boolean {
    return this.waitingCalls().some(isImpatient);
  }

  /** Called once every member has answered or failed. If none is ready, fails the calls without `waitForPeer`. */
  checked(): void {
    this.review();
    if (!this.choose()) this.failWaiting(this.obstacle, isImpatient);
    this.review();
  }

  protected override began({ ask }: RoutedCall<Member>, _hasRoom: boolean): void {
    if (ask) this.group.asked(ask.startedAt ?? 0);
  }

  protected override waits(): void {
    if (!this.choose()) void this.group.check();
  }

  protected override reviewed(first: RoutedCall<Member> | undefined): void {
    this.group.reviewed(this, first !== undefined);
    if (first && isImpatient(first)) this.waits();
  }

  protected retry({ call, destination: member }: RoutedAttempt<Member>, error: RpcError): "now" | undefined {
    const { code, delivery } = error;
    const hasGone = member.state !== "ready" && member.state !== "ejected";
    if (FINAL.has(code) || !(hasGone || isGone(error) || WORTH_ANOTHER_MEMBER.has(code))) return undefined;
    if (call.attempts > this.group.members.size + SPARE_ATTEMPTS) return undefined;
    call.avoided ??= new Set();
    // A member that has gone need not be avoided, since it is picked again only after it has come back.
    if (member.readiness.isGone) call.avoided.delete(member);
    else call.avoided.add(member);
    const next = this.choose(call.avoided);
    const isFree = delivery === "not-handled" && hasGone && code !== "OVERLOADED";
    if ((next && call.avoided.has(next)) || !(isFree || this.group.spend())) return undefined;
    this.group.retrying(member, error);
    return "now";
  }
}

/** Spreads calls over the ready members. */
export class AnyMemberRoute extends GroupRoute {
  /** The members at which a send has found no room. */
  readonly #full = new Set<Member>();

  constructor(group: RouteDelegate) {
    super(group, false);
  }

  /** Stops senders from waiting for room at a member that is no longer ready. */
  forget(member: Member): void {
    if (this.#full.delete(member)) this.review();
  }

  protected choose(avoided?: ReadonlySet<Member>): Member | undefined {
    return this.group.members.pick(avoided);
  }

  protected override crowded(): Iterable<Member> {
    return this.#full;
  }

  protected override began(call: RoutedCall<Member>, hasRoom: boolean): void {
    super.began(call, hasRoom);
    if (!hasRoom && !call.ask && call.current) this.#full.add(call.current.destination);
    const afterMs = call.ask?.options?.hedgeAfterMs;
    if (afterMs === undefined || call.isOver || call.message.hasStreams) return;
    call.cancelTimer = setDeadline(afterMs, () => this.#hedge(call));
  }

  #hedge(call: RoutedCall<Member>): void {
    if (!call.current) return;
    call.avoided = (call.avoided ?? new Set<Member>()).add(call.current.destination);
    const member = this.choose(call.avoided);
    if (!member || call.avoided.has(member) || !this.group.spend()) return;
    this.group.retrying(member, undefined);
    this.attempt(call, member);
  }
}

/** Leads to the member that one key belongs to. It exists while that key has calls in progress. */
export class KeyRoute extends GroupRoute {
  readonly #keyHash: number;
  readonly #inUse: BusyMap<number, KeyRoute>;

  constructor(group: RouteDelegate, keyHash: number, inUse: BusyMap<number, KeyRoute>) {
    super(group, true);
    this.#keyHash = keyHash;
    this.#inUse = inUse;
  }

  override attemptEnded(attempt: RoutedAttempt<Member>, failure: unknown): void {
    super.attemptEnded(attempt, failure);
    this.#noteUse();
  }

  protected choose(): Member | undefined {
    return this.group.members.ownerOf(this.#keyHash);
  }

  protected override began(call: RoutedCall<Member>, hasRoom: boolean): void {
    super.began(call, hasRoom);
    this.#noteUse();
  }

  protected override reviewed(first: RoutedCall<Member> | undefined): void {
    super.reviewed(first);
    this.#noteUse();
  }

  protected override endSequence(): void {
    const { sequence } = this;
    if (!sequence || sequence.hasEnded) return;
    super.endSequence();
    this.#awaitAnswers(sequence);
  }

  #awaitAnswers(sequence: Sequence<Member>): void {
    const unanswered = sequence.attempts.size;
    setDeadline(sequence.destination.state === "ejected" ? 0 : LAST_ANSWERS_MS, () => {
      if (this.sequence !== sequence) return;
      if (sequence.attempts.size < unanswered) this.#awaitAnswers(sequence);
      else this.sequence = undefined;
      this.review();
    });
  }

  #noteUse(): void {
    if (!this.isIdle) this.#inUse.set(this.#keyHash, this);
    else if (this.#inUse.get(this.#keyHash) === this) this.#inUse.delete(this.#keyHash);
  }
}

/** Leads to one member and no other, for `askAll`. */
export class MemberRoute extends GroupRoute {
  /** The reply to the ask that takes this route. */
  reply: Promise<unknown> | undefined;
  readonly #member: Member;
  readonly #asked: Map<string, MemberRoute>;

  /** The routes of one `askAll` share `asked`, which has the first route to reach each endpoint. */
  constructor(group: RouteDelegate, member: Member, asked: Map<string, MemberRoute>) {
    super(group, false);
    this.#member = member;
    this.#asked = asked;
  }

  override get obstacle(): RpcError {
    return new RpcError("NO_READY_MEMBER", this.#member.explain());
  }

  protected choose(): Member | undefined {
    const member = this.#member;
    return member.readiness.state === "ready" && member.state !== "leaving" ? member : undefined;
  }

  /** A replica with two addresses, such as an A and an AAAA record, is two members and must be asked only once. */
  protected override attempt(call: RoutedCall<Member>, member: Member, isPrompt?: boolean): boolean {
    const endpoint = `${member.ref.peer.id} ${member.ref.name}`;
    const reply = this.#asked.get(endpoint)?.reply;
    if (!reply) this.#asked.set(endpoint, this);
    reply?.then(call.succeed.bind(call), call.fail.bind(call));
    return reply !== undefined || super.attempt(call, member, isPrompt);
  }

  protected override began(): void {}

  protected override reviewed(first: RoutedCall<Member> | undefined): void {
    super.reviewed(first);
    if (first && this.#member.state === "leaving") this.failWaiting(this.obstacle);
  }

  protected override retry(): undefined {
    return undefined;
  }
}

/** The route on which `askAll` waits for the group's first list. It replies with the message as it was at the call. */
export class FirstListRoute extends GroupRoute {
  constructor(group: RouteDelegate) {
    super(group, false);
  }

  protected choose(): Member | undefined {
    return this.group.members.listed[0];
  }

  protected override began(): void {}

  protected override attempt(call: RoutedCall<Member>): boolean {
    call.succeed(call.message.restore());
    return true;
  }
}

function isImpatient({ ask }: RoutedCall<Member>): boolean {
  return ask?.options?.waitForPeer !== true;
}
