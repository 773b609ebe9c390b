import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { LIGHT_JVM } from "./jvm.js";
import { CACHE, failureOf, JAVA, moveIntoPlace, run, type Spark } from "./spark.js";

/** Compiles with the compiler among Spark's jars, once per content, and returns the folder of classes. */
export async function compileScala(spark: Spark, sources: readonly (string | URL)[]): Promise<string> {
  const paths = sources.map((source) => (source instanceof URL ? fileURLToPath(source) : source));
  const hash = createHash("sha256");
  for (const path of paths) hash.update(await readFile(path)).update("\0");
  const classes = join(CACHE, "classes", `${spark.version}-${hash.digest("hex").slice(0, 16)}`);
  if (existsSync(classes)) return classes;

  await mkdir(join(classes, ".."), { recursive: true });
  const scratch = await mkdtemp(`${classes}-compiling-`);
  try {
    const compiler = ["-cp", spark.classPath, "scala.tools.nsc.Main", "-usejavacp", "-nowarn"];
    await run(JAVA, [...LIGHT_JVM, "-Xss4m", ...compiler, "-encoding", "UTF-8", "-d", scratch, ...paths]);
    await moveIntoPlace(scratch, classes);
    return classes;
  } catch (error) {
    throw new Error(`Compiling for Spark ${spark.version} failed:\n${failureOf(error)}`);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
