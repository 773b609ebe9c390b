import { messageOf, RpcError } from "../common/errors.js";
import { hash } from "../common/hash.js";
import type { Peer } from "../common/ref.js";
import { quote } from "../common/text.js";
import { backoffMs, pause } from "../common/waiting.js";
import type { InboxMessage, MessageSource } from "../dispatch/inbox-message.js";
import { AlarmClock } from "./alarm-clock.js";
import { AlarmMessage, pauseAfter } from "./alarms.js";
import type { DurableEndpoint } from "./endpoint.js";
import type { Shard } from "./shard.js";
import type { Scope, StateStore } from "./store.js";

export interface AlarmSetup {
  readonly store: StateStore;
  readonly scope: Scope;
  /** What the name of each key's endpoint begins with. */
  readonly prefix: string;
  /** The sender of an alarm, which is this env. */
  readonly peer: Peer;
  readonly closed: AbortSignal;
  readonly shards: ReadonlyMap<number, Shard>;
  readonly shardCount: number;
  readonly endpoints: ReadonlyMap<string, DurableEndpoint>;
  readonly totals: { alarms: number; failedAlarms: number; alarmLateMs: number };
  post(message: InboxMessage): void;
  warn(text: string): void;
}

/** How far ahead alarms are loaded. Later ones stay only in the store. */
const NEAR_MS = 30_000;
const POLL_MS = 10_000;
const SHORTEST_POLL_MS = 20;
/** How long before the last alarm of a full page the next page is read. */
const READ_AHEAD_MS = 1000;
const PAGE = 1000;
const LARGEST_PAGE = 100_000;

/**
 * Fires the alarms of the shards that this host owns. The store is the record, and the AlarmClock only holds hints of
 * when to look at a key: from this host's own commits, and from a poll for alarms that are due soon.
 */
export class AlarmService implements MessageSource {
  readonly peer: Peer;
  readonly identity = undefined;
  readonly #setup: AlarmSetup;
  readonly #clock = new AlarmClock((key, done) => this.#ring(key, done));
  /** The keys that have an alarm message queued and not yet read. */
  readonly #posted = new Set<string>();
  /** The retry pauses of keys whose alarm failures cannot be stored: the key did not start, or its commit failed. */
  readonly #refused = new Map<string, { readonly failures: number; readonly until: number }>();
  #hurry = new AbortController();

  constructor(setup: AlarmSetup) {
    this.peer = setup.peer;
    this.#setup = setup;
    setup.closed.addEventListener("abort", () => {
      this.#clock.stop();
      this.pollSoon();
    });
  }

