import { checkOptions, rules } from "../common/options.js";
import type { DrainedOptions, SendOptions } from "../common/ref.js";
import { ASK_OPTIONS, type CallOptions } from "./call-options.js";
import type { Caller } from "./caller.js";
import type { Route, Target } from "./route.js";

export const IDEMPOTENT_OPTIONS = { ...ASK_OPTIONS, idempotent: rules.boolean };

function checkKeyOptions(options: unknown): void {
  checkOptions("an ask with a key", options, IDEMPOTENT_OPTIONS);
}

/** A ref to a group or a key. Unlike a ref to one endpoint, it cannot be sent in a message. */
export class RoutedRef implements Target {
  readonly name: string;
  readonly #caller: Caller;
  readonly #route: Route | (() => Route);
  readonly #checkOptions: Target["checkOptions"];

  /** `route` is a function if the route can change between calls. */
  constructor(caller: Caller, name: string, route: Route | (() => Route), check = checkKeyOptions) {
    this.name = name;
    this.#caller = caller;
    this.#route = route;
    this.#checkOptions = check;
  }

  get route(): Route {
    return typeof this.#route === "function" ? this.#route() : this.#route;
  }

  get caller(): Caller {
    return this.#caller;
  }

  get address(): undefined {
    return undefined;
  }

  get uri(): string {
    return this.name;
  }

  // These three work when destructured. `forKey` makes a ref for each call, so `send` and `drained` are made on use.
  readonly ask = (message: unknown, options?: CallOptions): Promise<unknown> =>
    this.#caller.ask(this, message, options);

  get send(): (message: unknown, options?: SendOptions) => boolean {
    return (message, options) => this.#caller.send(this, message, options);
  }

  get drained(): (options?: DrainedOptions) => Promise<void> {
    return (options) => this.#caller.drained(this, options);
  }

  checkOptions(options: unknown): void {
    this.#checkOptions(options);
  }
}
