import { Bag } from "../../common/bag.js";
import { clockMs } from "../../common/clock.js";
import { messageOf, RpcError, withDelivery } from "../../common/errors.js";
import { quote } from "../../common/text.js";
import { Waiters } from "../../common/waiting.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { Interceptors } from "../calls/interceptors.js";
import type { EndpointContext, EndpointDefinition } from "../endpoint.js";
import type { RpcEnv } from "../env.js";
import type { Events } from "../events.js";
import type { Limits } from "../options.js";
import { releaseIfUnread } from "../streams/index.js";
import { Backlog, type HookCall } from "./backlog.js";
import type { Capacity } from "./capacity.js";
import { HandlerContext, HookContext } from "./context.js";
import { type Handle, toHandle } from "./handlers.js";
import type { InboxMessage } from "./inbox-message.js";
import type { MessageLoop, Runnable } from "./message-loop.js";
import { asHandlerError, DetachedReply, isThenable, Refusal } from "./outcomes.js";

/** What the inboxes of one env share. */
export interface InboxServices {
  readonly env: RpcEnv;
  readonly settings: Limits;
  readonly events: Events;
  readonly loop: MessageLoop;
  readonly capacity: Capacity;
  readonly incoming: Interceptors | undefined;
  /** The endpoint has begun to stop, so its name is free. */
  stopping(inbox: Inbox): void;
  /** It has stopped, and owes no reply. */
  retired(inbox: Inbox): void;
}

/**
 * One endpoint's queue, and the code that runs it.
 *
 * A handler or hook holds one of `concurrency` slots until it returns, settles or detaches.
 * onStart runs first and onStop last, each alone. Every message is finished exactly once.
 */
export class Inbox implements Runnable {
  readonly ref: EndpointRef;
  readonly backlog: Backlog;
  // With thousands of endpoints each object that a message touches is a cache miss, so the totals are fields.
  handled = 0;
  failed = 0;
  waitMs = 0;
  runMs = 0;
  isScheduled = false;
  readonly #services: InboxServices;
  readonly #endpoint: EndpointDefinition;
  readonly #handleAsk: Handle;
  readonly #handleSend: Handle;
  // These are made on first use, for the same reason.
  #unfinished: Bag<InboxMessage> | undefined;
  #progress: Waiters | undefined;
  #stopController: AbortController | undefined;
  #state: "open" | "draining" | "closing" | "stopped" = "open";
  #slots = 1;
  #running = 0;
  #latestRun: HookContext | undefined;

