import { setMaxListeners } from "node:events";
import { RpcError } from "../common/errors.js";
import { familyPrefix } from "../common/family-name.js";
import { quote } from "../common/text.js";
import { backoffMs, pause } from "../common/waiting.js";
import type { Payloads } from "../dialects/payloads.js";
import type { Endpoint } from "../dispatch/endpoint.js";
import type { Fence, KeyHandle } from "../dispatch/family-setup.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import type { Parts } from "../env/parts.js";
import type { DurableStats } from "../env/stats.js";
import { AlarmService } from "./alarm-service.js";
import { Committer } from "./committer.js";
import { Encoding } from "./encoding.js";
import { DurableEndpoint, type EndpointHost } from "./endpoint.js";
import { Reader } from "./reader.js";
import { type Shard, storeFailed } from "./shard.js";
import type { Durable } from "./storage.js";
import type { Scope, StateStore } from "./store.js";
import { isAsyncFunction } from "./writer.js";

/** This process's right to one shard, as the cluster gives it. */
export interface HostGrant extends Fence {
  readonly shard: number;
  /** The key of the shard's record in the store. */
  readonly record: string;
  readonly ownership: { readonly epoch: bigint; readonly signal: AbortSignal };
}

export interface DurableSetup {
  readonly store: StateStore | undefined;
  readonly scope: Scope;
  /** The name of the keys' family of endpoints. */
  readonly family: string;
  readonly parts: Parts;
  readonly shardCount: number;
  readonly pipelined: boolean;
  /** Fires when this process has left the cluster. */
  readonly closed: AbortSignal;
  create(key: string, durable: Durable): unknown;
  warn(text: string): void;
}

interface HeldShard extends Shard {
  readonly endpoints: Set<DurableEndpoint>;
  /** For each key that awaits its next endpoint, how many in a row have failed over their own messages. */
  readonly ownFailures: Map<string, number>;
}

/** The longest pause before a key that keeps failing is started again. It is short, since callers wait too. */
const LONGEST_RESTART_PAUSE_MS = 1000;
const VERIFY_MS = 1000;
const EXPIRE_MS = 60_000;
const EXPIRED_AT_ONCE = 1000;

