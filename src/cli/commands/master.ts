import { RpcError } from "../../common/errors.js";
import { quote } from "../../common/text.js";
import type { MasterClient } from "../../spark/master.js";
import type { DriverStatus } from "../../spark/master-state.js";
import { describeDriver, isOn } from "../../spark/submission.js";
import { loadConf, type MasterFlags, masterUrlOf } from "../conf.js";
import { CommandError, EXIT } from "../exit.js";
import { fields, print, printJson, warn } from "../output.js";
import { type SubmitFlags, toSubmission } from "../submit-flags.js";
import { withMaster } from "./with-master.js";

/** The Master accepts any jar, and a Worker takes a moment to find that it cannot open it. */
const LAUNCH_CHECK_MS = 1000;

interface WaitFlags extends MasterFlags {
  readonly wait?: boolean;
}

export async function submit(
  app: [string, ...string[]],
  flags: SubmitFlags,
  signal: AbortSignal,
): Promise<void> {
  const conf = await loadConf(flags);
  const submission = toSubmission(app, flags, conf);
  // A mistake in the arguments is reported whether or not a Master is up.
  describeDriver(submission, masterUrlOf(flags, conf));
  const waits = flags.wait || isOn(conf, "spark.standalone.submit.waitAppCompletion");
  const run = async (master: MasterClient): Promise<void> => {
    const driverId = await master.submit(submission, { signal });
    // At once, so that the id is known even if the rest is cut short.
    if (flags.json) warn(`Submitted ${driverId}`);
    else print([`Submitted ${driverId}`]);
    const last = await follow(master, driverId, flags, signal, waits ? undefined : LAUNCH_CHECK_MS);
    if (flags.json) printJson(last);
    if (last.ended) requireSuccess(last);
  };
  await withMaster(flags, signal, run, conf);
}

export async function status(driverId: string, flags: WaitFlags, signal: AbortSignal): Promise<void> {
  await withMaster(flags, signal, async (master) => {
    const now = await knownStatus(master, driverId, signal);
    if (!flags.wait) return flags.json ? printJson(now) : print(describe(now));
    const last = await follow(master, driverId, flags, signal);
    if (flags.json) printJson(last);
    requireSuccess(last);
  });
}

export async function kill(driverId: string, flags: WaitFlags, signal: AbortSignal): Promise<void> {
  await withMaster(flags, signal, async (master) => {
    if (!(await master.kill(driverId, { signal }))) {
      const { state } = await knownStatus(master, driverId, signal);
      throw new CommandError(EXIT.failed, `${driverId} has already ended as ${state}`);
    }
    if (!flags.json) print([`Asked the Master to kill ${driverId}`]);
    const last = await (flags.wait
      ? follow(master, driverId, flags, signal)
      : knownStatus(master, driverId, signal));
    if (flags.json) printJson(last);
  });
}

export async function decommission(hosts: string[], flags: MasterFlags, signal: AbortSignal): Promise<void> {
  const workers = await withMaster(flags, signal, (master) => master.decommission(hosts, { signal }));
  if (workers === 0) {
    throw new CommandError(
      EXIT.notFound,
      `No worker in service has the host ${hosts.map(quote).join(" or ")}`,
    );
  }
  if (flags.json) printJson({ workers });
  else print([`Decommissioning ${workers} ${workers === 1 ? "worker" : "workers"}`]);
}

async function knownStatus(
  master: MasterClient,
  driverId: string,
  signal: AbortSignal,
): Promise<DriverStatus> {
  const found = await master.status(driverId, { signal });
  if (found) return found;
  const hint = driverId.startsWith("app-")
    ? `. That is an application's id; "flintwire state" lists the drivers`
    : "";
  throw new CommandError(EXIT.notFound, `The Master knows no driver ${quote(driverId)}${hint}`);
}

/** Prints each change until the driver ends, or for `limitMs`, and returns the last status. */
async function follow(
  master: MasterClient,
  driverId: string,
  flags: MasterFlags,
  interrupt: AbortSignal,
  limitMs?: number,
): Promise<DriverStatus> {
  let last: DriverStatus | undefined;
  try {
    for await (last of master.watch(driverId, { signal: interrupt, timeoutMs: limitMs })) {
      if (!flags.json) print([`${last.state}${last.workerId && !last.ended ? ` on ${last.workerId}` : ""}`]);
    }
  } catch (error) {
    const isTimeUp = limitMs !== undefined && error instanceof RpcError && error.code === "TIMEOUT";
    if (!isTimeUp) throw error;
  }
  return last ?? knownStatus(master, driverId, interrupt);
}

function requireSuccess({ driverId, state, error, workerId }: DriverStatus): void {
  if (state === "FINISHED") return;
  const causes: Partial<Record<typeof state, string>> = {
    FAILED: `its main class exited with an error. See its stderr on ${workerId ?? "its Worker"}`,
    RELAUNCHING: "its Worker was lost, and it runs again under a new id",
  };
  const cause = error ?? causes[state];
  throw new CommandError(EXIT.failed, `${driverId} ended as ${state}${cause ? `: ${cause}` : ""}`);
}

function describe(status: DriverStatus): string[] {
  return fields({
    Driver: status.driverId,
    State: status.state,
    Worker: status.workerId,
    "Worker address": status.workerAddress,
    Error: status.error,
  });
}