  constructor(services: InboxServices, ref: EndpointRef, endpoint: EndpointDefinition) {
    this.ref = ref;
    this.backlog = new Backlog(services.capacity.crowded, () => this.#advance());
    this.#services = services;
    this.#endpoint = endpoint;
    this.#handleAsk = toHandle(ref.name, endpoint, "receiveAndReply");
    this.#handleSend = toHandle(ref.name, endpoint, "receive");
    const open = (): void => {
      this.#slots = endpoint.concurrency ?? 1;
    };
    if (endpoint.onStart) {
      this.postHook((context) => endpoint.onStart?.(context));
      this.postHook(open);
    } else open();
  }

  get env(): RpcEnv {
    return this.#services.env;
  }

  /** Messages whose handlers have begun and not ended, detached ones included. */
  get unfinished(): number {
    return this.#unfinished?.size ?? 0;
  }

  /** Whether its name still leads here. */
  get isOpen(): boolean {
    return this.#state === "open";
  }

  get isIdle(): boolean {
    return this.#running === 0 && this.backlog.isEmpty;
  }

  get stopping(): AbortSignal {
    this.#stopController ??= new AbortController();
    return this.#stopController.signal;
  }

  /** Whether nothing else can run until this run ends. */
  isBlockedBy(run: HookContext): boolean {
    return this.#slots === 1 && this.#running === 1 && this.#latestRun === run;
  }

  /** A message from a socket runs at once if nothing is ahead of it. A local one never does. */
  post(message: InboxMessage): void {
    const now = clockMs();
    const isAdmitted = message.body !== undefined && this.#services.loop.admitsArrival(now);
    if (isAdmitted && this.#hasFreeSlot && this.backlog.isEmpty && !message.source.isCongested) {
      this.#run(message, now);
      return;
    }
    message.queuedAt = now;
    this.backlog.push(message);
    this.#advance();
  }

  postHook(hook: (context: EndpointContext) => unknown): void {
    this.backlog.pushHook(() => this.#runHook(hook, (thrown) => this.#threw(thrown)));
    this.#advance();
  }

  runNext(now: number): void {
    if (!this.#hasFreeSlot) return;
    const next: InboxMessage | HookCall | undefined = this.backlog.shift();
    if (typeof next === "function") next();
    else if (next) this.#runQueued(next, now);
    this.backlog.settle();
    this.#advance();
  }

  /** Fires the hooks' signal. */
  announceStop(): void {
    if (this.stopping.aborted) return;
    const reason = new RpcError("ABORTED", `Endpoint ${quote(this.ref.name)} is stopping`);
    this.#stopController?.abort(reason);
  }

  /** Takes no more messages, handles those that it has, and resolves after onStop. */
  async stop(): Promise<void> {
    if (this.#state === "open") {
      this.#state = "draining";
      this.#services.stopping(this);
      this.announceStop();
      this.postHook(() => {});
    }
    await this.until(() => this.#state === "stopped");
  }

  async until(condition: () => boolean): Promise<void> {
    this.#progress ??= new Waiters();
    while (!condition()) await this.#progress.wait();
  }

  /** Gives up on everything. onStop still runs if a handler that is stuck ever ends. */
  abandon(reason: RpcError): { readonly queued: number; readonly running: number } {
    const left = { queued: this.backlog.messages, running: this.unfinished };
    this.backlog.clear((message) => message.refuse(reason));
    for (const message of this.#unfinished?.toArray() ?? []) {
      message.abort(reason);
      message.refuse(withDelivery(reason, "unknown"));
    }
    this.#unfinished = undefined;
    void this.stop();
    return left;
  }

  /** A detached handler has given up its slot, but still takes memory. */
  get #hasFreeSlot(): boolean {
    return this.#running < this.#slots && this.unfinished < this.#services.settings.maxRunningHandlers;
  }

  #advance(): void {
    if (this.#hasFreeSlot && this.backlog.hasNext) this.#services.loop.schedule(this);
    else if (this.#state !== "open" && this.isIdle) this.#windDown();
    this.#progress?.wake();
  }

  #windDown(): void {
    if (this.#state === "draining") {
      this.#slots = 1;
      this.postHook((context) => {
        // Only now, so that the hook is posted again if `abandon` drops it.
        this.#state = "closing";
        return this.#endpoint.onStop?.(context);
      });
      return;
    }
    this.#state = "stopped";
    if (this.unfinished === 0) this.#services.retired(this);
  }

  #runQueued(message: InboxMessage, now: number): void {
    const waitedMs = now - message.queuedAt;
    this.waitMs += waitedMs;
    if (message.abortReason) {
      message.refuse(withDelivery(message.abortReason, "not-handled"));
    } else if (message.timeoutMs > 0 && waitedMs > message.timeoutMs) {
      message.refuse(new RpcError("TIMEOUT", `The ask timed out in the inbox of ${quote(this.ref.name)}`));
    } else {
      this.#run(message, now);
    }
  }

  #run(message: InboxMessage, startedAt: number): void {
    try {
      message.source.read(message);
    } catch (error) {
      this.failed++;
      message.refuse(error instanceof RpcError ? error : new RpcError("UNDECODABLE", messageOf(error)));
      return;
    }
    const context = new HandlerContext(this, message);
    message.started = true;
    this.#latestRun = context;
    this.#running++;
    try {
      const outcome = this.#invoke(message, context);
      if (isThenable(outcome) || outcome instanceof DetachedReply) {
        this.#awaitHandler(message, outcome, startedAt);
        return;
      }
      this.#succeeded(message, outcome, startedAt);
    } catch (thrown) {
      this.#failed(message, thrown, startedAt);
    }
    this.#release();
  }

  #invoke(message: InboxMessage, context: HandlerContext): unknown {
    const handle = message.wantsReply ? this.#handleAsk : this.#handleSend;
    const { incoming } = this.#services;
    return incoming ? incoming.handle(message, context, handle) : handle(message.content, context);
  }

