import {
  type CallOptions,
  checkAskOptions,
  endpointName,
  timeoutOf,
  withTimeout,
} from "../calls/call-options.js";
import type { Caller } from "../calls/caller.js";
import type { Route } from "../calls/route.js";
import { IDEMPOTENT_OPTIONS, RoutedRef } from "../calls/routed-ref.js";
import { clockMs } from "../common/clock.js";
import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import type { AskOptions } from "../common/ref.js";
import { quote } from "../common/text.js";
import { Group, type GroupParts } from "./group.js";
import type {
  GroupMember,
  GroupRef,
  GroupStats,
  MemberList,
  MemberOutcome,
  MemberSource,
} from "./group-ref.js";
import { FirstListRoute, MemberRoute } from "./group-route.js";
import type { Member } from "./member.js";
import { hashOf } from "./rendezvous.js";

const GROUP_OPTIONS = { ...IDEMPOTENT_OPTIONS, hedgeAfterMs: rules.duration };
const keyRule = rules.rule("a string", (key) => typeof key === "string");

/** The groups of one env, and the refs that users hold to them. */
export class Groups {
  readonly #parts: GroupParts;
  readonly #open = new Set<Group>();
  #stopReason: RpcError | undefined;

  constructor(parts: GroupParts) {
    this.#parts = parts;
  }

  create(name: string, source: MemberList | MemberSource): GroupRef {
    checkOption("endpoint name", name, endpointName);
    if (this.#stopReason) throw this.#stopReason;
    const group = new Group(name, this.#parts);
    group.discovery.start(source);
    this.#open.add(group);
    return new AnyMemberRef(group, this.#parts, () => this.#open.delete(group));
  }

  stats(): GroupStats[] {
    return [...this.#open].map((group) => group.stats());
  }

  close(reason: RpcError): void {
    this.#stopReason = reason;
    for (const group of this.#open) void group.close(reason);
    this.#open.clear();
  }
}

/** A ref that takes one of a group's routes. */
class GroupRouteRef extends RoutedRef {
  override get uri(): string {
    return `group ${quote(this.name)}`;
  }
}

/** What `groupRef` gives. Its methods are fields, so that they also work when destructured. */
class AnyMemberRef extends GroupRouteRef implements GroupRef {
  readonly #group: Group;
  readonly #parts: GroupParts;
  readonly #closed: () => void;

  constructor(group: Group, parts: GroupParts, closed: () => void) {
    super(parts.caller, group.name, group.anyMember);
    this.#group = group;
    this.#parts = parts;
    this.#closed = closed;
  }

  get members(): GroupMember[] {
    return this.#group.members.all.map((member) => member.describe());
  }

  readonly forKey = (key: string): RoutedRef => {
    checkOption("key", key, keyRule);
    const keyHash = hashOf(key);
    return new GroupRouteRef(this.caller, this.name, () => this.#group.routeFor(keyHash));
  };

  readonly askAll = async (given: unknown, options: AskOptions = {}): Promise<MemberOutcome<unknown>[]> => {
    checkAskOptions(options, "askAll");
    const group = this.#group;
    const { caller, direct, limits } = this.#parts;
    const dueAt = clockMs() + timeoutOf(options, limits.askTimeoutMs);
    const asGiven = { ...options };
    if (options.metadata) asGiven.metadata = { ...options.metadata };
    const ask = (by: Caller, name: string, route: Route, message: unknown): Promise<unknown> => {
      const timeoutMs = Math.max(dueAt - clockMs(), Number.MIN_VALUE);
      return new GroupRouteRef(by, name, route).ask(message, withTimeout(asGiven, timeoutMs));
    };
    const hasList = group.members.size > 0 && !group.closeReason;
    const message = hasList ? given : await ask(direct, this.name, new FirstListRoute(group), given);
    const asked = new Map<string, MemberRoute>();
    const outcomeOf = async (member: Member): Promise<MemberOutcome<unknown>> => {
      const route = new MemberRoute(group, member, asked);
      route.reply = ask(caller, member.ref.name, route, message);
      const [outcome] = await Promise.allSettled([route.reply]);
      return { member: member.id, ...outcome };
    };
    return Promise.all(group.members.listed.map(outcomeOf));
  };

  readonly close = async (): Promise<void> => {
    const group = this.#group;
    const reason = new RpcError("ABORTED", `Group ${quote(this.name)} has been closed`);
    group.closeReason ??= reason;
    await group.settled();
    await group.close(reason);
    this.#closed();
  };

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  override checkOptions(options: unknown): void {
    checkOptions("ask", options, GROUP_OPTIONS);
    const { hedgeAfterMs, idempotent } = options as CallOptions;
    if (hedgeAfterMs === undefined || idempotent) return;
    const text = "Option hedgeAfterMs needs idempotent: true, since the message may run twice";
    throw new RpcError("INVALID_OPTION", text);
  }
}
