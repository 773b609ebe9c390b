import { setTimeout as sleep } from "node:timers/promises";
import { clockMs } from "../../common/clock.js";
import type { DriverStatus } from "../../spark/master-state.js";
import type { WorkerWeb } from "../../spark/worker-web.js";
import type { MasterFlags } from "../conf.js";
import { knownStatus } from "../driver-ids.js";
import { EXIT, exitCodeOf } from "../exit.js";
import { successorOf } from "../follow.js";
import { redactLaunchCommand, replaceLaunchCommands, startOfCutCommand } from "../launch-command.js";
import { logText, outputDrained, printJson, warn } from "../output.js";
import { type Session, webOfDriver, withMaster } from "../session.js";

const POLL_MS = 500;
/** By default a Master takes up to 75 seconds to see that a silent Worker is lost. */
const LOST_WORKER_MS = 120_000;
/** A Worker takes a moment to make the log, and may be gone before the Master knows. */
const MAY_PASS: readonly number[] = [EXIT.notFound, EXIT.unreachable, EXIT.timeout];

interface LogsFlags extends MasterFlags {
  readonly follow?: boolean;
  readonly stderr?: boolean;
  readonly showSecrets?: boolean;
}

export async function logs(driverId: string, flags: LogsFlags, signal: AbortSignal): Promise<void> {
  await withMaster(flags, signal, async (session) => {
    const status = await knownStatus(session.master, driverId, signal);
    if (!flags.follow) return new LogPrinter(session, flags).printNew(status);
    for (let id: string | undefined = driverId; id !== undefined; ) id = await followLog(session, id, flags);
  });
}

/** Prints a driver's log until the driver ends, and gives the id under which it goes on, if it does. */
async function followLog(session: Session, driverId: string, flags: LogsFlags): Promise<string | undefined> {
  const { options, signal } = session;
  const printer = new LogPrinter(session, flags);
  let giveUpAt = Infinity;
  for (let patienceMs = options.askTimeoutMs ?? 0; ; await sleep(POLL_MS, undefined, { signal })) {
    // The status comes first, so that the last read follows the driver's end.
    const status = await statusDespiteFailover(session, driverId);
    const successor = await successorOf(session, status);
    if (successor !== undefined) {
      warn(`${driverId} lost its Worker, and goes on as ${successor}`);
      return successor;
    }
    try {
      if (status.workerId || status.ended) await printer.printNew(status);
      if (status.ended) return undefined;
      if (status.workerId) [giveUpAt, patienceMs] = [Infinity, LOST_WORKER_MS];
    } catch (error) {
      giveUpAt = Math.min(giveUpAt, clockMs() + patienceMs);
      if (status.ended || !MAY_PASS.includes(exitCodeOf(error)) || clockMs() > giveUpAt) throw error;
    }
  }
}

async function statusDespiteFailover({ master, signal }: Session, driverId: string): Promise<DriverStatus> {
  for await (const status of master.watch(driverId, { signal })) return status;
  return knownStatus(master, driverId, signal);
}

/** Prints one driver's log, and remembers how far it has come. */
class LogPrinter {
  readonly #session: Session;
  readonly #flags: LogsFlags;
  #web: WorkerWeb | undefined;
  #offset = 0;

  constructor(session: Session, flags: LogsFlags) {
    this.#session = session;
    this.#flags = flags;
  }

  async printNew(status: DriverStatus): Promise<void> {
    const { driverId } = status;
    this.#web ??= await webOfDriver(this.#session, status);
    const { stderr, showSecrets, json } = this.#flags;
    const redacts = stderr && !showSecrets;
    let held = "";
    // It stops at the length that it first sees, since a busy driver may write faster than this reads.
    for (let goal = Infinity; this.#offset < goal || held !== ""; ) {
      const page = await this.#web.page(driverId, stderr ? "stderr" : "stdout", this.#offset);
      if (page.end <= this.#offset) return;
      const read = held + page.text;
      const end = redacts && page.end < page.length ? startOfCutCommand(read) : read.length;
      const text = redacts ? replaceLaunchCommands(read.slice(0, end), redactLaunchCommand) : read;
      held = read.slice(end);
      if (json) printJson({ driverId, text }, 0);
      else process.stdout.write(logText(text));
      this.#offset = page.end;
      goal = Math.min(goal, page.length);
      await outputDrained(this.#session.signal);
    }
  }
}
