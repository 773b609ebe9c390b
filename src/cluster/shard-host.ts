import { clockMs } from "../common/clock.js";
import { RpcError } from "../common/errors.js";
import { checkOption } from "../common/options.js";
import { finishesWithin, Waiters } from "../common/waiting.js";
import type { DurableHost } from "../durable/host.js";
import type { HostedFamily } from "../env/extension.js";
import type { ClusterStats, Extension, FamilyOptions } from "../index.js";
import { folders, keyRule, shardAt } from "./format.js";
import { Grant, notOwner } from "./grant.js";
import type { Membership } from "./membership.js";
import { MoveLog } from "./move-log.js";
import { shardOf, shardsFor } from "./placement.js";
import type { Place, Session } from "./session.js";

export interface HostSetup {
  /** The name of the keyed endpoint. */
  readonly name: string;
  readonly shards: number;
  readonly place: Place;
  readonly membership: Membership;
  readonly parts: Extension["parts"];
  setupFamily(fenceFor: FamilyOptions<Grant>["fenceFor"]): HostedFamily;
  readonly durable: DurableHost | undefined;
}

/** How many shards a host hands over at a time. A host that is leaving hands over all of its shards at once. */
const MOVES_AT_ONCE = 8;
/** How long a handoff first waits for its keys to stop, which exceeds streams' grace period. Each retry doubles it. */
const FIRST_ROUND_MS = 1250;
/** How many more checks a leaving host waits for its keys, while the env awaits no reply. A hook may be using HTTP. */
const QUIET_CHECKS = 40;
const CHECK_MS = 100;
/** Once a handoff's wait has doubled to this, the messages that a key has not begun go to its next owner. */
const HURRIED_ROUND_MS = 10_000;
/** The fraction of its time after which a leaving host starts no more queued messages, to keep the rest for onStop. */
const UNHURRIED_PART = 2 / 3;

/**
 * Owns this process's share of one keyed endpoint's shards: it claims them, and hands over those of others.
 *
 * No process leads. Each works out its own share from the list of hosts, and the store's `create` decides between any
 * that disagree. A host stops serving a shard before it deletes the shard's record.
 */
export class ShardHost {
  readonly #setup: HostSetup;
  readonly #family: HostedFamily;
  readonly #folder: string;
  readonly #moveLog: MoveLog;
  readonly #grants = new Map<number, Grant>();
  readonly #toMove = new Set<number>();
  /** The shards that we own but start no new endpoint in, because they are being handed over. */
  readonly #closed = new Set<Grant>();
  /** For each shard, the messages that wait to learn whether this process owns it. */
  readonly #undecided = new Map<number, Waiters>();
  readonly #released = new Waiters();
  readonly #stopListening: (() => void)[];
  #assigned = new Set<number>();
  #moves = 0;
  /** When the time to leave is up. It is set once this host has begun to leave. */
  #leaveBy: number | undefined;

