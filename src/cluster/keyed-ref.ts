import { IDEMPOTENT_OPTIONS, RoutedRef } from "../calls/routed-ref.js";
import { RpcError } from "../common/errors.js";
import { familyPrefix } from "../common/family-name.js";
import { checkOption, checkOptions } from "../common/options.js";
import type { AskOf, AskOptions } from "../common/ref.js";
import { setDeadline } from "../common/waiting.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import type { Parts } from "../env/parts.js";
import type { KeyRef } from "../index.js";
import { folders, keyRule, shardAt } from "./format.js";
import { shardOf } from "./placement.js";
import { Owner, ShardRoute } from "./shard-route.js";
import type { View } from "./view.js";

export interface KeyedAskOptions extends AskOptions {
  /** The message may run twice, so it is retried even if it may have been handled. Default: false. */
  readonly idempotent?: boolean | undefined;
  /**
   * Names this ask to a durable endpoint, which runs it once and answers a repeat with the first reply.
   * The ask is then retried through any failure, until its timeout. Up to 512 bytes.
   */
  readonly idempotencyKey?: string | undefined;
}

/** A handle on the endpoints of all keys, each with protocol `P`. It cannot travel in a message: send the key. */
export interface KeyedRef<P = unknown> {
  readonly name: string;
  /**
   * The endpoint of one key, wherever that is now or later. Its calls wait while the key has no owner.
   *
   * @throws INVALID_OPTION unless the key is well-formed text of 1 to 512 bytes.
   */
  forKey(key: string): Omit<KeyRef<P>, "ask"> & { readonly ask: AskOf<P, KeyedAskOptions> };
}

/** @internal */
export interface RouterSetup {
  readonly name: string;
  /** The name of the endpoints' family at their hosts. */
  readonly family: string;
  readonly shards: number;
  readonly parts: Parts;
  readonly view: View;
}

const KEYED_OPTIONS = { ...IDEMPOTENT_OPTIONS, idempotencyKey: keyRule };
/** How long the last host, as it leaves, gives another to appear before its own calls fail. */
const SUCCESSOR_MS = 1000;

function checkKeyedOptions(options: unknown): void {
  checkOptions("ask", options, KEYED_OPTIONS);
}

/** @internal Finds the owners of one keyed endpoint's keys in the view. No call touches the store. */
export class KeyRouter implements KeyedRef {
  readonly name: string;
  readonly #setup: RouterSetup;
  readonly #prefix: string;
  readonly #folder: string;
  readonly #routes = new Map<number, ShardRoute>();
  readonly #waiting = { messages: 0, bytes: 0 };
  readonly #stopListening: () => void;
  #closeReason: RpcError | undefined;
  #cancelTimer: (() => void) | undefined;
  /** The error for calls to a shard that no host is left to own. It is set a while after this host begins to leave. */
  #noSuccessor: RpcError | undefined;

  constructor(setup: RouterSetup) {
    this.name = setup.name;
    this.#setup = setup;
    this.#prefix = familyPrefix(setup.family);
    this.#folder = folders.shards(setup.name);
    this.#stopListening = setup.view.listen((keys) => this.#changed(keys));
  }

  /** How many calls wait for an owner. */
  get waiting(): number {
    return this.#waiting.messages;
  }

  forKey(key: string): RoutedRef {
    checkOption("key", key, keyRule);
    const shard = shardOf(key, this.#setup.shards);
    const route = this.#routes.get(shard) ?? this.#open(shard);
    return new RoutedRef(this.#setup.parts.caller, this.#prefix + key, route, checkKeyedOptions);
  }

  /** Routes a send that has passed the outgoing interceptors already. */
  readonly passOn = (key: string, { content, metadata }: InboxMessage): void => {
    const ref = this.forKey(key);
    ref.route.send(ref, content, metadata);
  };

  /** Called when this process begins to leave as a host, so that its hooks do not wait for an owner for ever. */
  hostLeaves(): void {
    this.#cancelTimer = setDeadline(SUCCESSOR_MS, () => {
      this.#noSuccessor = new RpcError("NOT_OWNER", `The last host of "${this.name}" is leaving`);
      this.#updateAll();
    });
  }

  close(reason: RpcError): void {
    this.#closeReason = reason;
    this.#stopListening();
    this.#cancelTimer?.();
    this.#updateAll();
  }

  #open(shard: number): ShardRoute {
    const route = new ShardRoute(
      this.#setup.parts.routing,
      this.#waiting,
      `shard ${shard} of "${this.name}"`,
    );
    this.#routes.set(shard, route);
    this.#update(shard);
    return route;
  }

  /**
   * Updates the shards whose records changed. The order of `keys` tells a handoff, in which a shard's record is deleted
   * before its owner's, from a lost lease.
   */
  #changed(keys: ReadonlySet<string>): void {
    const later = new Set(keys);
    for (const key of keys) {
      later.delete(key);
      const shard = shardAt(key, this.#folder);
      if (shard !== undefined) this.#update(shard, later);
    }
    if (this.#noSuccessor) this.#updateAll();
  }

  #updateAll(): void {
    for (const shard of this.#routes.keys()) this.#update(shard);
  }

  /** Points a shard's route at its current owner. `later` has the records that changed after this shard's. */
  #update(shard: number, later?: ReadonlySet<string>): void {
    const { view, parts, name } = this.#setup;
    const route = this.#routes.get(shard);
    if (!route) return;
    const record = view.get(this.#folder + shard);
    const isOrphan = !record && view.folder(folders.hosts(name)).size === 0;
    route.refuseAll(this.#closeReason ?? record?.damage ?? (isOrphan ? this.#noSuccessor : undefined));
    const { owner } = route;
    const member = record?.member;
    if (member?.id === owner?.member.id && (!owner || record?.revision === owner.epoch)) return;
    const next =
      member?.address && new Owner(member, record?.revision as bigint, parts.routeTo(member.address));
    const lastMember = folders.members + owner?.member.id;
    route.moveTo(next, !view.get(lastMember) && !later?.has(lastMember));
  }
}
