import { onAbort } from "../common/abort-watch.js";
import { clockMs } from "../common/clock.js";
import { RpcError } from "../common/errors.js";
import type { DeadLetters } from "../common/events.js";
import type { DrainedOptions, SendOptions } from "../common/ref.js";
import { printable } from "../common/text.js";
import { nextTurn, setDeadline } from "../common/waiting.js";
import type { CallClock } from "./call-clock.js";
import {
  type CallOptions,
  checkSendOptions,
  checkWaitOptions,
  timeoutOf,
  withTimeout,
} from "./call-options.js";
import { InterceptedCall, interceptSend, type Step } from "./interceptors.js";
import { PendingCall } from "./pending-call.js";
import type { Target } from "./route.js";

/** Makes the calls of every kind of ref. */
export interface Caller {
  /** Fires as the env's shutdown begins. */
  readonly shuttingDown?: AbortSignal | undefined;
  ask(target: Target, message: unknown, options: CallOptions | undefined): Promise<unknown>;
  send(target: Target, message: unknown, options: SendOptions | undefined): boolean;
  drained(target: Target, options: DrainedOptions | undefined): Promise<void>;
}

/** What an env adds to its user's calls, such as interceptors. The library's own calls skip all this. */
export interface CallHooks {
  readonly steps: readonly Step[];
  readonly letters: DeadLetters;
  readonly shuttingDown: AbortSignal;
  /** Called when a sender starts to wait in `drained()`. Returns a function to call when the wait ends. */
  watchWait(uri: string): () => void;
}

/** Checks a call's options, starts its clock, and takes it through the interceptors to the ref's route. */
export class EnvCaller implements Caller {
  readonly clock: CallClock;
  readonly #hooks: CallHooks | undefined;
  readonly #steps: readonly Step[];

  constructor(clock: CallClock, hooks?: CallHooks) {
    this.clock = clock;
    this.#hooks = hooks;
    this.#steps = hooks?.steps ?? [];
  }

  get shuttingDown(): AbortSignal | undefined {
    return this.#hooks?.shuttingDown;
  }

  ask(target: Target, message: unknown, given: CallOptions | undefined): Promise<unknown> {
    const { clock } = this;
    let reply: Promise<unknown> | undefined;
    try {
      if (given !== undefined) target.checkOptions(given);
      const timeoutMs = given ? timeoutOf(given, clock.defaultTimeoutMs) : clock.defaultTimeoutMs;
      if (this.#steps.length > 0)
        return new InterceptedCall(target, given, timeoutMs).run(this.#steps, clock, message);
      const now = clockMs();
      const call = new PendingCall(target, given && withTimeout(given, timeoutMs), timeoutMs, now);
      reply = call.promise();
      // A stack overflow in the promise's executor has rejected it already.
      if (call.settled) return reply;
      call.startClock(clock, now);
      call.post(message);
      call.watchSignals();
      return reply;
    } catch (error) {
      // After a stack overflow `reply` may exist. The caller never gets it, so its rejection is silenced.
      reply?.catch(() => {});
      return Promise.reject(error);
    }
  }

  send(target: Target, message: unknown, options: SendOptions | undefined): boolean {
    if (options !== undefined) checkSendOptions(options);
    if (!this.#hooks || this.#steps.length === 0)
      return target.route.send(target, message, options?.metadata);
    return interceptSend(this.#steps, this.#hooks.letters, target, message, options?.metadata);
  }

  async drained(target: Target, options: DrainedOptions = {}): Promise<void> {
    checkWaitOptions(options, "drained");
    const { timeoutMs = Infinity, signal } = options;
    const wait = `The wait for room at ${printable(target.uri)}`;
    const aborted = (): RpcError => new RpcError("ABORTED", `${wait} was aborted`, { cause: signal?.reason });
    if (signal?.aborted) throw aborted();
    const cleanUp: ((() => void) | undefined)[] = [];
    await new Promise<void>((resolve, reject) => {
      const stopWaiting = target.route.whenRoom(target, resolve);
      // Even with room, wait one turn of the event loop, or a loop of failing sends would never yield.
      if (!stopWaiting) return resolve(nextTurn());
      const expire = (): void =>
        reject(new RpcError("TIMEOUT", `${wait} did not end within ${timeoutMs} ms`));
      cleanUp.push(stopWaiting, setDeadline(timeoutMs, expire), this.#hooks?.watchWait?.(target.uri));
      cleanUp.push(signal && onAbort(signal, () => reject(aborted())));
      // Only a wait with a timeout holds the process open, since only that is sure to end.
      if (timeoutMs === Infinity) return;
      this.clock.keepAlive.hold();
      cleanUp.push(() => this.clock.keepAlive.release());
    }).finally(() => {
      for (const each of cleanUp) each?.();
    });
  }
}
