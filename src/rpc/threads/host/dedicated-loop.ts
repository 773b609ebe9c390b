import { clockMs } from "../../../common/clock.js";
import { messageOf, RpcError, withDelivery } from "../../../common/errors.js";
import { Queue } from "../../../common/queue.js";
import type { Peer } from "../../../common/ref.js";
import { quote } from "../../../common/text.js";
import { backoffMs } from "../../../common/waiting.js";
import type { EndpointContext } from "../../endpoint.js";
import type { EndpointTraits, HookName } from "../protocol.js";
import type { EndpointThread, ThreadOwner, ThreadPlan } from "./endpoint-thread.js";
import { KeptErrors } from "./kept-errors.js";
import { type HookJob, type MessageJob, Run } from "./run.js";

const MAX_RESTART_DELAY_MS = 5000;
/** A thread that lived this long was not part of a run of crashes. */
const STEADY_MS = 10_000;
/** How many hooks a busy thread may fall behind the others before the inbox waits for it. */
const MAX_HOOKS_BEHIND = 1024;

/**
 * Hands what leaves one inbox to that endpoint's threads, and replaces those that crash.
 *
 * The inbox lets out no more than the threads have slots for. So a run waits here only while a thread is
 * being replaced or is busy with a hook, and no thread is given a message that it cannot start at once.
 */
export class DedicatedMessageLoop implements ThreadOwner {
  readonly keptErrors: KeptErrors = new KeptErrors();
  isOpen = false;
  readonly #plan: ThreadPlan;
  readonly #retired: () => void;
  /** Each with the number of crashes in a row that came before it. */
  readonly #threads = new Map<EndpointThread, number>();
  readonly #restarts = new Set<NodeJS.Timeout>();
  readonly #waiting = new Queue<Run>();
  #context: EndpointContext | undefined;
  #newThread: (() => EndpointThread) | undefined;
  #traits: EndpointTraits | undefined;
  /** Why nothing can run, while no thread is up and the last one to try did not get through its start. */
  #outage: RpcError | undefined;
  #isStopping = false;

  constructor(plan: ThreadPlan, retired: () => void) {
    this.#plan = plan;
    this.#retired = retired;
  }

  /** Of all threads together. It is known once one of them has loaded the module. */
  get concurrency(): number {
    return this.#plan.threads * (this.#traits?.concurrency ?? 1);
  }

  has(hook: HookName): boolean {
    return this.#traits?.hooks.includes(hook) === true;
  }

