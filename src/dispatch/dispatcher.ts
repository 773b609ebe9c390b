import type { EndpointRef } from "../calls/endpoint-ref.js";
import { RpcError } from "../common/errors.js";
import { familyPrefixOf } from "../common/family-name.js";
import type { Limits } from "../common/limits.js";
import { quote } from "../common/text.js";
import { finishesWithin } from "../common/waiting.js";
import { type Capacity, inboxCapacity } from "../flow/capacity.js";
import { type Load, loadOf } from "../flow/load.js";
import type { Backlog } from "./backlog.js";
import type { Endpoint } from "./endpoint.js";
import type { Family } from "./family.js";
import { Inbox } from "./inbox.js";
import type { InboxDelegate, InboxEvents } from "./inbox-delegate.js";
import type { InboxMessage } from "./inbox-message.js";
import type { Lifecycle } from "./lifecycle.js";
import { MessageLoop } from "./message-loop.js";
import { NetworkEvents } from "./network-events.js";
import { SlowHandlers } from "./slow-handlers.js";

// The receiver's side of a call. Each endpoint has an inbox, which runs its handlers in order and
// finishes every message exactly once. A MessageSource reads and answers, so no network is known here.

type DispatcherLimits = Pick<
  Limits,
  | "maxMessageBytes"
  | "maxInboxMessages"
  | "maxInboxBytes"
  | "maxInboxSenders"
  | "maxRunningHandlers"
  | "slowHandlerMs"
>;

interface DispatcherEvents extends InboxEvents {
  error(text: string, isRepeat: boolean): void;
}

export interface EndpointData {
  readonly name: string;
  readonly ref: EndpointRef;
  readonly inbox: Inbox;
}

/** The messages that an env was still holding when it closed. */
export interface Left {
  queued: number;
  running: number;
}

/** Maps each endpoint's name to its inbox, and queues messages and network events there. */
export class Dispatcher implements InboxDelegate {
  readonly capacity: Capacity;
  readonly env: object;
  readonly limits: DispatcherLimits;
  readonly crowded: Load;
  readonly events: DispatcherEvents;
  readonly loop = new MessageLoop();
  readonly slowHandlers: SlowHandlers;
  /** The env's families. A closed family stays until its last endpoint has ended. */
  readonly families = new Set<Family>();
  /** Counts the keyed endpoints that were abandoned, or whose key this process lost before they had stopped. */
  abandonedKeys = 0;
  readonly #byPrefix = new Map<string, Family>();
  /** The family of the last message to a key. Comparing its prefix is cheaper than cutting one out and hashing it. */
  #latestFamily: Family | undefined;
  readonly #endpoints = new Map<string, EndpointData>();
  /** Every inbox that has not ended. An inbox stays here after losing its name, until it stops and owes no reply. */
  readonly #inboxes = new Set<Inbox>();
  readonly #listeners = new Map<string, NetworkEvents>();
  /** The endpoints whose refs have been sent to a peer. */
  readonly #exported = new Set<string>();
  readonly #sendLimit: Load;
  readonly #exportsChanged: () => void;
  /** While draining, endpoints can still call each other, but peers are turned away. */
  #state: "open" | "draining" | "closed" = "open";

  constructor(env: object, limits: DispatcherLimits, events: DispatcherEvents, exportsChanged: () => void) {
    this.env = env;
    this.limits = limits;
    this.events = events;
    this.capacity = inboxCapacity(limits);
    this.crowded = this.capacity.crowded;
    this.#sendLimit = loadOf((unit) => 2 * this.capacity.limit[unit]);
    this.#exportsChanged = exportsChanged;
    this.slowHandlers = new SlowHandlers(limits.slowHandlerMs, ({ endpoint, content }, ms) =>
      events.slowHandler(endpoint, ms, content, true),
    );
  }

  get stopReason(): RpcError | undefined {
    return this.#state === "open" ? undefined : envStopped();
  }

