import type { EndpointRef } from "../calls/endpoint-ref.js";
import { forgetHandlerEnd, handlerEndMs } from "../common/arrival-clock.js";
import { Bag } from "../common/bag.js";
import { clockMs } from "../common/clock.js";
import { ifPossible, messageOf, RpcError, withDelivery } from "../common/errors.js";
import { stopStreamsIn } from "../common/reply-streams.js";
import { Waiters } from "../common/waiting.js";
import { Backlog } from "./backlog.js";
import { type ContextInbox, HandlerContext, HookContext, type RunContext } from "./context.js";
import type { Endpoint } from "./endpoint.js";
import { type InboxDelegate, reportIfSlow } from "./inbox-delegate.js";
import type { InboxMessage } from "./inbox-message.js";
import { Lifecycle } from "./lifecycle.js";
import type { Runnable } from "./message-loop.js";
import {
  ANSWERS_ITSELF,
  answerThrown,
  asHandlerError,
  DetachedReply,
  isAbortBy,
  isThenable,
  startFailed,
  unsendableReply,
} from "./outcomes.js";
import { failIfDeadlocked } from "./self-ref.js";
import type { WatchedInbox } from "./slow-handlers.js";

type Task = (context: RunContext) => unknown;

/**
 * One endpoint's queue, and the code that runs it.
 *
 * A handler or hook holds one of `concurrency` slots until it returns, settles or detaches.
 * onStart runs first and onStop last, each alone. Every message is finished exactly once.
 */
export class Inbox implements Runnable, ContextInbox, WatchedInbox {
  readonly ref: EndpointRef;
  readonly endpoint: Endpoint;
  backlog: Backlog;
  readonly lifecycle = new Lifecycle();
  // The totals are plain fields, since with thousands of endpoints each extra object is a cache miss.
  handled = 0;
  failed = 0;
  waitMs = 0;
  runMs = 0;
  isScheduled = false;
  isWatched = false;
  /** False in one of an endpoint's several threads, where another thread can answer an ask to `context.self`. */
  isAlone = true;
  readonly #delegate: InboxDelegate;
  // The fields below are made on first use, so that thousands of idle inboxes stay small.
  #unfinished: Bag<InboxMessage> | undefined;
  #progress: Waiters | undefined;
  #state: "open" | "draining" | "closing" | "stopped" = "open";
  #slots = 1;
  #running = 0;
  #detachedHooks = 0;
  #latestRun: RunContext | undefined;
  #startFailure: RpcError | undefined;

