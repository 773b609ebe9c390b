import type { Ask, AskCarrier } from "../calls/ask.js";
import { RpcError, withDelivery } from "../common/errors.js";
import type { KeepAlive } from "../common/keep-alive.js";
import { releaseStreams } from "../dialects/payloads.js";
import type { Snapshot } from "../dialects/snapshot.js";
import type { Handover, InboxMessage } from "../dispatch/inbox-message.js";
import { DetachedReply, Refusal } from "../dispatch/outcomes.js";

export interface JobThread {
  /** Takes a job back from the thread. Returns false if the thread has started it. */
  takeBack(job: Job): boolean;
  answered(job: Job, hasFailed: boolean): void;
}

type JobResult = { readonly value: unknown } | { readonly error: unknown };

/** One of the inbox's messages, on its way to a thread and back. */
export class Job implements Ask, Handover {
  readonly message: InboxMessage;
  /** EndpointThread decides what becomes of the jobs of a thread that ends. */
  readonly outlivesConnection = true;
  /** The thread hears over its connection when a reader leaves. False with interceptors, which may add streams. */
  readonly hearsReader: boolean;
  carrier: AskCarrier | undefined = undefined;
  requestId = 0;
  serial = 0;
  /** The encoded message, or undefined if it could not be encoded. */
  snapshot: Snapshot | undefined;
  thread: JobThread | undefined;
  isDetached = false;
  /** What the thread answered with, if that was a failure. */
  thrown: { readonly error: unknown } | undefined;
  readonly #keepAlive: KeepAlive;
  #isRecalled = false;
  /** The job's result, kept because a prefetched job may finish before the inbox asks for it. */
  #outcome: JobResult | undefined;
  #waiter: ((outcome: JobResult) => void) | undefined;

  constructor(message: InboxMessage, keepAlive: KeepAlive, isIntercepted: boolean) {
    this.message = message;
    this.hearsReader = !isIntercepted;
    this.#keepAlive = keepAlive;
    message.handover = this;
  }

  get isUnsent(): boolean {
    return !this.thread && !this.#outcome;
  }

  /** What the handler gave, or a promise of it. */
  outcome(): unknown {
    const outcome = this.#outcome;
    if (outcome && "error" in outcome) throw outcome.error;
    return outcome ? outcome.value : this.#expect();
  }

  recall(): boolean {
    this.#isRecalled ||= !this.message.started && (this.thread?.takeBack(this) ?? true);
    return this.#isRecalled;
  }

  abort(reason: RpcError): void {
    if (!this.recall()) this.carrier?.abandon(this, reason);
  }

  /** Notes that the handler has detached. The inbox gets a DetachedReply, which the thread's answer settles. */
  detach(): void {
    const waiter = this.#waiter;
    this.#outcome = { value: new DetachedReply(this.#expect()) };
    this.isDetached = true;
    waiter?.(this.#outcome);
  }

  resolve(value: unknown): void {
    this.#settle({ value });
    this.thread?.answered(this, false);
  }

  reject(error: unknown): void {
    this.thrown = { error };
    this.fail(error);
    this.thread?.answered(this, true);
  }

  /** Refuses a job that no thread has started, and releases its streams. */
  refuse(reason: RpcError): void {
    releaseStreams(this.snapshot?.attachments, reason);
    this.fail(withDelivery(reason, "not-handled"));
  }

  /** Fails the job. An RpcError is a failure of the call itself, since a handler's error comes as a RemoteError. */
  fail(cause: unknown): void {
    const error = cause instanceof RpcError ? new Refusal(cause.code, cause.message, cause) : cause;
    this.#settle({ error });
  }

  #expect(): Promise<unknown> {
    this.#keepAlive.hold();
    return new Promise((resolve, reject) => {
      this.#waiter = (outcome) => {
        this.#keepAlive.release();
        if ("error" in outcome) reject(outcome.error);
        else resolve(outcome.value);
      };
    });
  }

  #settle(outcome: JobResult): void {
    const waiter = this.#waiter;
    this.#waiter = undefined;
    this.#outcome ??= outcome;
    waiter?.(outcome);
  }
}
