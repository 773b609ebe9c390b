import { messageOf, RpcError, withDelivery } from "../common/errors.js";
import { queueMicrotask } from "../common/event-loop.js";
import { onDemand } from "../common/on-demand.js";
import { Queue } from "../common/queue.js";
import type { Peer } from "../common/ref.js";
import { quote } from "../common/text.js";
import { backoffMs } from "../common/waiting.js";
import type { Backlog } from "../dispatch/backlog.js";
import type { RunContext } from "../dispatch/context.js";
import type { Endpoint, Hook, HookName } from "../dispatch/endpoint.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import { JavaObject } from "../java/index.js";
import type { EndpointThread, ThreadDelegate } from "./endpoint-thread.js";
import { Job } from "./job.js";
import type { ThreadPlan } from "./plan.js";
import type { EndpointTraits } from "./protocol.js";
import { isBinary, transfer } from "./transfer.js";

// A pool library such as Piscina does not fit here. Its workers are interchangeable, and it cancels a task by
// ending one, whereas an endpoint's threads keep state and each run its hooks. It would also put a second
// queue behind the inbox, outside the inbox's bounds.

/** The code for threads is loaded on demand, since most programs have none. */
const loadEndpointThread = onDemand(() => import("./endpoint-thread.js"));

const MAX_RESTART_DELAY_MS = 5000;
/** How many hooks a busy thread may fall behind the others before the inbox waits for it. */
const MAX_HOOKS_BEHIND = 1024;
const MAX_PREFETCHED = 256;
const MAX_PREFETCHED_BYTES = 16 * 1024;

interface WaitingHook {
  readonly hook: Hook;
  resolve(outcome: unknown): void;
}

/** Hands what leaves one inbox to the least busy of that endpoint's threads, and replaces those that crash. */
export class DedicatedMessageLoop implements Endpoint, ThreadDelegate {
  readonly #plan: ThreadPlan;
  readonly #running: Set<DedicatedMessageLoop>;
  readonly #threads = new Set<EndpointThread>();
  readonly #restarts = new Set<NodeJS.Timeout>();
  /** The jobs and hooks that no thread can take yet, because it is being replaced or runs a hook. */
  readonly #waiting = new Queue<Job | WaitingHook>();
  #context!: RunContext;
  #traits: EndpointTraits | undefined;
  /** Why nothing can run, while no thread is up and the last one to try did not get through its start. */
  #outage: RpcError | undefined;
  #isStopping = false;
  #isPrefetchDue = false;

  /** The loop adds itself to `running` for as long as it has, or may start, a thread. */
  constructor(plan: ThreadPlan, running: Set<DedicatedMessageLoop>) {
    this.#plan = plan;
    this.#running = running;
  }

  get concurrency(): number {
    return this.#plan.threads * (this.#traits?.concurrency ?? 1);
  }

