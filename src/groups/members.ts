import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { PeerRoute } from "../calls/routing.js";
import { Bag } from "../common/bag.js";
import { clockMs } from "../common/clock.js";
import type { Events, MemberState } from "../common/events.js";
import { Waiters } from "../common/waiting.js";
import { Member, type MemberDelegate } from "./member.js";
import { lessLoadedOfTwo } from "./picking.js";
import type { ReadinessParts } from "./readiness.js";
import { ownerOf } from "./rendezvous.js";

export interface MembersParts extends ReadinessParts {
  readonly events: Pick<Events, "memberChanged">;
  /** The route that the calls to a member take. */
  routeOf(ref: EndpointRef): PeerRoute;
}

/** Who is in one group, and which of them can be picked. */
export class Members implements MemberDelegate {
  ejections = 0;
  readonly #group: string;
  readonly #parts: MembersParts;
  readonly #changed: (member: Member) => void;
  readonly #listed = new Map<string, Member>();
  /** The members that are listed or still leaving, each with the state that was last reported. */
  readonly #reported = new Map<Member, MemberState>();
  readonly #ready = new Bag<Member>();
  /** New members that joined while none was ready. Calls for their keys wait, and do not go to a quicker member. */
  readonly #awaited = new Set<Member>();
  readonly #ejected = new Set<Member>();
  readonly #someoneLeft = new Waiters();

  constructor(group: string, parts: MembersParts, changed: (member: Member) => void) {
    this.#group = group;
    this.#parts = parts;
    this.#changed = changed;
  }

  get listed(): Member[] {
    return [...this.#listed.values()];
  }

  /** The listed members, and those that are finishing their last asks. */
  get all(): Member[] {
    return [...this.#reported.keys()];
  }

  get size(): number {
    return this.#listed.size;
  }

  /** A ready member, if there is one. A member in `avoided` is given only if there is no choice. */
  pick(avoided: ReadonlySet<Member> | undefined): Member | undefined {
    const drawn = lessLoadedOfTwo(this.#ready.items);
    if (!drawn || !avoided?.has(drawn)) return drawn;
    return lessLoadedOfTwo(this.#ready.items.filter((each) => !avoided.has(each))) ?? drawn;
  }

  /** The member that a key belongs to, if that is ready. */
  ownerOf(keyHash: number): Member | undefined {
    const ready = this.#ready.items;
    const owner = ownerOf(keyHash, this.#awaited.size > 0 ? [...ready, ...this.#awaited] : ready);
    return owner?.state === "ready" ? owner : undefined;
  }

  /** Takes a new list of refs, by id. */
  update(refs: ReadonlyMap<string, EndpointRef>): void {
    const removed = this.listed.filter(({ id }) => !refs.has(id));
    for (const { id } of removed) this.#listed.delete(id);
    for (const member of removed) member.leave();
    for (const [id, ref] of refs) {
      if (this.#listed.has(id)) continue;
      const member = new Member(id, ref, this.#parts.routeOf(ref), this);
      this.#listed.set(id, member);
      if (this.#ready.size === 0) this.#awaited.add(member);
      this.#report(member);
      void member.readiness.follow(ref, this.#parts);
    }
  }

  /** Resolves when every member has been heard from, or has failed, since this call. */
  async check(): Promise<void> {
    let unheard = this.listed;
    while (unheard.length > 0) {
      await Promise.all(unheard.map((member) => member.readiness.check()));
      unheard = this.listed.filter((member) => member.state === "connecting");
    }
  }

  /** Removes every member, and resolves when their asks have ended. */
  async close(): Promise<void> {
    this.update(new Map());
    while (this.#reported.size > 0) await this.#someoneLeft.wait();
  }

  changed(member: Member): void {
    const { state } = member;
    if (state !== "ready") this.#ready.delete(member);
    else if (this.#ready.items[member.slot] !== member) this.#ready.add(member);
    if (state === "ejected") this.#ejected.add(member);
    else this.#ejected.delete(member);
    this.#awaited.delete(member);
    this.#report(member);
    // If no member is ready, bring back those left out for failing, since they are better than none.
    if (this.#ready.size === 0) for (const each of [...this.#ejected]) this.#readmit(each);
    this.#changed(member);
  }

  keepsFailing(member: Member): void {
    if (!this.#ready.items.some((each) => each !== member)) return;
    this.ejections++;
    member.ejection = setTimeout(() => this.#readmit(member), member.history.eject(clockMs())).unref();
    this.changed(member);
  }

  left(member: Member): void {
    this.#reported.delete(member);
    this.#someoneLeft.wake();
  }

  #readmit(member: Member): void {
    clearTimeout(member.ejection);
    member.ejection = undefined;
    this.changed(member);
  }

  #report(member: Member): void {
    const { id, state, problem } = member;
    if (this.#reported.get(member) === state) return;
    this.#reported.set(member, state);
    this.#parts.events.memberChanged({ group: this.#group, member: id, state, problem });
  }
}
