import type { Worker } from "node:worker_threads";
import { clockMs } from "../../../common/clock.js";
import { messageOf, RpcError, withDelivery } from "../../../common/errors.js";
import { Queue } from "../../../common/queue.js";
import type { Peer } from "../../../common/ref.js";
import { printable, quote } from "../../../common/text.js";
import { Waiters } from "../../../common/waiting.js";
import { threadEntryUrl } from "../../../thread-url.js";
import type { CallServices } from "../../calls/endpoint-ref.js";
import type { EndpointContext } from "../../endpoint.js";
import type { Limits } from "../../options.js";
import type { ThreadCodec } from "../codec.js";
import { Link } from "../link.js";
import type { EndpointTraits, GuestSetup, Outcome, ToGuest, ToHost } from "../protocol.js";
import { isFailure, ThreadValues } from "../values.js";
import { GuestCalls } from "./guest-calls.js";
import type { KeptError, KeptErrors } from "./kept-errors.js";
import { Loans } from "./loans.js";
import { type HookJob, type MessageJob, Run } from "./run.js";

/** What all the threads of one endpoint are made from. */
export interface ThreadPlan {
  readonly name: string;
  readonly moduleUrl: string;
  readonly threads: number;
  readonly data: unknown;
  /** Whether interceptors see incoming messages, and so may keep them or wrap them in an async context. */
  readonly isIntercepted: boolean;
  readonly codec: ThreadCodec;
  readonly services: CallServices;
}

export interface ThreadOwner {
  /** Whether the inbox has been opened, which it is once the first threads have started. */
  readonly isOpen: boolean;
  readonly keptErrors: KeptErrors;
  /** The thread has loaded, started or freed a slot. */
  changed(thread: EndpointThread): void;
  /** `crash` is absent if the thread was told to end. */
  ended(thread: EndpointThread, crash: RpcError | undefined): void;
}

/** One worker thread as the host sees it: its slots, and the runs that it holds. */
export class EndpointThread {
  /** Hooks that wait for this very thread. */
  readonly hooks = new Queue<Run>();
  readonly bornAt: number = clockMs();
  traits: EndpointTraits | undefined;
  /** Whether its onStart is over. */
  hasStarted = false;
  /** The slots in use. */
  busy = 0;
  readonly #plan: ThreadPlan;
  readonly #owner: ThreadOwner;
  readonly #worker: Worker;
  readonly #link: Link<ToGuest>;
  readonly #loans = new Loans();
  readonly #values: ThreadValues;
  readonly #calls: GuestCalls;
  readonly #start: Run;
  readonly #runs = new Map<number, Run>();
  readonly #progress = new Waiters();
  #state: "live" | "retiring" | "exiting" | "ended" = "live";
  #failure: { readonly thrown: unknown } | undefined;
  #terminatedBy: RpcError | undefined;

