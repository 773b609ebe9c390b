import type { Abortable } from "../common/abort-watch.js";
import { RpcError, type RpcErrorCode } from "../common/errors.js";
import type { Metadata } from "../common/ref.js";
import { printable } from "../common/text.js";
import type { AskCarrier, Attempt } from "./ask.js";
import { type CallClock, firedSignal } from "./call-clock.js";
import type { CallOptions } from "./call-options.js";
import type { Bucket, Timed } from "./deadlines.js";
import { failedAsk, inOrder, type Settle, typeOf } from "./failed-ask.js";
import { isNotHandled } from "./retry-rule.js";
import type { Target } from "./route.js";

/** A caller's ask, from the call until it settles, which it does once. */
export class PendingCall implements Attempt, Timed, Abortable {
  readonly target: Target;
  readonly options: CallOptions | undefined;
  readonly timeoutMs: number;
  readonly startedAt: number;
  metadata: Metadata | undefined;
  carrier: AskCarrier | undefined = undefined;
  requestId = 0;
  serial = 0;
  /** False once the ask has failed as "not-handled". */
  mayHaveRun = true;
  bucket: Bucket | undefined = undefined;
  turn = 0;
  slot = 0;
  /** The message's `type`, for the error if the ask fails. */
  #type: unknown = undefined;
  #clock: CallClock | undefined;
  /** The promise's `resolve`, which is dropped as the ask settles. */
  #resolve: Settle | undefined;

  constructor(target: Target, options: CallOptions | undefined, timeoutMs: number, now: number) {
    this.target = target;
    this.options = options;
    this.timeoutMs = timeoutMs;
    // A whole number takes no allocation of its own.
    this.startedAt = Math.ceil(now);
    this.metadata = options?.metadata;
  }

  get settled(): boolean {
    return this.#resolve === undefined;
  }

  /** Makes the promise that the caller awaits. Call this once, before any other method. */
  promise(): Promise<unknown> {
    return new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  startClock(clock: CallClock, now: number): void {
    clock.start(this, this.timeoutMs, now);
    this.#clock = clock;
  }

  stopClock(): void {
    this.#clock?.deadlines.remove(this);
  }

  /** Gives the message to the target's route. */
  post(message: unknown): void {
    try {
      this.#type = typeOf(message);
      const fired = this.options && firedSignal(this.options);
      if (fired) this.abort(fired.reason);
      else if (this.timeoutMs <= 0) this.expire();
      else this.target.route.ask(this, message);
    } catch (error) {
      this.reject(error);
    }
  }

  /** Listens for aborts. Call this after `post`, since a getter in the message may abort while it is encoded. */
  watchSignals(): void {
    if (this.options && !this.settled) this.#clock?.watch(this, this.options);
  }

  resolve(reply: unknown): void {
    this.#settle()?.(inOrder(reply));
  }

  reject(error: unknown): void {
    if (!this.settled) this.mayHaveRun = !isNotHandled(error);
    this.#settle()?.(failedAsk(error, this.target.name, this.#type));
  }

  expire(): void {
    const timeoutMs = Math.round(this.options?.timeoutMs ?? this.timeoutMs);
    this.#giveUp("TIMEOUT", `No reply from ${printable(this.target.uri)} within ${timeoutMs} ms`, undefined);
  }

  abort(reason: unknown): void {
    // A parent's signal fires at the deadline that this ask shares, so that counts as a timeout.
    if (reason instanceof RpcError && reason.code === "TIMEOUT" && this.options?.parent) this.expire();
    else this.#giveUp("ABORTED", `The ask to ${printable(this.target.uri)} was aborted`, reason);
  }

  /** Fails the ask from this side, and withdraws it from wherever it is. */
  #giveUp(code: RpcErrorCode, message: string, cause: unknown): void {
    if (this.settled) return;
    const { carrier } = this;
    const obstacle = carrier?.obstacle;
    const text = obstacle ? `${message}: ${obstacle.message}` : message;
    const error = new RpcError(code, text, { delivery: carrier?.withdraw(), cause: cause ?? obstacle });
    this.reject(error);
    carrier?.abandon(this, error);
  }

  /** Marks the ask as settled. Returns the promise's `resolve`, or undefined if it was settled already. */
  #settle(): Settle | undefined {
    const resolve = this.#resolve;
    if (!resolve) return undefined;
    this.#resolve = undefined;
    this.#clock?.stop(this, this.options);
    return resolve;
  }
}