  /** Notes when to look at a key's alarms. Returns false if that is too far off, or the key is looked at sooner. */
  set(key: string, dueAt: number): boolean {
    if (dueAt > Date.now() + NEAR_MS || this.#posted.has(key)) return false;
    return this.#clock.set(key, this.#timeOf(key, dueAt));
  }

  pollSoon(): void {
    this.#hurry.abort();
  }

  async keepPolling(): Promise<void> {
    const { store, scope, shards, shardCount, closed, warn } = this.#setup;
    for (let limit = PAGE, failures = 0; !closed.aborted; ) {
      this.#hurry = new AbortController();
      let waitMs = POLL_MS;
      try {
        const query = {
          shards: { count: shardCount, wanted: [...shards.keys()] },
          dueBy: Date.now() + NEAR_MS,
          limit,
        };
        const alarms = shards.size > 0 ? await store.listAlarms(scope, query) : [];
        const known = alarms.filter(({ key, dueAt }) => !this.set(key, dueAt)).length;
        const lastDueAt = alarms[limit - 1]?.dueAt ?? Infinity;
        const untilLastMs = lastDueAt - Date.now() - READ_AHEAD_MS;
        // Read a larger page if many alarms were known already, so that stuck alarms cannot hide those behind them.
        limit = untilLastMs < POLL_MS ? Math.min(PAGE + 2 * known, LARGEST_PAGE) : PAGE;
        waitMs = Math.min(known === LARGEST_PAGE ? Infinity : untilLastMs, POLL_MS);
        failures = 0;
      } catch (error) {
        if (failures === 0) warn(`The alarms could not be read, and are read again: ${messageOf(error)}`);
        waitMs = backoffMs(failures++, 1000);
      }
      if (waitMs > 0) await pause(waitMs, this.#hurry.signal);
      // Pause briefly: shards are gained in bursts, and one query then covers them all.
      await pause(SHORTEST_POLL_MS, closed);
      // While the most alarms are running already, wait before reading more.
      for (let ms = 0; ms < POLL_MS && this.#clock.isBusy; ms += SHORTEST_POLL_MS)
        await pause(SHORTEST_POLL_MS, closed);
      for (const [key, { until }] of this.#refused)
        if (until < Date.now() - NEAR_MS) this.#refused.delete(key);
    }
  }

  read(message: InboxMessage): void {
    const sent = message as AlarmMessage;
    const { endpoints, totals } = this.#setup;
    sent.wasRead = true;
    this.#posted.delete(sent.key);
    const { alarms, state } = endpoints.get(sent.key) as DurableEndpoint;
    const alarm = alarms.next;
    if (alarm && this.#timeOf(sent.key, alarm.dueAt) <= Date.now()) sent.ringing = alarms.ring(alarm);
    this.set(sent.key, alarms.next?.dueAt ?? Infinity);
    if (!alarm || !sent.ringing) throw new RpcError("ABORTED", "The alarm was replaced or deleted");
    totals.alarms++;
    totals.alarmLateMs += Date.now() - alarm.dueAt;
    sent.content = state.database.encoding.decode(alarm.message);
  }

  reply(): void {}

  replyThrown(): void {}

  refuse(message: InboxMessage, error: RpcError): void {
    (message as AlarmMessage).refusal = error;
  }

  finished(message: InboxMessage): void {
    const { key, wasRead, ringing, refusal, done } = message as AlarmMessage;
    done?.();
    if (!wasRead) {
      this.#posted.delete(key);
      this.#putOff(key, refusal as RpcError, "could not wake");
    }
    if (!ringing) return;
    const { state } = ringing;
    if (ringing.stage === "due")
      state.writeAside(() => ringing.failed(refusal ?? "An interceptor did not pass it on"));
    // Pause if the run's end was not committed: the alarm is still due, and the next endpoint would fire it at once.
    if (state.failure && refusal) this.#putOff(key, refusal, "was not committed by");
    else if (ringing.stage === "interrupted") {
      // If the key stays here, this pause keeps an alarm that stops its own endpoint from spinning.
      const until = Date.now() + pauseAfter(1);
      this.#refused.set(key, { failures: 0, until });
      this.set(key, until);
    } else {
      this.#refused.delete(key);
      if (ringing.stage === "failed" || refusal) this.#setup.totals.failedAlarms++;
    }
  }

  #timeOf(key: string, dueAt: number): number {
    return Math.max(dueAt, this.#refused.get(key)?.until ?? dueAt);
  }

  #ring(key: string, done: () => void): void {
    const { shards, shardCount, endpoints, prefix, post } = this.#setup;
    const endpoint = endpoints.get(key);
    const dueAt = endpoint?.isServing ? (endpoint.alarms.next?.dueAt ?? Infinity) : -Infinity;
    if (!shards.has(hash(key) % shardCount) || this.#posted.has(key) || dueAt > Date.now()) {
      if (dueAt > Date.now()) this.set(key, dueAt);
      done();
      return;
    }
    const message = new AlarmMessage(this, prefix + key, "send");
    message.key = key;
    message.done = done;
    this.#posted.add(key);
    post(message);
  }

  #putOff(key: string, refusal: RpcError, what: string): void {
    const failures = (this.#refused.get(key)?.failures ?? 0) + 1;
    // An alarm that is refused as its shard moves is no failure. It rings here again only if the shard stays.
    const isMoving = refusal.code === "NOT_OWNER" || refusal.code === "ENV_STOPPED";
    const until = Date.now() + pauseAfter(isMoving ? 1 : failures);
    if (!isMoving) {
      this.#refused.set(key, { failures, until });
      this.#setup.totals.failedAlarms++;
      this.#setup.warn(`An alarm ${what} key ${quote(key)}, and is tried again: ${refusal.message}`);
    }
    this.set(key, until);
  }
}
