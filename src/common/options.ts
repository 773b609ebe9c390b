import { RpcError } from "./errors.js";
import { printable, quote } from "./text.js";

/** Node's timers overflow past this. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Says what a value should have been, or nothing if it is fine. */
export type Rule = (value: unknown) => string | undefined;

function rule(expected: string, test: (value: unknown) => boolean): Rule {
  return (value) => (test(value) ? undefined : expected);
}

export function hasMethod(value: unknown, name: string | symbol): boolean {
  return typeof (value as Record<string | symbol, unknown> | null | undefined)?.[name] === "function";
}

export const rules = {
  rule,
  boolean: rule("true or false", (value) => typeof value === "boolean"),
  string: rule("a string that is not empty", (value) => typeof value === "string" && value !== ""),
  function: rule("a function", (value) => typeof value === "function"),
  object: rule("an object", (value) => typeof value === "object" && value !== null && !Array.isArray(value)),
  array: rule("an array", Array.isArray),
  signal: rule("an AbortSignal", (value) => value instanceof AbortSignal),
  errorClasses: rule(
    "an array of subclasses of Error",
    (value) =>
      Array.isArray(value) &&
      value.every((each) => typeof each === "function" && each.prototype instanceof Error),
  ),
  duration: rule(
    `a number of milliseconds above 0 and up to ${LONGEST_TIMER_MS}, or Infinity`,
    (value) => typeof value === "number" && value > 0 && (value <= LONGEST_TIMER_MS || value === Infinity),
  ),
  limit: rule(
    "a whole number above 0, or Infinity",
    (value) => value === Infinity || (Number.isSafeInteger(value) && (value as number) > 0),
  ),
  integer: (min: number, max: number): Rule =>
    rule(
      `a whole number from ${min} to ${max}`,
      (value) => Number.isInteger(value) && (value as number) >= min && (value as number) <= max,
    ),
  oneOf: (...choices: readonly unknown[]): Rule =>
    rule(`one of ${choices.map((choice) => JSON.stringify(choice)).join(", ")}`, (value) =>
      choices.includes(value),
    ),
} as const;

/** Refuses an unknown option or a bad value, by name. An option that is undefined counts as absent. */
export function checkOptions(what: string, options: unknown, known: Readonly<Record<string, Rule>>): void {
  // Asks are checked here too, so a name for the error is put together only once there is one.
  const expectedObject = rules.object(options);
  if (expectedObject !== undefined) throw invalid(`options for ${what}`, options, expectedObject);
  for (const name of Object.keys(options as object)) {
    const value = (options as Record<string, unknown>)[name];
    const check = Object.hasOwn(known, name) ? known[name] : undefined;
    if (!check) {
      const names = Object.keys(known).join(", ");
      throw new RpcError("INVALID_OPTION", `Unknown option ${quote(name)} for ${what}. It takes: ${names}`);
    }
    const expected = value === undefined ? undefined : check(value);
    if (expected !== undefined) throw invalid(`option ${name}`, value, expected);
  }
}

export function checkOption(name: string, value: unknown, check: Rule): void {
  const expected = check(value);
  if (expected !== undefined) throw invalid(name, value, expected);
}

function invalid(name: string, value: unknown, expected: string): RpcError {
  return new RpcError("INVALID_OPTION", `Invalid ${name}: expected ${expected}, got ${describe(value)}`);
}

/** Describes a bad value for an error message. A string is not shown, since it may be a misplaced secret. */
function describe(value: unknown): string {
  if (typeof value === "string") return value === "" ? "an empty string" : "a string (not shown)";
  if (typeof value === "function") return "a function";
  if (typeof value === "object" && value !== null) return Array.isArray(value) ? "an array" : "an object";
  return printable(String(value));
}
