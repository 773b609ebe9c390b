import { formatEndpointUri, type RpcAddress } from "../common/address.js";
import type { DrainedOptions, Peer, Ref } from "../common/ref.js";
import { checkAskOptions } from "./call-options.js";
import type { Caller } from "./caller.js";
import type { Route, Target } from "./route.js";

/** The symbol by which any copy of the package knows a ref. Only the copy that made a ref can send it. */
const REF_BRAND = Symbol.for("flintwire.Ref");

/** A name and the route to it. Its public type is {@link Ref}. */
export class EndpointRef implements Target {
  readonly name: string;
  /** Where other envs can dial the endpoint. This env's own route to it may use another address. */
  readonly address: RpcAddress | undefined;
  readonly #caller: Caller;
  readonly #route: Route;
  #ask: Ref["ask"] | undefined;
  #send: Ref["send"] | undefined;

  constructor(caller: Caller, route: Route, name: string, address: RpcAddress | undefined) {
    this.name = name;
    this.address = address;
    this.#caller = caller;
    this.#route = route;
  }

  get [REF_BRAND](): true {
    return true;
  }

  get caller(): Caller {
    return this.#caller;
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

  // `ask` and `send` are getters, so that they also work when destructured or passed as callbacks.
  get ask(): Ref["ask"] {
    this.#ask ??= (message, options) => this.#caller.ask(this, message, options);
    return this.#ask;
  }

  get send(): Ref["send"] {
    this.#send ??= (message, options) => this.#caller.send(this, message, options);
    return this.#send;
  }

  drained(options?: DrainedOptions): Promise<void> {
    return this.#caller.drained(this, options);
  }

  checkOptions(options: unknown): void {
    checkAskOptions(options);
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
}

/**
 * Whether a value is a ref, for use in a schema. It cannot tell the endpoint's protocol.
 *
 * @example
 * z.object({ worker: z.custom<Ref<Worker>>(isRef) })
 */
export function isRef(value: unknown): value is Ref {
  return typeof value === "object" && value !== null && REF_BRAND in value;
}
