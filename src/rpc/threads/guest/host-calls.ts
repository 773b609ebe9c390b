import { AsyncLocalStorage } from "node:async_hooks";
import { type MessagePort, receiveMessageOnPort } from "node:worker_threads";
import type { Metadata } from "../../../common/ref.js";
import { Deadlines } from "../../calls/deadlines.js";
import type { CallServices, EndpointRef } from "../../calls/endpoint-ref.js";
import type { PendingAsk } from "../../calls/pending-ask.js";
import type { RpcEnv } from "../../env.js";
import { Events } from "../../events.js";
import { KeepAlive } from "../../keep-alive.js";
import { ThreadCodec } from "../codec.js";
import { Link, sizeOf } from "../link.js";
import type { BlockingEnvCall, EnvCall, GuestSetup, Outcome, RefHandle, ToHost } from "../protocol.js";
import { ThreadValues } from "../values.js";
import { Borrowed } from "./borrowed.js";
import { GuestRoute } from "./route.js";
import { ThreadEnv } from "./thread-env.js";

interface Caller {
  resolve(value: unknown): void;
  reject(thrown: unknown): void;
}

/** A guest's way to its env, and through that to everyone else. */
export class HostCalls {
  readonly link: Link<ToHost>;
  readonly env: RpcEnv;
  readonly services: CallServices;
  readonly borrowed: Borrowed;
  readonly values: ThreadValues;
  /** The endpoint's own ref. It is the first thing that the host sends. */
  self!: EndpointRef;
  /** The run that keeps the whole endpoint from doing anything else, if there is one. */
  loneRun: object | undefined;
  readonly #setup: GuestSetup;
  readonly #callers = new Map<number, Caller>();
  readonly #currentRun = new AsyncLocalStorage<number>();
  #lastId = 0;

  constructor(port: MessagePort, setup: GuestSetup) {
    this.#setup = setup;
    this.link = new Link(port);
    this.env = new ThreadEnv(this) as unknown as RpcEnv;
    this.services = {
      settings: { ...setup.limits, transport: {} },
      deadlines: new Deadlines(),
      keepAlive: new KeepAlive(),
      events: new Events(this.env, {}),
      outgoing: undefined,
    };
    this.borrowed = new Borrowed(
      (peer) => new GuestRoute(this, peer),
      (loan, times) => this.link.tell("giveBack", loan, times),
    );
    this.values = new ThreadValues(new ThreadCodec(setup.limits), this.borrowed, this.link, this.services);
  }

  /** Marks the calls that `action` leads to as this run's. That slows promises, so it is done only if needed. */
  during(run: number, action: () => unknown): unknown {
    return this.#setup.tracksRuns ? this.#currentRun.run(run, action) : action();
  }

  /** Returns the call's id. */
  ask(ask: PendingAsk, message: unknown): number {
    const { target, timeoutMs, metadata, waitForPeer } = ask;
    const handle = this.borrowed.ofRef(target);
    const packet = this.values.pack(message);
    const id = this.#expect(ask);
    this.link.tell(
      "ask",
      id,
      handle,
      { timeoutMs, metadata, waitForPeer },
      packet,
      this.#currentRun.getStore(),
    );
    return id;
  }

  /** Returns the message's size. */
  send(target: EndpointRef, message: unknown, metadata: Metadata | undefined): number {
    const packet = this.values.pack(message);
    const size = sizeOf(packet);
    this.link.tell("send", this.borrowed.ofRef(target), metadata, packet, this.#currentRun.getStore());
    return size;
  }

  async call(method: EnvCall, parameters: readonly unknown[], signal?: AbortSignal): Promise<unknown> {
    const packet = this.values.pack(parameters);
    let id = 0;
    const answer = new Promise((resolve, reject) => {
      id = this.#expect({ resolve, reject });
    });
    const cancel = (): void => this.link.tell("cancel", id);
    this.link.tell("callEnv", id, method, packet);
    if (signal?.aborted) cancel();
    signal?.addEventListener("abort", cancel);
    return answer.finally(() => signal?.removeEventListener("abort", cancel));
  }

  /** For the env's methods that return at once. The host never blocks on a guest, so this cannot deadlock. */
  callBlocking(method: BlockingEnvCall, parameters: readonly unknown[]): unknown {
    const { answerFlag, answerPort } = this.#setup;
    this.link.tell("callEnvBlocking", method, this.values.pack(parameters));
    while (Atomics.exchange(answerFlag, 0, 0) === 0) Atomics.wait(answerFlag, 0, 0);
    return this.values.open(receiveMessageOnPort(answerPort)?.message);
  }

  answered(id: number, outcome: Outcome, target: RefHandle | undefined): void {
    const caller = this.#callers.get(id) as Caller;
    this.#callers.delete(id);
    if (target) this.borrowed.toRef(target);
    try {
      caller.resolve(this.values.open(outcome));
    } catch (thrown) {
      caller.reject(thrown);
    }
  }

  #expect(caller: Caller): number {
    this.#callers.set(++this.#lastId, caller);
    return this.#lastId;
  }
}
