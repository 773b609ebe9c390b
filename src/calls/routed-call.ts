import type { EndpointAddress } from "../common/address.js";
import type { Slotted } from "../common/bag.js";
import { clockMs } from "../common/clock.js";
import { type Delivery, messageOf, RpcError, withDelivery } from "../common/errors.js";
import type { Metadata, Peer } from "../common/ref.js";
import type { Ask, AskCarrier, Attempt, Routed } from "./ask.js";
import type { CallOptions } from "./call-options.js";
import type { Bucket, Timed } from "./deadlines.js";
import { isAnswer, isGone, isNotHandled } from "./retry-rule.js";
import type { Destination, KeptMessage, Routing } from "./routing.js";
import type { Waiting } from "./waiting-list.js";

/** What a call needs of the group's or key's route that it is on. */
export interface Chooser<D extends Destination> {
  readonly routing: Routing;
  readonly peer: Peer;
  /** The error that explains why calls on this route are waiting. */
  readonly obstacle: RpcError;
  /** Called when an attempt is over. If it failed, the route retries its call or fails it. */
  attemptEnded(attempt: RoutedAttempt<D>, failure: unknown): void;
  /** Called when a call is over, to take it out of the waiting list. */
  callEnded(call: RoutedCall<D>): void;
}

let lastOrder = 0;

/** An ask or a send on a group's or a key's route, over all of its attempts. */
export class RoutedCall<D extends Destination> implements AskCarrier, Waiting, Timed {
  /** Numbers the calls as they are made, so that waiting calls are sent in that order. */
  readonly order: number = ++lastOrder;
  readonly route: Chooser<D>;
  readonly name: string;
  /** The caller's ask, or undefined if the call is a send. */
  readonly ask: Attempt | undefined;
  readonly message: KeptMessage;
  readonly metadata: Metadata | undefined;
  list: object | undefined = undefined;
  bucket: Bucket | undefined = undefined;
  turn = 0;
  slot = 0;
  attempts = 0;
  /** The destinations that the call should not be given again. */
  avoided: Set<D> | undefined = undefined;
  /** The failure that the call is waiting to retry. */
  lastFailure: RpcError | undefined = undefined;
  /** Cancels the timer that starts the next attempt: a parallel one (`hedgeAfterMs`), or a retry after a pause. */
  cancelTimer: (() => void) | undefined = undefined;
  /** The attempt that is under way. */
  current: RoutedAttempt<D> | undefined = undefined;
  peer: Peer | undefined = undefined;
  isOver = false;
  isLate = false;
  /** A second attempt that races with the first. */
  #hedge: RoutedAttempt<D> | undefined;
  #mayHaveRun = false;

  constructor(
    route: Chooser<D>,
    name: string,
    ask: Attempt | undefined,
    message: KeptMessage,
    metadata: Metadata | undefined,
  ) {
    this.route = route;
    this.name = name;
    this.ask = ask;
    this.message = message;
    this.metadata = metadata && { ...metadata };
    if (ask) ask.carrier = this;
    else route.routing.sendBegan();
  }

  get size(): number {
    return this.message.size;
  }

  get remainingMs(): number {
    return (this.ask?.startedAt ?? 0) + (this.ask?.timeoutMs ?? Infinity) - clockMs();
  }

  get obstacle(): RpcError | undefined {
    return this.list ? this.route.obstacle : (this.current?.carrier?.obstacle ?? this.lastFailure);
  }

  /** Makes the next attempt. `isPrompt` means that the call has not waited, and so has its whole timeout left. */
  attemptAt(destination: D, sequence: number, isPrompt: boolean): RoutedAttempt<D> {
    const timeoutMs = isPrompt && this.ask ? this.ask.timeoutMs : this.remainingMs;
    const attempt = new RoutedAttempt(this, destination, sequence, timeoutMs);
    if (this.current) this.#hedge = attempt;
    else this.current = attempt;
    this.attempts++;
    this.lastFailure = undefined;
    this.peer = destination.route.peer;
    return attempt;
  }

  /** Notes an attempt's end. The first answer settles the call, even if a parallel attempt is still under way. */
  attemptEnded(attempt: RoutedAttempt<D>, failure: unknown): void {
    if (attempt === this.current) this.current = this.#hedge;
    this.#hedge = undefined;
    if (!this.isOver) this.peer = attempt.destination.route.peer;
    this.#mayHaveRun ||= !isNotHandled(failure);
    if (failure !== undefined && isAnswer(failure)) this.fail(failure);
  }

