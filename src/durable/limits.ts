import { RpcError } from "../common/errors.js";
import { type Rule, rules } from "../common/options.js";
import type { Encoded } from "./store.js";

export const MiB = 1024 * 1024;

/** The largest value, map entry, log entry, alarm's message or stored reply. */
export const MAX_VALUE_BYTES = MiB;
export const MAX_VALUE_DEPTH = 64;
/** The limit on what is loaded with a key: its values, its alarms and the names of its logs. */
export const MAX_LOADED_BYTES = 4 * MiB;
export const MAX_ALARMS = 10_000;
/** The limit on the map entries and log entries that one handler writes. */
export const MAX_COMMIT_BYTES = 16 * MiB;
/** The most entries that one `list` or `read` gives. */
export const MAX_LISTED = 10_000;
export const MAX_LISTED_BYTES = 64 * MiB;
export const REPLY_LIFETIME_MS = 24 * 3_600_000;

/** What a row counts beyond its text, so that a limit in bytes also bounds many small rows. */
const ROW_BYTES = 64;

export function sizeOf(name: string, value?: Encoded): number {
  const valueBytes = value
    ? Buffer.byteLength(value.json) + (value.note ? Buffer.byteLength(value.note) : 0)
    : 0;
  return ROW_BYTES + Buffer.byteLength(name) + valueBytes;
}

export function sizeOfRows(rows: readonly { readonly value: Encoded }[]): number {
  return rows.reduce((sum, { value }) => sum + sizeOf("", value), 0);
}

export function pastLimit(what: string, limitBytes: number, advice: string): RpcError {
  return new RpcError("LIMIT_EXCEEDED", `${what} would take more than ${limitBytes / MiB} MiB. ${advice}`);
}

function isText(text: unknown, maxBytes: number): text is string {
  return typeof text === "string" && Buffer.byteLength(text) <= maxBytes && text.isWellFormed();
}

/** The rule for the name of a value, a map or a log, which may become a field of JSON that SQL reads. */
export const storageNameRule: Rule = rules.rule(
  "well-formed text of 1 to 128 bytes, without U+0000",
  (name) => isText(name, 128) && name !== "" && !name.includes("\0"),
);

/** The rule for a map's key and an alarm's name. */
export const entryKeyRule: Rule = rules.rule("well-formed text of up to 512 bytes", (key) =>
  isText(key, 512),
);

/** Whether this is a valid idempotency key. Callers check it too, but a host cannot rely on every caller. */
export function isIdempotencyKey(key: unknown): key is string {
  return isText(key, 512) && key !== "";
}