  constructor(plan: ThreadPlan, owner: ThreadOwner, context: EndpointContext) {
    const { MessageChannel, Worker } = process.getBuiltinModule("node:worker_threads");
    const { port1: answerPort, port2 } = new MessageChannel();
    const answerFlag = new Int32Array(new SharedArrayBuffer(4));
    const { moduleUrl, services, isIntercepted: tracksRuns } = plan;
    const workerData: GuestSetup = {
      moduleUrl,
      limits: limitsOf(services),
      tracksRuns,
      answerFlag,
      answerPort: port2,
    };
    this.#plan = plan;
    this.#owner = owner;
    this.#worker = new Worker(importerOf(threadEntryUrl()), { workerData, transferList: [port2] });
    const link = new Link<ToGuest>(this.#worker);
    const values = new ThreadValues(plan.codec, this.#loans, link, services);
    this.#link = link;
    this.#values = values;
    this.#calls = new GuestCalls(context.env, {
      link,
      values,
      loans: this.#loans,
      answerFlag,
      answerPort,
      within: (run, action) => this.#within(run, action),
    });
    this.#start = new Run({ hook: "onStart" }, services.keepAlive);
    this.hooks.push(this.#start);
    this.#listen(context);
    link.tell("load", values.pack(context.self), values.pack(plan.data));
  }

  /** Resolves when its onStart is over, or it has ended. */
  get started(): Promise<unknown> {
    return this.#start.result;
  }

  get hasRoom(): boolean {
    return this.traits !== undefined && this.busy < (this.hasStarted ? this.traits.concurrency : 1);
  }

  take(run: Run): void {
    try {
      if ("hook" in run.job) this.#sendHook(run.id, run.job);
      else this.#sendMessage(run.id, run.job);
    } catch (error) {
      run.refuse(withDelivery(error as RpcError, "not-handled"));
      return;
    }
    this.busy++;
    this.#runs.set(run.id, run);
  }

  announceStop(reason: unknown): void {
    this.#link.tell("stopping", this.#values.packFailure(reason));
  }

  peerChanged(peer: Peer): void {
    if (this.#loans.has(peer)) this.#link.tell("peerChanged", this.#loans.ofPeer(peer));
  }

  /** Runs onStop, alone. The thread then ends, though not before its detached replies and streams have. */
  async stop(reason: RpcError): Promise<void> {
    if (!this.traits) return this.terminate(reason);
    await this.#until(() => this.#isIdle);
    if (this.#state === "ended") return;
    this.hooks.push(new Run({ hook: "onStop" }, this.#plan.services.keepAlive));
    this.#owner.changed(this);
    await this.#until(() => this.#isIdle);
    if (this.#state === "live") this.#state = "retiring";
    this.#advance();
    if (this.#state !== "exiting") return;
    this.#worker.ref();
    await this.#until(() => this.#state === "ended");
  }

  /** Does not wait for the thread, which a blocking system call can keep for any length of time. */
  terminate(reason: RpcError): void {
    this.#terminatedBy ??= reason;
    void this.#worker.terminate();
    this.#worker.unref();
    this.#ended(0);
  }

  get #isIdle(): boolean {
    return this.busy === 0 && this.hooks.length === 0;
  }

  get #isAlone(): boolean {
    return this.#plan.threads === 1 && this.traits?.concurrency === 1;
  }

  #listen(context: EndpointContext): void {
    const { streams } = this.#values;
    streams.onClosed = () => this.#advance();
    this.#link.listen<ToHost>({
      ...streams.notices,
      ...this.#calls.notices,
      loaded: (traits) => {
        this.traits = traits;
        this.#advance();
      },
      loadFailed: (failure) => {
        this.#failure = { thrown: this.#values.unpackFailure(failure) };
        void this.#worker.terminate();
      },
      detached: (id) => this.#detached(id),
      ended: (id, outcome) => this.#runEnded(id, outcome),
      stop: () => context.stop(),
    });
    this.#worker.on("error", (thrown) => {
      this.#failure ??= { thrown };
    });
    // Node delivers all that the thread had posted before this.
    this.#worker.on("exit", (code) => this.#ended(code));
    this.#worker.unref();
  }

  #sendMessage(id: number, { side, message, context }: MessageJob): void {
    const { signal, sender, metadata } = context;
    signal.throwIfAborted();
    const values = this.#values;
    // Only an ask from a socket is ours alone: a send may yet be a dead letter, and interceptors see both.
    const isOurs = side === "receiveAndReply" && sender !== context.self.peer && !this.#plan.isIntercepted;
    const identity = context.identity && values.pack(context.identity);
    const packet = values.pack(message, { isOurs });
    const envelope = { side, sender: this.#loans.ofPeer(sender), metadata, identity, isAlone: this.#isAlone };
    this.#link.tell("handle", id, envelope, packet);
    signal.addEventListener("abort", () => this.#link.tell("abort", id, values.packFailure(signal.reason)));
  }

  #sendHook(id: number, { hook, peer, error, thrownBy }: HookJob): void {
    const blocksAll = hook === "onStart" && (this.#plan.threads === 1 || !this.#owner.isOpen);
    const isAlone = blocksAll || (this.#isAlone && hook !== "onStop");
    const call = { hook, isAlone, thrownBy, peer: peer && this.#loans.ofPeer(peer) };
    this.#link.tell("runHook", id, call, error && this.#values.packFailure(error.thrown));
  }

  #within(id: number | undefined, action: () => void): void {
    const job = id === undefined ? undefined : this.#runs.get(id)?.job;
    if (job && "scope" in job && job.scope) job.scope(action);
    else action();
  }

  #detached(id: number): void {
    const run = this.#runs.get(id);
    if (!run) return;
    run.detach();
    this.#free(run);
    this.#advance();
  }

  #runEnded(id: number, outcome: Outcome | undefined): void {
    const run = this.#runs.get(id);
    if (!run) return;
    this.#runs.delete(id);
    if (!run.isDetached) this.#free(run);
    if (outcome && isFailure(outcome)) this.#threw(run, this.#values.unpackFailure(outcome));
    else this.#returned(run, outcome);
    this.#advance();
  }