  #awaitHandler(
    message: InboxMessage,
    outcome: PromiseLike<unknown> | DetachedReply,
    startedAt: number,
  ): void {
    this.#unfinished ??= new Bag();
    this.#unfinished.add(message);
    this.#follow(
      outcome,
      (value) => this.#succeeded(message, value, startedAt),
      (thrown) => this.#failed(message, thrown, startedAt),
    );
  }

  /** Sees a run through to its end, and releases its slot then, or as soon as it detaches. */
  #follow(outcome: unknown, succeeded: (value: unknown) => void, failed: (thrown: unknown) => void): void {
    const settled = (value: unknown): void => {
      if (value instanceof DetachedReply)
        void value.promise.then(succeeded, failed).then(() => this.#advance());
      else succeeded(value);
      this.#release();
    };
    if (!isThenable(outcome)) {
      settled(outcome);
      return;
    }
    Promise.resolve(outcome).then(settled, (thrown: unknown) => {
      failed(thrown);
      this.#release();
    });
  }

  #release(): void {
    this.#running--;
    this.#latestRun = undefined;
    this.#advance();
  }

  #succeeded(message: InboxMessage, value: unknown, startedAt: number): void {
    try {
      if (message.wantsReply && !message.finished) message.source.reply(message, value);
    } catch (cause) {
      const code = cause instanceof RpcError ? cause.code : "UNENCODABLE";
      const text = `The reply of ${quote(this.ref.name)} cannot be sent: ${messageOf(cause)}`;
      this.#failed(message, new Refusal(code, text, { delivery: "handled" }), startedAt);
      return;
    }
    this.handled++;
    this.#ended(message, startedAt);
  }

  #failed(message: InboxMessage, thrown: unknown, startedAt: number): void {
    let refusal: RpcError | undefined;
    try {
      if (thrown instanceof Refusal) refusal = thrown.unmarked();
      else if (message.wantsReply && !message.finished)
        message.source.replyThrown(message, asHandlerError(thrown));
    } catch (cause) {
      // Even looking at what was thrown can throw, if it has getters or is a proxy.
      const text = `Endpoint ${quote(this.ref.name)} threw something that cannot be sent: ${messageOf(cause)}`;
      if (message.wantsReply) message.refuse(new RpcError("UNENCODABLE", text, { delivery: "handled" }));
    }
    if (refusal) message.refuse(refusal);
    if (!refusal) message.attachments?.forEach(releaseIfUnread);
    this.failed++;
    this.#ended(message, startedAt);
    this.#threw(refusal ?? thrown, message.wantsReply || refusal !== undefined);
  }

  #ended(message: InboxMessage, startedAt: number): void {
    this.#unfinished?.delete(message);
    message.finish();
    const durationMs = clockMs() - startedAt;
    this.runMs += durationMs;
    const { settings, events } = this.#services;
    if (durationMs > settings.slowHandlerMs) events.slowHandler(this.ref.name, durationMs);
  }

  #runHook(hook: (context: EndpointContext) => unknown, failed: (thrown: unknown) => void): void {
    const context = new HookContext(this);
    this.#latestRun = context;
    this.#running++;
    try {
      this.#follow(hook(context), () => {}, failed);
    } catch (thrown) {
      failed(thrown);
      this.#release();
    }
  }

  /** onError goes ahead of whatever else waits, as it belongs to the run that has just ended. */
  #threw(thrown: unknown, isReported = false): void {
    const { events } = this.#services;
    const endpoint = this.#endpoint;
    const hasHook = endpoint.onError !== undefined && this.#state !== "stopped";
    events.handlerError(this.ref.name, thrown, isReported || hasHook);
    if (!hasHook) return;
    this.backlog.unshiftHook(() =>
      this.#runHook(
        (context) => endpoint.onError?.(thrown, context),
        (again) => events.handlerError(this.ref.name, again, false),
      ),
    );
  }
}
