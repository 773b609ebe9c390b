import { Queue } from "../../common/queue.js";
import { BodyStore } from "./body-store.js";
import { type Load, reaches } from "./capacity.js";
import { InboxMessage, type MessageSource } from "./inbox-message.js";

/** A hook's turn in an inbox. */
export type HookCall = () => unknown;

/** What waits in one inbox, in order, and how much that is. */
export class Backlog implements Load {
  messages = 0;
  bytes = 0;
  readonly #queue = new Queue<InboxMessage | HookCall>();
  readonly #bodies = new BodyStore();
  readonly #crowded: Load;
  readonly #resumed: () => void;
  /** Messages from peers that are not reading their replies. Running them would only pile up more. */
  #setAside: Map<MessageSource, InboxMessage[]> | undefined;
  #awaitingRoom: (() => void)[] | undefined;

  constructor(crowded: Load, resumed: () => void) {
    this.#crowded = crowded;
    this.#resumed = resumed;
  }

  get isEmpty(): boolean {
    return this.messages === 0 && this.#queue.length === 0;
  }

  get hasNext(): boolean {
    return this.#queue.length > 0;
  }

  get isCrowded(): boolean {
    return reaches(this, this.#crowded);
  }

  whenRoom(resume: () => void): void {
    this.#awaitingRoom ??= [];
    this.#awaitingRoom.push(resume);
  }

  push(message: InboxMessage): void {
    this.#bodies.keep(message);
    this.messages++;
    this.bytes += message.size;
    this.#queue.push(message);
  }

  pushHook(call: HookCall): void {
    this.#queue.push(call);
  }

  unshiftHook(call: HookCall): void {
    this.#queue.unshift(call);
  }

  /** Nothing if the next message had to be set aside. */
  shift(): InboxMessage | HookCall | undefined {
    const next = this.#queue.shift();
    if (!(next instanceof InboxMessage)) return next;
    if (this.#putAside(next)) return undefined;
    this.messages--;
    this.bytes -= next.size;
    return next;
  }

  /** Call after the message from `shift` has been read or dropped. */
  settle(): void {
    if (this.messages === 0) this.#bodies.recycle();
    if (this.#awaitingRoom && !this.isCrowded) {
      const waiting = this.#awaitingRoom;
      this.#awaitingRoom = undefined;
      for (const resume of waiting) resume();
    }
  }

  /** Empties the backlog, and passes each message in it to `drop`. */
  clear(drop: (message: InboxMessage) => void): void {
    const all = [...(this.#setAside?.values() ?? []), this.#queue.takeAll()].flat();
    this.#setAside = undefined;
    for (const item of all) if (item instanceof InboxMessage) drop(item);
    this.messages = 0;
    this.bytes = 0;
    this.settle();
  }

  #putAside(message: InboxMessage): boolean {
    const { source } = message;
    const earlier = this.#setAside?.get(source);
    if (earlier) {
      earlier.push(message);
      return true;
    }
    if (!message.wantsReply || !source.isCongested) return false;
    this.#setAside ??= new Map();
    this.#setAside.set(source, [message]);
    source.whenClear(() => this.#putBack(source));
    return true;
  }

  #putBack(source: MessageSource): void {
    for (const message of this.#setAside?.get(source)?.reverse() ?? []) this.#queue.unshift(message);
    this.#setAside?.delete(source);
    this.#resumed();
  }
}
