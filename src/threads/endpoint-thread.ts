import type { Worker } from "node:worker_threads";
import { EndpointRef } from "../calls/endpoint-ref.js";
import { onAbort } from "../common/abort-watch.js";
import { type CallScope, inScope } from "../common/call-scope.js";
import { clockMs } from "../common/clock.js";
import { messageOf, RpcError, withDelivery } from "../common/errors.js";
import type { Peer } from "../common/ref.js";
import { printable, quote } from "../common/text.js";
import { Waiters } from "../common/waiting.js";
import type { RunContext } from "../dispatch/context.js";
import type { Hook } from "../dispatch/endpoint.js";
import type { MessageSource } from "../dispatch/inbox-message.js";
import { blockingPorts, postAnswer } from "../pipes/blocking-port.js";
import { ThreadPipe, threadPipeEnds } from "../pipes/thread.js";
import { threadEntryUrl } from "../thread-url.js";
import { PendingTable } from "../transport/pending-table.js";
import { claimBack, newClaims } from "./claims.js";
import { ThreadConnection } from "./connection.js";
import { packDeadline } from "./deadlines.js";
import { packError, unpackError } from "./errors.js";
import type { Job, JobThread } from "./job.js";
import type { ThreadPlan } from "./plan.js";
import type {
  BlockingAnswer,
  EndpointTraits,
  EnvCall,
  GuestMethods,
  GuestSetup,
  HostMethods,
} from "./protocol.js";
import { Relay } from "./relay.js";
import { watchForStuck } from "./stuck.js";

const ASK = { name: "ask", address: undefined };
const SEND = { name: "send", address: undefined };
/** A thread that lived this long was not part of a run of crashes. */
const STEADY_MS = 10_000;

export interface ThreadDelegate {
  /** Called when the thread has loaded, started or freed a slot. */
  changed(thread: EndpointThread): void;
  /** Called when the thread has ended, with a `crash` unless it was told to. `unstarted` jobs may run elsewhere. */
  ended(thread: EndpointThread, crash: RpcError | undefined, unstarted: Job[]): void;
}

/** One worker thread as the host sees it. */
export class EndpointThread implements JobThread {
  /** Resolves when the thread's onStart is over, or the thread has ended. */
  readonly started: Promise<unknown>;
  readonly relay: Relay;
  traits: EndpointTraits | undefined;
  hasStarted = false;
  /** What the thread's onStart threw. */
  startError: unknown;
  /** How many messages and hooks the thread has been given that have neither ended nor detached. */
  busy = 0;
  readonly #bornAt = clockMs();
  readonly #earlierCrashes: number;
  readonly #plan: ThreadPlan;
  readonly #delegate: ThreadDelegate;
  readonly #worker: Worker;
  readonly #pipe: ThreadPipe;
  readonly #guest: ThreadConnection<GuestMethods>;
  readonly #claims = newClaims();
  readonly #jobs = new PendingTable<Job>();
  /** What the interceptors gave each request, such as a trace's span. A handler's timer may need it long after. */
  readonly #scopes = new Map<number | null, CallScope>();
  /** Tells the guest to forget an error once its job is garbage collected, the only sign that no onError will come. */
  readonly #unreported = new FinalizationRegistry<number>((id) => this.#guest.tell("forgetError", id));
  readonly #exited = new Waiters();
  #state: "live" | "stopped" | "ended" = "live";
  #sender: MessageSource | undefined;
  #failure: { readonly thrown: unknown } | undefined;
  #stopWatchingSignal: (() => void) | undefined;
  #stopPinging: (() => void) | undefined;

