import type { RpcAddress } from "./address.js";
import type { ValueTypes } from "./value-type.js";

// The types of refs. They sit below the RPC layer because a case class field may hold one.

/** Another env. There is one object per env, so it can key a Map. */
export interface Peer {
  /** Unique within this env, and stable for the life of the object. */
  readonly id: string;
  /** Where the peer listens. A client-mode env has no address. */
  readonly address: RpcAddress | undefined;
}

/** Text that travels beside a message, in the native dialect. */
export type Metadata = Readonly<Record<string, string>>;

export interface SendOptions {
  readonly metadata?: Metadata | undefined;
}

export interface AskOptions extends SendOptions {
  /** Covers the whole call, connecting included. Default: the env's `askTimeoutMs`. */
  readonly timeoutMs?: number | undefined;
  readonly signal?: AbortSignal | undefined;
  /** Keep dialling a peer that is not up, until the timeout. Default: false. */
  readonly waitForPeer?: boolean | undefined;
  /** A handler's context. The call ends when that handler's caller runs out of time, or gives up. */
  readonly parent?: { readonly remainingMs: number; readonly signal: AbortSignal } | undefined;
}

export interface DrainedOptions {
  /** The wait fails with TIMEOUT after this long. Default: no limit. */
  readonly timeoutMs?: number | undefined;
  readonly signal?: AbortSignal | undefined;
}

declare const REPLY: unique symbol;
declare const INPUT: unique symbol;
declare const CONTRACT: unique symbol;

/** A reply that comes after the handler has freed its inbox. See `detached`. */
export interface Detached<R> {
  readonly [REPLY]: R;
}

/** Marks a handler whose callers send another type than the one it is given. */
export interface Accepts<Input> {
  readonly [INPUT]: Input;
}

export type AnyFunction = (...args: never[]) => unknown;
type Flat<T> = { [K in keyof T]: T[K] } & {};

/** The values that keep their own type when they are sent or stored. */
export type KeptWhole =
  | string
  | number
  | boolean
  | bigint
  | null
  | undefined
  | Date
  | Error
  | ArrayBuffer
  | ArrayBufferView
  | ValueTypes[keyof ValueTypes];

type ArrivesAsIs =
  | KeptWhole
  // A ref and a JavaObject, by their shapes.
  | { readonly uri: string; readonly peer: Peer; drained(): Promise<void> }
  | { readonly className: string; readonly blockData: Uint8Array };

type CannotTravel = AnyFunction | symbol | PromiseLike<unknown> | RegExp | URL;

/** A value as the other side gets it: a class instance as plain data, a stream as an async iterable. */
export type Remote<T> = unknown extends T
  ? T
  : T extends ArrivesAsIs
    ? T
    : T extends AsyncIterable<infer Item>
      ? AsyncIterable<Remote<Item>>
      : T extends ReadonlyMap<infer K, infer V>
        ? Map<Remote<K>, Remote<V>>
        : T extends ReadonlySet<infer Item>
          ? Set<Remote<Item>>
          : T extends readonly unknown[]
            ? RemoteItems<T>
            : T extends CannotTravel
              ? never
              : T extends object
                ? { [K in keyof T as T[K] extends AnyFunction ? never : K]: Remote<T[K]> }
                : T;

/** Only a tuple is mapped. An array type is resolved lazily, which a recursive type such as JSON needs. */
type RemoteItems<T extends readonly unknown[]> = T[number][] extends T
  ? T extends unknown[]
    ? Remote<T[number]>[]
    : readonly Remote<T[number]>[]
  : { [I in keyof T]: Remote<T[I]> };

/** What a handler is given. */
export type MessageOf<F> = F extends (message: infer M, ...rest: never[]) => unknown ? M : never;
export type Input<F> = F extends Accepts<infer I> ? I : MessageOf<F>;
type Fields<F> = unknown extends Input<F> ? unknown : Input<F>;
type Undetached<R> = R extends Detached<infer Reply> ? Reply : R;
/** What a handler replies, at once or later. */
export type ReplyOf<F> = F extends (...args: never[]) => infer R ? Undetached<Awaited<R>> : never;

// AskHandlers and SendHandlers are public, like MessageOf, so that the declarations of generic code can name them.
export type AskHandlers<P> = P extends { receiveAndReply: infer H } ? H : Record<never, never>;
export type SendHandlers<P> = P extends { receive: infer H } ? H : Record<never, never>;
export type Tagged<H, K> = K extends keyof H ? Flat<{ type: K } & Fields<H[K]>> : never;

