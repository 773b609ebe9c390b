import type { Caller } from "../calls/caller.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import { onAbort } from "../common/abort-watch.js";
import { RpcError } from "../common/errors.js";
import type { Peer } from "../common/ref.js";
import { printable } from "../common/text.js";
import { pause } from "../common/waiting.js";
import { ENDPOINT_STATES, type EndpointState, type Lifecycle } from "../dispatch/lifecycle.js";
import { VERIFIER_NAME, type WatchAnswer, type WatchQuestion } from "../dispatch/verifier.js";
import { RemotePeer } from "./remote-peer.js";

/** How often to poll a peer that cannot delay its answer until the endpoint's state changes. */
const POLL_MS = 1000;

/** What is known of an endpoint. A Spark-dialect peer says only that it exists, which counts as "ready". */
export interface Status {
  readonly state: EndpointState | "not-found";
  /** What the endpoint's onStart threw. */
  readonly error?: Error | undefined;
  /** Resolves when this endpoint, not a later one of its name, is in none of `states`. Rejects as `statusOf` does. */
  past(states: readonly EndpointState[], signal: AbortSignal): Promise<Status>;
}

const NOT_FOUND: Status = { state: "not-found", past: async () => NOT_FOUND };
const STOPPED: Status = { state: "stopped", past: async () => STOPPED };

/** Learns the states of endpoints, here and at peers. Its questions hold no process open. */
export class Watches {
  readonly #localPeer: Peer;
  readonly #findLocal: (name: string) => Lifecycle | undefined;
  readonly #caller: Caller;
  readonly #renewAfterMs: number;

  constructor(
    localPeer: Peer,
    findLocal: (name: string) => Lifecycle | undefined,
    caller: Caller,
    connectionTimeoutMs: number,
  ) {
    this.#localPeer = localPeer;
    this.#findLocal = findLocal;
    this.#caller = caller;
    // Ask again within the timeout, since a connection that awaits an answer in silence for that long is closed.
    this.#renewAfterMs = connectionTimeoutMs / 2;
  }

  /** Whether this env can watch the ref. It cannot watch another env's local ref, which leads to no peer. */
  canWatch({ peer }: EndpointRef): boolean {
    return peer === this.#localPeer || peer instanceof RemotePeer;
  }

  /** Looks up an endpoint's status. Rejects with an RpcError if the peer cannot be asked, or `signal` fires. */
  async statusOf(ref: EndpointRef, signal: AbortSignal): Promise<Status> {
    if (!(ref.peer instanceof RemotePeer)) return localStatus(this.#findLocal(ref.name));
    // A plain lookup comes first if there has been no hello yet to settle the dialect.
    if (!holdsQuestions(ref)) {
      const answer = await this.#ask(ref, { name: ref.name }, Infinity, signal);
      if (!holdsQuestions(ref)) return this.#read(ref, answer);
    }
    return this.#read(ref, await this.#ask(ref, { name: ref.name, past: [] }, Infinity, signal));
  }

  #read(ref: EndpointRef, answer: unknown): Status {
    if (answer === false) return NOT_FOUND;
    if (answer === true) return this.#polled(ref);
    const { id, state, error } = (answer ?? {}) as WatchAnswer;
    if (typeof id !== "string" || !ENDPOINT_STATES.includes(state)) {
      throw new RpcError("PROTOCOL_ERROR", `Peer ${ref.peer.id} gave no valid answer to a watch`);
    }
    return { state, error, past: (past, signal) => this.#wait(ref, { name: ref.name, id, past }, signal) };
  }

  async #wait(ref: EndpointRef, question: WatchQuestion, signal: AbortSignal): Promise<Status> {
    for (;;) {
      try {
        const answer = await this.#ask(ref, question, this.#renewAfterMs, signal);
        // A bare `true` comes from a Spark-dialect peer that has taken the address over.
        if (typeof answer === "boolean") return STOPPED;
        const status = this.#read(ref, answer);
        if (!question.past.includes(status.state as EndpointState)) return status;
      } catch (error) {
        if (hasCode(error, "TIMEOUT")) continue;
        throw error;
      }
      await pause(POLL_MS, signal);
    }
  }

  /**
   * The status of a Spark-dialect endpoint. It has no id, so it counts as the same only while its peer is
   * connected.
   */
  #polled(ref: EndpointRef): Status {
    const connections = [...(ref.peer as RemotePeer).state.connections];
    const past = async (states: readonly EndpointState[], signal: AbortSignal): Promise<Status> => {
      while (states.includes("ready")) {
        await pause(POLL_MS, signal);
        if (!connections.some(({ client }) => client.isOpen)) {
          throw new RpcError("CONNECTION_CLOSED", `The connection to ${ref.peer.id} was lost`);
        }
        if ((await this.#ask(ref, { name: ref.name }, Infinity, signal)) !== true) return STOPPED;
      }
      return { state: "ready", past };
    };
    return { state: "ready", past };
  }

  async #ask(ref: EndpointRef, question: object, timeoutMs: number, signal: AbortSignal): Promise<unknown> {
    const verifier = new EndpointRef(this.#caller, ref.route, VERIFIER_NAME, ref.address);
    try {
      return await verifier.ask(question, { timeoutMs, signal });
    } catch (error) {
      // A JVM in client mode cannot answer lookups, so its refusal counts as proof that the endpoint exists.
      if (hasCode(error, "ENDPOINT_NOT_FOUND")) return true;
      if (hasCode(error, "OVERLOADED") && (error as RpcError).delivery === "not-handled") {
        await pause(POLL_MS, signal);
        return this.#ask(ref, question, timeoutMs, signal);
      }
      if (error instanceof RpcError) throw error;
      throw new RpcError("REQUEST_FAILED", `The lookup at ${ref.peer.id} failed`, { cause: error });
    }
  }
}

export function notWatchable({ uri }: EndpointRef): string {
  return `the ref to ${printable(uri)} is another env's. Make one with this env's endpointRef(uri)`;
}

function holdsQuestions({ peer }: EndpointRef): boolean {
  return (
    peer instanceof RemotePeer && [...peer.state.connections].some(({ dialect }) => dialect === "native")
  );
}

function hasCode(error: unknown, code: RpcError["code"]): boolean {
  return error instanceof RpcError && error.code === code;
}

function localStatus(lifecycle: Lifecycle | undefined): Status {
  if (!lifecycle) return NOT_FOUND;
  const past = (states: readonly EndpointState[], signal: AbortSignal): Promise<Status> =>
    new Promise((resolve, reject) => {
      const abort = (): void => reject(new RpcError("ABORTED", "The watch was ended"));
      if (signal.aborted) return abort();
      const stopListening = onAbort(signal, () => {
        stopWaiting();
        abort();
      });
      const stopWaiting = lifecycle.whenPast(states, () => {
        stopListening();
        resolve(localStatus(lifecycle));
      });
    });
  return { state: lifecycle.state, error: lifecycle.error, past };
}