  constructor(
    delegate: InboxDelegate,
    ref: EndpointRef,
    endpoint: Endpoint,
    backlog = new Backlog(delegate.crowded),
  ) {
    this.ref = ref;
    this.endpoint = endpoint;
    this.backlog = backlog;
    this.#delegate = delegate;
    backlog.reader = this;
    if (endpoint.has("onStart")) {
      const start: Task = (context) => endpoint.runHook({ name: "onStart" }, context);
      backlog.unshiftHook(() => this.#open());
      backlog.unshiftHook(() => this.#runTask(start, "onStart"));
      this.advance();
    } else this.#open();
  }

  get env(): object {
    return this.#delegate.env;
  }

  /** How many handlers have begun and not ended, including those that returned detached(). */
  get unfinished(): number {
    return this.#unfinished?.size ?? 0;
  }

  get unfinishedMessages(): InboxMessage[] {
    return this.#unfinished?.toArray() ?? [];
  }

  /** Whether the inbox has stopped, and all work that its handlers and hooks passed to detached() has ended. */
  get isRetired(): boolean {
    return this.#state === "stopped" && this.unfinished === 0 && this.#detachedHooks === 0;
  }

  get isIdle(): boolean {
    return this.#running === 0 && this.backlog.isEmpty;
  }

  get stopping(): AbortSignal {
    return this.lifecycle.signalOf(this.ref.name);
  }

  isBlockedBy(run: object): boolean {
    return this.isAlone && this.#slots === 1 && this.#running === 1 && this.#latestRun === run;
  }

  warn(text: string): void {
    this.#delegate.events.warning(text);
  }

  requestStop(): void {
    this.#delegate.stopRequested(this);
  }

  detach(message: InboxMessage): void {
    if (!message.holdsSlot) return;
    reportIfSlow(this.#delegate, message, clockMs() - message.startedAt);
    message.source.detached?.(message);
    this.#vacate(message);
  }

  /** Takes a message. A peer's message runs at once if nothing is ahead of it, and a local message always waits. */
  post(message: InboxMessage): void {
    const now = message.arrive();
    const isAdmitted = message.body !== undefined && this.#delegate.loop.admitsArrival(now);
    if (isAdmitted && this.#hasFreeSlot && this.backlog.isEmpty && !message.isCongested) {
      this.#run(message, now);
      return;
    }
    this.backlog.push(message);
    this.advance();
  }

  /** Queues `task` to run as a hook does. What an onError throws does not go to onError again. */
  postTask(task: Task, isOnError = false): void {
    this.backlog.pushHook(() => this.#runTask(task, isOnError ? "onError" : undefined));
    this.advance();
  }

  runNext(now: number): void {
    if (!this.#hasFreeSlot) return;
    if (this.backlog.messages > 0) this.endpoint.checkFence?.();
    const { backlog } = this;
    const next = backlog.shift();
    if (typeof next === "function") next();
    else if (next) this.#runQueued(next, now);
    backlog.settle(next);
    this.advance();
  }

  /** Swaps in an empty backlog, which keeps the waiting hooks. Returns the old backlog, with its messages. */
  replaceBacklog(empty: Backlog): Backlog {
    const { backlog } = this;
    backlog.handOver(empty);
    this.backlog = empty;
    this.advance();
    return backlog;
  }

  /** Aborts the signal that tells hooks and handlers that the endpoint is stopping. */
  announceStop(): void {
    this.lifecycle.announceStop(this.ref.name);
  }

  /** Takes no more messages, handles those that it has, and then runs onStop. */
  beginStop(): void {
    if (this.#state !== "open") return;
    this.#state = "draining";
    this.announceStop();
    this.postTask(() => {});
  }

  /** Resolves after onStop. */
  async stop(): Promise<void> {
    this.beginStop();
    await this.until(() => this.#state === "stopped");
  }

  async until(condition: () => boolean): Promise<void> {
    this.#progress ??= new Waiters();
    while (!condition()) await this.#progress.wait();
  }

  /** Gives up on every message. After `stop`, onStop still runs if a handler that is stuck ever ends. */
  abandon(reason: RpcError): { readonly queued: number; readonly running: number } {
    const left = { queued: 0, running: 0 };
    const drop = (message: InboxMessage): void => {
      const isQueued = message.recall();
      left[isQueued ? "queued" : "running"]++;
      message.countedIn?.handlerEnded(message);
      message.abort(reason);
      message.refuse(withDelivery(reason, isQueued ? "not-handled" : "unknown"));
    };
    this.backlog.clear(drop);
    this.unfinishedMessages.forEach(drop);
    this.#unfinished = undefined;
    this.lifecycle.enter("stopped");
    return left;
  }

  /** Whether another handler may start. One that returned detached() counts only against maxRunningHandlers. */
  get #hasFreeSlot(): boolean {
    return this.#running < this.#slots && this.unfinished < this.#delegate.limits.maxRunningHandlers;
  }

  #open(): void {
    const { concurrency, startError } = this.endpoint;
    this.#slots = concurrency;
    if (startError instanceof RpcError) this.lifecycle.enter("failed", asHandlerError(startError));
    else if (startError) this.#failStart(startError);
    else if (this.lifecycle.state === "starting") this.lifecycle.enter("ready");
  }

  #failStart(thrown: unknown): void {
    const error = ifPossible(() => asHandlerError(thrown));
    this.#startFailure = startFailed(this.ref.name, thrown);
    this.lifecycle.enter("failed", error);
  }

  /** Schedules the next message or hook if one can run, or else goes on with a stop that has begun. */
  advance(): void {
    if (this.#hasFreeSlot && this.backlog.hasNext) this.#delegate.loop.schedule(this);
    else if (this.backlog.messages > 0) this.endpoint.prefetch?.(this.backlog);
    else if (this.#state !== "open" && this.isIdle) this.#windDown();
    this.#progress?.wake();
  }

  #windDown(): void {
    if (this.#state === "draining") {
      this.#slots = 1;
      this.postTask((context) => {
        // Set only as onStop begins: if a forced shutdown empties the queue first, the old state queues onStop again.
        this.#state = "closing";
        return this.endpoint.runHook({ name: "onStop" }, context);
      });
      return;
    }
    this.#state = "stopped";
    this.lifecycle.enter("stopped");
    if (this.unfinished === 0) this.#delegate.retired(this);
  }

  #runQueued(message: InboxMessage, now: number): void {
    this.waitMs += now - message.arrivedAt;
    if (!message.refuseIfStale(now)) this.#run(message, now);
  }

  #run(message: InboxMessage, startedAt: number): void {
    try {
      if (this.#startFailure) throw this.#startFailure;
      message.source.read(message);
    } catch (error) {
      this.failed++;
      message.refuse(error instanceof RpcError ? error : new RpcError("UNDECODABLE", messageOf(error)));
      return;
    }
    const context = new HandlerContext(this, message);
    message.started = message.holdsSlot = true;
    message.startedAt = startedAt;
    this.#latestRun = context;
    this.#running++;
    try {
      const kind = message.wantsReply ? "ask" : "send";
      const outcome = this.endpoint.handle(kind, message.content, context, message);
      if (isThenable(outcome) || outcome instanceof DetachedReply) {
        failIfDeadlocked(outcome, context);
        this.#unfinished ??= new Bag();
        this.#unfinished.add(message);
        if (message.holdsSlot) this.backlog.handlerRuns(message);
        this.#delegate.slowHandlers?.watch(this);
        this.#awaitHandler(message, outcome, startedAt);
        return;
      }
      if (outcome !== ANSWERS_ITSELF) this.#succeeded(message, outcome, startedAt);
    } catch (thrown) {
      this.#failed(message, thrown, startedAt);
    }
    this.#vacate(message);
  }

  #awaitHandler(
    message: InboxMessage,
    outcome: PromiseLike<unknown> | DetachedReply,
    startedAt: number,
  ): void {
    const isDetached = outcome instanceof DetachedReply;
    if (isDetached) this.detach(message);
    Promise.resolve(isDetached ? outcome.promise : outcome).then(
      (value) => {
        if (value instanceof DetachedReply) return this.#awaitHandler(message, value, startedAt);
        this.#succeeded(message, value, startedAt);
        this.#vacate(message);
      },
      (thrown: unknown) => {
        this.#failed(message, thrown, startedAt);
        this.#vacate(message);
      },
    );
  }

  /** Lets the next message run once a handler has ended or returned detached(). It may be called for both. */
  #vacate(message: InboxMessage): void {
    if (!message.holdsSlot) {
      this.advance();
      return;
    }
    message.holdsSlot = false;
    message.countedIn?.handlerEnded(message);
    this.#release();
  }

  #release(): void {
    this.#running--;
    this.#latestRun = undefined;
    this.advance();
  }

  #succeeded(message: InboxMessage, value: unknown, startedAt: number): void {
    try {
      if (message.wantsReply && !message.finished) message.source.reply(message, value);
      else if (message.wantsReply && message.abortReason) stopStreamsIn(value, message.abortReason);
    } catch (cause) {
      this.#failed(message, unsendableReply(this.ref.name, cause), startedAt);
      return;
    }
    this.handled++;
    this.#ended(message, startedAt);
  }

