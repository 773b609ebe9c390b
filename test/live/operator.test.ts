import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { flintwire, flintwireJson, start } from "../cli/run.js";
import { zipOf } from "../cli/zip.js";
import { storePath, tlsSettings } from "../spark/stores/index.js";
import { createAuthority } from "../support/certificates.js";
import { useFolder } from "./fixtures.js";
import { Cluster, SMALL_JOB } from "./support/cluster.js";
import { findSpark } from "./support/index.js";

const PATIENCE = { timeout: 180_000, interval: 100 };

/** As an operator writes it: one set of stores for the web ports, which RPC inherits. */
const SECURE = {
  "spark.authenticate": "true",
  "spark.authenticate.secret": "0123456789abcdef",
  "spark.decommission.enabled": "true",
  "spark.ssl.folder": storePath("."),
  "spark.ssl.enabled": "true",
  "spark.ssl.rpc.enabled": "true",
  "spark.ssl.protocol": "TLSv1.3",
  "spark.ssl.keyStore": `\${spark.ssl.folder}/key.jks`,
  "spark.ssl.keyStorePassword": "store-pass",
  "spark.ssl.keyPassword": "key-pass",
  "spark.ssl.trustStore": `\${spark.ssl.folder}/trust.jks`,
  "spark.ssl.trustStorePassword": "trust-pass",
};

const linesOf = (settings) =>
  Object.entries(settings)
    .map((pair) => `${pair.join("  ")}\n`)
    .join("");

