import { clockMs } from "../common/clock.js";
import { RpcError, withDelivery } from "../common/errors.js";
import { Queue } from "../common/queue.js";
import type { Peer } from "../common/ref.js";
import { quote } from "../common/text.js";
import type { Load } from "../flow/load.js";
import { Backlog, type SharedLoad } from "./backlog.js";
import { type Dispatcher, endpointNotFound, type Left } from "./dispatcher.js";
import type { FamilyMember } from "./family-member.js";
import type { FamilySetup, Fence } from "./family-setup.js";
import type { Inbox } from "./inbox.js";
import type { InboxMessage } from "./inbox-message.js";
import type { InboxOwner } from "./inbox-owner.js";
import { Key, type KeyOwner } from "./key.js";
import type { Runnable } from "./message-loop.js";

const SWEEPS_PER_IDLE_TIME = 4;
/** The longest idle of a few makes room nearly as well as the longest idle of all, and costs no list. */
const EVICTION_SAMPLE = 16;
/** A flood of new keys must not cost a look at every busy endpoint for each message. */
const LONGEST_SEARCH = 1024;
/** Stops begin in the message loop, this many in a turn, so that each batch is at work before the next begins. */
const STOPS_PER_TURN = 32;

/** Endpoints that are made at their first message, one for each key. They share one budget, and stop at one pace. */
export class Family implements KeyOwner, Runnable {
  readonly setup: FamilySetup;
  readonly env: object;
  readonly limits: InboxOwner["limits"];
  readonly crowded: Load;
  readonly events: Dispatcher["events"];
  readonly loop: InboxOwner["loop"];
  readonly slowHandlers: Dispatcher["slowHandlers"];
  /** What waits for all the keys together. */
  readonly queued: SharedLoad;
  /** The totals of the endpoints that are gone. */
  readonly past = { handled: 0, failed: 0, waitMs: 0, runMs: 0 };
  /** How many endpoints are starting or serving. */
  size = 0;
  isScheduled = false;
  isClosed = false;
  readonly #dispatcher: Dispatcher;
  readonly #keys = new Map<string, Key>();
  /** The endpoints that have not ended, by their fence. */
  readonly #members = new Map<Fence, Set<FamilyMember>>();
  readonly #toStop = new Queue<FamilyMember>();
  /** These were idle at the last sweep, and stop in their turn if they still are. */
  readonly #idle = new Queue<FamilyMember>();
  readonly #sweeper: NodeJS.Timeout | undefined;
  /** Where the last search for room ended. */
  #hand: Iterator<Key, undefined> | undefined;
  #hasOverrun = false;
  #drained: Promise<void> | undefined;
  #impatient: { readonly peer: Peer; readonly error: RpcError } | undefined;

  constructor(dispatcher: Dispatcher, setup: FamilySetup) {
    this.setup = setup;
    this.env = dispatcher.env;
    this.limits = dispatcher.limits;
    this.crowded = dispatcher.crowded;
    this.events = dispatcher.events;
    this.loop = dispatcher.loop;
    this.slowHandlers = dispatcher.slowHandlers;
    this.queued = { messages: 0, bytes: 0, runningBytes: 0, crowded: dispatcher.capacity.familyCrowded };
    this.#dispatcher = dispatcher;
    dispatcher.addFamily(this);
    if (setup.idleMs === Infinity) return;
    this.#sweeper = setInterval(() => this.#sweep(), setup.idleMs / SWEEPS_PER_IDLE_TIME).unref();
  }

  get prefix(): string {
    return this.setup.prefix;
  }

  get inboxes(): Inbox[] {
    return this.#allMembers.map(({ inbox }) => inbox);
  }

  get #allMembers(): FamilyMember[] {
    return [...this.#members.values()].flatMap((members) => [...members]);
  }

  find(name: string): Inbox | undefined {
    const key = this.#keys.get(name);
    return key?.life.accepts ? key.member?.inbox : undefined;
  }

