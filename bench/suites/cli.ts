import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Cluster } from "../../test/live/support/cluster.js";
import { compileScala } from "../../test/live/support/index.js";
import { run as execute, findSpark, JAVA } from "../../test/live/support/spark.js";
import { HOST } from "../contestants/contestant.js";
import { ratioOf } from "../harness/figures.js";
import { projectPath } from "../harness/paths.js";
import { atLeast, type Measure, type Workload } from "../harness/run.js";
import { SCALA_SOURCE, SPARK_VERSION } from "../harness/spark-pair.js";

const FLINTWIRE = projectPath("dist/cli/main.cjs");

/** spark-submit gives the status only in its log, at a level that it hides by default. */
const SHOW_STATUS = `
logger.rest.name = org.apache.spark.deploy.rest
logger.rest.level = info
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
`;

/** Leaves out the user's own Spark settings, which could point at a real cluster. */
function optionsFor({ spark, folder }: Cluster): { env: NodeJS.ProcessEnv; timeout: number } {
  const { PATH, JAVA_HOME } = process.env;
  const sparkEnv = {
    SPARK_HOME: spark.home,
    SPARK_SCALA_VERSION: spark.scalaVersion,
    SPARK_CONF_DIR: folder,
  };
  return { env: { PATH, JAVA_HOME, SPARK_LOCAL_IP: HOST, ...sparkEnv }, timeout: 120_000 };
}

/** Runs a driver to its end, and returns its id. */
async function finishedDriver(cluster: Cluster): Promise<string> {
  const jar = join(cluster.folder, "bench.jar");
  const classes = await compileScala(cluster.spark, [SCALA_SOURCE]);
  await execute(JAVA.replace(/java$/, "jar"), ["cf", jar, "-C", classes, "."]);
  const job = ["--class", "org.apache.spark.bench.EmptyJob", jar];
  const args = [FLINTWIRE, "submit", "--master", cluster.url, "--wait", ...job];
  const { stdout, stderr } = await execute(process.execPath, args, optionsFor(cluster));
  const id = /driver-\d+-\d+/.exec(stdout + stderr)?.[0];
  if (!id) throw new Error(`The submission gave no driver id:\n${stdout}${stderr}`);
  return id;
}

/** Times a whole process. GNU time gives the peak memory of the largest process in its tree. */
function statusCommand(cluster: Cluster, command: readonly string[]): Measure {
  const report = join(cluster.folder, "peak.txt");
  return async () => {
    const start = performance.now();
    const { stdout, stderr } = await execute(
      "time",
      ["-f", "%M", "-o", report, ...command],
      optionsFor(cluster),
    );
    const wallMs = performance.now() - start;
    if (!(stdout + stderr).includes("FINISHED")) throw new Error(`No status in:\n${stdout}${stderr}`);
    return { wallMs, peakMiB: Number(await readFile(report, "utf8")) / 1024 };
  };
}

export const cli: Workload[] = [
  {
    name: "status",
    title: "flintwire status against spark-submit --status, as whole processes",
    async measure(run) {
      const cluster = await Cluster.start(await findSpark(SPARK_VERSION), { rest: true });
      run.defer(() => cluster.stop());
      const id = await finishedDriver(cluster);
      await writeFile(join(cluster.folder, "log4j2.properties"), SHOW_STATUS);
      const sparkSubmit = join(cluster.spark.home, "bin", "spark-submit");
      return run.compare({
        flintwire: async () =>
          statusCommand(cluster, [process.execPath, FLINTWIRE, "status", "--master", cluster.url, id]),
        spark: async () =>
          statusCommand(cluster, [sparkSubmit, "--master", `${cluster.restUrl}`, "--status", id]),
      });
    },
    targets: (rows) => [
      atLeast(10, "time, spark-submit / flintwire", ratioOf(rows, "spark", "flintwire")),
      atLeast(3, "memory, spark-submit / flintwire", ratioOf(rows, "spark", "flintwire", "peakMiB")),
    ],
  },
];
