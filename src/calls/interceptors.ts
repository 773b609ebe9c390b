import type { Abortable } from "../common/abort-watch.js";
import { clockMs } from "../common/clock.js";
import { messageOf, RpcError, withDelivery } from "../common/errors.js";
import { setImmediate } from "../common/event-loop.js";
import type { DeadLetters } from "../common/events.js";
import type { Metadata, Peer } from "../common/ref.js";
import type { CallClock } from "./call-clock.js";
import { type CallOptions, checkSendOptions, withTimeout } from "./call-options.js";
import type { Bucket, Timed } from "./deadlines.js";
import { PendingCall } from "./pending-call.js";
import { isNotHandled } from "./retry-rule.js";
import type { Target } from "./route.js";

/** One ask or send. Changes to `message` and `metadata` take effect at `next()`. */
export interface Call {
  readonly kind: "ask" | "send";
  readonly endpoint: string;
  /**
   * The other side: the receiver of an outgoing call, the sender of an incoming one. A group chooses the
   * receiver in `next()`, and a key may change its owner, so read it after that.
   */
  readonly peer: Peer;
  /** The time until the caller gives up. Infinity for a send, and for an ask with no deadline that we know of. */
  readonly remainingMs: number;
  message: unknown;
  readonly metadata: Record<string, string>;
}

/** One interceptor, in one direction. */
export type Step = (call: Call, next: () => Promise<unknown>) => unknown;

/**
 * Runs the interceptors, and then `last`. They start synchronously, so that calls keep their order and values.
 * This is not an async function, which would wrap each step's promise in another.
 */
export function runChain(
  steps: readonly Step[],
  call: Call,
  last: () => unknown,
  index = 0,
): Promise<unknown> {
  try {
    const step = steps[index];
    return Promise.resolve(step ? step(call, () => runChain(steps, call, last, index + 1)) : last());
  } catch (thrown) {
    return Promise.reject(thrown);
  }
}

/** What the outgoing interceptors see of a call. */
class OutgoingCall implements Call {
  readonly kind: Call["kind"];
  readonly endpoint: string;
  message: unknown;
  readonly metadata: Record<string, string>;
  readonly #progress: Pick<Call, "peer" | "remainingMs">;

  constructor(
    kind: Call["kind"],
    endpoint: string,
    message: unknown,
    metadata: Metadata | undefined,
    progress: Pick<Call, "peer" | "remainingMs">,
  ) {
    this.kind = kind;
    this.endpoint = endpoint;
    this.message = message;
    this.metadata = metadata ? { ...metadata } : {};
    this.#progress = progress;
  }

  get peer(): Peer {
    return this.#progress.peer;
  }

  get remainingMs(): number {
    return this.#progress.remainingMs;
  }
}

/** The metadata as the interceptors have left it. Most calls have none, and those need no second check. */
function checkedMetadata({ metadata }: Call): Metadata | undefined {
  for (const _key in metadata) {
    checkSendOptions({ metadata });
    return metadata;
  }
  return undefined;
}

/** Runs the interceptors around a send. A failure cannot be thrown to the sender, so it is a dead letter. */
export function interceptSend(
  steps: readonly Step[],
  letters: DeadLetters,
  target: Target,
  message: unknown,
  metadata: Metadata | undefined,
): boolean {
  const { name: endpoint } = target;
  const progress = { peer: target.route.peer, remainingMs: Infinity };
  const call = new OutgoingCall("send", endpoint, message, metadata, progress);
  let hasRoom = true;
  runChain(steps, call, () => {
    hasRoom = target.route.send(target, call.message, checkedMetadata(call), progress);
  }).catch((cause: unknown) => {
    const text = `An interceptor stopped the message: ${messageOf(cause)}`;
    const error = cause instanceof RpcError ? cause : new RpcError("ABORTED", text, { cause });
    letters.deadLetter({ direction: "outgoing", peer: call.peer, endpoint, message, error });
  });
  return hasRoom;
}

const NO_ATTEMPTS: readonly PendingCall[] = [];

/** An ask on its way through the interceptors. Its one deadline and its signals cover them too. */
export class InterceptedCall implements Timed, Abortable {
  bucket: Bucket | undefined = undefined;
  turn = 0;
  slot = 0;
  readonly #target: Target;
  readonly #options: CallOptions;
  readonly #dueAt: number;
  /** One for each time that the innermost interceptor has called `next()`. */
  #attempts: readonly PendingCall[] = NO_ATTEMPTS;
  #lastReply: Promise<unknown> | undefined;
  #clock: CallClock | undefined;
  /** Whether this call's timeout covers its attempts. Otherwise each attempt runs a timeout of its own. */
  #isTiming = false;
  #resolve: ((outcome: unknown) => void) | undefined;
  /** Fails an attempt with the caller's timeout or abort. It is set once the caller has given up. */
  #end: ((attempt: PendingCall) => void) | undefined;

