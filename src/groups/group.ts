import type { Caller } from "../calls/caller.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { Routing } from "../calls/routing.js";
import type { RpcAddress } from "../common/address.js";
import { BusyMap } from "../common/busy-map.js";
import { clockMs } from "../common/clock.js";
import type { RpcError } from "../common/errors.js";
import type { Events } from "../common/events.js";
import type { Limits } from "../common/limits.js";
import { quote } from "../common/text.js";
import { finishesWithin, Waiters } from "../common/waiting.js";
import { Discovery } from "./discovery.js";
import type { GroupStats } from "./group-ref.js";
import { AnyMemberRoute, type GroupRoute, KeyRoute, type RouteDelegate } from "./group-route.js";
import type { Member } from "./member.js";
import { Members, type MembersParts } from "./members.js";
import { RetryBudget } from "./retry-budget.js";

const MAX_MEMBERS_EXPLAINED = 20;

export interface GroupParts extends MembersParts {
  readonly limits: Limits;
  readonly events: Pick<Events, "memberChanged" | "retry" | "warning">;
  readonly caller: Caller;
  /** Makes calls that no interceptor sees. */
  readonly direct: Caller;
  readonly routing: Routing;
  refAt(name: string, address: RpcAddress): EndpointRef;
}

/** Joins the parts of one group: its members, where they come from, and its routes to them. */
export class Group implements RouteDelegate {
  readonly name: string;
  readonly routing: Routing;
  readonly members: Members;
  readonly discovery: Discovery;
  readonly waitingTotal = { messages: 0, bytes: 0 };
  readonly anyMember: AnyMemberRoute;
  /** Why the group was closed. Once this is set, it takes no more calls. */
  closeReason: RpcError | undefined = undefined;
  readonly #parts: GroupParts;
  /** The routes in which calls wait. */
  readonly #waiting = new Set<GroupRoute>();
  readonly #keyRoutes = new BusyMap<number, KeyRoute>();
  readonly #budget = new RetryBudget();
  readonly #totals = { asks: 0, retries: 0, hedges: 0, overBudget: 0 };
  readonly #reviewed = new Waiters();
  #isChecking = false;

  constructor(name: string, parts: GroupParts) {
    this.name = name;
    this.routing = parts.routing;
    this.#parts = parts;
    this.members = new Members(name, parts, (member) => this.#memberChanged(member));
    this.anyMember = new AnyMemberRoute(this);
    this.discovery = new Discovery({
      name,
      maxDelayMs: parts.limits.maxRedialDelayMs,
      refAt: (address) => parts.refAt(name, address),
      canWatch: (ref) => parts.watches.canWatch(ref),
      update: (refs) => this.members.update(refs),
      warn: (text) => parts.events.warning(text),
    });
  }

  routeFor(keyHash: number): KeyRoute {
    return this.#keyRoutes.get(keyHash) ?? new KeyRoute(this, keyHash, this.#keyRoutes);
  }

  asked(nowMs: number): void {
    this.#totals.asks++;
    this.#budget.deposit(nowMs);
  }

  spend(): boolean {
    const isAllowed = this.#budget.withdraw(clockMs());
    if (!isAllowed) this.#totals.overBudget++;
    return isAllowed;
  }

  retrying({ id }: Member, error: RpcError | undefined): void {
    this.#totals[error ? "retries" : "hedges"]++;
    this.#parts.events.retry({ group: this.name, member: id, error });
  }

  async check(): Promise<void> {
    if (this.#isChecking) return;
    this.#isChecking = true;
    await finishesWithin(this.#parts.limits.connectTimeoutMs, this.discovery.answered());
    await this.members.check();
    for (const route of [...this.#waiting]) route.checked();
    this.#isChecking = false;
  }

  reviewed(route: GroupRoute, hasWaiting: boolean): void {
    if (hasWaiting) this.#waiting.add(route);
    else this.#waiting.delete(route);
    this.#reviewed.wake();
  }

  /** Resolves when only calls with `waitForPeer` are left waiting. */
  async settled(): Promise<void> {
    while ([...this.#waiting].some((route) => route.hasImpatientCalls)) await this.#reviewed.wait();
  }

  explain(): string {
    const { listed } = this.members;
    const problems = listed.slice(0, MAX_MEMBERS_EXPLAINED).map((member) => member.explain());
    if (listed.length > problems.length)
      problems.push(`${listed.length - problems.length} more are not shown`);
    if (this.discovery.problem) problems.push(this.discovery.problem);
    return `Group ${quote(this.name)} has no ready member: ${problems.join("; ")}`;
  }

  stats(): GroupStats {
    const { name, members } = this;
    const described = members.all.map((member) => member.describe());
    const waiting = this.waitingTotal.messages;
    return { name, members: described, waiting, ...this.#totals, ejections: members.ejections };
  }

  /** Lets the members go now, and resolves when their asks have ended. */
  close(reason: RpcError): Promise<void> {
    this.closeReason ??= reason;
    for (const route of [...this.#waiting]) route.failWaiting(reason);
    this.discovery.close();
    return this.members.close();
  }

  #memberChanged(member: Member): void {
    if (member.state !== "ready") this.anyMember.forget(member);
    if (member.readiness.isGone) this.discovery.refresh();
    for (const route of [...this.#waiting]) route.review();
  }
}