describe.each([
  { version: "4.1.2", title: "with TLS and a secret", settings: SECURE },
  { version: "3.5.5", title: "with neither", settings: {} },
])("an operator's day on Spark $version, $title", ({ version, settings }) => {
  const isSecure = settings === SECURE;
  const write = useFolder();
  let cluster: Cluster;
  let jar: string;
  let common: string[];
  const argsOf = ([command, ...rest]: string[]) => [command, ...common, ...rest];
  const run = (...args: string[]) => flintwire(argsOf(args));
  const json = (...args: string[]) => flintwireJson(argsOf(args));
  const idIn = (stdout: string) => /^Submitted (\S+)/.exec(stdout)?.[1] ?? "";

  /** Starts a command, and waits until it has printed `text`. */
  async function until(text: string, ...args: string[]) {
    const command = start(argsOf(args));
    onTestFinished(() => void command.child.kill());
    await vi.waitUntil(
      () => command.output.stdout.includes(text) || command.child.exitCode !== null,
      PATIENCE,
    );
    expect(command.output.stdout, command.output.stderr).toContain(text);
    return command;
  }

  beforeAll(async () => {
    const propertiesFile = write("spark-defaults.conf", linesOf({ ...SMALL_JOB, ...settings }));
    cluster = await Cluster.start(await findSpark(version), { propertiesFile });
    jar = await cluster.buildJobs();
    common = [
      "--master",
      cluster.url,
      "--properties-file",
      propertiesFile,
      ...(isSecure ? ["--tls-any-name"] : []),
    ];
  });

  afterAll(() => cluster?.stop());

  it("lists the cluster", async () => {
    expect(await json("state")).toMatchObject({ status: "ALIVE", workers: [{ port: cluster.worker.port }] });
  });

  it.runIf(isSecure)("lists it with PKCS12 stores, and only with --tls-any-name", async () => {
    const stores = Object.entries(tlsSettings("p12")).flatMap((pair) => ["--client-conf", pair.join("=")]);
    expect(await json("state", ...stores)).toMatchObject({ status: "ALIVE" });
    const strict = await flintwire(["state", ...common.slice(0, -1)]);
    expect(strict).toMatchObject({ code: 4, stderr: expect.stringContaining("--tls-any-name") });
  });

  it.runIf(isSecure)("says which setting or file to mend", async () => {
    const failure = async (changes) => {
      const file = write("changed.conf", linesOf({ ...SECURE, ...changes }));
      const args = ["state", "--master", cluster.url, "--properties-file", file, "--tls-any-name"];
      const { stderr } = await flintwire(args);
      expect(stderr).not.toMatch(/`tls`|RequestDriverStatus/);
      return { args, said: stderr.replaceAll(JSON.stringify(file), "FILE") };
    };
    const stranger = write("stranger.pem", (await createAuthority()).ca);
    for (const [changes, advice] of [
      [{ "spark.ssl.trustStore": stranger }, "come from spark.ssl.trustStore in FILE"],
      [{ "spark.ssl.rpc.enabled": "false" }, "TLS is turned off by spark.ssl.rpc.enabled in FILE"],
      [{ "spark.authenticate.secret": "wrong" }, "comes from spark.authenticate.secret in FILE"],
    ]) {
      expect((await failure(changes)).said).toContain(advice);
    }
    const { args, said } = await failure({ "spark.ssl.rpc.keyStore": join(cluster.folder, "absent.jks") });
    expect((await flintwire([...args, ...said.split("do without: ")[1].trim().split(" ")])).code).toBe(0);
  });

  it("runs the class in a jar's manifest to its end, and gives the Master no password", async () => {
    const ownTrust = isSecure ? ["--tls-ca", storePath("ca.pem")] : [];
    // The driver's own web UI needs the key store too.
    const withUi = ["--conf", "spark.ui.enabled=true", "--conf", "spark.ui.port=0"];
    const result = await run("submit", ...ownTrust, ...withUi, "--wait", jar, "10");
    const driverId = idIn(result.stdout);
    expect(result, await cluster.outputOf(driverId, "stderr")).toMatchObject({ code: 0, stderr: "" });
    expect(await run("logs", driverId)).toEqual({ code: 0, stdout: "sum=385\n", stderr: "" });
    const { stdout: log } = await run("logs", "--stderr", driverId);
    expect(log.includes('"--add-modules=jdk.incubator.vector"')).toBe(version.startsWith("4"));
    const state = await json("state", "--show-secrets");
    expect(state.completedDrivers).toMatchObject([{ id: driverId, state: "FINISHED" }]);
    expect(JSON.stringify(state)).not.toMatch(/-pass|0123456789abcdef|ca\.pem/);
  });

  it("shows the exception of a job that throws, as text", async () => {
    const { code, stderr } = await run("submit", "--wait", "--class", "jobs.Throw", jar);
    expect(stderr).toContain(
      "Caused by: java.lang.IllegalStateException: no input in \\u001b[2J/data\n\tat jobs.Throw",
    );
    expect(stderr).toMatch(/ended as FAILED: .*\n$/);
    expect(code).toBe(1);
  });

  it("gives a driver the jars that a wildcard matches, and the packages that it is told to fetch", async () => {
    write("lib/one.jar", zipOf({ "one.txt": "from a wildcard" }));
    const lib = join(write("lib/notes.txt", ""), "..");
    write("repo/demo/two/1/two-1.jar", zipOf({ "two.txt": "from a package" }));
    const repo = pathToFileURL(join(lib, "..", "repo")).href;
    // Ivy's default resolvers are on the internet, so these settings leave only the test's own.
    const resolver = `<ibiblio name="own" m2compatible="true" usepoms="false" root="${repo}"/>`;
    const ivy = write(
      "ivy.xml",
      `<ivysettings><settings defaultResolver="own"/><resolvers>${resolver}</resolvers></ivysettings>`,
    );
    const { stdout, stderr, code } = await run(
      ...["submit", "--wait", "--jars", join(lib, "*.jar"), "--packages", "demo:two:1"],
      ...[
        "--conf",
        `spark.jars.ivySettings=${ivy}`,
        "--conf",
        `spark.jars.ivy=${join(cluster.folder, "ivy")}`,
      ],
      ...["--class", "jobs.Resources", jar, "one.txt", "two.txt"],
    );
    expect(code, stderr).toBe(0);
    expect(await cluster.outputOf(idIn(stdout))).toContain("from a wildcard\nfrom a package\n");
  });

  it("follows a supervised driver and its log to another Worker", async () => {
    const flag = join(cluster.folder, "go on");
    const submit = await until(
      "RUNNING",
      "submit",
      "--wait",
      "--supervise",
      "--class",
      "jobs.Await",
      jar,
      flag,
    );
    const driverId = idIn(submit.output.stdout);
    const logs = await until("waiting\n", "logs", "--follow", driverId);
    expect(await run("status", "--deadline", "0.5", driverId)).toMatchObject({
      code: 6,
      stderr: expect.stringContaining("still RUNNING"),
    });

    const lost = cluster.worker;
    cluster.worker = await cluster.startWorker();
    lost.jvm.signal("SIGKILL");
    await vi.waitUntil(
      () => logs.output.stdout === "waiting\nwaiting\n" || logs.child.exitCode !== null,
      PATIENCE,
    );
    await writeFile(flag, "");
    expect(await logs.done).toMatchObject({ code: 0, stdout: "waiting\nwaiting\ndone \u20ac\n" });
    expect(await submit.done).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/\nRELAUNCHING\nRelaunched as driver-.*\nFINISHED\n$/s),
    });
  });

  it("finds a driver's application, says what decommissioning did, and kills the driver", async () => {
    const { driverId } = await json("submit", "--class", "jobs.Linger", jar, "--token=hunter2");
    const logs = await until("ready", "logs", "--follow", driverId);
    const [, appId] = /app=(\S+)/.exec(logs.output.stdout);
    expect((await json("state", "--timeout", "60")).activeDrivers).toMatchObject([
      { id: driverId, state: "RUNNING", appId },
    ]);
    expect(await flintwireJson(["driver", "conf", ...common, driverId])).toMatchObject({
      "spark.app.id": appId,
    });

    expect((await run("logs", "--stderr", driverId)).stdout).toContain('"--token=*********(redacted)"\n====');
    expect((await run("logs", "--stderr", "--show-secrets", driverId)).stdout).toContain('"--token=hunter2"');

    if (isSecure) {
      expect(await run("decommission", "--timeout", "120", "127.0.0.1")).toMatchObject({
        code: 0,
        stderr: expect.stringContaining(`${driverId} (jobs.Linger) still runs on worker-`),
      });
      await cluster.worker.jvm.waitFor(/Executor \S+ finished with state/);
    } else {
      expect(await run("decommission", "127.0.0.1")).toMatchObject({ code: 2, stdout: "" });
      expect(cluster.master.jvm.log).not.toContain("Decommissioning");
      expect(
        await flintwire(["decommission", "--master", cluster.url, "--timeout", "8", "127.0.0.1"]),
      ).toMatchObject({
        code: 1,
        stderr: expect.stringContaining(`still run 1 executor (${appId}/0)`),
      });
    }

    expect(await json("kill", "--wait", driverId)).toMatchObject({ state: "KILLED" });
    expect((await logs.done).code).toBe(0);
  });
});
