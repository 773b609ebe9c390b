import type { MessagePort } from "node:worker_threads";
import { messageOf, RpcError, withDelivery } from "../../../common/errors.js";
import type { AskOptions, Metadata, Ref } from "../../../common/ref.js";
import type { EndpointRef } from "../../calls/endpoint-ref.js";
import type { RpcEnv } from "../../env.js";
import type { FileServer } from "../../files/index.js";
import type { Link } from "../link.js";
import type { BlockingEnvCall, CallNotices, EnvCall, Outcome, Packet, ToGuest } from "../protocol.js";
import type { ThreadValues } from "../values.js";
import type { Loans } from "./loans.js";

type Method = (env: RpcEnv, parameters: never, signal: AbortSignal) => Promise<unknown>;

const METHODS: Record<EnvCall, Method> = {
  setupEndpointRef: (env, [uri, options]: [string, AskOptions], signal) =>
    env.setupEndpointRef(uri, { ...options, signal }),
  openChannel: async (env, [uri]: [string], signal) => {
    const chunks = await env.openChannel(uri, { signal });
    return { chunks, byteCount: chunks.byteCount };
  },
  stop: (env, [ref]: [Ref]) => env.stop(ref),
  shutdown: (env, [options]: Parameters<RpcEnv["shutdown"]>) => env.shutdown(options),
  drained: (_, [ref]: [Ref]) => ref.drained(),
};

const BLOCKING_METHODS: Record<BlockingEnvCall, (env: RpcEnv, parameters: never) => unknown> = {
  endpointRef: (env, [uri]: [string]) => env.endpointRef(uri),
  setupIsolatedEndpoint: (env, parameters: Parameters<RpcEnv["setupIsolatedEndpoint"]>) =>
    env.setupIsolatedEndpoint(...parameters),
  stats: (env) => env.stats(),
  fileServer: (env, [method, first, second]: [keyof FileServer, string, string]) =>
    env.fileServer[method](first, second),
};

export interface GuestLine {
  readonly link: Link<ToGuest>;
  readonly values: ThreadValues;
  readonly loans: Loans;
  readonly answerFlag: Int32Array;
  readonly answerPort: MessagePort;
  /** Acts in the async context of one of the guest's runs. */
  within(run: number | undefined, action: () => void): void;
}

/** Makes a guest's calls on its behalf, so that they share the env's connections, order and interceptors. */
export class GuestCalls {
  readonly #env: RpcEnv;
  readonly #line: GuestLine;
  readonly #pending = new Map<number, AbortController>();

  constructor(env: RpcEnv, line: GuestLine) {
    this.#env = env;
    this.#line = line;
  }

  readonly notices: CallNotices = {
    ask: (call, handle, options, message, run) => {
      const { loans, values } = this.#line;
      const target = loans.toRef(handle);
      const ask = (signal: AbortSignal): Promise<unknown> =>
        target.ask(values.unpack(message), { ...options, signal });
      this.#line.within(run, () => void this.#answer(call, ask, target));
    },
    send: (handle, metadata, message, run) =>
      this.#line.within(run, () => this.#send(this.#line.loans.toRef(handle), metadata, message)),
    callEnv: (call, method, parameters) => {
      const { values } = this.#line;
      void this.#answer(call, (signal) =>
        METHODS[method](this.#env, values.unpack(parameters) as never, signal),
      );
    },
    callEnvBlocking: (method, parameters) => this.#answerBlocked(method, parameters),
    cancel: (call) => this.#pending.get(call)?.abort(),
    giveBack: (loan, times) => this.#line.loans.takeBack(loan, times),
  };

  abortAll(reason: RpcError): void {
    for (const controller of this.#pending.values()) controller.abort(reason);
  }

  async #answer(
    id: number,
    call: (signal: AbortSignal) => Promise<unknown>,
    target?: EndpointRef,
  ): Promise<void> {
    const { link, values, loans } = this.#line;
    const controller = new AbortController();
    this.#pending.set(id, controller);
    let outcome: Outcome;
    try {
      outcome = this.#packReply(await call(controller.signal));
    } catch (thrown) {
      outcome = values.packFailure(thrown);
    }
    this.#pending.delete(id);
    link.tell("answer", id, outcome, target && loans.ofRef(target));
  }

  #packReply(reply: unknown): Packet {
    try {
      return this.#line.values.pack(reply);
    } catch (error) {
      throw error instanceof RpcError ? withDelivery(error, "handled") : error;
    }
  }

  #answerBlocked(method: BlockingEnvCall, parameters: Packet): void {
    const { values, answerFlag, answerPort } = this.#line;
    let outcome: Outcome;
    try {
      outcome = values.pack(BLOCKING_METHODS[method](this.#env, values.unpack(parameters) as never));
    } catch (thrown) {
      outcome = values.packFailure(thrown);
    }
    answerPort.postMessage(outcome, outcome.transfer);
    Atomics.store(answerFlag, 0, 1);
    Atomics.notify(answerFlag, 0);
  }

  /** The guest's `send` has long returned, so what it would have thrown is a dead letter. */
  #send(target: EndpointRef, metadata: Metadata | undefined, packet: Packet): void {
    let message: unknown;
    try {
      message = this.#line.values.unpack(packet);
      target.send(message, metadata && { metadata });
    } catch (cause) {
      const error =
        cause instanceof RpcError ? cause : new RpcError("UNENCODABLE", messageOf(cause), { cause });
      const { peer, name: endpoint, route } = target;
      route.services.events.deadLetter({ direction: "outgoing", peer, endpoint, message, error });
    }
  }
}