  post(message: InboxMessage, limit: Load): Backlog | undefined {
    const name = message.endpoint;
    const known = this.#keys.get(name);
    // If the fence is lost, the messages behind a slow handler are refused now, and so ahead of this one.
    known?.member?.checkFence();
    const key = known?.life.accepts ? known : (this.#keys.get(name) ?? this.#newKey(name));
    const { backlog } = key;
    const refusal = this.#dispatcher.refusalOf(message, backlog, limit);
    if (refusal) {
      message.refuse(refusal);
      key.life.review();
      return undefined;
    }
    key.post(message);
    if (key.waiting === backlog) this.#failIfImpatient(message);
    return backlog;
  }

  /** Stops the endpoints that are behind `fence` now, and resolves when they have ended. */
  stop(fence: Fence): Promise<void> {
    return this.#stopAll([...(this.#members.get(fence) ?? [])]);
  }

  /** The endpoints behind `fence` stop without the messages that they have not begun, which wait for the next. */
  hurry(fence: Fence): void {
    const behind = [...(this.#members.get(fence) ?? [])].filter(({ inbox }) => inbox.backlog.messages > 0);
    for (const member of behind) if (!member.hasEnded) member.life.discard();
  }

  /** From now on an ask of `peer` fails with `error`, rather than wait for its key's next endpoint. */
  failWaitingAsks(peer: Peer, error: RpcError): void {
    this.#impatient = { peer, error };
    for (const { waiting } of this.#keys.values())
      waiting?.forEach((each) => void this.#failIfImpatient(each));
  }

  close(): void {
    this.isClosed = true;
    clearInterval(this.#sweeper);
    this.#removeIfUnused();
  }

  async stopNamed(name: string): Promise<void> {
    const member = this.#keys.get(name)?.member;
    member?.life.stop();
    await member?.whenEnded();
  }

  drain(): Promise<void> {
    this.close();
    this.#drained ??= this.#stopAll(this.#allMembers);
    return this.#drained;
  }

  abandon(reason: RpcError, left: Left): void {
    this.close();
    const refusal = withDelivery(reason, "not-handled");
    for (const key of [...this.#keys.values()]) {
      key.clearDeadline();
      const { member } = key;
      const { queued = 0, running = 0 } = member && !member.hasEnded ? member.abandon(reason) : {};
      left.queued += queued + (key.waiting?.messages ?? 0);
      left.running += running;
      key.refuseWaiting(refusal);
      this.forget(key);
    }
    this.size = 0;
  }

  runNext(now: number): void {
    for (let stops = 0; stops < STOPS_PER_TURN; stops++) {
      const isIdle = this.#toStop.length === 0;
      const member = isIdle ? this.#idle.shift() : this.#toStop.shift();
      if (!member) return;
      member.checkFence();
      if (!member.hasEnded && (!isIdle || this.#isIdle(member, now))) member.life.stop();
    }
    this.loop.schedule(this);
  }

  newBacklog(): Backlog {
    return new Backlog(this.crowded, this.queued);
  }

  makeRoom(name: string): Promise<void> | RpcError | undefined {
    const refusal = this.#dispatcher.stopReason ?? (this.isClosed ? endpointNotFound(name) : undefined);
    if (refusal) return refusal;
    if (this.size < this.setup.maxEndpoints) return undefined;
    const evicted = this.#longestIdle();
    if (!evicted) return this.#full();
    evicted.life.stop();
    return evicted.whenEnded();
  }

  added(member: FamilyMember): void {
    this.size++;
    const members = this.#members.get(member.fence) ?? new Set();
    this.#members.set(member.fence, members.add(member));
  }

  started(member: FamilyMember): void {
    if (member.life.accepts) this.#dispatcher.listen(member.inbox);
  }

  stopping(member: FamilyMember): void {
    this.size--;
    this.#dispatcher.nameFreed(member.name);
  }

  ended(member: FamilyMember): void {
    const members = this.#members.get(member.fence);
    if (members?.delete(member) && members.size === 0) this.#members.delete(member.fence);
    if (!member.hasEndedCleanly) this.#dispatcher.abandonedKeys++;
    for (const total of ["handled", "failed", "waitMs", "runMs"] as const)
      this.past[total] += member.inbox[total];
  }

  /** One dead database can hang every key, so Node prints only the first. */
  reportOverrun(text: string): void {
    this.events.error(text, this.#hasOverrun);
    this.#hasOverrun = true;
  }

  forget(key: Key): void {
    if (this.#keys.get(key.name) === key) this.#keys.delete(key.name);
    this.#removeIfUnused();
  }

  stopRequested(inbox: Inbox): void {
    const member = inbox.endpoint as FamilyMember;
    if (!member.hasEnded) member.life.stop();
  }

  retired(inbox: Inbox): void {
    (inbox.endpoint as FamilyMember).endIfDone();
  }

  #newKey(name: string): Key {
    const key = new Key(this, name);
    this.#keys.set(name, key);
    return key;
  }

  #removeIfUnused(): void {
    if (this.isClosed && this.#keys.size === 0) this.#dispatcher.removeFamily(this);
  }

  async #stopAll(members: FamilyMember[]): Promise<void> {
    for (const member of members) this.#toStop.push(member);
    this.loop.schedule(this);
    // From the last, which is the likeliest to end last, so that few need a promise.
    for (let member = members.pop(); member; member = members.pop()) {
      if (!member.hasEnded) await member.whenEnded();
    }
  }

  #failIfImpatient(message: InboxMessage): void {
    if (message.wantsReply && message.source.peer === this.#impatient?.peer)
      message.refuse(this.#impatient.error);
  }

  #isIdle(member: FamilyMember, now: number): boolean {
    return member.usedAt <= now - this.setup.idleMs && member.isUnused;
  }

  #sweep(): void {
    if (this.#idle.length > 0) return;
    const now = clockMs();
    for (const members of this.#members.values()) {
      for (const member of members) if (this.#isIdle(member, now)) this.#idle.push(member);
    }
    if (this.#idle.length > 0) this.loop.schedule(this);
  }

  /** Looks on past its sample only while it has found none. */
  #longestIdle(): FamilyMember | undefined {
    let found: FamilyMember | undefined;
    const most = Math.min(this.#keys.size, LONGEST_SEARCH);
    for (let seen = 0; seen < most && !(found && seen >= EVICTION_SAMPLE); seen++) {
      const { member } = this.#nextInTurn();
      if (member?.isUnused && member.usedAt < (found?.usedAt ?? Infinity)) found = member;
    }
    return found;
  }

  #nextInTurn(): Key {
    const next = this.#hand?.next().value;
    if (next) return next;
    this.#hand = this.#keys.values();
    return this.#nextInTurn();
  }

  #full(): RpcError {
    const text = `There are ${this.size} endpoints of ${quote(`${this.prefix}*`)}, and they are busy (maxEndpoints)`;
    return new RpcError("OVERLOADED", `${text}. The message was not handled, and is safe to retry`);
  }
}
