import { joinValues, splitValues } from "./encoding.js";
import { sizeOf } from "./limits.js";
import type { Changes, Encoded, KeyRow, LoadedKey, StoredAlarm, StoredReply } from "./store.js";

/** The positions that a log keeps. It keeps none when `first` is past `last`. */
export interface LogBounds {
  readonly first: number;
  readonly last: number;
}

export const EMPTY_LOG: LogBounds = { first: 1, last: 0 };

/** What is known of a key without a query, apart from its alarms. It is not changed once its handler has ended. */
export interface Snapshot {
  readonly values: ReadonlyMap<string, Encoded>;
  readonly logs: ReadonlyMap<string, LogBounds>;
  readonly alarmCount: number;
  readonly mayHaveEntries: boolean;
  /** The size of all that is loaded with the key. */
  readonly bytes: number;
}

export const EMPTY_KEY: Snapshot = {
  values: new Map(),
  logs: new Map(),
  alarmCount: 0,
  mayHaveEntries: false,
  bytes: 0,
};

export function snapshotOf(loaded: LoadedKey): Snapshot {
  const values = splitValues(loaded.values);
  const logs = loaded.logs ? new Map(Object.entries<LogBounds>(JSON.parse(loaded.logs))) : EMPTY_KEY.logs;
  let bytes = 0;
  for (const [name, value] of values) bytes += sizeOf(name, value);
  for (const name of logs.keys()) bytes += sizeOf(name);
  for (const { name, message } of loaded.alarms) bytes += sizeOf(name, message);
  return { values, logs, alarmCount: loaded.alarms.length, mayHaveEntries: true, bytes };
}

export function rowOf({ values, logs }: Snapshot): Omit<KeyRow, "version"> {
  return {
    values: joinValues(values),
    logs: logs.size > 0 ? JSON.stringify(Object.fromEntries(logs)) : undefined,
  };
}

export function isEmpty({ values, logs, alarmCount, mayHaveEntries }: Snapshot): boolean {
  return values.size === 0 && logs.size === 0 && alarmCount === 0 && !mayHaveEntries;
}

/** The fields are named one by one, since a spread would be the slowest step of a write. */
function changed(
  before: Snapshot,
  values: Snapshot["values"],
  logs: Snapshot["logs"],
  growth: number,
): Snapshot {
  const { alarmCount, mayHaveEntries, bytes } = before;
  return { values, logs, alarmCount, mayHaveEntries, bytes: bytes + growth };
}

/** The writes that are committed together: one handler's, or with `pipelined` those of several. */
export class Writes {
  /** The sequence number of the last of these writes, by which replies wait for their commit. */
  ticket: number;
  /** The key as these writes leave it. */
  snapshot: Snapshot;
  /** The size of the map entries, log entries and replies in these writes. */
  bytes = 0;
  handlers = 1;
  clear = false;
  // These are made on first use: most commits change only values. An undefined entry or alarm is a deletion.
  entries: Map<string, Map<string, Encoded | undefined>> | undefined;
  appends: Map<string, Map<number, Encoded>> | undefined;
  alarms: Map<string, StoredAlarm | undefined> | undefined;
  replies: StoredReply[] | undefined;
  // The copies that these writes have made for their snapshot, and so may change in place.
  #values: Map<string, Encoded> | undefined;
  #logs: Map<string, LogBounds> | undefined;

  constructor(ticket: number, snapshot: Snapshot) {
    this.ticket = ticket;
    this.snapshot = snapshot;
  }

  setValue(name: string, value: Encoded | undefined, growth: number): void {
    const { snapshot } = this;
    if (this.#values !== snapshot.values) {
      // Skip the copy if the key's only value is replaced: that is the usual case, and copying a Map is slow.
      const isOnlyValue = snapshot.values.size === 1 && snapshot.values.has(name);
      this.#values = isOnlyValue ? new Map() : new Map(snapshot.values);
    }
    const values = this.#values as Map<string, Encoded>;
    if (value) values.set(name, value);
    else values.delete(name);
    this.snapshot = changed(snapshot, values, snapshot.logs, growth);
  }