  constructor(setup: HostSetup) {
    this.#setup = setup;
    this.#moveLog = new MoveLog(setup.name, (fields, text) => setup.parts.events.debug(fields, text));
    this.#family = setup.setupFamily((key) => this.#fenceFor(key));
    this.#folder = folders.shards(setup.name);
    this.#stopListening = [
      setup.membership.listen(() => this.#rebalance()),
      setup.place.view.listen((keys) => this.#changed(keys)),
    ];
  }

  stats(): Omit<ClusterStats["keyed"][number], "name" | "waiting"> {
    const durable = this.#setup.durable?.stats();
    return { keys: this.#family.size, shards: this.#grants.size, ...(durable && { durable }) };
  }

  /** Hands all shards over. Resolves once their records are gone, so that callers can tell this from a crash. */
  async leave(timeoutMs: number): Promise<void> {
    this.#leaveBy = clockMs() + timeoutMs;
    this.#setup.membership.unlist(folders.hosts(this.#setup.name));
    this.#rebalance();
    const released = this.#whenReleased();
    if (await finishesWithin(timeoutMs * UNHURRIED_PART, released)) return;
    for (const grant of this.#grants.values()) this.#family.hurry(grant);
    // Fail our asks that wait for a stopped key, or two keys whose onStop hooks ask each other would both time out.
    const text =
      "The key has stopped, and this process has too little time left to wait for its next endpoint";
    this.#family.failWaitingAsks(this.#setup.parts.local.peer, new RpcError("TIMEOUT", text));
    await released;
  }

  /** Stops following the cluster. Call this once the host has no shards. */
  close(): void {
    for (const stop of this.#stopListening) stop();
    this.#moveLog.flush();
    this.#family.close();
  }

  get #session(): Session | undefined {
    return this.#setup.membership.session;
  }

  /** Our ownership of a key's shard, or a promise while it is being claimed or handed over. Throws if not ours. */
  #fenceFor(key: string): Grant | Promise<void> {
    checkOption("key", key, keyRule);
    const shard = shardOf(key, this.#setup.shards);
    const grant = this.#grants.get(shard);
    const isUndecided = grant ? this.#closed.has(grant) : this.#session?.isClaiming(this.#folder + shard);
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
    const self = this.#leaveBy !== undefined ? undefined : this.#session?.member.id;
    const hosts = place.view.membersIn(folders.hosts(name)).map(({ id }) => id);
    const before = this.#assigned;
    this.#assigned = self === undefined ? new Set() : shardsFor(self, hosts, name, shards);
    for (const shard of new Set([...this.#grants.keys(), ...before, ...this.#assigned])) this.#review(shard);
    this.#startMoves();
  }

  /** Claims, starts to serve or gives up one shard, to match the store's records and the shards assigned to us. */
  #review(shard: number): void {
    const session = this.#session;
    const key = this.#folder + shard;
    const isOurs = this.#assigned.has(shard);
    if (isOurs) session?.want(key);
    const epoch = session?.held(key);
    const grant = this.#grants.get(shard);
    if (grant && grant.ownership.epoch !== epoch) {
      this.#end(grant, session ? "its shard's record is gone from the store" : "its lease has ended");
    }
    if (session && epoch !== undefined && !this.#grants.has(shard)) {
      const granted = new Grant(session.lease, epoch, shard, this.#setup.place.prefix + key);
      this.#grants.set(shard, granted);
      this.#log("gained");
      this.#setup.durable?.granted(granted);
    }
    if (!isOurs && this.#grants.has(shard)) this.#toMove.add(shard);
    else if (!isOurs) session?.drop(key);
    this.#wake(shard);
  }

  #startMoves(): void {
    const isLeaving = this.#leaveBy !== undefined;
    const hosts = isLeaving ? this.#setup.place.view.membersIn(folders.hosts(this.#setup.name)) : [];
    // Nobody takes over from the last host, so it keeps all its shards while any hook may call their keys.
    const isLast = isLeaving && hosts.every(({ id }) => id === this.#session?.member.id);
    const together: Grant[] = [];
    for (const shard of this.#toMove) {
      if (!isLeaving && this.#moves >= MOVES_AT_ONCE) break;
      this.#toMove.delete(shard);
      const grant = this.#grants.get(shard);
      if (!grant || grant.isLeaving || this.#assigned.has(shard)) continue;
      if (isLast) together.push(grant);
      else void this.#handOver([grant]);
    }
    if (together.length > 0) void this.#handOver(together);
    this.#released.wake();
  }

  async #handOver(grants: readonly Grant[]): Promise<void> {
    this.#moves++;
    for (const grant of grants) grant.isLeaving = true;
    await this.#drain(grants);
    for (const grant of grants) {
      grant.isLeaving = false;
      if (this.#grants.get(grant.shard) !== grant || this.#assigned.has(grant.shard)) continue;
      this.#end(grant, "its shard was handed over");
      this.#session?.drop(this.#folder + grant.shard);
    }
    this.#reopen(grants);
    this.#moves--;
    this.#startMoves();
  }

  /** Stops the shards' endpoints, and resolves when all have ended. hookTimeoutMs bounds each step of a stop. */
  async #drain(grants: readonly Grant[]): Promise<void> {
    const { clock } = this.#setup.parts.routing.parts;
    for (let roundMs = FIRST_ROUND_MS; ; roundMs *= 2) {
      for (const grant of grants) this.#closed.add(grant);
      const stopped = Promise.all(grants.map((grant) => this.#family.stop(grant)));
      if (roundMs >= HURRIED_ROUND_MS) for (const grant of grants) this.#family.hurry(grant);
      if (await finishesWithin(roundMs, stopped)) return;
      // Restarting keys for waiting messages costs another onStop, so a leaving host delays it while no ask is open.
      for (let checks = 0; this.#leaveBy && checks < QUIET_CHECKS && clock.pending === 0; checks++) {
        if (await finishesWithin(CHECK_MS, stopped)) return;
      }
      // Near the deadline, only wait: an endpoint that started now might not have the time to stop.
      if (clockMs() + 2 * roundMs > (this.#leaveBy ?? Infinity)) return void (await stopped);
      // A handler or hook may be asking another key of these shards, so start endpoints for the waiting messages.
      this.#reopen(grants);
      await finishesWithin(roundMs / 4, stopped);
    }
  }

  #reopen(grants: readonly Grant[]): void {
    for (const grant of grants) if (this.#closed.delete(grant)) this.#wake(grant.shard);
  }

  #end(grant: Grant, why: string): void {
    this.#grants.delete(grant.shard);
    grant.end(why);
    void this.#family.stop(grant);
    this.#log(`gone (${why})`);
  }

  async #whenReleased(): Promise<void> {
    const { view } = this.#setup.place;
    while (this.#grants.size > 0) await this.#released.wait();
    for (const key of [...view.folder(this.#folder).keys()]) {
      while (this.#session && view.get(key)?.member?.id === this.#session.member.id)
        await this.#released.wait();
    }
  }

  #log(what: string): void {
    const owned = this.#grants;
    this.#moveLog.add(what, owned.size);
    const isSettled =
      owned.size === this.#assigned.size && [...this.#assigned].every((each) => owned.has(each));
    if (isSettled) this.#moveLog.flush();
  }

  #wake(shard: number): void {
    this.#undecided.get(shard)?.wake();
    this.#undecided.delete(shard);
  }
}