  get startError(): unknown {
    return [...this.#threads].find((thread) => thread.startError)?.startError ?? this.#outage;
  }

  has(hook: HookName): boolean {
    return hook !== "onError" || this.#traits?.hooks.includes(hook) === true;
  }

  handle(_kind: string, content: unknown, _context: RunContext, message: InboxMessage): unknown {
    const { isIntercepted } = this.#plan;
    const job = (!isIntercepted && (message.handover as Job)) || this.#newJob(message, content);
    if (job.isUnsent) this.#enqueue(job);
    return job.outcome();
  }

  runHook(hook: Hook, context: RunContext): unknown {
    if (hook.name === "onStart") return this.#start(context);
    if (hook.name === "onStop") return this.#stop();
    const job = hook.message?.handover as Job | undefined;
    // Without interceptors, the thread has already passed its handler's error to its own onError.
    if (job?.thrown && !this.#plan.isIntercepted) return undefined;
    const thrower = job?.thread as EndpointThread;
    if (job?.thrown?.error === hook.error && this.#threads.has(thrower)) return thrower.runHook(hook, job);
    const { keepAlive } = this.#plan;
    keepAlive.hold();
    return new Promise((resolve) => this.#enqueue({ hook, resolve })).finally(() => keepAlive.release());
  }

  /**
   * A lone thread gets copies of the small messages that wait, so that it need not sleep between them.
   * They stay in the inbox, and can be recalled until the thread claims them.
   */
  prefetch(backlog: Backlog): void {
    if (this.#plan.threads > 1 || this.#isPrefetchDue) return;
    this.#isPrefetchDue = true;
    queueMicrotask(() => {
      this.#isPrefetchDue = false;
      const [thread] = this.#threads;
      // Do not prefetch while a handler awaits a call: it would gain nothing, and the call may be to its own inbox.
      if (!thread?.hasStarted || !thread.relay.isIdle || this.#waiting.length > 0) return;
      // Skip the messages at the front of the backlog, which the thread mostly has already.
      const sent = thread.busy - this.concurrency;
      let next =
        sent > 0 && (backlog.at(sent - 1)?.handover as Job | undefined)?.thread === thread ? sent : 0;
      while (next < MAX_PREFETCHED && this.#prefetchOne(backlog.at(next), thread)) next++;
    });
  }

  /** Ends the threads, whatever they are doing. */
  terminate(reason: RpcError): void {
    this.#stopRestarting();
    this.#outage = withDelivery(reason, "not-handled");
    for (const thread of this.#threads) thread.terminate(reason);
    this.#dispatch();
  }

  changed(thread: EndpointThread): void {
    this.#traits ??= thread.traits;
    if (this.#outage && thread.hasStarted && this.#threads.has(thread)) this.#outage = undefined;
    this.#dispatch();
  }

  ended(thread: EndpointThread, crash: RpcError | undefined, unstarted: Job[]): void {
    this.#threads.delete(thread);
    for (const job of unstarted.reverse()) if (job.message.started) this.#waiting.unshift(job);
    if (crash) this.#crashed(crash, thread.crashesInARow, thread.hasStarted);
    if (this.#isStopping && this.#threads.size === 0) this.#running.delete(this);
    this.#dispatch();
  }

  async #start(context: RunContext): Promise<void> {
    this.#context = context;
    this.#running.add(this);
    await Promise.all(Array.from({ length: this.#plan.threads }, () => this.#spawn(0)));
  }

  async #stop(): Promise<void> {
    const reason = new RpcError("ABORTED", `Endpoint ${quote(this.#plan.ref.name)} has stopped`);
    this.#stopRestarting();
    await Promise.all([...this.#threads].map((thread) => thread.stop(reason)));
  }

  /** `content` is what the interceptors have made of the message, if there are any. */
  #newJob(message: InboxMessage, content?: unknown): Job {
    const { payloads, shapes, keepAlive, isIntercepted, ref } = this.#plan;
    const job = new Job(message, keepAlive, isIntercepted);
    try {
      if (!message.started) message.source.read(message);
      job.snapshot = payloads.snapshot(isIntercepted ? content : message.content, shapes);
    } catch (error) {
      job.fail(error);
    }
    // Only a peer's ask may give its memory to the thread. A send may yet be a dead letter, and interceptors see both.
    const parts = job.snapshot?.attachments;
    const isOurs = parts && message.wantsReply && message.source.peer !== ref.peer && !isIntercepted;
    if (isOurs && !parts.some((each) => each instanceof JavaObject)) parts.filter(isBinary).forEach(transfer);
    return job;
  }

  /** Gives the thread one waiting message early. Returns false if that message, and so the rest, must wait. */
  #prefetchOne(message: InboxMessage | undefined, thread: EndpointThread): boolean {
    if (!message || message.size > MAX_PREFETCHED_BYTES) return false;
    if (message.abortReason) return true;
    const job = (message.handover as Job | undefined) ?? this.#newJob(message);
    if (!job.isUnsent) return true;
    if (!job.snapshot || job.snapshot.attachments || job.snapshot.size > MAX_PREFETCHED_BYTES) return false;
    thread.take(job);
    return true;
  }

  #enqueue(item: Job | WaitingHook): void {
    this.#waiting.push(item);
    this.#dispatch();
  }

  #dispatch(): void {
    for (let next = this.#waiting.peek(); next; next = this.#waiting.peek()) {
      const thread = this.#leastBusy();
      const refusal = this.#outage ?? (next instanceof Job ? next.message.abortReason : undefined);
      const isForAll = !(next instanceof Job) && next.hook.peer !== undefined;
      if (!isForAll && !refusal && !thread?.hasRoom) return;
      this.#waiting.shift();
      if (!(next instanceof Job)) {
        next.resolve(isForAll ? this.#broadcast(next.hook) : (refusal ?? thread?.runHook(next.hook)));
      } else if (refusal) next.refuse(refusal);
      else thread?.take(next);
    }
  }

  #leastBusy(): EndpointThread | undefined {
    let best: EndpointThread | undefined;
    for (const thread of this.#threads) {
      if (!best?.hasRoom || (thread.hasRoom && thread.busy < best.busy)) best = thread;
    }
    return best;
  }

  /** Each thread runs a network hook in its own time, so that one long handler does not leave the others idle. */
  #broadcast(hook: Hook): Promise<unknown> | undefined {
    const threads = [...this.#threads].filter((thread) => thread.traits);
    const results = this.#traits?.hooks.includes(hook.name) ? threads.map((each) => each.runHook(hook)) : [];
    if (hook.name === "onDisconnected")
      for (const thread of this.#threads) thread.peerLeft(hook.peer as Peer);
    if (results.length === 0) return undefined;
    const isFarBehind = threads.some((thread) => thread.busy > MAX_HOOKS_BEHIND);
    return isFarBehind ? Promise.all(results) : Promise.race(results);
  }

  /** Resolves when the thread has run onStart, or has failed. */
  async #spawn(crashes: number): Promise<void> {
    try {
      const { EndpointThread } = await loadEndpointThread("THREAD_CRASHED");
      if (this.#isStopping) return;
      const thread = new EndpointThread(this.#plan, this, this.#context, crashes);
      this.#threads.add(thread);
      await thread.started;
    } catch (cause) {
      const text = `Endpoint ${quote(this.#plan.ref.name)} could not start a thread: ${messageOf(cause)}`;
      this.#crashed(new RpcError("THREAD_CRASHED", text, { cause }), crashes, false);
      this.#dispatch();
    }
  }

  #crashed(crash: RpcError, crashes: number, hadStarted: boolean): void {
    this.#plan.events.handlerError(this.#plan.ref.name, crash, false);
    if (!hadStarted && this.#threads.size === 0) this.#outage = withDelivery(crash, "not-handled");
    if (!this.#isStopping) this.#restartLater(crashes);
  }

  #restartLater(crashes: number): void {
    const restart = (): void => {
      this.#restarts.delete(timer);
      // A module that has never loaded is a mistake in the program, which trying again does not mend.
      if (this.#traits) void this.#spawn(crashes + 1);
      else if (this.#threads.size > 0) this.#restartLater(crashes + 1);
    };
    const timer = setTimeout(restart, backoffMs(crashes, MAX_RESTART_DELAY_MS)).unref();
    this.#restarts.add(timer);
  }

  #stopRestarting(): void {
    this.#isStopping = true;
    for (const timer of this.#restarts) clearTimeout(timer);
    if (this.#threads.size === 0) this.#running.delete(this);
  }
}
