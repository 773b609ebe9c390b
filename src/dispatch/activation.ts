import { clockMs } from "../common/clock.js";
import { RpcError } from "../common/errors.js";
import { clearRealTimeout, setRealTimeout } from "../common/event-loop.js";
import { quote } from "../common/text.js";
import { Waiters } from "../common/waiting.js";
import type { Backlog } from "./backlog.js";
import type { HandlerContext, RunContext } from "./context.js";
import type { Endpoint, Hook, HookName } from "./endpoint.js";
import type { FamilySetup, Fence, KeyHandle } from "./family-setup.js";
import { Inbox } from "./inbox.js";
import type { InboxDelegate } from "./inbox-delegate.js";
import type { InboxMessage, ReplyStream, StreamKeeper } from "./inbox-message.js";
import type { KeyLife } from "./key-life.js";
import { DetachedReply, isThenable, Refusal, startFailed } from "./outcomes.js";

/** How long the streams of a stopping endpoint have to finish. */
const STREAM_GRACE_MS = 1000;

/** What a key's endpoint needs of its family. */
export interface ActivationDelegate extends InboxDelegate {
  readonly setup: FamilySetup;
  started(activation: Activation): void;
  ended(activation: Activation): void;
}

export interface ActivationSetup {
  readonly name: string;
  readonly life: KeyLife<Fence>;
  readonly fence: Fence;
  /** Holds the messages that have waited for this endpoint. */
  readonly backlog: Backlog;
  /** Resolves when the endpoint that was evicted to make room for this endpoint has ended. */
  readonly after: Promise<void> | undefined;
}

/** One endpoint of a key, from start to stop. Around the user's code it checks that this process still owns the key. */
export class Activation implements Endpoint, StreamKeeper {
  readonly life: KeyLife<Fence>;
  readonly fence: Fence;
  readonly inbox: Inbox;
  usedAt: number = clockMs();
  hasEnded = false;
  /** False if the endpoint was abandoned, or this process lost the key before the endpoint had stopped. */
  hasEndedCleanly = false;
  readonly #delegate: ActivationDelegate;
  #after: Promise<void> | undefined;
  #endpoint: Endpoint | undefined;
  #hasStarted = false;
  #isDiscarded = false;
  #streams: Set<ReplyStream> | undefined;
  #streamTimer: NodeJS.Timeout | undefined;
  #end: Waiters | undefined;
  #onEnd: (() => void) | undefined;

  constructor(delegate: ActivationDelegate, { name, life, fence, backlog, after }: ActivationSetup) {
    this.life = life;
    this.fence = fence;
    this.#delegate = delegate;
    this.#after = after;
    this.inbox = new Inbox(delegate, delegate.setup.refTo(name), this, backlog);
  }

  get name(): string {
    return this.inbox.ref.name;
  }

  get concurrency(): number {
    return this.#endpoint?.concurrency ?? 1;
  }

  get isUnused(): boolean {
    return (
      this.life.state === "serving" && this.inbox.isIdle && this.inbox.unfinished === 0 && !this.#streams
    );
  }