/** Gives the keys of one durable endpoint their state and their alarms, in one process. */
export class DurableHost implements EndpointHost {
  readonly pipelined: boolean;
  readonly payloads: Payloads;
  readonly encoding: Encoding;
  readonly reader: Reader;
  readonly committer: Committer;
  readonly cached = { bytes: 0 };
  readonly mayBeAsync = { factory: false, hook: false, handler: false };
  readonly #totals: Record<keyof DurableStats, number> = {
    commits: 0,
    committedKeys: 0,
    commitMs: 0,
    failedCommits: 0,
    alarms: 0,
    failedAlarms: 0,
    alarmLateMs: 0,
  };
  readonly #setup: DurableSetup;
  readonly #store: StateStore;
  readonly #closed = new AbortController();
  readonly #alarms: AlarmService;
  readonly #shards = new Map<number, HeldShard>();
  readonly #endpoints = new Map<string, DurableEndpoint>();
  readonly #earlierFailures = new WeakMap<DurableEndpoint, number>();
  #hasBegun = false;

  /** @throws INVALID_OPTION if the store cannot hold state. */
  constructor(setup: DurableSetup) {
    const { store, scope, parts, shardCount } = setup;
    if (!store) {
      const why =
        "it keeps all its data in memory on every member, and is made for a little that seldom changes";
      const text = `This cluster's store cannot hold durable endpoints. etcd is no such store: ${why}`;
      throw new RpcError("INVALID_OPTION", `${text}. Use postgresStore, sqliteStore or memoryStore`);
    }
    const warn = (text: string): void => setup.warn(`Durable endpoint ${quote(scope.endpoint)}: ${text}`);
    const shared = { store, scope, warn, closed: this.#closed.signal, totals: this.#totals };
    setMaxListeners(0, shared.closed);
    this.#setup = { ...setup, warn };
    this.#store = store;
    this.mayBeAsync.factory = isAsyncFunction(setup.create);
    this.pipelined = setup.pipelined;
    this.payloads = parts.payloads;
    this.encoding = new Encoding(parts.payloads.classes);
    this.reader = new Reader(store, scope);
    this.committer = new Committer({ ...shared, wentBack: (key) => this.#reloadAll(key) });
    this.#alarms = new AlarmService({
      ...shared,
      prefix: familyPrefix(setup.family),
      peer: parts.local.peer,
      shards: this.#shards,
      endpoints: this.#endpoints,
      shardCount,
      post: (message) => parts.dispatcher.post(message),
    });
  }

  /** Takes on a shard. Timers start with the first shard, so a host that never gets one has nothing to stop. */
  granted(grant: HostGrant): void {
    const { shard: number, record, ownership } = grant;
    const shard = {
      grant: { shard: number, key: record, revision: ownership.epoch },
      signal: ownership.signal,
      check: () => grant.check(),
      hasDoubts: false,
      endpoints: new Set<DurableEndpoint>(),
      ownFailures: new Map<string, number>(),
    };
    this.#shards.set(number, shard);
    shard.signal.addEventListener("abort", () => {
      if (this.#shards.get(number) === shard) this.#shards.delete(number);
      const lost = storeFailed(
        `The key's last writes may not have been committed. ${shard.signal.reason.message}`,
      );
      for (const endpoint of shard.endpoints) void endpoint.close(lost);
    });
    this.#begin();
    this.#alarms.pollSoon();
  }

  async open(key: string, grant: HostGrant, handle: KeyHandle): Promise<Endpoint> {
    const shard = this.#shards.get(grant.shard);
    const lost = grant.check();
    if (lost || !shard) throw lost;
    // The key's last endpoint, if abandoned, may have a commit under way, which the load must not overtake.
    const before = this.#endpoints.get(key);
    const endpoint = new DurableEndpoint(this, key, shard, handle);
    this.#endpoints.set(key, endpoint);
    shard.endpoints.add(endpoint);
    handle.onEnd(() => void endpoint.close());
    const { create } = this.#setup;
    let ready = before?.close();
    const failures = shard.ownFailures.get(key);
    if (failures) {
      shard.ownFailures.delete(key);
      this.#earlierFailures.set(endpoint, failures);
      const paused = pause(backoffMs(failures - 1, LONGEST_RESTART_PAUSE_MS), shard.signal);
      ready = Promise.resolve(ready).then(() => paused);
    }
    await endpoint.open((storage) => create(key, { storage, ...grant.ownership }), ready);
    return endpoint;
  }

  stats(): DurableStats {
    return { ...this.#totals };
  }

  /** Whether a message came through `context.self`. A keyed ref's calls take another route, even from this env. */
  isFromSelf(message: InboxMessage): boolean {
    return message.source === this.#setup.parts.local;
  }

  failedByItself(endpoint: DurableEndpoint): void {
    const { key, shard } = endpoint.state;
    this.#shards.get(shard.grant.shard)?.ownFailures.set(key, (this.#earlierFailures.get(endpoint) ?? 0) + 1);
  }

  alarmSet(key: string, dueAt: number): void {
    this.#alarms.set(key, dueAt);
  }

  ended(endpoint: DurableEndpoint): void {
    const { key, shard } = endpoint.state;
    if (this.#endpoints.get(key) === endpoint) this.#endpoints.delete(key);
    this.#shards.get(shard.grant.shard)?.endpoints.delete(endpoint);
  }

  #begin(): void {
    const { closed } = this.#setup;
    if (this.#hasBegun || closed.aborted) return;
    this.#hasBegun = true;
    closed.addEventListener("abort", () => this.#closed.abort(closed.reason));
    void this.#alarms.keepPolling();
    void this.#every(VERIFY_MS, () => this.committer.verify());
    void this.#every(EXPIRE_MS, () => this.#expireReplies());
  }

  /** Runs a chore at intervals, and ignores its failures. Commits and leases already report a store that is down. */
  async #every(intervalMs: number, chore: () => Promise<void>): Promise<void> {
    const { signal } = this.#closed;
    for (await pause(intervalMs, signal); !signal.aborted; await pause(intervalMs, signal)) {
      await chore().catch(() => {});
    }
  }

  async #expireReplies(): Promise<void> {
    const now = Date.now();
    for (let count = EXPIRED_AT_ONCE; count === EXPIRED_AT_ONCE && !this.#closed.signal.aborted; ) {
      count = await this.#store.expireReplies(this.#setup.scope, now, EXPIRED_AT_ONCE);
    }
  }

  #reloadAll(key: string): void {
    const text = `The stored state of key ${quote(key)} is not what this process last saw`;
    const cause = "The database has gone back in time, as after a restore or a failover that lost commits";
    this.#setup.warn(
      `${text}. ${cause}, or something else writes its tables. Every key here is loaded again`,
    );
    for (const endpoint of [...this.#endpoints.values()]) endpoint.reload();
    this.#alarms.pollSoon();
  }
}
