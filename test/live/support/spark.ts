import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";

export const SPARK_VERSIONS = ["4.1.2", "3.5.5"] as const;

export const CACHE: string = resolve(process.env.FLINTWIRE_CACHE || join(homedir(), ".cache", "flintwire"));
export const JAVA: string = process.env.JAVA_HOME ? join(process.env.JAVA_HOME, "bin", "java") : "java";

const OLDEST_JAVA = 17;
const INSTALL_TIMEOUT_MS = 540_000;

export interface Spark {
  readonly version: string;
  /** What Spark calls SPARK_HOME: the folder that holds `jars` and `bin`. */
  readonly home: string;
  readonly scalaVersion: string;
  readonly classPath: string;
}

export const run = promisify(execFile);

/** The Spark that FLINTWIRE_SPARK_4_1_2 (or its like) names, else the cached one, installed if need be. */
export async function findSpark(version: string): Promise<Spark> {
  await requireJava();
  const setting = `FLINTWIRE_SPARK_${version.replaceAll(".", "_")}`;
  const chosen = process.env[setting];
  const home = chosen ? resolve(chosen) : join(CACHE, `spark-${version}`, "pyspark");
  if (!chosen && !existsSync(home)) await install(version, home, setting);

  const jars = await readdir(join(home, "jars")).catch((): string[] => []);
  const core = jars.find((jar) => jar.startsWith("spark-core_") && jar.endsWith(`-${version}.jar`));
  if (!core) {
    const advice = chosen ? `Point ${setting} at Spark ${version}.` : "Delete it to install it again.";
    throw new Error(`${home} has no jars/spark-core_*-${version}.jar. ${advice}`);
  }
  const scalaVersion = core.slice("spark-core_".length, core.indexOf(`-${version}`));
  return { version, home, scalaVersion, classPath: join(home, "jars", "*") };
}

async function requireJava(): Promise<void> {
  const advice = `Install Java ${OLDEST_JAVA} or later, and put it on PATH or set JAVA_HOME.`;
  const { stderr } = await run(JAVA, ["-version"]).catch((error: unknown) => {
    throw new Error(`Spark needs Java, but "${JAVA}" does not run (${failureOf(error)}). ${advice}`);
  });
  const major = Number(/version "(?:1\.)?(\d+)/.exec(stderr)?.[1]);
  if (major < OLDEST_JAVA) throw new Error(`"${JAVA}" is Java ${major}. ${advice}`);
}

/** Installs beside `home` and then renames, so that an interrupted install is never taken for a whole one. */
async function install(version: string, home: string, setting: string): Promise<void> {
  const installers: Record<string, (target: string) => string[]> = {
    micromamba: (target) => ["create", "-y", "-p", target, "-c", "conda-forge", `pyspark=${version}`],
    pip: (target) => ["install", "--target", target, `pyspark==${version}`],
  };
  await mkdir(join(home, ".."), { recursive: true });
  const failures: string[] = [];
  for (const [program, argumentsFor] of Object.entries(installers)) {
    const scratch = await mkdtemp(`${home}-installing-`);
    const target = join(scratch, "env");
    try {
      await run(program, [...argumentsFor(target), "--no-deps"], { timeout: INSTALL_TIMEOUT_MS });
      await moveIntoPlace(join(target, "pyspark"), home);
      return;
    } catch (error) {
      failures.push(`  ${program}: ${failureOf(error)}`);
    } finally {
      await rm(scratch, { recursive: true, force: true });
    }
  }
  throw new Error(
    `Spark ${version} is not in ${home}, and could not be installed:\n${failures.join("\n")}\n` +
      `Install micromamba or pip, or set ${setting} to a folder that holds Spark's "jars".`,
  );
}

/** Renames a folder. Another process may have got there first with the same contents, which is fine. */
export async function moveIntoPlace(from: string, to: string): Promise<void> {
  try {
    await rename(from, to);
  } catch (error) {
    if (!existsSync(to)) throw error;
  }
}

/** Why a program that `run` started failed. */
export function failureOf(error: unknown): string {
  const { code, stdout = "", stderr = "", message } = error as Record<string, string | undefined>;
  if (code === "ENOENT") return message?.startsWith("spawn") ? "not found" : String(message);
  return `${stdout}${stderr}`.trim().slice(-4000) || String(message);
}