  constructor(target: Target, options: CallOptions | undefined, timeoutMs: number) {
    this.#target = target;
    this.#options = withTimeout(options, timeoutMs);
    this.#dueAt = clockMs() + timeoutMs;
  }

  get peer(): Peer {
    return this.#attempts.at(-1)?.carrier?.peer ?? this.#target.route.peer;
  }

  get remainingMs(): number {
    return Math.max(0, this.#dueAt - clockMs());
  }

  run(steps: readonly Step[], clock: CallClock, message: unknown): Promise<unknown> {
    const call = new OutgoingCall("ask", this.#target.name, message, this.#options.metadata, this);
    const chain = runChain(steps, call, () => this.#attempt(call));
    const first = this.#attempts[0];
    this.#clock = clock;
    // If the interceptors return the attempt's own promise, the attempt's timeout covers the whole call.
    if (first && chain === this.#lastReply && this.#attempts.length === 1) {
      this.#handClockTo(first, first.startedAt);
      return chain;
    }
    return new Promise((resolve, reject) => {
      this.#resolve = resolve;
      clock.start(this, first?.timeoutMs ?? this.remainingMs, first?.startedAt);
      this.#isTiming = true;
      clock.watch(this, this.#options);
      const replied = (reply: unknown): unknown => {
        this.#stopClock();
        return reply;
      };
      const failed = (thrown: unknown): never => {
        this.#stopClock();
        // An error may say "not-handled", and so invite a retry, only if each attempt says so.
        throw isNotHandled(thrown) && this.#mayHaveRun ? withDelivery(thrown, "unknown") : thrown;
      };
      chain.then(replied, failed).then(resolve, reject);
    });
  }

  expire(): void {
    this.#giveUp((attempt) => attempt.expire());
  }

  abort(reason: unknown): void {
    this.#giveUp((attempt) => attempt.abort(reason));
  }

  get #mayHaveRun(): boolean {
    return this.#attempts.some((attempt) => attempt.mayHaveRun);
  }

  #attempt(call: Call): Promise<unknown> {
    const metadata = checkedMetadata(call);
    const now = clockMs();
    const attempt = new PendingCall(this.#target, this.#options, Math.max(0, this.#dueAt - now), now);
    const reply = attempt.promise();
    attempt.metadata = metadata;
    this.#attempts = this.#attempts === NO_ATTEMPTS ? [attempt] : [...this.#attempts, attempt];
    this.#lastReply = reply;
    if (this.#end) this.#end(attempt);
    else attempt.post(call.message);
    this.#handClockTo(attempt, now);
    return reply;
  }

  /** Starts an attempt's own timeout, so that it ends in time even if no interceptor awaits it. */
  #handClockTo(attempt: PendingCall, now: number): void {
    if (!this.#clock || this.#isTiming || this.#end || attempt.settled) return;
    attempt.startClock(this.#clock, now);
    attempt.watchSignals();
  }

  #stopClock(): void {
    if (!this.#isTiming) return;
    this.#isTiming = false;
    this.#clock?.stop(this, this.#options);
    for (const attempt of this.#attempts) if (!attempt.settled) this.#handClockTo(attempt, clockMs());
  }

  /** Fails the attempts. The interceptors then get one turn of the event loop to answer before the call fails. */
  #giveUp(end: (attempt: PendingCall) => void): void {
    if (!this.#isTiming) return;
    this.#end = end;
    this.#stopClock();
    for (const attempt of this.#attempts) end(attempt);
    setImmediate(() => {
      const failure = new PendingCall(this.#target, this.#options, 0, 0);
      const outcome = failure.promise();
      failure.carrier = {
        obstacle: new RpcError("TIMEOUT", "an outgoing interceptor has not finished"),
        withdraw: () => (this.#mayHaveRun ? "unknown" : "not-handled"),
        abandon() {},
      };
      end(failure);
      // Silence this rejection: if the interceptors have settled the ask already, nobody awaits it.
      outcome.catch(() => {});
      this.#resolve?.(outcome);
    });
  }
}
