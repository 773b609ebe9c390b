import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

// Read from outside, so that Node and the JVM are measured alike.

const MICROS_PER_TICK = 10_000;

function statusField(pid: number, name: string): string {
  return new RegExp(`^${name}:\\s*(\\S+)`, "m").exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? "";
}

export const residentMiB = (pid: number): number => Number(statusField(pid, "VmRSS")) / 1024;
export const peakMiB = (pid: number): number => Number(statusField(pid, "VmHWM")) / 1024;

/** User and system time of all threads. */
export function cpuMicros(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const [user, system] = stat.slice(stat.lastIndexOf(")")).split(" ").slice(12, 14);
  return (Number(user) + Number(system)) * MICROS_PER_TICK;
}

/** Runs `work` with every thread of the processes on one core. */
export async function onOneCore<T>(pids: readonly number[], work: () => Promise<T>): Promise<T> {
  const allowed = statusField(process.pid, "Cpus_allowed_list");
  const pin = (cores: string): void => {
    for (const pid of pids) execFileSync("taskset", ["--all-tasks", "--cpu-list", "--pid", cores, `${pid}`]);
  };
  pin(`${Number.parseInt(allowed, 10)}`);
  try {
    return await work();
  } finally {
    pin(allowed);
  }
}
