import { Queue } from "../common/queue.js";
import { Wakeups } from "../common/wakeups.js";
import { type Load, loadOf, reaches } from "../flow/load.js";
import { BodyStore } from "./body-store.js";
import { InboxMessage, type MessageSource } from "./inbox-message.js";

/** A call of a hook, waiting in an inbox for its turn. */
export type HookCall = () => unknown;

/** Messages from a peer that is not reading its replies. Running them would only pile up more. */
interface SetAside {
  readonly queue: InboxMessage[];
  bytes: number;
}

/** What waits in all the backlogs of one family. */
export interface SharedLoad {
  messages: number;
  bytes: number;
  /** The size of the sends whose handlers are running. Every key can have one, so they count as waiting bytes. */
  runningBytes: number;
  /** With this much waiting in the family, every backlog that holds a message slows its senders. */
  readonly crowded: Load;
}

/** With this many messages waiting in a family, a key's first message is copied alone, not into a mostly empty page. */
const MANY_WAITING = 64;

/** What waits in one inbox, in order, and how much that is. */
export class Backlog implements Load {
  messages = 0;
  bytes = 0;
  /** The inbox that reads this backlog. It is told when a peer's postponed messages may run again. */
  reader: { advance(): void } | undefined = undefined;
  /** How many hooks wait. They are counted so that an idle backlog need not touch its queue to know it is empty. */
  #hooks = 0;
  #runningSends = 0;
  readonly #queue = new Queue<InboxMessage | HookCall>();
  readonly #bodies = new BodyStore();
  readonly #crowded: Load;
  readonly #family: SharedLoad | undefined;
  readonly #setAsideLoad = { messages: 0, bytes: 0 };
  #setAside: Map<MessageSource, SetAside> | undefined;
  /** Each sender's newest message that arrived while the backlog was long. The sender waits until that one has run. */
  #newest: Map<MessageSource, InboxMessage> | undefined;
  readonly #awaitingRoom = new Wakeups<MessageSource>();

  constructor(crowded: Load, family?: SharedLoad) {
    this.#crowded = crowded;
    this.#family = family;
  }

  get isEmpty(): boolean {
    return this.messages === 0 && this.#hooks === 0;
  }

