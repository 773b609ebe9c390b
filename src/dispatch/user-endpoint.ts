import { RpcError } from "../common/errors.js";
import { checkOption, rules } from "../common/options.js";
import { quote } from "../common/text.js";
import type { RunContext } from "./context.js";
import { type Endpoint, HOOKS, type Hook, type HookName } from "./endpoint.js";
import { isThenable, Refusal } from "./outcomes.js";

type Handler = (message: unknown, context: RunContext) => unknown;
/** One function for all asks or all sends, or one for each type. None is bound, which would cost each key memory. */
type Handlers = Handler | Map<unknown, Handler> | undefined;
type Side = "receive" | "receiveAndReply";

/** The object that a user gives to `setupEndpoint`, once it has been checked. */
type Definition = { readonly concurrency?: number } & {
  readonly [Name in HookName]?: (...parameters: unknown[]) => unknown;
} & { readonly [Name in Side]?: Handler | Record<string, Handler> };

const LIKE_A_HOOK = /^(on[A-Z]|rec[ei]+ves?($|And))/;

/** The key under which a handler may hold a variant of itself for handler tables, whose messages have a `type`. */
export const IN_TABLE: unique symbol = Symbol.for("flintwire.inTable");

const handlersRule = rules.rule(
  "a function, or a plain object of functions",
  (value) =>
    typeof value === "function" ||
    (rules.object(value) === undefined &&
      !(Symbol.iterator in (value as object)) &&
      !hasClassMethods(value as object) &&
      Object.values(value as object).every((handler) => typeof handler === "function")),
);

/** Whether a handler table inherits methods from a class. Only own keys are handlers, so those would never run. */
function hasClassMethods(table: object): boolean {
  const prototype: object | null = Object.getPrototypeOf(table);
  if (!prototype || !Object.getPrototypeOf(prototype) || !Object.hasOwn(prototype, "constructor"))
    return false;
  return Reflect.ownKeys(prototype).length > 1;
}

/** Calls the handlers and hooks of the user's object. */
export class UserEndpoint implements Endpoint {
  readonly #definition: Definition;
  readonly #name: string;
  readonly #asks: Handlers;
  readonly #sends: Handlers;
  /** What the handlers of asks and of sends get as `this`: the endpoint, or their table. */
  readonly #askOwner: unknown;
  readonly #sendOwner: unknown;

  constructor(name: string, definition: unknown) {
    checkDefinition(name, definition);
    this.#definition = definition;
    this.#name = name;
    const { receiveAndReply, receive } = definition;
    this.#asks = handlersIn(receiveAndReply);
    this.#sends = handlersIn(receive);
    this.#askOwner = typeof receiveAndReply === "function" ? definition : receiveAndReply;
    this.#sendOwner = typeof receive === "function" ? definition : receive;
  }

  get concurrency(): number {
    return this.#definition.concurrency ?? 1;
  }

  has(hook: HookName): boolean {
    return this.#definition[hook] !== undefined;
  }

  handle(kind: "ask" | "send", content: unknown, context: RunContext): unknown {
    const isAsk = kind === "ask";
    const handlers = isAsk ? this.#asks : this.#sends;
    const owner = isAsk ? this.#askOwner : this.#sendOwner;
    if (typeof handlers === "function") return handlers.call(owner, content, context);
    const type = (content as { type?: unknown } | null | undefined)?.type;
    const handler = handlers?.get(type);
    if (!handler) throw unsupported(this.#name, isAsk ? "receiveAndReply" : "receive", type);
    return handler.call(owner, content, context);
  }

  runHook({ name, peer, error }: Hook, context: RunContext): unknown {
    const takesError = name === "onError" || name === "onDisconnected" || name === "onNetworkError";
    return this.#definition[name]?.(...(peer ? [peer] : []), ...(takesError ? [error] : []), context);
  }
}

function checkDefinition(name: string, endpoint: unknown): asserts endpoint is Definition {
  checkOption(`endpoint ${quote(name)}`, endpoint, rules.object);
  if (isThenable(endpoint)) {
    throw new RpcError("INVALID_OPTION", `Endpoint ${quote(name)} is a promise: await it first`);
  }
  const known = {
    receive: handlersRule,
    receiveAndReply: handlersRule,
    concurrency: rules.limit,
    ...Object.fromEntries(HOOKS.map((hook) => [hook, rules.function])),
  };
  const parts = endpoint as Record<string, unknown>;
  for (const [key, rule] of Object.entries(known)) {
    if (parts[key] !== undefined) checkOption(`${key} of endpoint ${quote(name)}`, parts[key], rule);
  }
  // Unknown fields may be the endpoint's own state, but a field named like a hook is probably a typo.
  const slip = Object.keys(parts).find((key) => LIKE_A_HOOK.test(key) && !(key in known));
  if (slip !== undefined) {
    const text = `Endpoint ${quote(name)} has an unknown ${quote(slip)}. It takes: ${Object.keys(known).join(", ")}`;
    throw new RpcError("INVALID_OPTION", text);
  }
}

function handlersIn(given: Definition[Side]): Handlers {
  if (typeof given === "function") return given;
  const entries = Object.entries<Handler & { [IN_TABLE]?: Handler }>(given ?? {});
  // Most endpoints leave one side empty, and with many endpoints an empty Map for each adds up.
  if (entries.length === 0) return undefined;
  return new Map(entries.map(([type, handler]) => [type, handler[IN_TABLE] ?? handler]));
}

function unsupported(name: string, side: Side, type: unknown): Refusal {
  const what = typeof type === "string" ? `type ${quote(type)}` : "a message without a type";
  return new Refusal("UNSUPPORTED_MESSAGE", `Endpoint ${quote(name)} has no ${side} handler for ${what}`);
}
