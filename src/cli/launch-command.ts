import { REDACTED, redactArguments, redactSettings } from "../spark/redaction.js";

// Each time that a Worker starts a driver, it writes the command line to the driver's standard error, in one write.
// Each word is in quotes, with nothing escaped, and a rule of 40 equals signs follows.

const OPENING = 'Launch Command: "';
const CLOSING = `"\n${"=".repeat(40)}\n`;
const BETWEEN_WORDS = '" "';
const SETTING = /^-D([^=]+)=(.*)$/s;
/** More than Linux allows a command line. */
const LONGEST_COMMAND = 8 * 1024 * 1024;

/** Gives each launch command in a log to `replace`, from its opening to its rule, or else to the end of its line. */
export function replaceLaunchCommands(log: string, replace: (command: string) => string): string {
  const [before, ...parts] = log.split(OPENING);
  const replaced = parts.map((part) => {
    const closedAt = part.indexOf(CLOSING);
    const end = closedAt < 0 ? part.search(/\n|$/) : closedAt + CLOSING.length;
    return replace(OPENING + part.slice(0, end)) + part.slice(end);
  });
  return before + replaced.join("");
}

/** Hides what `submit --verbose` and `state` hide. */
export function redactLaunchCommand(command: string): string {
  const closing = [CLOSING, '"'].find((text) => command.endsWith(text)) ?? "";
  const words = command.slice(OPENING.length, command.length - closing.length).split(BETWEEN_WORDS);
  const pairs = words.map((word) => SETTING.exec(word)?.slice(1) as [string, string] | undefined);
  const settings = redactSettings(Object.fromEntries(pairs.filter((pair) => pair !== undefined)));
  const shown = redactArguments(words).map((word, index) => {
    const [key, value] = pairs[index] ?? [];
    return key === undefined || settings[key] === value ? word : `-D${key}=${REDACTED}`;
  });
  return OPENING + shown.join(BETWEEN_WORDS) + closing;
}

/** Where a launch command begins that the end of this part of a log may have cut. With none, the part's length. */
export function startOfCutCommand(part: string): number {
  const start = part.lastIndexOf(OPENING);
  if (start >= 0 && !part.includes(CLOSING, start) && part.length - start < LONGEST_COMMAND) return start;
  const last = part.lastIndexOf(OPENING.charAt(0));
  return last >= 0 && OPENING.startsWith(part.slice(last)) ? last : part.length;
}