  async start(context: EndpointContext): Promise<void> {
    try {
      // Most programs have no threads, and need not load this.
      const { EndpointThread } = await import("./endpoint-thread.js");
      this.#newThread = () => new EndpointThread(this.#plan, this, context);
    } catch (cause) {
      // It is then reported like any other thread that cannot start.
      this.#newThread = () => {
        throw cause;
      };
    }
    this.#context = context;
    const { signal } = context;
    signal.addEventListener("abort", () => {
      for (const thread of this.#threads.keys()) thread.announceStop(signal.reason);
    });
    for (let i = 0; i < this.#plan.threads && !this.#isStopping; i++) this.#spawn(0);
    await Promise.all([...this.#threads.keys()].map((thread) => thread.started));
    this.isOpen = true;
  }

  /** On whichever thread is free. */
  run(job: MessageJob | HookJob): Promise<unknown> {
    const run = new Run(job, this.#plan.services.keepAlive);
    if (this.#outage) run.refuse(this.#outage);
    else this.#waiting.push(run);
    this.#dispatch();
    return run.result;
  }

  /** On every thread, each in its own time, so that one long handler does not leave the others idle. */
  broadcast(hook: HookName, peer: Peer, error?: RpcError): Promise<unknown> | undefined {
    const threads = [...this.#threads.keys()];
    if (!this.has(hook) || threads.length === 0) {
      for (const thread of threads) thread.peerChanged(peer);
      return undefined;
    }
    const results = threads.map((thread) => {
      const run = new Run({ hook, peer, error: error && { thrown: error } }, this.#plan.services.keepAlive);
      thread.hooks.push(run);
      return run.result;
    });
    this.#dispatch();
    const isFarBehind = threads.some((thread) => thread.hooks.length > MAX_HOOKS_BEHIND);
    return isFarBehind ? Promise.all(results) : Promise.race(results);
  }

  async stop(): Promise<void> {
    const reason = new RpcError("ABORTED", `Endpoint ${quote(this.#plan.name)} has stopped`);
    this.#stopRestarting();
    await Promise.all([...this.#threads.keys()].map((thread) => thread.stop(reason)));
  }

  /** Ends the threads, whatever they are doing. */
  terminate(reason: RpcError): void {
    this.#stopRestarting();
    this.#giveUp(reason);
    for (const thread of this.#threads.keys()) thread.terminate(reason);
  }

  changed(thread: EndpointThread): void {
    this.#traits ??= thread.traits;
    if (thread.hasStarted) this.#outage = undefined;
    this.#dispatch();
  }

  ended(thread: EndpointThread, crash: RpcError | undefined): void {
    const crashes = clockMs() - thread.bornAt < STEADY_MS ? (this.#threads.get(thread) ?? 0) : 0;
    this.#threads.delete(thread);
    if (crash) this.#lost(crash, crashes, thread.hasStarted);
    if (this.#isStopping && this.#threads.size === 0) this.#retired();
  }

  #spawn(crashes: number): void {
    const context = this.#context as EndpointContext;
    try {
      const thread = (this.#newThread as () => EndpointThread)();
      this.#threads.set(thread, crashes);
      if (context.signal.aborted) thread.announceStop(context.signal.reason);
    } catch (cause) {
      const text = `Endpoint ${quote(this.#plan.name)} could not start a thread: ${messageOf(cause)}`;
      this.#lost(new RpcError("THREAD_CRASHED", text, { cause }), crashes, false);
    }
  }

  #lost(crash: RpcError, crashes: number, hadStarted: boolean): void {
    const { name, services } = this.#plan;
    services.events.handlerError(name, crash, false);
    if (!hadStarted && this.#threads.size === 0) this.#giveUp(crash);
    if (!this.#isStopping) this.#restartLater(crashes);
  }

  #restartLater(crashes: number): void {
    const timer = setTimeout(
      () => {
        this.#restarts.delete(timer);
        // A module that has never loaded is a mistake in the program, which trying again does not mend.
        if (this.#traits) this.#spawn(crashes + 1);
        else if (this.#threads.size > 0) this.#restartLater(crashes + 1);
      },
      backoffMs(crashes, MAX_RESTART_DELAY_MS),
    );
    this.#restarts.add(timer.unref());
  }

  #giveUp(reason: RpcError): void {
    this.#outage = withDelivery(reason, "not-handled");
    for (const run of this.#waiting.takeAll()) run.refuse(this.#outage);
  }

  #stopRestarting(): void {
    this.#isStopping = true;
    for (const timer of this.#restarts) clearTimeout(timer);
    this.#restarts.clear();
    if (this.#threads.size === 0) this.#retired();
  }

  #dispatch(): void {
    for (let thread = this.#leastBusy(); thread; thread = this.#leastBusy()) {
      const hook = thread.hooks.peek();
      const next = thread.hasStarted ? this.#waiting.peek() : undefined;
      const isHookFirst = hook && (!next || hook.id < next.id || "thrownBy" in hook.job);
      thread.take((isHookFirst ? thread.hooks : this.#waiting).shift() as Run);
    }
  }

  /** Of the threads that have both a free slot and something to do. */
  #leastBusy(): EndpointThread | undefined {
    let best: EndpointThread | undefined;
    for (const thread of this.#threads.keys()) {
      const hasWork = thread.hooks.length > 0 || (thread.hasStarted && this.#waiting.length > 0);
      if (hasWork && thread.hasRoom && (!best || thread.busy < best.busy)) best = thread;
    }
    return best;
  }
}
