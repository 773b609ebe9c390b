import { formatEndpointUri, type RpcAddress } from "../../common/address.js";
import type { ByteReader } from "../../common/bytes.js";
import type { RpcError } from "../../common/errors.js";
import type { AskOptions, Metadata, Peer, Ref, SendOptions } from "../../common/ref.js";
import type { Events } from "../events.js";
import type { KeepAlive } from "../keep-alive.js";
import type { InFlight } from "../native/send-credit.js";
import type { Settings } from "../options.js";
import { checkAskOptions, checkSendOptions } from "./call-options.js";
import type { Deadlines } from "./deadlines.js";
import type { Interceptors } from "./interceptors.js";
import { PendingAsk } from "./pending-ask.js";

/** What every call in an env shares. */
export interface CallServices {
  readonly settings: Settings;
  readonly deadlines: Deadlines;
  readonly keepAlive: KeepAlive;
  readonly events: Events;
  /** Absent unless one of them wraps outgoing calls. */
  readonly outgoing: Interceptors | undefined;
}

/** The way to one env's endpoints: an Outbox, or the local dispatcher. */
export interface Route {
  readonly services: CallServices;
  readonly peer: Peer;
  /** Why the last dial failed, while that is the latest news. */
  readonly lastFailure?: RpcError | undefined;
  /** Both throw if the message cannot travel. */
  ask(ask: PendingAsk, message: unknown): void;
  send(target: EndpointRef, message: unknown, metadata: Metadata | undefined): boolean;
  drained(name: string): Promise<void>;
}

/** A name and a route. Its public type is {@link Ref}. */
export class EndpointRef {
  readonly name: string;
  /** Where others can dial it. This env may know a way there already, under another address. */
  readonly address: RpcAddress | undefined;
  readonly #route: Route;
  #envelope: ByteReader | undefined;
  #inFlight: InFlight | undefined;

  constructor(route: Route, name: string, address: RpcAddress | undefined) {
    this.name = name;
    this.address = address;
    this.#route = route;
  }

  get route(): Route {
    return this.#route;
  }

  get peer(): Peer {
    return this.#route.peer;
  }

  get uri(): string {
    return formatEndpointUri(this);
  }

  /** Belongs to SendCredit. */
  get inFlight(): InFlight | undefined {
    return this.#inFlight;
  }

  set inFlight(inFlight: InFlight | undefined) {
    this.#inFlight = inFlight;
  }

  ask(message: unknown, options?: AskOptions): Promise<unknown> {
    const { outgoing } = this.#route.services;
    return outgoing ? outgoing.ask(this, message, options) : this.askDirectly(message, options);
  }

  send(message: unknown, options?: SendOptions): boolean {
    if (options !== undefined) checkSendOptions(options);
    const { outgoing } = this.#route.services;
    return outgoing
      ? outgoing.send(this, message, options)
      : this.#route.send(this, message, options?.metadata);
  }

  drained(): Promise<void> {
    return this.#route.drained(this.name);
  }

  /** Asks, past the interceptors. */
  askDirectly(message: unknown, options: AskOptions | undefined): Promise<unknown> {
    let reply: Promise<unknown> | undefined;
    try {
      if (options !== undefined) checkAskOptions(options);
      const ask = new PendingAsk(this, options);
      reply = ask.promise();
      // A stack overflow in the executor has rejected it already.
      if (ask.settled) return reply;
      ask.startClock();
      this.#launch(ask, message, options?.signal);
      return reply;
    } catch (error) {
      // Only a stack overflow gets here with a promise made, and then the caller never sees that one.
      reply?.catch(() => {});
      return Promise.reject(error);
    }
  }

  /** The bytes that open each message to this endpoint in the Spark dialect are built once. */
  envelope(build: (target: EndpointRef) => ByteReader): ByteReader {
    this.#envelope ??= build(this);
    return this.#envelope;
  }

  typed<P>(): Ref<P> {
    return this as unknown as Ref<P>;
  }

  toString(): string {
    return this.uri;
  }

  toJSON(): string {
    return this.uri;
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return `Ref(${this.uri})`;
  }

  protected post(ask: PendingAsk, message: unknown): void {
    this.#route.ask(ask, message);
  }

  #launch(ask: PendingAsk, message: unknown, signal: AbortSignal | undefined): void {
    try {
      if (signal?.aborted) ask.abort(signal.reason);
      else this.post(ask, message);
      ask.watchSignal();
    } catch (error) {
      ask.reject(error);
    }
  }
}
