import type { EndpointAddress } from "../common/address.js";
import { Bag } from "../common/bag.js";
import { RpcError } from "../common/errors.js";
import type { Metadata, Peer } from "../common/ref.js";
import { quote } from "../common/text.js";
import { backoffMs } from "../common/waiting.js";
import { reaches } from "../flow/load.js";
import type { Attempt } from "./ask.js";
import { mayGoAgain } from "./retry-rule.js";
import type { Route } from "./route.js";
import { type Chooser, type RoutedAttempt, RoutedCall } from "./routed-call.js";
import type { Destination, Routing } from "./routing.js";
import { WaitingList, type WaitingTotal } from "./waiting-list.js";

// The base of a group's or a key's route. A subclass picks each call's destination, and this class queues, retries and
// keeps order. A "sequence" is the calls that went to one destination in a row.
//
// Order holds because of two rules. A peer that refuses one call of a sequence, as it lacks the endpoint, refuses the
// rest of it. And no call of the next sequence goes until every call of the last has been answered.

/** The calls that went to one destination in a row, with the attempts that it has yet to answer. */
export interface Sequence<D extends Destination> {
  readonly id: number;
  readonly destination: D;
  readonly attempts: Bag<RoutedAttempt<D>>;
  /** Whether these calls are closed off, so that the next call starts a new sequence. */
  hasEnded: boolean;
}

const NO_PEER: Peer = Object.freeze({ id: "not chosen", address: undefined });
const LONGEST_PAUSE_MS = 1000;
const HIGHEST_SEQUENCE = 2 ** 31 - 1;

let lastSequence = 0;

export abstract class ChoosingRoute<D extends Destination> implements Route, Chooser<D> {
  readonly routing: Routing;
  protected sequence: Sequence<D> | undefined;
  /** The count and size of the calls that wait in all the routes of one group or keyed endpoint. */
  readonly #total: WaitingTotal;
  readonly #keepsOrder: boolean;
  /** The calls that cannot go yet. The list is made on first use, since most calls never wait. */
  #waiting: WaitingList<RoutedCall<D>> | undefined;
  #isSorted = true;
  #reviewsDue = 0;
  /** The callbacks of the senders that wait in `drained()`. */
  #awaitingRoom: Set<() => void> | undefined;

  constructor(routing: Routing, total: WaitingTotal, keepsOrder: boolean) {
    this.routing = routing;
    this.#total = total;
    this.#keepsOrder = keepsOrder;
  }

  abstract readonly obstacle: RpcError;
  abstract readonly refusal: RpcError | undefined;
  /** Returns where a call would go now, or undefined if it has to wait. */
  protected abstract choose(avoided?: ReadonlySet<D>): D | undefined;
  /** Says when to retry a failed call that is safe to repeat. Undefined fails the call. */
  protected abstract retry(attempt: RoutedAttempt<D>, error: RpcError): "now" | "after a pause" | undefined;

