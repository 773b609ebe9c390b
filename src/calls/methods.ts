import { RpcError } from "../common/errors.js";
import { checkOption, hasMethod, rules } from "../common/options.js";
import type { AnyFunction, ContractOf, MessageOf, ReplyOf } from "../common/ref.js";

/** A ref, a group, or what `forKey` gives. */
interface Callee {
  readonly name: string;
  readonly ask: AnyFunction;
  readonly send: AnyFunction;
}

type Kind = "ask" | "send";

/** Names that cannot be methods: `await`, JSON, Jest and pino look for them on any object, and would make calls. */
const PROBES = ["then", "toJSON", "asymmetricMatch", "hasAttribute", "setHeader", "socket"] as const;
/** Matches the properties by which libraries know their own objects, such as `_isMockFunction` and `$$typeof`. */
const MARK = /^[_$@]/;

type Reserved = (typeof PROBES)[number] | keyof typeof Object.prototype | `${"_" | "$" | "@"}${string}`;

type WithoutType<Message> = Message extends { type: unknown } ? Omit<Message, "type"> : Message;

type Method<Fields, Options, Result> = unknown extends Fields
  ? (fields?: Record<string, never>, options?: Options) => Result
  : Record<never, never> extends Fields
    ? (fields?: Fields, options?: Options) => Result
    : (fields: Fields, options?: Options) => Result;

type ResultOf<K extends Kind, Reply> = K extends "ask" ? Promise<Reply> : boolean;

/** A method for each handler. Mapping the table's own keys lets an editor follow a method to its handler. */
type MethodsOf<Table, K extends Kind, Options> = {
  readonly [Type in keyof Table]: Type extends Reserved
    ? `"${Type}" cannot be a method: use ref.${K}({ type: "${Type}" })`
    : Method<WithoutType<MessageOf<Table[Type]>>, Options, ResultOf<K, ReplyOf<Table[Type]>>>;
};

/** What `methods` gives for a ref of type `R`. */
export type Methods<R extends Callee, K extends Kind = "ask"> = R[K] extends (
  message: unknown,
  options?: infer Options,
) => unknown
  ? Readonly<Record<string, (fields?: object, options?: Options) => ResultOf<K, unknown>>>
  : MethodsOf<ContractOf<R>[`${K}s`], K, Parameters<R[K]>[1]>;

/** The target of the proxy that `methods` returns. It only says how the proxy prints. */
class MethodsTarget {
  constructor(name: string) {
    const describe = (): string => `Methods(${name})`;
    for (const key of ["toJSON", "toString", Symbol.for("nodejs.util.inspect.custom")]) {
      Object.defineProperty(this, key, { value: describe });
    }
  }
}

const calleeRule = rules.rule(
  "a ref or a group",
  (value) => typeof (value as Callee)?.ask === "function" && typeof (value as Callee).send === "function",
);
const kindRule = rules.rule('"ask" or "send"', (value) => value === "ask" || value === "send");

/**
 * An endpoint's asks as methods, or with "send" its one-way messages. An editor can follow a method to its
 * handler, and rename both. To keep the object safe to await and to log, a few names such as `then` and
 * `toString` have no method, and the compiler says so.
 *
 * @throws INVALID_OPTION if `ref` is not a ref, a group or what `forKey` gives.
 * @example
 * await methods(ref).add({ n: 2 }, { timeoutMs: 500 }); // ref.ask({ type: "add", n: 2 }, { timeoutMs: 500 })
 * methods(ref, "send").reset(); // ref.send({ type: "reset" })
 */
export function methods<R extends Callee, K extends Kind = "ask">(ref: R, kind?: K): Methods<R, K>;
export function methods(ref: Callee, kind: Kind = "ask"): unknown {
  checkOption("ref of methods()", ref, calleeRule);
  checkOption("kind of methods()", kind, kindRule);
  const made = new Map<string, AnyFunction>();
  return new Proxy(Object.freeze(new MethodsTarget(ref.name)), {
    get(target, type) {
      if (typeof type === "symbol" || type in target) return Reflect.get(target, type);
      if (!made.has(type) && !isProbe(type)) made.set(type, methodFor(ref, kind, type));
      return made.get(type);
    },
  });
}

function isProbe(name: string): boolean {
  return MARK.test(name) || PROBES.includes(name as never);
}

/** Whether `...fields` keeps the content. It would drop that of a number, a Date, a Map or a class's private fields. */
function canSpread(fields: object): boolean {
  if (Object.prototype.toString.call(fields) !== "[object Object]") return false;
  return !hasMethod(fields, "toJSON") || Object.keys(fields).length > 0;
}

function methodFor(ref: Callee, kind: Kind, type: string): AnyFunction {
  return (fields: object = {}, options?: unknown): unknown => {
    if (!canSpread(fields)) {
      const error = new RpcError("INVALID_OPTION", `${type}() takes the message's fields as one object`);
      if (kind === "ask") return Promise.reject(error);
      throw error;
    }
    const message = { type, ...fields };
    message.type = type;
    return ref[kind](message as never, options as never);
  };
}