  #returned(run: Run, reply: Outcome | undefined): void {
    try {
      run.succeed(reply && this.#values.unpack(reply));
    } catch (error) {
      run.refuse(withDelivery(error as RpcError, "handled"));
    }
  }

  /** An RpcError here is a refusal: the guest has wrapped any that its own code threw. */
  #threw(run: Run, thrown: unknown): void {
    const { job } = run;
    if (thrown instanceof RpcError && !run.isHook) {
      run.refuse(thrown);
      return;
    }
    const { name, services } = this.#plan;
    const isHeard =
      this.traits?.hooks.includes("onError") === true && !("hook" in job && job.hook === "onError");
    if (run.isHook) {
      services.events.handlerError(name, thrown, isHeard);
      if (isHeard) this.#keptBy(run.id).report();
    } else if (isHeard) {
      this.#owner.keptErrors.add(thrown, this.#keptBy(run.id));
    }
    run.fail(thrown);
  }

  #keptBy(run: number): KeptError {
    return {
      report: () => {
        if (this.#state === "exiting" || this.#state === "ended") return false;
        this.hooks.unshift(new Run({ hook: "onError", thrownBy: run }, this.#plan.services.keepAlive));
        this.#owner.changed(this);
        return true;
      },
      forget: () => this.#link.tell("forgetError", run),
    };
  }

  #free(run: Run): void {
    this.busy--;
    if (run === this.#start) this.hasStarted = true;
  }

  #advance(): void {
    if (this.#state === "ended") return;
    this.#owner.changed(this);
    this.#progress.wake();
    if (this.#state !== "retiring" || !this.#isIdle || this.#values.streams.arriving > 0) return;
    for (const run of this.#runs.values()) if (!run.isHook) return;
    this.#state = "exiting";
    this.#link.tell("exit");
  }

  async #until(condition: () => boolean): Promise<void> {
    while (!condition()) await this.#progress.wait();
  }

  #ended(exitCode: number): void {
    if (this.#state === "ended") return;
    const wasExpected = this.#state === "exiting" || this.#terminatedBy !== undefined;
    const reason = withDelivery(this.#terminatedBy ?? this.#explain(exitCode), "unknown");
    this.#state = "ended";
    this.busy = 0;
    for (const run of [...this.#runs.values(), ...this.hooks.takeAll()]) run.refuse(reason);
    this.#runs.clear();
    this.#values.streams.close(reason);
    if (!wasExpected) this.#calls.abortAll(reason);
    this.#owner.ended(this, wasExpected ? undefined : reason);
    this.#progress.wake();
  }

  #explain(exitCode: number): RpcError {
    const { name, moduleUrl } = this.#plan;
    const cause = this.#failure?.thrown;
    const why = this.#failure ? printable(messageOf(cause), 1000) : `it exited with code ${exitCode}`;
    const what = this.traits
      ? `A thread of endpoint ${quote(name)} crashed`
      : `Endpoint ${quote(name)} could not be loaded from ${printable(moduleUrl, 1000)}`;
    return new RpcError("THREAD_CRASHED", `${what}: ${why}`, { cause });
  }
}

/**
 * A thread inherits Node's flags, and with `--input-type` its entry cannot be a file. Giving it all the
 * other flags is no way out, as a Worker refuses V8's in `execArgv`.
 */
function importerOf(module: URL): URL {
  return new URL(`data:text/javascript,${encodeURIComponent(`import ${JSON.stringify(module)}`)}`);
}

/** The numbers among the settings. The rest, such as functions and keys, stays on the host. */
function limitsOf({ settings }: CallServices): Limits {
  const numbers = Object.entries(settings).filter(([, value]) => typeof value === "number");
  return Object.fromEntries(numbers) as unknown as Limits;
}