  #failed(message: InboxMessage, thrown: unknown, startedAt: number): void {
    const mayEndOnStop = !message.wantsReply && (!message.holdsSlot || message.isRepeated);
    if (mayEndOnStop && isAbortBy(this.stopping, thrown)) {
      this.#ended(message, startedAt);
      return;
    }
    const refusal = answerThrown(message, thrown, this.ref.name);
    this.failed++;
    this.#ended(message, startedAt);
    this.#threw(refusal ?? thrown, message, message.wantsReply || refusal !== undefined);
  }

  #ended(message: InboxMessage, startedAt: number): void {
    this.#unfinished?.delete(message);
    message.finish();
    const durationMs = handlerEndMs() - startedAt;
    this.runMs += durationMs;
    if (message.holdsSlot) reportIfSlow(this.#delegate, message, durationMs);
  }

  #runTask(task: Task, hook?: "onStart" | "onError"): void {
    const context = new HookContext(this);
    this.#latestRun = context;
    this.#running++;
    const report = (thrown: unknown): void =>
      hook === "onError"
        ? this.#delegate.events.handlerError(this.ref.name, thrown, false)
        : this.#threw(thrown);
    const ended = (outcome: unknown): void => {
      if (outcome instanceof DetachedReply) void this.#awaitHook(outcome.promise, report);
      this.#release();
    };
    const threw = (thrown: unknown): void => {
      if (hook === "onStart") this.#failStart(thrown);
      report(thrown);
      this.#release();
    };
    try {
      const outcome = task(context);
      failIfDeadlocked(outcome, context);
      if (isThenable(outcome)) Promise.resolve(outcome).then(ended, threw);
      else ended(outcome);
    } catch (thrown) {
      threw(thrown);
    }
  }

  async #awaitHook(work: Promise<unknown>, report: (thrown: unknown) => void): Promise<void> {
    this.#detachedHooks++;
    await work.catch((thrown: unknown) => isAbortBy(this.stopping, thrown) || report(thrown));
    this.#detachedHooks--;
    this.advance();
  }

  /** Reports an error, and queues onError ahead of all else, since it belongs to the run that has just ended. */
  #threw(thrown: unknown, message?: InboxMessage, isReported = false): void {
    const endpoint = this.endpoint;
    const hasHook = endpoint.has("onError") && this.#state !== "stopped";
    this.#delegate.events.handlerError(this.ref.name, thrown, isReported || hasHook, message);
    forgetHandlerEnd();
    if (!hasHook) return;
    const onError: Task = (context) => endpoint.runHook({ name: "onError", error: thrown, message }, context);
    this.backlog.unshiftHook(() => this.#runTask(onError, "onError"));
  }
}
