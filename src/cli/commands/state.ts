import { formatAddress } from "../../common/address.js";
import type { ApplicationInfo, DriverInfo, MasterState } from "../../spark/master-state.js";
import type { MasterFlags } from "../conf.js";
import { fields, formatBytes, print, printJson, tableOf } from "../output.js";
import { withMaster } from "./with-master.js";

const MIB = 1024 * 1024;

interface StateFlags extends MasterFlags {
  readonly showSecrets?: boolean;
}

export async function state(flags: StateFlags, signal: AbortSignal): Promise<void> {
  const found = await withMaster(flags, signal, (master) =>
    master.state({ showSecrets: flags.showSecrets, signal }),
  );
  if (flags.json) printJson(found);
  else print(describe(found));
}

function describe(state: MasterState): string[] {
  return [
    ...fields({
      Master: `spark://${formatAddress(state)}`,
      Status: state.status,
      "REST port": state.restPort,
    }),
    ...section("Workers", state.workers, (workers) =>
      tableOf(workers, {
        ID: (worker) => worker.id,
        ADDRESS: (worker) => formatAddress(worker),
        "TOTAL CORES": (worker) => worker.cores,
        "TOTAL MEMORY": (worker) => formatBytes(worker.memoryMiB * MIB),
      }),
    ),
    ...section("Active applications", state.activeApps, applicationTable),
    ...section("Completed applications", state.completedApps, applicationTable),
    ...section("Active drivers", state.activeDrivers, driverTable),
    ...section("Completed drivers", state.completedDrivers, driverTable),
  ];
}

function section<T>(
  title: string,
  items: readonly T[],
  toTable: (items: readonly T[]) => string[],
): string[] {
  return ["", `${title}: ${items.length}`, ...(items.length > 0 ? toTable(items) : [])];
}

function applicationTable(applications: readonly ApplicationInfo[]): string[] {
  return tableOf(applications, {
    ID: (app) => app.id,
    SUBMITTED: (app) => formatTime(app.submittedAt),
    USER: (app) => app.user,
    "MAX CORES": (app) => app.maxCores,
    NAME: (app) => app.name,
  });
}

function driverTable(drivers: readonly DriverInfo[]): string[] {
  return tableOf(drivers, {
    ID: (driver) => driver.id,
    SUBMITTED: (driver) => formatTime(driver.submittedAt),
    CORES: (driver) => driver.cores,
    MEMORY: (driver) => formatBytes(driver.memoryMiB * MIB),
    CLASS: (driver) => driver.mainClass,
  });
}

function formatTime(time: Date): string | undefined {
  return time.toJSON()?.replace(/\.\d+Z$/, "Z");
}