  setBounds(log: string, bounds: LogBounds, growth: number): void {
    const { snapshot } = this;
    const logs = this.#logs === snapshot.logs ? this.#logs : new Map(snapshot.logs);
    this.#logs = logs.set(log, bounds);
    this.snapshot = changed(snapshot, snapshot.values, logs, growth);
  }

  setEntry(map: string, key: string, value: Encoded | undefined): void {
    this.entries ??= new Map();
    const entries = this.entries.get(map) ?? new Map<string, Encoded | undefined>();
    this.bytes += sizeOf(key, value) - (entries.has(key) ? sizeOf(key, entries.get(key)) : 0);
    this.entries.set(map, entries.set(key, value));
  }

  append(log: string, position: number, value: Encoded): void {
    this.appends ??= new Map();
    this.appends.set(log, (this.appends.get(log) ?? new Map()).set(position, value));
    this.bytes += sizeOf("", value);
  }

  setAlarm(name: string, alarm: StoredAlarm | undefined): void {
    this.alarms ??= new Map();
    this.alarms.set(name, alarm);
  }

  addReply(reply: StoredReply): void {
    this.replies ??= [];
    this.replies.push(reply);
    this.bytes += sizeOf(reply.idempotencyKey, reply.reply);
  }

  /** Drops the map entries and alarms. Log entries stay for up-to-date followers, but are not stored. */
  clearAll(): void {
    for (const entries of this.entries?.values() ?? []) {
      for (const [key, value] of entries) this.bytes -= sizeOf(key, value);
    }
    this.clear = true;
    this.entries = this.alarms = undefined;
  }

  /** Adds the writes that came next. */
  absorb(later: Writes): void {
    this.ticket = later.ticket;
    this.snapshot = later.snapshot;
    this.handlers++;
    if (later.clear) this.clearAll();
    for (const [map, entries] of later.entries ?? []) {
      for (const [key, value] of entries) this.setEntry(map, key, value);
    }
    for (const [log, entries] of later.appends ?? []) {
      for (const [position, value] of entries) this.append(log, position, value);
    }
    for (const [name, alarm] of later.alarms ?? []) this.setAlarm(name, alarm);
    for (const reply of later.replies ?? []) this.addReply(reply);
  }

  /** The rows to write besides the key's own, given the key as it is stored. */
  changesFrom(stored: Snapshot): Changes | undefined {
    const { clear, entries, appends, alarms, replies = [], snapshot } = this;
    if (!clear && !entries && !appends && !alarms && replies.length === 0) return undefined;
    const firstOf = (log: string): number => (snapshot.logs.get(log) as LogBounds).first;
    return {
      clear,
      entries: [...(entries ?? [])].flatMap(([map, rows]) =>
        [...rows].map(([key, value]) => ({ map, key, value })),
      ),
      appends: [...(appends ?? [])]
        .flatMap(([log, rows]) => [...rows].map(([position, value]) => ({ log, position, value })))
        .filter(({ log, position }) => position >= firstOf(log)),
      trims: [...(clear ? [] : stored.logs)]
        .map(([log, { first, last }]) => ({ log, from: first, to: Math.min(firstOf(log), last + 1) }))
        .filter(({ from, to }) => from < to),
      alarms: [...(alarms?.values() ?? [])].filter((alarm) => alarm !== undefined),
      deletedAlarms: [...(alarms ?? [])].filter(([, alarm]) => !alarm).map(([name]) => name),
      replies,
    };
  }

  /**
   * The changes of a commit that leaves the key with no row. If it had none, nothing is cleared: there is no row to
   * lock either, so a late copy of this commit could clear what a later one has written.
   */
  changesToRemove(hadRow: boolean): Changes {
    const { replies = [] } = this;
    return { clear: hadRow, entries: [], appends: [], trims: [], alarms: [], deletedAlarms: [], replies };
  }
}