  get peer(): Peer {
    return (this.#keepsOrder && this.choose()?.route.peer) || NO_PEER;
  }

  get isIdle(): boolean {
    return !this.#waiting?.messages && !this.sequence?.attempts.size;
  }

  ask(ask: Attempt, message: unknown): void {
    this.#begin(ask.target.name, ask, message, ask.metadata);
  }

  send({ name }: EndpointAddress, message: unknown, metadata?: Metadata, chosen?: { peer: Peer }): boolean {
    return this.#begin(name, undefined, message, metadata, chosen);
  }

  whenRoom({ name }: EndpointAddress, resume: () => void): (() => void) | undefined {
    let stop: (() => void) | undefined;
    const look = (): void => {
      stop?.();
      stop = this.#waitForRoom(name, look);
      if (!stop) resume();
    };
    stop = this.#waitForRoom(name, look);
    return stop && (() => stop?.());
  }

  /** Sends each waiting call that now has a destination. Call this when `choose` may give a new answer. */
  review(): void {
    // Sending a call can re-enter this method. That call is only counted here, and the loop below does its work.
    if (++this.#reviewsDue > 1) return;
    for (; this.#reviewsDue > 0; this.#reviewsDue--) if (this.#waiting) this.#sendOn(this.#waiting);
    const first = this.#waiting?.peek();
    this.reviewed(first);
    if (!first && this.#awaitingRoom) for (const look of [...this.#awaitingRoom]) look();
  }

  /** Fails the waiting calls that `doomed` picks. */
  failWaiting(error: RpcError, doomed: (call: RoutedCall<D>) => boolean = () => true): void {
    for (const call of this.waitingCalls().filter(doomed)) call.fail(error);
  }

  attemptEnded(attempt: RoutedAttempt<D>, failure: unknown): void {
    const { call, destination } = attempt;
    const sequence = attempt.sequence === this.sequence?.id ? this.sequence : undefined;
    if (sequence && attempt.goneBecause) this.endSequence();
    destination.ended(attempt, failure);
    if (!call.isOver && !call.current) this.#retryOrFail(attempt, failure);
    // Stop counting the attempt as unanswered only now that its retry is queued, so later calls cannot overtake it.
    sequence?.attempts.delete(attempt);
    if (sequence?.attempts.size === 0 && sequence.hasEnded) this.review();
  }

  callEnded(call: RoutedCall<D>): void {
    this.routing.parts.clock.deadlines.remove(call);
    if (!call.list) return;
    this.#take(call);
    if (!this.#waiting?.messages) this.review();
  }

  /** Called when a call has begun. `hasRoom` is false if its sender should slow down. */
  protected began(_call: RoutedCall<D>, _hasRoom: boolean): void {}

  /** Called when a call has to wait. */
  protected waits(): void {}

  /** Called after each `review`, with the first call that still waits. */
  protected reviewed(_first: RoutedCall<D> | undefined): void {}

  /** The destinations that must have room before `drained()` resolves. */
  protected crowded(): Iterable<D> {
    const destination = this.choose();
    return destination ? [destination] : [];
  }

  protected attempt(call: RoutedCall<D>, destination: D, isPrompt = false): boolean {
    if (this.#keepsOrder && (this.sequence?.destination !== destination || this.sequence.hasEnded)) {
      lastSequence = (lastSequence % HIGHEST_SEQUENCE) + 1;
      this.sequence = { id: lastSequence, destination, attempts: new Bag(), hasEnded: false };
    }
    const attempt = call.attemptAt(destination, this.sequence?.id ?? 0, isPrompt);
    this.sequence?.attempts.add(attempt);
    return attempt.post();
  }

  /** Sorts the waiting calls into the order that they were made in, and returns them. */
  protected waitingCalls(): RoutedCall<D>[] {
    const calls = this.#waiting?.takeAll().sort((a, b) => a.order - b.order) ?? [];
    for (const call of calls) this.#waiting?.push(call);
    this.#isSorted = true;
    return calls;
  }

  /** Ends the current run of ordered calls to one destination, and takes back those that are not yet written. */
  protected endSequence(): void {
    const { sequence } = this;
    if (!sequence || sequence.hasEnded) return;
    sequence.hasEnded = true;
    const unwritten = sequence.attempts
      .toArray()
      .filter((each) => !each.settled && each.carrier?.withdraw() === "not-handled");
    const moved = unwritten.length > 0 && new RpcError("ABORTED", "The key has moved");
    if (moved) for (const attempt of unwritten) attempt.recall(moved);
  }

  #begin(
    name: string,
    ask: Attempt | undefined,
    message: unknown,
    metadata?: Metadata,
    chosen?: { peer: Peer },
  ): boolean {
    const { keep, limits } = this.routing.parts;
    const refusal = this.routing.stopReason ?? this.refusal;
    const destination = refusal || this.#waiting?.messages ? undefined : this.#clearWayFor(undefined);
    const call = new RoutedCall(this, name, ask, keep(message, destination?.route), metadata);
    let hasRoom = false;
    if (refusal) call.fail(refusal);
    else if (destination) hasRoom = this.attempt(call, destination, true);
    else if (reaches(this.#total, { messages: limits.maxOutboxMessages, bytes: limits.maxOutboxBytes })) {
      const text = `Too many calls wait for ${quote(name)} (maxOutboxMessages, maxOutboxBytes)`;
      call.fail(new RpcError("OVERLOADED", `${text}. ${this.obstacle.message}`));
    } else this.#hold(call);
    if (chosen && call.peer) chosen.peer = call.peer;
    this.began(call, hasRoom);
    return hasRoom;
  }

  #sendOn(waiting: WaitingList<RoutedCall<D>>): void {
    for (let call = waiting.peek(); call; call = waiting.peek()) {
      const destination = this.#clearWayFor(call.avoided);
      if (!destination) return;
      if (this.#isSorted) this.attempt(this.#take(call), destination);
      else this.waitingCalls();
    }
  }

  /** The destination for the next call, unless calls that went elsewhere must be answered first. */
  #clearWayFor(avoided: ReadonlySet<D> | undefined): D | undefined {
    const destination = this.choose(avoided);
    const { sequence } = this;
    if (!destination || !sequence || sequence.attempts.size === 0) return destination;
    if (sequence.destination === destination && !sequence.hasEnded) return destination;
    this.endSequence();
    return undefined;
  }

  #retryOrFail(attempt: RoutedAttempt<D>, failure: unknown): void {
    const { call } = attempt;
    const isOpen = !(this.routing.stopReason ?? this.refusal) && !call.isLate && !call.message.isSpent;
    const isSafe = isOpen && mayGoAgain(failure, call.ask?.options);
    const when = isSafe && (attempt.wasRecalled ? "now" : this.retry(attempt, failure));
    if (!when) {
      call.fail(failure);
      return;
    }
    call.lastFailure = failure;
    if (when === "now") this.#hold(call);
    else {
      // This timer holds the process open, since a shutdown fails the call only when the pause ends.
      const timer = setTimeout(() => this.#hold(call), backoffMs(call.attempts - 1, LONGEST_PAUSE_MS));
      call.cancelTimer = () => clearTimeout(timer);
    }
  }

  /** Puts a call in the waiting list. Retries skip the list's limit, since flow control has bounded them already. */
  #hold(call: RoutedCall<D>): void {
    const refusal = this.routing.stopReason ?? (call.attempts > 0 ? this.refusal : undefined);
    if (refusal) {
      call.fail(refusal);
      return;
    }
    const { clock } = this.routing.parts;
    if (!call.ask && !call.bucket) clock.deadlines.add(call, clock.defaultTimeoutMs);
    this.#waiting ??= new WaitingList(this.#total);
    this.#waiting.push(call);
    this.#isSorted &&= !this.#keepsOrder || call.attempts === 0;
    this.routing.waiting.add(this);
    this.review();
    if (call.list) this.waits();
  }

  #take(call: RoutedCall<D>): RoutedCall<D> {
    this.#waiting?.remove(call);
    if (!this.#waiting?.messages) this.routing.waiting.delete(this);
    return call;
  }

  /** Calls `look` when there may be room to send. Returns how to cancel, or undefined if there is room now. */
  #waitForRoom(name: string, look: () => void): (() => void) | undefined {
    let stop: (() => void) | undefined;
    if (!this.#waiting?.messages) {
      for (const each of this.crowded()) stop ??= each.route.whenRoom(each.endpointFor(name), look);
      if (!stop) return undefined;
    }
    this.#awaitingRoom ??= new Set();
    this.#awaitingRoom.add(look);
    return () => {
      stop?.();
      this.#awaitingRoom?.delete(look);
    };
  }
}