  /** The inboxes of all the endpoints that have not ended, keys included. */
  get inboxes(): Inbox[] {
    return [...this.#inboxes, ...[...this.families].flatMap((family) => family.inboxes)];
  }

  get hasExports(): boolean {
    return this.#exported.size > 0;
  }

  register(ref: EndpointRef, endpoint: Endpoint): Inbox {
    const { name } = ref;
    if (this.#state !== "open") throw envStopped();
    if (this.#endpoints.has(name)) {
      throw new RpcError("ENDPOINT_EXISTS", `There is already an endpoint named ${quote(name)}`);
    }
    const inbox = new Inbox(this, ref, endpoint);
    this.#endpoints.set(name, { name, ref, inbox });
    this.#inboxes.add(inbox);
    this.listen(inbox);
    return inbox;
  }

  /** Queues network events for the endpoint from now on, if it has hooks for them. */
  listen(inbox: Inbox): void {
    const listener = NetworkEvents.for(inbox, inbox.endpoint);
    if (listener) this.#listeners.set(inbox.ref.name, listener);
  }

  addFamily(family: Family): void {
    const { prefix } = family;
    if (this.#state !== "open") throw envStopped();
    if (this.#byPrefix.get(prefix)?.isClosed === false) {
      throw new RpcError("ENDPOINT_EXISTS", `There are already endpoints named ${quote(`${prefix}*`)}`);
    }
    this.families.add(family);
    this.#byPrefix.set(prefix, family);
  }

  removeFamily(family: Family): void {
    this.families.delete(family);
    if (this.#byPrefix.get(family.prefix) === family) this.#byPrefix.delete(family.prefix);
  }

  find(name: string): EndpointData | undefined {
    const inbox = this.#familyOf(name)?.find(name);
    return this.#endpoints.get(name) ?? (inbox && { name, ref: inbox.ref, inbox });
  }

  readonly lifecycleOf = (name: string): Lifecycle | undefined => this.find(name)?.inbox.lifecycle;

  /** The endpoints that have a name now, without those of families. */
  all(): EndpointData[] {
    return [...this.#endpoints.values()];
  }

  markExported(name: string): void {
    if (this.#exported.has(name) || !this.find(name)) return;
    this.#exported.add(name);
    this.#exportsChanged();
  }

  /**
   * Queues the message in its inbox, or refuses it. Returns the backlog of the inbox that took it. `limit` replaces the
   * inbox's usual limit, for a sender that credit already slows.
   */
  post(message: InboxMessage, limit?: Load): Backlog | undefined {
    const room = limit ?? this.#limitFor(message);
    const inbox = this.#endpoints.get(message.endpoint)?.inbox;
    const family = inbox ? undefined : this.#familyOf(message.endpoint);
    if (family) return family.post(message, room);
    const refusal = inbox && this.refusalOf(message, inbox.backlog, room);
    if (!inbox || refusal) {
      message.refuse(refusal ?? this.stopReason ?? endpointNotFound(message.endpoint));
      return undefined;
    }
    inbox.post(message);
    return inbox.backlog;
  }

  /** Why the message may not join `backlog`, if it may not. */
  refusalOf(message: InboxMessage, backlog: Backlog, limit: Load): RpcError | undefined {
    const { maxMessageBytes, maxInboxSenders } = this.limits;
    const { source, endpoint } = message;
    if (this.#state !== "open" && message.body) return envStopped();
    if (message.size > maxMessageBytes) return tooLarge(message.size, maxMessageBytes);
    if (backlog.isFullFor(source, limit)) return inboxFull(endpoint, "maxInboxMessages, maxInboxBytes");
    if (backlog.hasTooManySenders(source, maxInboxSenders)) return inboxFull(endpoint, "maxInboxSenders");
    return undefined;
  }

  /** Called when the endpoint of this name has begun to stop. */
  nameFreed(name: string): void {
    this.#listeners.delete(name);
    if (this.#exported.delete(name)) this.#exportsChanged();
  }

  /** Queues a network event for every endpoint that listens, unless the env is shutting down. */
  postToAll(post: (listener: NetworkEvents) => void): void {
    if (this.#state === "open") for (const listener of this.#listeners.values()) post(listener);
  }

  /** Stops the endpoint of this name, and waits for any that had the name and is still stopping. */
  async stop(name: string): Promise<void> {
    const current = this.#endpoints.get(name)?.inbox;
    const inboxes = current ? [current] : [...this.#inboxes].filter(({ ref }) => ref.name === name);
    const stops = inboxes.map((inbox) => this.#stop(inbox));
    await Promise.all([...stops, this.#familyOf(name)?.stopNamed(name)]);
  }

  stopRequested(inbox: Inbox): void {
    void this.#stop(inbox);
  }

  retired(inbox: Inbox): void {
    this.#inboxes.delete(inbox);
  }

  /** Lets the endpoints finish their work together for up to `graceMs`, and then each stops when it can. */
  async drain(graceMs: number): Promise<void> {
    this.#state = "draining";
    const inboxes = [...this.#inboxes];
    for (const inbox of inboxes) inbox.announceStop();
    await finishesWithin(graceMs, this.#finishWork(inboxes));
    await Promise.all([this.#drainFamilies(), this.#retire(inboxes)]);
  }

  /** Gives up on whatever draining left, and counts it. */
  close(reason: RpcError): Left {
    this.#state = "closed";
    this.slowHandlers.close();
    const total = { queued: 0, running: 0 };
    for (const inbox of this.#inboxes) {
      const left = inbox.abandon(reason);
      void this.#stop(inbox);
      total.queued += left.queued;
      total.running += left.running;
    }
    for (const family of [...this.families]) family.abandon(reason, total);
    return total;
  }

  #familyOf(name: string): Family | undefined {
    const latest = this.#latestFamily;
    if (latest && !latest.isClosed && name.startsWith(latest.prefix)) return latest;
    this.#latestFamily = this.#byPrefix.get(familyPrefixOf(name));
    return this.#latestFamily;
  }

  /** The inbox limit for a sender without credit. A send gets twice an ask's, because nobody can retry it. */
  #limitFor({ wantsReply }: InboxMessage): Load {
    return wantsReply ? this.capacity.limit : this.#sendLimit;
  }

  /** Frees the inbox's name at once, and resolves after its onStop. */
  #stop(inbox: Inbox): Promise<void> {
    const { name } = inbox.ref;
    if (this.#endpoints.get(name)?.inbox === inbox) {
      this.#endpoints.delete(name);
      this.nameFreed(name);
    }
    return inbox.stop();
  }

  async #finishWork(inboxes: readonly Inbox[]): Promise<void> {
    while (!inboxes.every((inbox) => inbox.isIdle)) {
      for (const inbox of inboxes) await inbox.until(() => inbox.isIdle);
    }
    // Stop the endpoints with unfinished background work now, ahead of the rest, since their onStop may end that work.
    await Promise.all([this.#drainFamilies(), this.#retire(inboxes.filter((inbox) => inbox.unfinished > 0))]);
  }

  async #drainFamilies(): Promise<void> {
    await Promise.all([...this.families].map((family) => family.drain()));
  }

  async #retire(inboxes: readonly Inbox[]): Promise<void> {
    await Promise.all(inboxes.map((inbox) => this.#stop(inbox)));
    for (const inbox of inboxes) await inbox.until(() => inbox.unfinished === 0);
  }
}

/** The error for a message over maxMessageBytes. It can get past the transport, whose frame limit is a bit higher. */
function tooLarge(bytes: number, limit: number): RpcError {
  return new RpcError(
    "LIMIT_EXCEEDED",
    `A message of ${bytes} bytes is larger than maxMessageBytes (${limit})`,
  );
}

function inboxFull(name: string, limits: string): RpcError {
  const text = `The inbox of ${quote(name)} is full (${limits})`;
  return new RpcError("OVERLOADED", `${text}. The message was not handled, and is safe to retry`);
}

export function envStopped(): RpcError {
  return new RpcError("ENV_STOPPED", "The RpcEnv has been shut down");
}

export function endpointNotFound(name: string): RpcError {
  return new RpcError("ENDPOINT_NOT_FOUND", `There is no endpoint named ${quote(name)}`);
}