  get isCrowded(): boolean {
    const family = this.#family;
    if (family && this.messages + this.#runningSends > 0) {
      const { messages, bytes } = family.crowded;
      if (family.messages >= messages || family.bytes + family.runningBytes >= bytes) return true;
    }
    return reaches(this, this.#crowded);
  }

  get hasNext(): boolean {
    return !this.isEmpty && this.#queue.length > 0;
  }

  /** The message at `index` from the front. Undefined if a hook is there, or if the order may yet change. */
  at(index: number): InboxMessage | undefined {
    const item = this.#queue.at(index);
    if (typeof item !== "object" || this.#setAside?.size) return undefined;
    return item.isCongested ? undefined : item;
  }

  /** Whether the sender should wait. Only its own queued messages count, so others' floods cannot shut it out. */
  holdsBack(source: MessageSource): boolean {
    return this.isCrowded && this.#newest?.has(source) === true;
  }

  /** Calls `resume` when the sender may go on. Call this only while `holdsBack` is true. */
  whenRoom(source: MessageSource, resume: () => void): () => void {
    return this.#awaitingRoom.add(source, resume);
  }

  /** Whether the sender must be refused. A slow reader's postponed messages count against others only past `limit`. */
  isFullFor(source: MessageSource, limit: Load): boolean {
    const isAtLimit = reaches(this, limit) || (this.#family !== undefined && reaches(this.#family, limit));
    return isAtLimit && this.#refusesAtLimit(source, limit);
  }

  #refusesAtLimit(source: MessageSource, limit: Load): boolean {
    if (this.#family && reaches(this.#family, limit)) {
      // A key with nothing waiting has a reserve, so that a flood over other keys cannot shut it out.
      const reserve = loadOf((unit) => 2 * limit[unit]);
      return this.messages > 0 || reaches(this.#family, reserve);
    }
    if (this.#setAside?.has(source)) return true;
    const counted = (unit: keyof Load): number =>
      this[unit] - Math.min(this.#setAsideLoad[unit], limit[unit]);
    return reaches({ messages: counted("messages"), bytes: counted("bytes") }, limit);
  }

  /** Whether a new sender must be refused. Senders are limited, since each keeps even a closed connection in memory. */
  hasTooManySenders(source: MessageSource, limit: number): boolean {
    return this.#newest !== undefined && this.#newest.size >= limit && !this.#newest.has(source);
  }

  push(message: InboxMessage): void {
    this.#bodies.keep(message, this.messages === 0 && (this.#family?.messages ?? 0) >= MANY_WAITING);
    this.#count(1, message.size);
    this.#queue.push(message);
    this.#noteIfCrowded(message);
  }

  /**
   * Keeps a send in its family's budget, and its sender held back, until `handlerEnded`. An ask is left out: its
   * caller waits anyway, and its handler may need the same credit to ask another key.
   */
  handlerRuns(message: InboxMessage): void {
    if (!this.#family || message.wantsReply || message.size === 0) return;
    message.countedIn = this;
    this.#runningSends++;
    this.#family.runningBytes += message.size;
    if (!this.#newest?.has(message.source)) this.#noteIfCrowded(message);
  }

  handlerEnded(message: InboxMessage): void {
    message.countedIn = undefined;
    this.#runningSends--;
    (this.#family as SharedLoad).runningBytes -= message.size;
    this.settle(message);
  }

  pushHook(call: HookCall): void {
    this.#hooks++;
    this.#queue.push(call);
  }

  unshiftHook(call: HookCall): void {
    this.#hooks++;
    this.#queue.unshift(call);
  }

  /** Takes the next message or hook. Returns undefined if it was postponed, as its sender is not reading replies. */
  shift(): InboxMessage | HookCall | undefined {
    const next = this.#queue.shift();
    if (typeof next === "function") this.#hooks--;
    if (!(next instanceof InboxMessage)) return next;
    if (this.#putAside(next)) return undefined;
    this.#count(-1, -next.size);
    return next;
  }

  /** Tells the backlog that an item from `shift` has been read or dropped, so that it can free memory. */
  settle(last?: InboxMessage | HookCall): void {
    if (this.messages === 0) this.#bodies.recycle();
    if (typeof last === "object" && this.#newest?.get(last.source) === last && !last.countedIn) {
      this.#newest.delete(last.source);
      this.#awaitingRoom.wake(last.source);
    }
    if (!this.#newest || this.isCrowded) return;
    this.#newest = undefined;
    for (const source of [...this.#awaitingRoom.keys()]) this.#awaitingRoom.wake(source);
  }

  /** Empties the backlog, and passes each message in it to `drop`. */
  clear(drop: (message: InboxMessage) => void): void {
    const setAside = [...(this.#setAside?.values() ?? [])].flatMap(({ queue }) => queue);
    const all = [...setAside, ...this.#queue.takeAll()];
    this.#setAside = undefined;
    this.#hooks = 0;
    for (const item of all) if (item instanceof InboxMessage) drop(item);
    this.#count(-this.messages, -this.bytes);
    this.#setAsideLoad.messages = this.#setAsideLoad.bytes = 0;
    this.settle();
  }

  /** Visits the messages, except those postponed because their sender is not reading its replies. */
  forEach(visit: (message: InboxMessage) => void): void {
    for (let index = 0; index < this.#queue.length; index++) {
      const item = this.#queue.at(index);
      if (item instanceof InboxMessage) visit(item);
    }
  }

  /** Moves the inbox that reads this backlog, and the waiting hooks, to `next`. The messages stay here. */
  handOver(next: Backlog): void {
    next.reader = this.reader;
    this.reader = undefined;
    if (this.#hooks === 0) return;
    this.#hooks = 0;
    for (const item of this.#queue.takeAll()) {
      if (item instanceof InboxMessage) this.#queue.push(item);
      else next.pushHook(item);
    }
  }

  #noteIfCrowded(message: InboxMessage): void {
    if (!this.isCrowded) return;
    this.#newest ??= new Map();
    this.#newest.set(message.source, message);
  }

  #count(messages: number, bytes: number): void {
    this.messages += messages;
    this.bytes += bytes;
    if (!this.#family) return;
    this.#family.messages += messages;
    this.#family.bytes += bytes;
  }

  #putAside(message: InboxMessage): boolean {
    const { source } = message;
    let setAside = this.#setAside?.get(source);
    if (!setAside) {
      if (!message.wantsReply || !message.isCongested) return false;
      setAside = { queue: [], bytes: 0 };
      this.#setAside ??= new Map();
      this.#setAside.set(source, setAside);
      source.whenClear?.(message.endpoint, () => this.#putBack(source));
    }
    setAside.queue.push(message);
    setAside.bytes += message.size;
    this.#setAsideLoad.messages++;
    this.#setAsideLoad.bytes += message.size;
    return true;
  }

  #putBack(source: MessageSource): void {
    const setAside = this.#setAside?.get(source);
    if (!setAside) return;
    this.#setAside?.delete(source);
    this.#setAsideLoad.messages -= setAside.queue.length;
    this.#setAsideLoad.bytes -= setAside.bytes;
    for (const message of setAside.queue.reverse()) this.#queue.unshift(message);
    this.reader?.advance();
  }
}
