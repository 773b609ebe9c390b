import { setTimeout as sleep } from "node:timers/promises";
import { clockMs } from "../../common/clock.js";
import { messageOf } from "../../common/errors.js";
import { printable, quote } from "../../common/text.js";
import { type DriverInfo, type WorkerInfo, withoutBrackets } from "../../spark/master-state.js";
import { SettingsReader } from "../../spark/settings-reader.js";
import { clientConf, loadConf, type MasterFlags, propertiesFiles } from "../conf.js";
import { CommandError, EXIT } from "../exit.js";
import { print, printJson, warn } from "../output.js";
import { type Session, webOf, withMaster } from "../session.js";

// A Master takes a Worker out of service for good whether or not this setting is on. Where it is off, the
// Worker's executors stay. No daemon tells its settings, so this goes by ours and then watches the executors.

const ENABLED = "spark.decommission.enabled";
const POLL_MS = 500;

export async function decommission(hosts: string[], flags: MasterFlags, signal: AbortSignal): Promise<void> {
  const conf = await loadConf(flags);
  const own = clientConf(flags, conf);
  const isKnown = own[ENABLED] !== undefined || propertiesFiles(flags).length > 0;
  if (isKnown && !new SettingsReader(own).boolean(ENABLED)) {
    throw new CommandError(
      EXIT.usage,
      `${ENABLED} is off in these settings, so the workers would get no new work and keep their executors. ` +
        `Nothing was done. If the cluster has it on, add --conf ${ENABLED}=true`,
    );
  }
  const run = async (session: Session): Promise<void> => {
    const workers = await session.master.decommission(hosts, { signal });
    if (workers === 0) {
      throw new CommandError(
        EXIT.notFound,
        `No worker in service has the host ${hosts.map(quote).join(" or ")}`,
      );
    }
    if (flags.json) printJson({ workers });
    else print([`Decommissioning ${workers} ${workers === 1 ? "worker" : "workers"}`]);
    const names = hosts.map((host) => withoutBrackets(host).toLowerCase());
    const { workers: all, activeDrivers } = await session.master.state({ signal });
    const chosen = all.filter(({ host }) => names.includes(host.toLowerCase()));
    await nameDrivers(session, activeDrivers, chosen);
    await waitForExecutors(session, chosen);
    if (!isKnown)
      warn(
        `No executor is left there, but whether ${ENABLED} is on cannot be seen. Stop or restart the workers`,
      );
  };
  await withMaster(flags, signal, run, conf);
}

/** Spark moves no driver, so there is nothing to wait for. */
async function nameDrivers(
  { master, signal }: Session,
  drivers: readonly DriverInfo[],
  workers: readonly WorkerInfo[],
): Promise<void> {
  for (const { id, mainClass } of drivers) {
    const status = await master.status(id, { signal });
    if (status?.ended === false && workers.some((worker) => worker.id === status.workerId))
      warn(`${id} (${mainClass}) still runs on ${status.workerId}, and ends if that worker is stopped`);
  }
}

async function waitForExecutors(session: Session, workers: readonly WorkerInfo[]): Promise<void> {
  const { options, signal } = session;
  const giveUpAt = clockMs() + (options.askTimeoutMs ?? 0);
  for (;;) {
    const answers = await Promise.allSettled(
      workers.map(async (worker) => webOf(session, worker).executors()),
    );
    const left = answers.flatMap((answer) => (answer.status === "fulfilled" ? answer.value : []));
    if (left.length === 0) return reportUnchecked(answers);
    if (clockMs() >= giveUpAt) {
      throw new CommandError(
        EXIT.failed,
        `The workers get no new work, but still run ${left.length} ${left.length === 1 ? "executor" : "executors"} ` +
          `(${printable(left.join(", "), 1000)}). ` +
          `Either ${ENABLED} is off for them or the application, or they need a longer --timeout`,
      );
    }
    await sleep(POLL_MS, undefined, { signal });
  }
}

/** The Master lists dead Workers too, so one that does not answer is a failure only if none does. */
function reportUnchecked(answers: readonly PromiseSettledResult<unknown>[]): void {
  const reasons = answers.flatMap((answer) => (answer.status === "rejected" ? messageOf(answer.reason) : []));
  if (reasons.length > 0 && reasons.length === answers.length) {
    throw new CommandError(
      EXIT.failed,
      `The workers get no new work, but their executors cannot be checked. ${reasons[0]}`,
    );
  }
  for (const reason of reasons) warn(`One worker, which may be dead, was not checked. ${reason}`);
}
