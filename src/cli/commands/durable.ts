import { keyRule, nameRule } from "../../cluster/format.js";
import { checkOption } from "../../common/options.js";
import { quote } from "../../common/text.js";
import { rangeOf } from "../../durable/ranges.js";
import type { AlarmTimes, Encoded, LoadedKey, Scope, StateStore } from "../../durable/store.js";
import { CommandError, EXIT } from "../exit.js";
import type { StoreFlags } from "../open-store.js";
import { type Cell, print, printJson, table, tableOf, warn } from "../output.js";
import { withCluster } from "./with-cluster.js";

// These read what has been committed, so they work with no host running. Values print as the JSON that is stored.

interface Flags extends StoreFlags {
  readonly limit: number;
  readonly prefix?: string;
  readonly after?: string;
  readonly overdue?: boolean;
  readonly failing?: boolean;
}

interface Alarm {
  readonly name: string;
  readonly at: string;
  readonly dueAt: string;
  readonly failures: number;
  readonly error: string | null;
}

interface KeyState {
  readonly key: string;
  readonly values: Readonly<Record<string, unknown>>;
  /** The first entries of each map. */
  readonly maps: readonly { name: string; entries: { key: string; value: unknown }[]; more: boolean }[];
  /** The last entries of each log. */
  readonly logs: readonly { name: string; entries: { position: number; value: unknown }[]; more: boolean }[];
  readonly alarms: readonly (Alarm & { readonly message: unknown })[];
}

const MAX_LIMIT = 1_000_000;

const ALARM_COLUMNS: Record<string, (alarm: Alarm) => Cell> = {
  ALARM: (alarm) => alarm.name,
  "SET FOR": (alarm) => alarm.at,
  "NEXT TRY": (alarm) => alarm.dueAt,
  FAILURES: (alarm) => alarm.failures,
  ERROR: (alarm) => alarm.error ?? undefined,
};

export async function keys(scope: Scope, flags: Flags, signal: AbortSignal): Promise<void> {
  const { prefix, after, limit } = flags;
  const found = await withState(scope, flags, signal, (store) =>
    store.listKeys(scope, rangeOf({ prefix, after }, limit + 1)),
  );
  const shown = found.slice(0, limit);
  if (flags.json) printJson(shown);
  else print(shown);
  if (found.length > limit) warn("There are more. Give the last key to --after, or raise --limit");
}

export async function alarms(scope: Scope, flags: Flags, signal: AbortSignal): Promise<void> {
  const { overdue, failing, limit } = flags;
  const found = await withState(scope, flags, signal, (store) =>
    store.listAlarms(scope, { dueBy: overdue ? Date.now() : undefined, failing, limit: limit + 1 }),
  );
  const shown = found.slice(0, limit).map((alarm) => ({ key: alarm.key, ...alarmOf(alarm) }));
  if (flags.json) printJson(shown);
  else print(tableOf(shown, { KEY: (alarm) => alarm.key, ...ALARM_COLUMNS }));
  if (found.length > limit) warn("There are more. Raise --limit");
}

export async function state(scope: Scope, key: string, flags: Flags, signal: AbortSignal): Promise<void> {
  checkOption("key", key, keyRule);
  const found = await withState(scope, flags, signal, async (store): Promise<KeyState> => {
    const [row] = await store.load(scope, [key]);
    if (!row)
      throw new CommandError(
        EXIT.notFound,
        `${quote(scope.endpoint)} has stored nothing for the key ${quote(key)}`,
      );
    return {
      key,
      values: JSON.parse(row.values.json),
      maps: await mapsOf(store, scope, key, flags.limit),
      logs: await logsOf(store, scope, key, row, flags.limit),
      alarms: row.alarms.map((alarm) => ({ ...alarmOf(alarm), message: parse(alarm.message) })),
    };
  });
  if (flags.json) printJson(found);
  else print(describe(found));
}

function withState<T>(
  scope: Scope,
  flags: Flags,
  signal: AbortSignal,
  use: (store: StateStore) => Promise<T>,
): Promise<T> {
  checkOption("endpoint name", scope.endpoint, nameRule);
  if (flags.limit > MAX_LIMIT) throw new CommandError(EXIT.usage, `--limit can be at most ${MAX_LIMIT}`);
  return withCluster(scope.cluster, flags, signal, ({ store, place }) => {
    if (store.state) return use(store.state);
    throw new CommandError(
      EXIT.usage,
      `Keys store no state in ${place}. Durable endpoints are in Postgres or SQLite`,
    );
  });
}

async function mapsOf(
  store: StateStore,
  scope: Scope,
  key: string,
  limit: number,
): Promise<KeyState["maps"]> {
  const maps = [];
  for (const name of await store.listMaps(scope, key)) {
    const found = await store.listEntries(scope, key, name, rangeOf({}, limit + 1));
    const entries = found.slice(0, limit).map((entry) => ({ key: entry.key, value: parse(entry.value) }));
    maps.push({ name, entries, more: found.length > limit });
  }
  return maps;
}

async function logsOf(
  store: StateStore,
  scope: Scope,
  key: string,
  row: LoadedKey,
  limit: number,
): Promise<KeyState["logs"]> {
  const logs = [];
  for (const [name, { first, last }] of Object.entries<{ first: number; last: number }>(
    JSON.parse(row.logs ?? "{}"),
  )) {
    const after = Math.max(first - 1, last - limit);
    const found = await store.readLog(scope, key, name, after, limit);
    const entries = found.map(({ position, value }) => ({ position, value: parse(value) }));
    logs.push({ name, entries, more: after >= first });
  }
  return logs;
}

function describe({ values, maps, logs, alarms }: KeyState): string[] {
  const section = (title: string, rows: readonly (readonly [Cell, unknown])[]): string[] =>
    rows.length === 0
      ? []
      : [title, ...table(rows.map(([name, value]) => ["", name, JSON.stringify(value)]))];
  const sections = [
    section("Values", Object.entries(values)),
    ...maps.map(({ name, entries, more }) =>
      section(
        `Map ${name}${more ? ` (the first ${entries.length})` : ""}`,
        entries.map(({ key, value }) => [key, value]),
      ),
    ),
    ...logs.map(({ name, entries, more }) =>
      section(
        `Log ${name}${more ? ` (the last ${entries.length})` : ""}`,
        entries.map(({ position, value }) => [position, value]),
      ),
    ),
    alarms.length === 0
      ? []
      : tableOf(alarms, { ...ALARM_COLUMNS, MESSAGE: (alarm) => JSON.stringify(alarm.message) }),
  ];
  return sections
    .filter((lines) => lines.length > 0)
    .flatMap((lines, index) => (index > 0 ? ["", ...lines] : lines));
}

function alarmOf({ name, at, dueAt, failures, error }: AlarmTimes): Alarm {
  return { name, at: new Date(at).toJSON(), dueAt: new Date(dueAt).toJSON(), failures, error: error ?? null };
}

function parse({ json }: Encoded): unknown {
  return JSON.parse(json);
}
