import { checkOption } from "../common/options.js";
import { quote } from "../common/text.js";
import { finishesWithin, nextTurn, Waiters } from "../common/waiting.js";
import type { EndpointFamily, FamilyOptions } from "../index.js";
import { folders, keyRule, shardAt } from "./format.js";
import { Grant, notOwner } from "./grant.js";
import type { Membership } from "./membership.js";
import { shardOf, shareOf } from "./placement.js";
import type { Place, Session } from "./session.js";

export interface HostSetup {
  /** The keyed endpoint's. */
  readonly name: string;
  readonly shards: number;
  readonly place: Place;
  readonly membership: Membership;
  setupFamily(fenceFor: FamilyOptions<Grant>["fenceFor"]): EndpointFamily;
}

const MOVES_AT_ONCE = 8;
/** A process that leaves has a deadline to meet. */
const MOVES_AT_ONCE_TO_LEAVE = 32;
/** How long each round of a handoff waits for the work in hand. After the last, the shard goes regardless. */
const HANDOFF_ROUNDS_MS = [1000, 2000, 4000, 8000];

/**
 * Owns this process's share of one keyed endpoint's shards: it claims them, and hands over those of others.
 *
 * No process leads. Each works out its own share from the list of hosts, and the store's `create` decides
 * between any that disagree. A grant always ends here before its record is dropped.
 */
export class ShardHost {
  readonly #setup: HostSetup;
  readonly #family: EndpointFamily;
  readonly #folder: string;
  readonly #grants = new Map<number, Grant>();
  readonly #toMove = new Set<number>();
  /** The grants that are being handed over. New messages wait while a grant maps to "closed". */
  readonly #moving = new Map<Grant, "closed" | "open">();
  /** Messages that wait to learn whether their shard is ours. */
  readonly #undecided = new Map<number, Waiters>();
  readonly #released = new Waiters();
  readonly #stopListening: (() => void)[];
  #share = new Set<number>();
  #isLeaving = false;

  constructor(setup: HostSetup) {
    this.#setup = setup;
    this.#family = setup.setupFamily((key) => this.#fenceFor(key));
    this.#folder = folders.shards(setup.name);
    this.#stopListening = [
      setup.membership.listen(() => this.#rebalance()),
      setup.place.view.listen((keys) => this.#changed(keys)),
    ];
  }

  get liveKeys(): number {
    return this.#family.size;
  }

  get ownedShards(): number {
    return this.#grants.size;
  }

  /** Resolves when every shard has been handed over or lost. */
  async leave(): Promise<void> {
    this.#isLeaving = true;
    this.#setup.membership.unlist(folders.hosts(this.#setup.name));
    this.#rebalance();
    while (this.#grants.size > 0) await this.#released.wait();
  }

  /** Call once it has no shards. */
  close(): void {
    for (const stop of this.#stopListening) stop();
    this.#family.close();
  }

  get #session(): Session | undefined {
    return this.#setup.membership.session;
  }

  /** A caller may hear of our grant before we do, so a message waits out a claim as it does a handoff. */
  #fenceFor(key: string): Grant | Promise<void> {
    checkOption("key", key, keyRule);
    const shard = shardOf(key, this.#setup.shards);
    const grant = this.#grants.get(shard);
    const isUndecided = grant
      ? this.#moving.get(grant) === "closed"
      : this.#session?.isClaiming(this.#folder + shard);
    if (isUndecided) {
      const waiters = this.#undecided.get(shard) ?? new Waiters();
      this.#undecided.set(shard, waiters);
      return waiters.wait();
    }
    const refusal = grant ? grant.check() : notOwner(`it does not hold shard ${shard}`);
    if (refusal) throw refusal;
    return grant as Grant;
  }

  #changed(keys: ReadonlySet<string>): void {
    const hosts = folders.hosts(this.#setup.name);
    if ([...keys].some((key) => key.startsWith(hosts))) this.#rebalance();
    for (const key of keys) {
      const shard = shardAt(key, this.#folder);
      if (shard !== undefined) this.#review(shard);
    }
    this.#startMoves();
  }

  #rebalance(): void {
    const { name, shards, place } = this.#setup;
    const self = this.#isLeaving ? undefined : this.#session?.member.id;
    const hosts = place.view.membersIn(folders.hosts(name)).map(({ id }) => id);
    const before = this.#share;
    this.#share = self === undefined ? new Set() : shareOf(self, hosts, name, shards);
    for (const shard of new Set([...this.#grants.keys(), ...before, ...this.#share])) this.#review(shard);
    this.#startMoves();
  }

  /** Brings one shard in line with the view and with our share. */
  #review(shard: number): void {
    const session = this.#session;
    const key = this.#folder + shard;
    const isOurs = this.#share.has(shard);
    if (isOurs) session?.want(key);
    const epoch = session?.held(key);
    const grant = this.#grants.get(shard);
    if (grant && grant.ownership.epoch !== epoch) {
      this.#end(shard, grant, session ? "its shard's record is gone from the store" : "its lease has ended");
    }
    if (session && epoch !== undefined && !this.#grants.has(shard)) {
      this.#grants.set(shard, new Grant(session.lease, epoch));
    }
    if (!isOurs && this.#grants.has(shard)) this.#toMove.add(shard);
    else if (!isOurs) session?.drop(key);
    this.#wake(shard);
  }

  #startMoves(): void {
    for (const shard of this.#toMove) {
      if (this.#moving.size >= (this.#isLeaving ? MOVES_AT_ONCE_TO_LEAVE : MOVES_AT_ONCE)) return;
      this.#toMove.delete(shard);
      const grant = this.#grants.get(shard);
      if (grant && !this.#share.has(shard) && !this.#moving.has(grant)) void this.#handOver(shard, grant);
    }
  }

  async #handOver(shard: number, grant: Grant): Promise<void> {
    const isDrained = await this.#drain(shard, grant);
    this.#moving.delete(grant);
    if (this.#grants.get(shard) === grant && !this.#share.has(shard)) {
      if (!isDrained) {
        const what = `Shard ${shard} of ${quote(this.#setup.name)}`;
        this.#setup.place.warn(`${what} is handed over although a handler or hook of it has not ended`);
      }
      this.#end(shard, grant, "its shard was handed over");
      this.#session?.drop(this.#folder + shard);
    }
    this.#wake(shard);
    this.#startMoves();
  }

  /** Stops the shard's endpoints, and says whether they all finished. New messages wait from here on. */
  async #drain(shard: number, grant: Grant): Promise<boolean> {
    for (const [round, waitMs] of HANDOFF_ROUNDS_MS.entries()) {
      if (round > 0) {
        // A handler in hand may be asking another key of this shard, so the messages that wait are let in.
        this.#moving.set(grant, "open");
        this.#wake(shard);
        await nextTurn();
      }
      this.#moving.set(grant, "closed");
      if (await finishesWithin(waitMs, this.#family.stop(grant))) return true;
    }
    return false;
  }

  #end(shard: number, grant: Grant, why: string): void {
    this.#grants.delete(shard);
    grant.end(why);
    void this.#family.stop(grant);
    this.#released.wake();
  }

  #wake(shard: number): void {
    this.#undecided.get(shard)?.wake();
    this.#undecided.delete(shard);
  }
}
