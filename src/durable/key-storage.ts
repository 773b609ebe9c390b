import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import { quote } from "../common/text.js";
import type { KeyAlarms } from "./alarms.js";
import type { Feeds } from "./feed.js";
import { entryKeyRule, MAX_ALARMS, sizeOf, storageNameRule } from "./limits.js";
import { KeyLog } from "./log.js";
import { KeyMap } from "./map.js";
import type { DurableStorage, StoredLog, StoredMap, StoredValue } from "./storage.js";
import { KeyValue } from "./value.js";
import type { Writer } from "./writer.js";

const timeRule = rules.rule(
  "a valid Date, or milliseconds since 1970",
  (when) =>
    (typeof when === "number" || process.getBuiltinModule("node:util/types").isDate(when)) &&
    !Number.isNaN(new Date(when).getTime()),
);

export class KeyStorage implements DurableStorage {
  readonly #writer: Writer;
  readonly #feeds: Feeds;
  readonly #alarms: KeyAlarms;

  constructor(writer: Writer, feeds: Feeds, alarms: KeyAlarms) {
    this.#writer = writer;
    this.#feeds = feeds;
    this.#alarms = alarms;
  }

  value<T>(name: string): StoredValue<T> {
    checkOption("name of a value", name, storageNameRule);
    return new KeyValue(this.#writer, name);
  }

  map<T>(name: string): StoredMap<T> {
    checkOption("name of a map", name, storageNameRule);
    return new KeyMap(this.#writer, name);
  }

  log<T>(name: string, options: { readonly keep?: number | undefined } = {}): StoredLog<T> {
    checkOption("name of a log", name, storageNameRule);
    checkOptions("storage.log", options, { keep: rules.limit });
    return new KeyLog(this.#writer, this.#feeds, name, options.keep ?? Infinity);
  }

  getAlarm(name: string): Date | undefined {
    checkOption("name of an alarm", name, entryKeyRule);
    const alarm = this.#writer.state.alarms?.get(name);
    // Hide a running alarm, which is about to be deleted, so that `if (!getAlarm(name)) setAlarm(...)` sets it again.
    return alarm && !this.#alarms.isRinging(alarm) ? new Date(alarm.at) : undefined;
  }

  setAlarm(name: string, when: Date | number, content: unknown): void {
    checkOption("name of an alarm", name, entryKeyRule);
    checkOption(`time of alarm ${quote(name)}`, when, timeRule);
    const { state } = this.#writer;
    const message = state.database.encoding.encode(content);
    const before = state.alarms?.get(name);
    this.#alarms.checkHandles(content);
    this.#writer.check(sizeOf(name, message) - (before ? sizeOf(name, before.message) : 0));
    if (!before && state.snapshot.alarmCount >= MAX_ALARMS) {
      const text = `A key may have at most ${MAX_ALARMS} alarms. Keep the times in a map, and set one for the first`;
      throw new RpcError("LIMIT_EXCEEDED", text);
    }
    const at = Math.ceil(Number(when));
    state.setAlarm(name, { name, at, dueAt: at, failures: 0, error: undefined, message });
  }

  deleteAlarm(name: string): void {
    checkOption("name of an alarm", name, entryKeyRule);
    const { state } = this.#writer;
    this.#writer.check();
    if (state.alarms?.has(name)) state.setAlarm(name, undefined);
  }

  clear(): void {
    this.#writer.check();
    this.#writer.state.clear();
  }
}