/** Handlers as their callers see them. A unit test may also pass them a `Context`. */
export type Contract<H, Context = never> = H extends AnyFunction
  ? Signature<H, Context>
  : { [K in keyof H]: Signature<H[K], Context> };

/** A handler that needs no message fits an interface that declares none. */
type Signature<F, Context> =
  unknown extends Input<F>
    ? (message?: unknown, context?: Context) => Remote<ReplyOf<F>>
    : (message: Input<F>, context?: Context) => Remote<ReplyOf<F>>;

/** `type` picks the handler, so no handler can use it for data. */
export type WithoutTypeField<H> = {
  [K in keyof H]: Input<H[K]> extends { type: infer Value }
    ? [Value] extends [K]
      ? unknown
      : "`type` names the handler; rename or nest this field"
    : unknown;
};

type ArrivesIntact<F> = [Remote<Input<F>>] extends [Input<F>] ? true : false;
type Misdeclared<H> = H extends AnyFunction
  ? ArrivesIntact<H> extends true
    ? never
    : "the handler"
  : { [K in keyof H]: ArrivesIntact<H[K]> extends true ? never : K }[keyof H];

/**
 * Adds nothing, unless a handler expects what cannot arrive: a method, a function, a Readable.
 * It marks the result and not the argument, where it would also refuse an endpoint that is generic.
 */
export type Audited<Asks, Sends> = [Misdeclared<Asks> | Misdeclared<Sends>] extends [never]
  ? unknown
  : {
      readonly problem: `The message of ${(Misdeclared<Asks> | Misdeclared<Sends>) & string} arrives as plain data: declare no methods, and a stream as an AsyncIterable`;
    };

/** The `ask` of a ref, or of a group, with protocol `P`. */
export type AskOf<P, Options> = unknown extends P
  ? (message: unknown, options?: Options) => Promise<unknown>
  : Ask<AskHandlers<P>, Options>;

type Ask<H, Options = AskOptions> = H extends AnyFunction
  ? (message: Input<H>, options?: Options) => Promise<Remote<ReplyOf<H>>>
  : <K extends keyof H & string>(
      message: { type: K } & Tagged<H, K>,
      options?: Options,
    ) => Promise<Remote<ReplyOf<H[K]>>>;

type Send<H> = H extends AnyFunction
  ? (message: Input<H>, options?: SendOptions) => boolean
  : <K extends keyof H & string>(message: { type: K } & Tagged<H, K>, options?: SendOptions) => boolean;

/** A handle on an endpoint with protocol `P`, here or in another process. It can travel in a message. */
export interface Ref<
  /** @ts-expect-error The checker cannot see through the conditional types that this is covariant. */
  out P = unknown,
> {
  readonly name: string;
  /** `spark://name@host:port`, or `spark-client://name` if its env has no address. */
  readonly uri: string;
  readonly peer: Peer;
  /**
   * Sends a message and waits for the reply. It settles once, and is never retried.
   *
   * @throws An RpcError if the call failed, whose `delivery` says whether the handler may have run. What the
   * handler threw comes as a RemoteError, or as its own class if that is local or in the `errors` option.
   * @example
   * const total = await counter.ask({ type: "add", n: 2 }, { timeoutMs: 500 });
   */
  readonly ask: unknown extends P
    ? (message: unknown, options?: AskOptions) => Promise<unknown>
    : Ask<AskHandlers<P>>;
  /**
   * Sends a message that has no reply. One that is not delivered goes to `onDeadLetter`.
   *
   * @returns False if the caller should wait for `drained()` before it sends more.
   * @throws UNENCODABLE or LIMIT_EXCEEDED if the message cannot travel.
   * @example
   * if (!log.send({ type: "line", text })) await log.drained();
   */
  readonly send: unknown extends P
    ? (message: unknown, options?: SendOptions) => boolean
    : Send<SendHandlers<P>>;
  /** Resolves when there is room to send again. */
  drained(options?: DrainedOptions): Promise<void>;
  readonly [CONTRACT]?: { asks: Contract<AskHandlers<P>>; sends: Contract<SendHandlers<P>> };
}

/** The handlers behind a ref, a group or a key's ref, as their callers see them. */
export type ContractOf<R> = R extends { readonly [CONTRACT]?: { asks: infer Asks; sends: infer Sends } }
  ? { asks: Asks; sends: Sends }
  : never;