  /** `context` is that of the endpoint's onStart, in the host's inbox. */
  constructor(plan: ThreadPlan, delegate: ThreadDelegate, context: RunContext, earlierCrashes: number) {
    const { moduleUrl, limits, isIntercepted, ref, events, threads } = plan;
    const [ourEnd, pipe] = threadPipeEnds();
    const [ourAnswers, answers] = blockingPorts();
    this.#plan = plan;
    this.#delegate = delegate;
    this.#earlierCrashes = earlierCrashes;
    this.relay = new Relay((request, action) => inScope(this.#scopes.get(request), action), events);
    const workerData: GuestSetup = {
      moduleUrl,
      limits,
      isIntercepted,
      pipe,
      answers,
      self: this.relay.describe(ref),
      isAlone: { atStart: threads === 1 || earlierCrashes === 0, later: threads === 1 },
      claims: this.#claims,
    };
    const { Worker } = process.getBuiltinModule("node:worker_threads");
    this.#worker = new Worker(importerOf(threadEntryUrl()), {
      workerData,
      transferList: [pipe.port, answers.port],
    });
    this.#worker.on("error", (thrown) => (this.#failure ??= { thrown }));
    this.#worker.on("exit", (code) => this.#end(code)).unref();
    const methods: HostMethods = {
      output({ name, bytes, wantsAnswer }) {
        process[name].write(bytes);
        if (wantsAnswer) postAnswer(ourAnswers, undefined);
      },
      forgetScope: (request) => this.#scopes.delete(request),
      loaded: (traits) => this.#loaded(traits, context.signal),
      detached: (request) => this.#detached(this.#jobs.get(request)),
      hookThrew: async (report) => events.handlerError(ref.name, unpackError(report), report.isHeard),
      warning: (text) => events.warning(text),
      stop: context.stop,
      giveBack: (ticket) => this.relay.takeBack(ticket),
      env: async (call, { signal }) => plan.callEnv(call, this.relay.peers, signal),
      envBlocking: async (call) => postAnswer(ourAnswers, this.#answerBlocked(call)),
    };
    this.#pipe = new ThreadPipe(ourEnd);
    this.#guest = this.relay.guest = new ThreadConnection(this.#pipe, {
      ...plan,
      methods,
      tickets: this.relay,
      deliver: (it) => this.relay.deliver(it),
      closed: (reason) => this.#kill(reason),
    });
    this.#pipe.unref();
    this.started = this.#inSlot(async () => {
      try {
        this.startError = unpackError(await this.#guest.ask("start", plan.data));
        // A replacement that cannot start is replaced in its turn, since the endpoint is already in service.
        if (this.startError && this.#earlierCrashes > 0) throw this.startError;
        this.hasStarted = true;
      } catch (thrown) {
        this.#kill(thrown);
      }
    });
  }

  /** How many threads before this one crashed in a row, or 0 once it has proved steady. */
  get crashesInARow(): number {
    return clockMs() - this.#bornAt < STEADY_MS ? this.#earlierCrashes : 0;
  }

  get hasRoom(): boolean {
    return this.hasStarted && this.#state !== "ended" && this.busy < (this.traits?.concurrency ?? 1);
  }

  take(job: Job): void {
    const { source, wantsReply, metadata } = job.message;
    if (source !== this.#sender)
      this.#guest.tell("sender", { peer: this.relay.describePeer(source.peer), identity: source.identity });
    this.#sender = source;
    try {
      this.#guest.native.writeAsk(
        wantsReply ? ASK : SEND,
        job.snapshot,
        metadata,
        job,
        packDeadline(job.message),
      );
    } catch (error) {
      job.fail(error);
      return;
    }
    job.thread = this;
    this.#jobs.set(job.requestId | 0, job);
    if (job.message.scope) this.#scopes.set(job.requestId | 0, job.message.scope);
    this.busy++;
  }

  takeBack(job: Job): boolean {
    return claimBack(this.#claims, job.requestId | 0, this.#jobs);
  }

  answered(job: Job, hasFailed: boolean): void {
    this.#jobs.take(job.requestId | 0);
    // A job that the thread refused before any handler ran gets no `forgetScope`, so its scope is dropped here.
    if (job.thrown?.error instanceof RpcError) this.#scopes.delete(job.requestId | 0);
    if (!job.isDetached) this.busy--;
    if (hasFailed && this.#plan.isIntercepted) this.#unreported.register(job, job.requestId | 0);
    this.#delegate.changed(this);
  }

  /** Resolves when the hook has ended or detached. `thrownBy` is a job of this thread. */
  runHook({ name, peer, error }: Hook, thrownBy?: Job): Promise<void> {
    const what = thrownBy ? { thrownBy: thrownBy.requestId | 0 } : packError(error, this.#plan.payloads);
    const peerId = peer && this.relay.describePeer(peer, true).id;
    return this.#inSlot(async () => this.#guest.ask("hook", { name, peerId, ...what }));
  }

  peerLeft({ id }: Peer): void {
    if (id === this.#sender?.peer.id) this.#sender = undefined;
    this.#guest.tell("dropPeer", id);
  }

  /** Runs onStop. The thread then ends, though not before its detached replies and streams have. */
  async stop(reason: RpcError): Promise<void> {
    if (!this.traits) return this.terminate(reason);
    await this.#inSlot(async () => {
      const exited = this.#exited.wait();
      this.#state = "stopped";
      if (await this.#guest.ask("stop")) await exited;
    });
  }

  /** Ends the thread without waiting for it, since a blocking system call can delay its exit for any time. */
  terminate(reason: RpcError): void {
    this.#end(0, reason);
  }

  /** Runs `work` in one of the thread's slots. A failure is ignored: it means the thread ended, which is reported. */
  async #inSlot(work: () => Promise<unknown>): Promise<void> {
    this.busy++;
    this.#plan.keepAlive.hold();
    await work().catch(() => {});
    this.#plan.keepAlive.release();
    this.busy--;
    this.#delegate.changed(this);
  }

  #loaded(traits: EndpointTraits, stopping: AbortSignal): void {
    const { stuckAfterMs } = this.#plan;
    const announceStop = (): void => this.#guest.tell("stopping");
    this.traits = traits;
    this.#delegate.changed(this);
    if (stopping.aborted) announceStop();
    else this.#stopWatchingSignal = onAbort(stopping, announceStop);
    const stuck = (): void =>
      this.#kill(new Error(`its event loop did not answer for stuckAfterMs (${stuckAfterMs})`));
    this.#stopPinging = watchForStuck(stuckAfterMs, () => this.#guest.ask("ping"), stuck);
  }

  #detached(job: Job | undefined): void {
    if (!job) return;
    job.detach();
    this.busy--;
    this.#delegate.changed(this);
  }

  #answerBlocked(call: EnvCall): BlockingAnswer {
    try {
      const value = this.#plan.callEnv(call, this.relay.peers);
      return value instanceof EndpointRef ? { ticket: this.relay.describe(value) } : { value };
    } catch (error) {
      return { error: packError(error, this.#plan.payloads) };
    }
  }

  #kill(thrown: unknown): void {
    this.#failure ??= { thrown };
    this.#end(1);
  }

  #end(exitCode: number, terminatedBy?: RpcError): void {
    if (this.#state === "ended") return;
    const hadStopped = this.#state === "stopped";
    this.#state = "ended";
    void this.#worker.terminate();
    this.#worker.unref();
    this.#pipe.readWaiting();
    const isDone = hadStopped && exitCode === 0 && this.#jobs.size === 0;
    const crash = terminatedBy || isDone ? undefined : this.#explain(exitCode);
    const reason = withDelivery(terminatedBy ?? this.#explain(exitCode), "unknown");
    this.#stopPinging?.();
    this.#stopWatchingSignal?.();
    if (!crash) this.relay.letAsksFinish();
    this.#guest.native.client.close(reason);
    const unstarted: Job[] = [];
    for (const job of this.#jobs.values()) {
      // A job with streams or moved buffers cannot run on another thread, since this thread has taken them.
      if (!this.takeBack(job)) job.fail(reason);
      else if (job.snapshot?.attachments) job.refuse(reason);
      else unstarted.push(Object.assign(job, { thread: undefined, carrier: undefined }));
    }
    for (const request of this.#jobs.ids()) this.#jobs.take(request);
    this.#scopes.clear();
    this.#delegate.ended(this, crash && reason, unstarted);
    this.#exited.wake();
  }

  #explain(exitCode: number): RpcError {
    const name = quote(this.#plan.ref.name);
    const cause = this.#failure?.thrown;
    const why = this.#failure ? printable(messageOf(cause)) : `it exited with code ${exitCode}`;
    const what = this.traits
      ? `A thread of endpoint ${name} crashed`
      : `Endpoint ${name} could not be loaded from ${printable(this.#plan.moduleUrl)}`;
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
