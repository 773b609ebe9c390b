import type { RpcError } from "../../../common/errors.js";
import type { Peer } from "../../../common/ref.js";
import { DetachedReply, Refusal } from "../../dispatch/outcomes.js";
import type { Context } from "../../endpoint.js";
import type { KeepAlive } from "../../keep-alive.js";
import type { HookName, Side } from "../protocol.js";

export type Scope = <R>(action: () => R) => R;

export interface MessageJob {
  readonly side: Side;
  readonly message: unknown;
  readonly context: Context;
  /** The async context that the interceptors gave the handler, such as a trace's span. */
  readonly scope: Scope | undefined;
}

export interface HookJob {
  readonly hook: HookName;
  readonly peer?: Peer | undefined;
  readonly error?: { readonly thrown: unknown } | undefined;
  readonly thrownBy?: number;
}

let lastId = 0;

/** One run of a handler or hook on a thread, as the host awaits it. It holds the process open meanwhile. */
export class Run {
  /** Also its place in line. */
  readonly id: number = ++lastId;
  readonly job: MessageJob | HookJob;
  /** Settles when the run frees its slot. That of a hook never rejects. */
  readonly result: Promise<unknown>;
  isDetached = false;
  readonly #holdProcess: (held: boolean) => void;
  #resolve!: (value: unknown) => void;
  #reject!: (thrown: unknown) => void;

  constructor(job: MessageJob | HookJob, keepAlive: KeepAlive) {
    this.job = job;
    this.result = this.#expect();
    this.#holdProcess = keepAlive.toggle();
    this.#holdProcess(true);
  }

  get isHook(): boolean {
    return "hook" in this.job;
  }

  detach(): void {
    this.isDetached = true;
    const free = this.#resolve;
    if (this.isHook) this.succeed(undefined);
    else free(new DetachedReply(this.#expect()));
  }

  succeed(value: unknown): void {
    this.#holdProcess(false);
    this.#resolve(value);
  }

  fail(thrown: unknown): void {
    this.#holdProcess(false);
    if (this.isHook) this.#resolve(undefined);
    else this.#reject(thrown);
  }

  /** Fails it with an error of our own, which its caller gets as such. */
  refuse({ code, message, delivery, cause }: RpcError): void {
    this.fail(new Refusal(code, message, { delivery, cause }));
  }

  #expect(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }
}
