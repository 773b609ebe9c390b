import { SEND_OPTIONS } from "../calls/call-options.js";
import type { LogEntry } from "../common/log-entry.js";
import { checkOptions, rules } from "../common/options.js";
import type { AnyFunction, ContractOf, MessageOf, ReplyOf } from "../common/ref.js";
import { type Feed, Follower, type FollowOptions, positionRule } from "./follower.js";

/** A ref, a group, or what `forKey` gives. */
export interface Followable {
  readonly name: string;
  readonly ask: AnyFunction;
}

type IsUntyped<R extends Followable> = unknown extends MessageOf<R["ask"]> ? true : false;
type AsksOf<R> = ContractOf<R>["asks"];

/** A handler's message if it takes `after` and replies with entries, and otherwise never. */
type MessageIfFeed<F> =
  ReplyOf<F> extends AsyncIterable<LogEntry>
    ? "after" extends keyof MessageOf<F>
      ? MessageOf<F>
      : never
    : never;

/** The messages by which a ref of type `R` can be followed. */
export type FeedMessage<R extends Followable> =
  IsUntyped<R> extends true
    ? Readonly<Record<string, unknown>>
    : AsksOf<R> extends AnyFunction
      ? MessageIfFeed<AsksOf<R>>
      : { [K in keyof AsksOf<R>]: { type: K } & MessageIfFeed<AsksOf<R>[K]> }[keyof AsksOf<R>];

type EntryOf<F> = ReplyOf<F> extends AsyncIterable<LogEntry<infer T>> ? LogEntry<T> : never;

type FeedEntry<R extends Followable, K> =
  IsUntyped<R> extends true
    ? LogEntry
    : EntryOf<AsksOf<R> extends AnyFunction ? AsksOf<R> : AsksOf<R>[K & keyof AsksOf<R>]>;

/**
 * Gives each entry of a feed once and in order, through handoffs, restarts and crashes. It asks with `after`
 * added to the message, and asks again from the last position whenever the stream breaks.
 *
 * @throws From the loop: what the handler threw, POSITION_UNAVAILABLE if entries that it needs are no longer
 * kept, ABORTED when `signal` fires, and ENV_STOPPED when the ref's env shuts down.
 * @example
 * for await (const { position, value } of follow(rooms.forKey("lobby"), { type: "watch" }, { after })) show(value);
 */
export function follow<R extends Followable, K extends string>(
  ref: R,
  message: FeedMessage<R> & { readonly type?: K },
  options?: FollowOptions,
): AsyncIterableIterator<FeedEntry<R, K>>;
export function follow(ref: Followable, message: object, options: FollowOptions = {}): unknown {
  checkOptions("follow", options, { after: positionRule, signal: rules.signal, ...SEND_OPTIONS });
  return new Follower(ref as Feed, message, options);
}
