import type { Caller } from "../calls/caller.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import { withAnySignal } from "../common/abort-watch.js";
import { RpcError } from "../common/errors.js";
import type { AskOptions, DrainedOptions, SendOptions } from "../common/ref.js";
import { quote } from "../common/text.js";
import { setDeadline } from "../common/waiting.js";

// A serial endpoint that waits for its own inbox waits until its timeout. That is certain only if the
// handler returns the promise of its ask, and then the ask fails with DEADLOCK. Nobody can see who awaits
// a promise, so any other wait goes on, with a warning, and its timeout names the likely cause.

const WARN_AFTER_MS = 1000;
const ADVICE = "Return detached(promise), use send, or raise its concurrency";
const ownAdvice = new WeakMap<object, string>();

/** Replaces the advice for a run that holds its inbox although it has detached. */
export function explainHold(run: object, advice: string): void {
  ownAdvice.set(run, advice);
}

/** The promise of an ask to `context.self`, or one that `then`, `catch` or `finally` made from it. */
class SelfAsk<T> extends Promise<T> {
  #failAsDeadlock: ((run: object) => void) | undefined;

  static of(reply: Promise<unknown>, failAsDeadlock: (run: object) => void): Promise<unknown> {
    const promise = new SelfAsk((resolve) => resolve(reply));
    promise.#failAsDeadlock = failAsDeadlock;
    return promise;
  }

  static check(outcome: unknown, run: object): void {
    if (outcome instanceof SelfAsk) outcome.#failAsDeadlock?.(run);
  }

  // biome-ignore lint/suspicious/noThenProperty: this is a promise
  override then<A = T, B = never>(
    fulfilled?: ((value: T) => A | PromiseLike<A>) | null,
    rejected?: ((reason: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    const derived = super.then(fulfilled, rejected) as SelfAsk<A | B>;
    derived.#failAsDeadlock = this.#failAsDeadlock;
    return derived;
  }
}

/** Fails an ask to `context.self` with DEADLOCK if a handler returns the ask's promise, and so waits on itself. */
export const failIfDeadlocked: (outcome: unknown, run: object) => void = SelfAsk.check;

export interface SelfInbox {
  readonly ref: EndpointRef;
  /** Whether nothing else can run until this run ends. */
  isBlockedBy(run: object): boolean;
  warn(text: string): void;
}

/** Makes `context.self` for one run of a handler or hook. `run` is that run's context. */
export function selfRef(inbox: SelfInbox, run: object): EndpointRef {
  const { route, name, address } = inbox.ref;
  return new EndpointRef(new SelfCaller(inbox, run), route, name, address);
}

class SelfCaller implements Caller {
  readonly #inbox: SelfInbox;
  readonly #run: object;
  #hasWarned = false;

  constructor(inbox: SelfInbox, run: object) {
    this.#inbox = inbox;
    this.#run = run;
  }

  get shuttingDown(): AbortSignal | undefined {
    return this.#inbox.ref.caller.shuttingDown;
  }

  ask(target: EndpointRef, message: unknown, options: AskOptions | undefined): Promise<unknown> {
    const { caller } = this.#inbox.ref;
    if (!this.#blocksInbox) return caller.ask(target, message, options);
    const deadlock = new AbortController();
    const reply = withSignal(options, deadlock.signal, (given) => caller.ask(target, message, given));
    const explained = this.#watch(reply).catch((error: unknown) => {
      throw error instanceof RpcError && error.code === "ABORTED" ? (deadlock.signal.reason ?? error) : error;
    });
    return SelfAsk.of(explained, (run) => {
      if (run !== this.#run || !this.#blocksInbox) return;
      const text = `Endpoint ${quote(target.name)} asked itself while it was busy, and would wait for ever`;
      deadlock.abort(new RpcError("DEADLOCK", `${text}. ${this.#advice}`));
    });
  }

  send(target: EndpointRef, message: unknown, options: SendOptions | undefined): boolean {
    return this.#inbox.ref.caller.send(target, message, options);
  }

  drained(target: EndpointRef, options: DrainedOptions | undefined): Promise<void> {
    return this.#watch(this.#inbox.ref.caller.drained(target, options));
  }

  get #advice(): string {
    return ownAdvice.get(this.#run) ?? ADVICE;
  }

  get #blocksInbox(): boolean {
    return this.#inbox.isBlockedBy(this.#run);
  }

  #watch<T>(wait: Promise<T>): Promise<T> {
    const cause = (): string =>
      `Endpoint ${quote(this.#inbox.ref.name)} is busy with the handler that this call's context.self came from. If that handler awaits the call, it is a deadlock. ${this.#advice}`;
    const warn = (): void => {
      if (this.#hasWarned || !this.#blocksInbox) return;
      this.#hasWarned = true;
      this.#inbox.warn(cause());
    };
    return wait.finally(setDeadline(WARN_AFTER_MS, warn)).catch((error: unknown) => {
      if (!(error instanceof RpcError && error.code === "TIMEOUT" && this.#blocksInbox)) throw error;
      warn();
      throw new RpcError("TIMEOUT", `${error.message}. ${cause()}`, error);
    });
  }
}

/** Adds a signal to an ask's options. Invalid options are passed on as they are, so that the ask refuses them. */
function withSignal(
  options: AskOptions | undefined,
  signal: AbortSignal,
  ask: (options: AskOptions) => Promise<unknown>,
): Promise<unknown> {
  if (options === undefined) return ask({ signal });
  if (typeof options !== "object" || options === null) return ask(options);
  // A spread that gains a key would give each copy a V8 class of its own, which slows the ask.
  if (options.signal === undefined) return ask(Object.assign({}, options, { signal }));
  if (!(options.signal instanceof AbortSignal)) return ask(options);
  return withAnySignal([options.signal, signal], (either) => ask({ ...options, signal: either }));
}