  has(hook: HookName): boolean {
    return hook === "onStart" || (!this.hasEnded && this.#endpoint?.has(hook) === true);
  }

  runHook(hook: Hook, context: RunContext): unknown {
    if (this.hasEnded) return undefined;
    if (hook.name === "onStart") return this.#start(hook, context);
    if (hook.name === "onStop") {
      // Skip onStop after a failed start, or it might save state that was never loaded.
      if (!this.#hasStarted) return undefined;
      this.life.entered("onStop");
    }
    return this.#endpoint?.runHook(hook, context);
  }

  /** Stops the endpoint, with no further message begun, if this process no longer owns its key. */
  checkFence(): void {
    if (!this.hasEnded && this.fence.check()) this.discard();
  }

  handle(kind: "ask" | "send", content: unknown, context: HandlerContext, message: InboxMessage): unknown {
    if (message.idempotencyKey !== undefined && !this.#delegate.setup.isDurable) {
      const text = `Invalid option idempotencyKey: endpoint ${quote(this.name)} is not durable`;
      throw new Refusal("INVALID_OPTION", text);
    }
    this.life.entered("handler");
    message.streamKeeper = this;
    let outcome: unknown;
    try {
      outcome = this.#endpoint?.handle(kind, content, context, message);
    } catch (thrown) {
      this.#handlerEnded(kind);
      throw thrown;
    }
    if (isThenable(outcome) || outcome instanceof DetachedReply) return this.#fenced(kind, outcome);
    // Reading the clock again would cost more than a quick handler takes.
    this.#handlerEnded(kind, message.startedAt);
    return outcome;
  }

  streamOpened(stream: ReplyStream): void {
    this.#streams ??= new Set();
    this.#streams.add(stream);
    if (this.hasEnded || !this.life.accepts) this.#limitStreams();
  }

  streamClosed(stream: ReplyStream): void {
    if (!this.#streams?.delete(stream) || this.#streams.size > 0) return;
    clearRealTimeout(this.#streamTimer);
    this.#streams = this.#streamTimer = undefined;
    this.usedAt = clockMs();
    this.endIfDone();
  }

  beginStop(): void {
    this.inbox.beginStop();
    this.#limitStreams();
  }

  /** Stops an endpoint whose state can no longer be trusted. It begins no other message, and its streams fail now. */
  discard(isWanted = false): void {
    if (this.hasEnded) return;
    this.#isDiscarded = true;
    this.life.discard(isWanted);
    this.#cutStreams();
  }

  /** Ends the endpoint now, whatever its code is doing, and counts the messages that it had. */
  abandon(reason: RpcError): ReturnType<Inbox["abandon"]> {
    this.#isDiscarded = true;
    this.#finish(false);
    this.inbox.announceStop();
    this.#cutStreams();
    return this.inbox.abandon(reason);
  }

  endIfDone(): void {
    if (this.hasEnded || !this.inbox.isRetired || this.#streams) return;
    this.#finish(!this.#hasStarted || !this.fence.check());
    this.life.ended();
  }

  whenEnded(): Promise<void> {
    this.#end ??= new Waiters();
    return this.hasEnded ? Promise.resolve() : this.#end.wait();
  }

  #finish(isClean: boolean): void {
    this.hasEnded = true;
    this.hasEndedCleanly = isClean;
    this.#onEnd?.();
    this.#delegate.ended(this);
    this.#end?.wake();
  }

  async #start(hook: Hook, context: RunContext): Promise<unknown> {
    if (this.#after) await this.#after;
    this.#after = undefined;
    this.checkFence();
    if (this.#isDiscarded) return undefined;
    try {
      this.life.entered("create");
      const handle: KeyHandle = {
        name: this.name,
        discard: () => this.discard(true),
        onEnd: (listener) => {
          this.#onEnd = listener;
        },
        waitingAt: (index) => this.inbox.backlog.at(index),
      };
      const endpoint = await this.#delegate.setup.create(handle, this.fence);
      if (this.hasEnded) return undefined;
      this.#endpoint = endpoint;
      this.life.entered("onStart");
      const outcome = await endpoint.runHook(hook, context);
      if (this.hasEnded) return outcome;
      this.#hasStarted = true;
      this.life.started();
      this.#delegate.started(this);
      return outcome;
    } catch (cause) {
      // Check ownership first: losing the key may be what broke the start, and that error sends the callers elsewhere.
      this.checkFence();
      if (!this.hasEnded) this.life.startFailed(startFailed(this.name, cause));
      throw cause;
    }
  }

  /** Cuts off open streams after a grace period. The timer is real, so that a handoff ends under fake timers too. */
  #limitStreams(): void {
    if (!this.#streams) return;
    const graceMs = this.#isDiscarded ? 0 : STREAM_GRACE_MS;
    this.#streamTimer ??= setRealTimeout(() => this.#cutStreams(), graceMs).unref();
  }

  #cutStreams(): void {
    if (!this.#streams) return;
    const text = `The stream has ended with endpoint ${quote(this.name)}, which has stopped or moved`;
    const reason = new RpcError("NOT_OWNER", text, { delivery: "unknown" });
    for (const stream of [...this.#streams]) stream.release(reason);
  }

  /** Passes a handler's outcome on, after checking that the key is still ours once the outcome is known. */
  #fenced(kind: "ask" | "send", outcome: unknown): unknown {
    if (outcome instanceof DetachedReply) {
      return new DetachedReply(this.#fenced(kind, outcome.promise) as Promise<unknown>);
    }
    if (!isThenable(outcome)) {
      this.#handlerEnded(kind);
      return outcome;
    }
    // A Promise subclass is not wrapped, because the inbox knows an ask to `context.self` by its class.
    return (outcome instanceof Promise ? outcome : Promise.resolve(outcome)).then(
      (value) => this.#fenced(kind, value),
      (thrown: unknown) => {
        this.#handlerEnded(kind);
        throw thrown;
      },
    );
  }

  /** Throws in place of the reply or error if this process lost the key while the handler ran. */
  #handlerEnded(kind: "ask" | "send", usedAt: number = clockMs()): void {
    this.usedAt = usedAt;
    const lost = kind === "ask" ? this.fence.check() : undefined;
    if (!lost) return;
    const text = `${lost.message}. The handler had begun, and its answer is withheld`;
    throw new Refusal(lost.code, text, { delivery: "unknown" });
  }
}