  succeed(reply: unknown): void {
    if (this.#end(undefined)) this.ask?.resolve(reply);
  }

  fail(failure: unknown): void {
    // Do not report "not-handled" for the last attempt if an earlier attempt may have run.
    const error = this.#mayHaveRun && isNotHandled(failure) ? withDelivery(failure, "unknown") : failure;
    if (!this.#end(isNotHandled(failure) ? failure : undefined)) return;
    if (this.ask) this.ask.reject(error);
    else if (isNotHandled(error) || !this.route.routing.isHandingOver) this.reportLost(error);
  }

  /** Reports this send as a dead letter. */
  reportLost(cause: unknown): void {
    const error =
      cause instanceof RpcError ? cause : new RpcError("UNENCODABLE", messageOf(cause), { cause });
    const peer = this.peer ?? this.route.peer;
    const letter = { direction: "outgoing", peer, endpoint: this.name, error } as const;
    this.route.routing.parts.letters.deadLetter({ ...letter, message: this.message.restore() });
  }

  /** Times out a send that still waits. A send that a peer has may yet be handled, but is not retried. */
  expire(): void {
    const cause = this.route.obstacle;
    this.isLate = true;
    if (this.list)
      this.fail(new RpcError("TIMEOUT", `The send waited too long: ${cause.message}`, { cause }));
  }

  withdraw(): Delivery {
    const deliveries = [this.current, this.#hedge].map((each) => each?.carrier?.withdraw() ?? "not-handled");
    return this.#mayHaveRun || deliveries.includes("unknown") ? "unknown" : "not-handled";
  }

  abandon(_ask: Ask, reason: RpcError): void {
    this.#end(this.current && !isNotHandled(reason) ? undefined : reason, reason);
  }

  /** Ends the call, or returns false if it was over. `unsent` is set if no handler will see the message. */
  #end(unsent: RpcError | undefined, reason?: RpcError): boolean {
    if (this.isOver) return false;
    this.isOver = true;
    this.cancelTimer?.();
    this.route.callEnded(this);
    while (this.current)
      this.current.giveUp(reason ?? new RpcError("ABORTED", "Another attempt has answered"));
    this.message.release(unsent);
    if (!this.ask) this.route.routing.sendEnded();
    return true;
  }
}

/** One try of a routed call, at one destination. It uses the call's deadline and message. */
export class RoutedAttempt<D extends Destination> implements Attempt, Routed, Slotted {
  readonly routed: Routed = this;
  readonly call: RoutedCall<D>;
  readonly destination: D;
  readonly target: EndpointAddress;
  readonly sequence: number;
  readonly timeoutMs: number;
  /** Always undefined: with the call's `waitForPeer`, an attempt would wait while another destination may be ready. */
  readonly options: CallOptions | undefined = undefined;
  metadata: Metadata | undefined;
  carrier: AskCarrier | undefined = undefined;
  requestId = 0;
  serial = 0;
  settled = false;
  wasRecalled = false;
  wasDeclined = false;
  goneBecause: RpcError | undefined = undefined;
  slot = 0;
  #wasAnswered = false;
  #streamLoss: RpcError | undefined;

  constructor(call: RoutedCall<D>, destination: D, sequence: number, timeoutMs: number) {
    this.call = call;
    this.destination = destination;
    this.target = destination.endpointFor(call.name);
    this.sequence = sequence;
    this.timeoutMs = timeoutMs;
    this.metadata = call.metadata;
  }

  get isSend(): boolean {
    return this.call.ask === undefined;
  }

  get idempotencyKey(): string | undefined {
    return this.call.ask?.options?.idempotencyKey;
  }

  /** Gives the message to the destination's route. Returns false if the sender should wait for room. */
  post(): boolean {
    this.destination.began(this);
    try {
      if (this.timeoutMs > 0) return this.destination.route.ask(this, this.call.message.forAttempt());
      this.expire();
    } catch (error) {
      this.reject(error);
    }
    return false;
  }

  resolve(reply: unknown): void {
    if (!this.#settle(undefined)) return;
    this.#wasAnswered = true;
    this.call.succeed(reply);
    this.call.route.attemptEnded(this, undefined);
    if (this.#streamLoss) this.call.reportLost(this.#streamLoss);
  }

  reject(error: unknown): void {
    if (this.#settle(error)) this.call.route.attemptEnded(this, error);
  }

  expire(): void {
    this.call.ask?.expire();
    this.giveUp(new RpcError("TIMEOUT", "The ask has timed out"));
  }

  /** Fails the attempt from this side, and withdraws it from wherever it is. */
  giveUp(reason: RpcError): void {
    if (this.settled) return;
    const { carrier } = this;
    const error = withDelivery(reason, carrier?.withdraw() ?? "not-handled");
    carrier?.abandon(this, error);
    this.reject(error);
  }

  /** Takes back an attempt that is not written yet, so that its call can go elsewhere. */
  recall(reason: RpcError): void {
    this.wasRecalled = true;
    this.giveUp(reason);
  }

  /** Reports a stream's loss once the send is known to be handled. A failed send has its own dead letter. */
  streamLost(reason: RpcError): void {
    if (this.#streamLoss) return;
    this.#streamLoss = withDelivery(reason, "unknown");
    if (this.#wasAnswered) this.call.reportLost(this.#streamLoss);
  }

  #settle(failure: unknown): boolean {
    if (this.settled) return false;
    this.settled = true;
    if (failure instanceof RpcError && isGone(failure) && !this.wasDeclined) this.goneBecause = failure;
    this.call.attemptEnded(this, failure);
    return true;
  }
}
