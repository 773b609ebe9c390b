import type { RpcError } from "../common/errors.js";
import { Waiters } from "../common/waiting.js";
import type { Committer, Committing } from "./committer.js";
import type { Encoding } from "./encoding.js";
import { Gate } from "./gate.js";
import { MiB, sizeOf } from "./limits.js";
import type { Reader } from "./reader.js";
import type { Shard } from "./shard.js";
import { type KeyCommit, type LoadedKey, NO_ROW, type StoredAlarm } from "./store.js";
import { EMPTY_KEY, isEmpty, rowOf, type Snapshot, snapshotOf, Writes } from "./writes.js";

/** What the keys of one durable endpoint share to read and write the store. */
export interface Database {
  readonly encoding: Encoding;
  readonly reader: Reader;
  readonly committer: Committer;
}

export interface KeyEvents {
  committed(writes: Writes): void;
  /** Called when writes were lost, so that what the endpoint has in memory may be wrong. */
  failed(error: RpcError): void;
}

/** How far a pipelined key's handlers may run ahead of the commit that is under way. */
const MAX_QUEUED_HANDLERS = 4096;
const MAX_QUEUED_BYTES = 4 * MiB;

/**
 * One key's state, from its load to its endpoint's end.
 *
 * Writes go through three stages, each with at most one `Writes`: open while their handler runs, queued until a
 * batch takes them, and sent. A read looks through the stages, newest first, and then at what is stored.
 */
export class KeyState implements Committing {
  readonly key: string;
  readonly shard: Shard;
  readonly database: Database;
  readonly gate = new Gate();
  /** The key as it is stored. */
  stored: Snapshot = EMPTY_KEY;
  /** Why nothing more may be written. */
  failure: RpcError | undefined;
  readonly #events: KeyEvents;
  #version = NO_ROW;
  #sentVersion = NO_ROW;
  /** The key's alarms by name, as the latest writes leave them. */
  #alarms: Map<string, StoredAlarm> | undefined;
  /** The steps that undo the running handler's changes to `#alarms`, which is too large to copy for each handler. */
  #undo: (() => void)[] | undefined;
  #open: Writes | undefined;
  #queued: Writes | undefined;
  #sent: Writes | undefined;
  #isRolledBack = false;
  #pendingBytes = 0;
  #progress: Waiters | undefined;

  constructor(key: string, shard: Shard, database: Database, events: KeyEvents) {
    this.key = key;
    this.shard = shard;
    this.database = database;
    this.#events = events;
  }

