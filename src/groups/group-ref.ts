import type { RpcAddress } from "../common/address.js";
import type { MemberState } from "../common/events.js";
import type {
  AnyFunction,
  AskHandlers,
  AskOf,
  AskOptions,
  Input,
  Ref,
  Remote,
  ReplyOf,
  Tagged,
} from "../common/ref.js";

// A group is a ref made of refs. Each Member follows its endpoint's readiness, Members picks among those
// that are ready, and a GroupRoute says when a call moves to another. This file has the public types.

/** `host:port`, `unix:/path`, an address, or a ref. */
export type MemberList = readonly (string | RpcAddress | Pick<Ref, "name" | "peer">)[];

/** Gives the whole list each time that it changes. After it throws, the group iterates over it again. */
export interface MemberSource extends AsyncIterable<MemberList> {
  [Symbol.asyncIterator](): AsyncIterator<MemberList> & {
    /** Called when a member has gone, which suggests that the list is out of date. */
    refresh?(): void;
  };
}

export interface GroupAskOptions extends AskOptions {
  /** The message may run twice, so it is retried even if it may have been handled. Default: false. */
  readonly idempotent?: boolean | undefined;
  /** Asks a second member if there is no reply by then. It needs `idempotent`. Default: never. */
  readonly hedgeAfterMs?: number | undefined;
  /** Wait for a member to be ready, until the timeout. Default: false. */
  readonly waitForPeer?: boolean | undefined;
}

export interface GroupMember {
  /** The endpoint's URI. For a peer with no address, its id follows an `@`. */
  readonly id: string;
  readonly state: MemberState;
  /** Why the member is not ready. */
  readonly problem: string | undefined;
  /** How many of this group's asks await the member's reply. */
  readonly pendingAsks: number;
}

export type MemberOutcome<Reply> = PromiseSettledResult<Reply> & {
  /** The member's id. */
  readonly member: string;
};

export interface GroupStats {
  readonly name: string;
  readonly members: readonly GroupMember[];
  /** Calls that wait for a ready member now. */
  readonly waiting: number;
  /** Totals since the group was made. */
  readonly asks: number;
  readonly retries: number;
  readonly hedges: number;
  /** How many retries and `hedgeAfterMs` attempts were not made, because the group had made too many of late. */
  readonly overBudget: number;
  readonly ejections: number;
}

/** The member of a group that one key belongs to. */
export interface KeyRef<P = unknown> extends Omit<Ref<P>, "uri" | "peer" | "ask"> {
  readonly ask: AskOf<P, Omit<GroupAskOptions, "hedgeAfterMs">>;
}

/** A handle on several endpoints with protocol `P`. It cannot travel in a message. */
export interface GroupRef<P = unknown> extends Omit<Ref<P>, "uri" | "peer" | "ask">, AsyncDisposable {
  /**
   * Asks one ready member, and another if that is safe.
   *
   * @throws NO_READY_MEMBER, which says what is wrong with each member.
   */
  readonly ask: AskOf<P, GroupAskOptions>;
  /** Asks every member once. One that is not ready has NO_READY_MEMBER as its outcome. */
  readonly askAll: AskAllOf<P>;
  readonly members: readonly GroupMember[];
  /** Calls with one key go to one member, in every process, for as long as that member is ready. */
  forKey(key: string): KeyRef<P>;
  /** Takes no more calls, and resolves when those in progress have ended. */
  close(): Promise<void>;
}

type AskAllOf<P> = unknown extends P
  ? (message: unknown, options?: AskOptions) => Promise<MemberOutcome<unknown>[]>
  : AskAll<AskHandlers<P>>;

type AskAll<H> = H extends AnyFunction
  ? (message: Input<H>, options?: AskOptions) => Promise<MemberOutcome<Remote<ReplyOf<H>>>[]>
  : <K extends keyof H & string>(
      message: { type: K } & Tagged<H, K>,
      options?: AskOptions,
    ) => Promise<MemberOutcome<Remote<ReplyOf<H[K]>>>[]>;
