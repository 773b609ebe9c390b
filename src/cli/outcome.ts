import { messageOf } from "../common/errors.js";
import type { DriverStatus } from "../spark/master-state.js";
import type { MasterFlags } from "./conf.js";
import { CommandError, EXIT } from "./exit.js";
import { follow } from "./follow.js";
import { replaceLaunchCommands } from "./launch-command.js";
import { printAside, printJson, warn } from "./output.js";
import { type Session, webOfDriver } from "./session.js";

// Waiting for a driver's end, and saying why it was a bad one.

const TAIL_BYTES = 64 * 1024;
const TAIL_LINES = 40;
const UNCAUGHT = 'Exception in thread "main"';
/** Of each exception in the end of a log, only the innermost frames are shown. */
const OUTER_FRAMES = /((?:^\tat .*\n){5})(?:^\tat .*\n)+/gm;

export interface WaitFlags extends MasterFlags {
  readonly wait?: boolean;
  readonly deadline?: number;
}

export async function waitForEnd(
  session: Session,
  driverId: string,
  { json, deadline }: WaitFlags,
): Promise<DriverStatus> {
  const last = await follow(session, driverId, (deadline ?? Infinity) * 1000);
  if (json) printJson(last);
  if (last.ended) return last;
  throw new CommandError(
    EXIT.timeout,
    `${last.driverId} is still ${last.state} after ${deadline} s, and is left so`,
  );
}

export async function requireSuccess(session: Session, last: DriverStatus): Promise<void> {
  const { driverId, state, error } = last;
  if (state === "FINISHED") return;
  if (state === "FAILED") {
    await printEndOfStderr(session, last).catch((failure: unknown) =>
      warn(`Cannot show its stderr. ${messageOf(failure)}`),
    );
  }
  const causes: Partial<Record<typeof state, string>> = {
    FAILED: `its main class exited with an error. "flintwire logs --stderr ${driverId}" shows all of its log`,
    RELAUNCHING: "its Worker was lost, and it runs again under a new id",
  };
  const cause = error ?? causes[state];
  throw new CommandError(EXIT.failed, `${driverId} ended as ${state}${cause ? `: ${cause}` : ""}`);
}

/** Shows the log from the exception that ended the driver, or else its last lines. */
async function printEndOfStderr(session: Session, last: DriverStatus): Promise<void> {
  const { text, start } = await (await webOfDriver(session, last)).tail(last.driverId, "stderr", TAIL_BYTES);
  const wholeLines = start > 0 ? text.slice(text.indexOf("\n") + 1) : text;
  const lines = replaceLaunchCommands(wholeLines, () => "")
    .replace(/^\n+/, "")
    .replace(OUTER_FRAMES, "$1\t...\n")
    .trimEnd()
    .split("\n");
  const uncaught = lines.findLastIndex((line) => line.includes(UNCAUGHT));
  const shown = uncaught < 0 ? lines.slice(-TAIL_LINES) : lines.slice(uncaught, uncaught + TAIL_LINES);
  if (shown.some((line) => line !== "")) printAside([`The stderr of ${last.driverId} ends:`, ...shown]);
}
