import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { MasterClient } from "flintwire/spark";
import { describe, expect, it, onTestFinished } from "vitest";
import { flintwire } from "../cli/run.js";
import { Cluster, SMALL_JOB } from "./support/cluster.js";
import { findSpark, Jvm, SPARK_VERSIONS } from "./support/index.js";

/** Settings that spark-submit adds for its own use, or that differ from run to run. */
const INCIDENTAL = ["spark.app.submitTime", "spark.rpc.askTimeout", "spark.submit.pyFiles"];

function essentials({ jar, mainClass, args, cores, memoryMiB, supervise, conf }) {
  const settings = Object.entries(conf).filter(([key]) => !INCIDENTAL.includes(key));
  const spelled = settings.map(([key, value]) => [key, value.replaceAll("file:///", "file:/")]);
  return { jar, mainClass, args, cores, memoryMiB, supervise, conf: Object.fromEntries(spelled) };
}

async function start(version: string, options = {}, clientOptions = {}) {
  const cluster = await Cluster.start(await findSpark(version), options);
  onTestFinished(() => cluster.stop());
  const master = await MasterClient.connect(cluster.url, clientOptions);
  onTestFinished(() => master.close());
  return { cluster, master, jar: await cluster.buildJobs() };
}

describe.each(SPARK_VERSIONS)("submitting to Spark %s", (version) => {
  it("asks for the same driver as spark-submit does, given the same arguments", async () => {
    const { cluster, master } = await start(version);
    const cwd = cluster.folder;
    for (const name of ["one.jar", "two.jar", "data.txt"]) await writeFile(join(cwd, name), "");
    const file = [
      "spark.app.name: from the file  ",
      "spark.driver.memory 700m",
      "spark.cores.max=9",
      "spark.only.in.file = a \\",
      "   b",
      "spark.in.both\tfile",
      "spark.driver.supervise true",
    ];
    await writeFile(join(cwd, "job.conf"), file.join("\r\n"));
    const env = { SPARK_DRIVER_MEMORY: "900m", SPARK_EXECUTOR_MEMORY: "800m", SPARK_EXECUTOR_CORES: "7" };
    // More cores than the Worker has, so that no driver starts.
    const common = [
      "--master",
      cluster.url,
      "--deploy-mode",
      "cluster",
      "--class",
      "jobs.Report",
      "--driver-cores",
      "99",
    ];

    async function submitBothWays(flags: string[]) {
      const args = [...common, "--properties-file", "job.conf", ...flags, "jobs.jar", "first", "--second"];
      const from = cluster.master.jvm.lines.length;
      const sparkSubmit = new Jvm(cluster.spark, {
        mainClass: "org.apache.spark.deploy.SparkSubmit",
        args,
        env,
        cwd,
      });
      await cluster.master.jvm.waitFor(/Driver submitted/, { from }).finally(() => sparkSubmit.stop());
      expect(await flintwire(["submit", ...args], { env, cwd })).toMatchObject({ code: 0, stderr: "" });
      const { activeDrivers } = await master.state({ showSecrets: true });
      const [theirs, ours] = activeDrivers
        .toSorted((a, b) => a.id.localeCompare(b.id))
        .slice(-2)
        .map(essentials);
      expect(ours).toEqual(theirs);
      return ours;
    }

    const fromSettings = await submitBothWays([
      ...["--conf", "spark.in.both=conf", "--conf", "spark.cores.max=5", "--total-executor-cores=3"],
      ...["--executor-cores", "2", "--jars", "one.jar,two.jar", "--files", "data.txt"],
      ...[
        "--driver-java-options",
        `-Dspark.quoted="a b" '-Dspark.single=c d'`,
        "--driver-class-path",
        "/x:/y",
      ],
    ]);
    expect(fromSettings).toMatchObject({
      memoryMiB: 700,
      conf: { "spark.executor.memory": "800m", "spark.cores.max": "3" },
    });
    const fromFlags = await submitBothWays([
      ...["--name", "from a flag", "--driver-memory", "2g", "--executor-memory", "3g", "--supervise"],
      ...["--archives", "one.jar#unpacked", "--driver-library-path", "/lib"],
    ]);
    expect(fromFlags).toMatchObject({
      memoryMiB: 2048,
      supervise: true,
      conf: { "spark.executor.cores": "7" },
    });
  });

  it("runs a job from the library on a cluster that encrypts with AES", async () => {
    const properties = {
      "spark.network.crypto.enabled": "true",
      "spark.network.crypto.authEngineVersion": "2",
      "spark.network.crypto.saslFallback": "false",
    };
    const auth = { secret: "a secret", mode: "aes-ctr", engineVersion: 2 };
    const { cluster, master, jar } = await start(version, { secret: auth.secret, properties }, { auth });
    const driverId = await master.submit({
      jar,
      mainClass: "jobs.SumOfSquares",
      args: ["10"],
      conf: SMALL_JOB,
    });
    const { state } = await master.wait(driverId);
    expect(state, await cluster.outputOf(driverId, "stderr")).toBe("FINISHED");
    expect(await cluster.outputOf(driverId)).toContain("sum=385\n");
  });
});
