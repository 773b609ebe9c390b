import { clockMs } from "../common/clock.js";
import { RpcError, withDelivery } from "../common/errors.js";
import { Queue } from "../common/queue.js";
import type { Peer } from "../common/ref.js";
import { quote } from "../common/text.js";
import type { Load } from "../flow/load.js";
import type { Activation } from "./activation.js";
import { Backlog, type SharedLoad } from "./backlog.js";
import { type Dispatcher, endpointNotFound, type Left } from "./dispatcher.js";
import type { FamilySetup, Fence } from "./family-setup.js";
import type { Inbox } from "./inbox.js";
import type { InboxDelegate } from "./inbox-delegate.js";
import type { InboxMessage } from "./inbox-message.js";
import { Key, type KeyDelegate } from "./key.js";
import type { Runnable } from "./message-loop.js";

const SWEEPS_PER_IDLE_TIME = 4;
/** How many endpoints to compare for an eviction. A sample does nearly as well as a full ordering, and costs less. */
const EVICTION_SAMPLE = 16;
/** The most endpoints that one eviction looks at, so that a flood of new keys cannot scan all for each message. */
const LONGEST_SEARCH = 1024;
/** How many endpoints begin to stop in one turn of the message loop, so that each batch runs before the next. */
const STOPS_PER_TURN = 32;

/** Endpoints that are made at their first message, one for each key. They share an inbox limit, and stop in batches. */
export class Family implements KeyDelegate, Runnable {
  readonly setup: FamilySetup;
  readonly env: object;
  readonly limits: InboxDelegate["limits"];
  readonly crowded: Load;
  readonly events: Dispatcher["events"];
  readonly loop: InboxDelegate["loop"];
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
  /** The endpoints that have not ended, grouped by the ownership check that they share. */
  readonly #activations = new Map<Fence, Set<Activation>>();
  readonly #toStop = new Queue<Activation>();
  /** The endpoints that were idle at the last sweep. Each stops in its turn if it is still idle. */
  readonly #idle = new Queue<Activation>();
  readonly #sweeper: NodeJS.Timeout | undefined;
  /** Where the last search for an idle endpoint to evict ended. */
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
    return this.#allActivations.map(({ inbox }) => inbox);
  }

  get #allActivations(): Activation[] {
    return [...this.#activations.values()].flatMap((activations) => [...activations]);
  }

  find(name: string): Inbox | undefined {
    const key = this.#keys.get(name);
    return key?.life.accepts ? key.activation?.inbox : undefined;
  }

  post(message: InboxMessage, limit: Load): Backlog | undefined {
    const name = message.endpoint;
    const known = this.#keys.get(name);
    // Check ownership first, so that if the key is lost, the waiting messages are refused ahead of this new message.
    known?.activation?.checkFence();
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

  /** Stops the endpoints that share the ownership check `fence`, and resolves when they have ended. */
  stop(fence: Fence): Promise<void> {
    return this.#stopAll([...(this.#activations.get(fence) ?? [])]);
  }

  /** Stops the endpoints that share `fence` ahead of their queued messages, which wait for each key's next endpoint. */
  hurry(fence: Fence): void {
    const behind = [...(this.#activations.get(fence) ?? [])].filter(
      ({ inbox }) => inbox.backlog.messages > 0,
    );
    for (const activation of behind) if (!activation.hasEnded) activation.life.discard();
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
    const activation = this.#keys.get(name)?.activation;
    activation?.life.stop();
    await activation?.whenEnded();
  }

  drain(): Promise<void> {
    this.close();
    this.#drained ??= this.#stopAll(this.#allActivations);
    return this.#drained;
  }

  abandon(reason: RpcError, left: Left): void {
    this.close();
    const refusal = withDelivery(reason, "not-handled");
    for (const key of [...this.#keys.values()]) {
      key.clearDeadline();
      const { activation } = key;
      const { queued = 0, running = 0 } =
        activation && !activation.hasEnded ? activation.abandon(reason) : {};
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
      const activation = isIdle ? this.#idle.shift() : this.#toStop.shift();
      if (!activation) return;
      activation.checkFence();
      if (!activation.hasEnded && (!isIdle || this.#isIdle(activation, now))) activation.life.stop();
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

  added(activation: Activation): void {
    this.size++;
    const activations = this.#activations.get(activation.fence) ?? new Set();
    this.#activations.set(activation.fence, activations.add(activation));
  }

  started(activation: Activation): void {
    if (activation.life.accepts) this.#dispatcher.listen(activation.inbox);
  }

  stopping(activation: Activation): void {
    this.size--;
    this.#dispatcher.nameFreed(activation.name);
  }

  ended(activation: Activation): void {
    const activations = this.#activations.get(activation.fence);
    if (activations?.delete(activation) && activations.size === 0) this.#activations.delete(activation.fence);
    if (!activation.hasEndedCleanly) this.#dispatcher.abandonedKeys++;
    for (const total of ["handled", "failed", "waitMs", "runMs"] as const)
      this.past[total] += activation.inbox[total];
  }

  /** Logs a hook that ran out of time. Node prints only the first, since one dead database can hang every key. */
  reportOverrun(text: string): void {
    this.events.error(text, this.#hasOverrun);
    this.#hasOverrun = true;
  }

  forget(key: Key): void {
    if (this.#keys.get(key.name) === key) this.#keys.delete(key.name);
    this.#removeIfUnused();
  }

  stopRequested(inbox: Inbox): void {
    const activation = inbox.endpoint as Activation;
    if (!activation.hasEnded) activation.life.stop();
  }

  retired(inbox: Inbox): void {
    (inbox.endpoint as Activation).endIfDone();
  }

  #newKey(name: string): Key {
    const key = new Key(this, name);
    this.#keys.set(name, key);
    return key;
  }

  #removeIfUnused(): void {
    if (this.isClosed && this.#keys.size === 0) this.#dispatcher.removeFamily(this);
  }

  async #stopAll(activations: Activation[]): Promise<void> {
    for (const activation of activations) this.#toStop.push(activation);
    this.loop.schedule(this);
    // Wait for the last endpoint first. The others have then mostly ended, and need no promise.
    for (let activation = activations.pop(); activation; activation = activations.pop()) {
      if (!activation.hasEnded) await activation.whenEnded();
    }
  }

  #failIfImpatient(message: InboxMessage): void {
    if (message.wantsReply && message.source.peer === this.#impatient?.peer)
      message.refuse(this.#impatient.error);
  }

  #isIdle(activation: Activation, now: number): boolean {
    return activation.usedAt <= now - this.setup.idleMs && activation.isUnused;
  }

  #sweep(): void {
    if (this.#idle.length > 0) return;
    const now = clockMs();
    for (const activations of this.#activations.values()) {
      for (const activation of activations) if (this.#isIdle(activation, now)) this.#idle.push(activation);
    }
    if (this.#idle.length > 0) this.loop.schedule(this);
  }

  /** The longest idle endpoint in a sample. The search goes beyond the sample only if that has no idle endpoint. */
  #longestIdle(): Activation | undefined {
    let found: Activation | undefined;
    const most = Math.min(this.#keys.size, LONGEST_SEARCH);
    for (let seen = 0; seen < most && !(found && seen >= EVICTION_SAMPLE); seen++) {
      const { activation } = this.#nextInTurn();
      if (activation?.isUnused && activation.usedAt < (found?.usedAt ?? Infinity)) found = activation;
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