  /** The key as the latest writes leave it. */
  get snapshot(): Snapshot {
    return (this.#open ?? this.#queued ?? this.#sent)?.snapshot ?? this.stored;
  }

  /** The writes that are not committed yet, newest first. */
  get uncommitted(): Writes[] {
    return [this.#open, this.#queued, this.#sent].filter((writes) => writes !== undefined);
  }

  get alarms(): ReadonlyMap<string, StoredAlarm> | undefined {
    return this.#alarms;
  }

  get hasOpenWrites(): boolean {
    return this.#open !== undefined;
  }

  get openBytes(): number {
    return this.#open?.bytes ?? 0;
  }

  get queuedBytes(): number {
    return bytesOf(this.#queued);
  }

  get isFarAhead(): boolean {
    const queued = this.#queued;
    return (
      queued !== undefined && (queued.handlers >= MAX_QUEUED_HANDLERS || queued.bytes >= MAX_QUEUED_BYTES)
    );
  }

  restore(loaded: LoadedKey): void {
    this.#version = loaded.version;
    this.stored = snapshotOf(loaded);
    if (loaded.alarms.length > 0) this.#alarms = new Map(loaded.alarms.map((alarm) => [alarm.name, alarm]));
  }

  /** Returns the running handler's writes. From the first call on, replies wait until those are committed. */
  write(): Writes {
    this.#open ??= new Writes(this.gate.lock(), this.snapshot);
    return this.#open;
  }

  setAlarm(name: string, alarm: StoredAlarm | undefined): void {
    const writes = this.write();
    const before = this.#alarms?.get(name);
    const { alarmCount, bytes } = writes.snapshot;
    writes.setAlarm(name, alarm);
    writes.snapshot = {
      ...writes.snapshot,
      alarmCount: alarmCount + (alarm ? 1 : 0) - (before ? 1 : 0),
      bytes: bytes + (alarm ? sizeOf(name, alarm.message) : 0) - (before ? sizeOf(name, before.message) : 0),
    };
    this.#alarms ??= new Map();
    const alarms = this.#alarms;
    const put = (value: StoredAlarm | undefined): unknown =>
      value ? alarms.set(name, value) : alarms.delete(name);
    put(alarm);
    this.#undo ??= [];
    this.#undo.push(() => put(before));
  }

  /** Deletes the key's state. Logs keep their last positions, so that new entries go on from there. */
  clear(): void {
    const writes = this.write();
    const logs = new Map(
      [...writes.snapshot.logs].map(([name, { last }]) => [name, { first: last + 1, last }]),
    );
    const bytes = [...logs.keys()].reduce((sum, name) => sum + sizeOf(name), 0);
    writes.clearAll();
    writes.snapshot = { ...EMPTY_KEY, logs, bytes };
    const alarms = this.#alarms;
    this.#alarms = undefined;
    this.#undo ??= [];
    this.#undo.push(() => {
      this.#alarms = alarms;
    });
  }

  /** Queues the running handler's writes for a commit. */
  seal(): void {
    const open = this.#open;
    if (!open) return;
    this.#open = this.#undo = undefined;
    if (this.#queued) this.#queued.absorb(open);
    else {
      this.#queued = open;
      if (!this.#sent) this.database.committer.add(this);
    }
    this.#countPending();
  }

  /** Makes a write of our own, outside any handler. It joins a running handler's writes, if there are any. */
  writeAside(write: () => void): void {
    if (this.failure || this.#isRolledBack) return;
    const hadOpenWrites = this.hasOpenWrites;
    write();
    if (!hadOpenWrites) this.seal();
  }

  /** Drops the running handler's writes. Earlier ones and `lastWrite` are still committed, but later replies fail. */
  rollBack(error: RpcError, lastWrite: () => void): void {
    this.gate.break(error, this.#open?.ticket);
    this.#open = undefined;
    for (const undo of this.#undo?.reverse() ?? []) undo();
    this.#undo = undefined;
    this.writeAside(lastWrite);
    this.#isRolledBack = true;
  }

  /** Drops every write that has not been sent, and fails every waiting or later reply. */
  fail(error: RpcError): void {
    if (this.failure) return;
    this.failure = error;
    this.#open = this.#queued = undefined;
    this.gate.break(error);
    this.#countPending();
    this.#events.failed(error);
  }

  /** Resolves when no commit is queued or under way. */
  async settled(): Promise<void> {
    this.#progress ??= new Waiters();
    while (this.#queued || this.#sent) await this.#progress.wait();
  }

  takeCommit(version: number): KeyCommit | undefined {
    const writes = this.#queued;
    if (!writes) return undefined;
    this.#sent = writes;
    this.#queued = undefined;
    // Keep an empty key's row if an old commit may still arrive: with no row, a late copy of its first would apply.
    const removesRow = isEmpty(writes.snapshot) && !this.shard.hasDoubts;
    this.#sentVersion = removesRow ? NO_ROW : version;
    const { values, logs } = rowOf(writes.snapshot);
    const changes = removesRow
      ? writes.changesToRemove(this.#version !== NO_ROW)
      : writes.changesFrom(this.stored);
    const { key, shard } = this;
    return {
      key,
      grant: shard.grant,
      expected: this.#version,
      version: this.#sentVersion,
      values,
      logs,
      changes,
    };
  }

  committed(): void {
    const writes = this.#sent as Writes;
    this.#sent = undefined;
    this.#version = this.#sentVersion;
    this.stored = writes.snapshot;
    if (this.#queued) this.database.committer.add(this);
    this.#countPending();
    this.gate.release(writes.ticket);
    this.#events.committed(writes);
  }

  commitFailed(error: RpcError): void {
    this.#sent = undefined;
    this.#countPending();
    this.fail(error);
  }

  #countPending(): void {
    const bytes = bytesOf(this.#queued) + bytesOf(this.#sent);
    this.database.committer.addPending(bytes - this.#pendingBytes);
    this.#pendingBytes = bytes;
    this.#progress?.wake();
  }
}

function bytesOf(writes: Writes | undefined): number {
  return writes ? writes.bytes + writes.snapshot.bytes : 0;
}
