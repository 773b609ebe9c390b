import type { LogEntry } from "../common/log-entry.js";
import type { KeptWhole } from "../common/ref.js";
import type { ListOptions } from "./ranges.js";

// The types that a durable endpoint's author sees.

/** A value as a read gives it: a copy, so changing it would store nothing. A class instance is plain data. */
export type Stored<T> = unknown extends T
  ? T
  : T extends KeptWhole
    ? T
    : T extends ReadonlyMap<infer K, infer V>
      ? ReadonlyMap<Stored<K>, Stored<V>>
      : T extends ReadonlySet<infer Item>
        ? ReadonlySet<Stored<Item>>
        : T extends readonly unknown[]
          ? T[number][] extends T
            ? readonly Stored<T[number]>[]
            : { readonly [I in keyof T]: Stored<T[I]> }
          : {
              readonly [K in keyof T as T[K] extends (...args: never[]) => unknown ? never : K]: Stored<T[K]>;
            };

/** One value of a key, which is loaded with the key. */
export interface StoredValue<T> {
  get(): Stored<T> | undefined;
  /** @throws UNENCODABLE or LIMIT_EXCEEDED if the value cannot be stored. */
  set(value: T | Stored<T>): void;
  delete(): void;
}

/** Any number of values by text keys, which are read on demand. */
export interface StoredMap<T> {
  get(key: string): Promise<Stored<T> | undefined>;
  /** The entries in the order of their keys' code points. */
  list(options?: ListOptions): Promise<[key: string, value: Stored<T>][]>;
  /** @throws UNENCODABLE or LIMIT_EXCEEDED if the value cannot be stored. */
  set(key: string, value: T | Stored<T>): void;
  delete(key: string): void;
}

/** Values in the order in which they were appended, which callers can follow. */
export interface StoredLog<T> {
  /** The position of the last entry, or 0 before the first. */
  readonly position: number;
  /** Returns the entry's position, from 1. @throws UNENCODABLE or LIMIT_EXCEEDED if the value cannot be stored. */
  append(value: T | Stored<T>): number;
  /**
   * The entries past `after`, by default from the oldest that is kept. `limit` is up to 10,000. Without it, more
   * entries than that are an error.
   *
   * @throws POSITION_UNAVAILABLE if `after` is past the end, or the entry after it is no longer kept.
   */
  read(options?: {
    readonly after?: number | undefined;
    readonly limit?: number | undefined;
  }): Promise<LogEntry<Stored<T>>[]>;
  /**
   * The stored entries past `after`, and then each new one once it is committed. Return it from a handler.
   *
   * @throws POSITION_UNAVAILABLE if `after` is past the end, or the entry after it is no longer kept.
   */
  follow(after?: number): AsyncIterable<LogEntry<Stored<T>>>;
}

/**
 * One key's state. Only the factory, a handler or a hook may write. Its writes are committed together when it has
 * finished, and before its reply leaves.
 */
export interface DurableStorage {
  value<T = unknown>(name: string): StoredValue<T>;
  map<T = unknown>(name: string): StoredMap<T>;
  /** `keep` is how many of the latest entries stay. Default: all. */
  log<T = unknown>(name: string, options?: { readonly keep?: number | undefined }): StoredLog<T>;
  /** The time that the alarm is set for. Nothing if it is not set, or if its handler is running. */
  getAlarm(name: string): Date | undefined;
  /**
   * Sends `message` to this key at `when`, a Date or milliseconds since 1970. It replaces the alarm of that name.
   *
   * @throws UNSUPPORTED_MESSAGE if no `receive` handler takes the message.
   */
  setAlarm(name: string, when: Date | number, message: unknown): void;
  deleteAlarm(name: string): void;
  /** Deletes the key's values, maps, log entries and alarms. Log positions and idempotency keys stay. */
  clear(): void;
}

/** What the factory of a durable endpoint is given beside its key. */
export interface Durable {
  readonly storage: DurableStorage;
  /** A number that rises with each owner of the key. It lets another system refuse a stale owner, as the store does. */
  readonly epoch: bigint;
  /** Fires when this process no longer owns the key: after `onStop` in a handoff, and before it in a loss. */
  readonly signal: AbortSignal;
}
