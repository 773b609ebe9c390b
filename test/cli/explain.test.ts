// test/live/operator.test.ts has the same failures against a real Master.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { optionsFromSparkConf } from "flintwire/spark";
import { expect, test } from "vitest";
import { storePath, tlsSettings } from "../spark/stores/index.js";
import { createAuthority } from "../support/certificates.js";
import { createEnv } from "../support/envs.js";
import { flintwire, scratchFolder } from "./run.js";

const SECURE = { ...tlsSettings("jks"), "spark.authenticate": "true", "spark.authenticate.secret": "right" };

function fileWith(text) {
  const path = join(scratchFolder(), "file");
  writeFileSync(path, text);
  return path;
}

/** Runs `state` against a secured env, with a properties file that differs by `changes`. It shows as FILE. */
async function stateWith(changes, flags = [], env = {}) {
  const { address } = await createEnv({ port: 0, ...optionsFromSparkConf(SECURE) });
  const settings = Object.entries({ ...SECURE, ...changes }).filter(([, value]) => value !== undefined);
  const file = fileWith(settings.map((pair) => `${pair.join(" ")}\n`).join(""));
  const master = `spark://127.0.0.1:${address.port}`;
  const { stderr } = await flintwire(["state", "--master", master, "--properties-file", file, ...flags], {
    env,
  });
  expect(stderr).not.toMatch(/`tls`|auth\.secret|auth option|RequestDriverStatus|hunter2/);
  return stderr.replaceAll(JSON.stringify(file), "FILE").trim();
}

test("a wrong trust store is named as it was given", async () => {
  const stranger = fileWith((await createAuthority()).ca);
  expect(await stateWith({ "spark.ssl.rpc.trustStore": stranger })).toMatch(
    /TLS handshake failed: .*certificates come from spark\.ssl\.rpc\.trustStore in FILE$/,
  );
  const inherited = { "spark.ssl.enabled": "true", "spark.ssl.trustStore": stranger };
  expect(await stateWith({ ...inherited, "spark.ssl.rpc.trustStore": undefined })).toMatch(
    /come from spark\.ssl\.trustStore in FILE$/,
  );
  expect(await stateWith({}, ["--tls-ca", stranger])).toContain(`come from --tls-ca "${stranger}"`);
});

test("TLS that is left off is blamed on the setting and its file", async () => {
  expect(await stateWith({ "spark.ssl.rpc.enabled": undefined })).toContain(
    "TLS is off, since spark.ssl.rpc.enabled is not set in FILE",
  );
  expect(await stateWith({}, ["--conf", "spark.ssl.rpc.enabled=false"])).toMatch(
    /TLS is turned off by spark\.ssl\.rpc\.enabled in --conf$/,
  );
});

test("a wrong secret is blamed on its true source", async () => {
  const flags = ["--tls-any-name"];
  const secretFile = fileWith("hunter2");
  expect(await stateWith({ "spark.authenticate.secret": "hunter2" }, flags)).toMatch(
    /The secret comes from spark\.authenticate\.secret in FILE$/,
  );
  expect(await stateWith({}, flags, { _SPARK_AUTH_SECRET: "hunter2" })).toMatch(
    /comes from _SPARK_AUTH_SECRET$/,
  );
  expect(
    await stateWith({}, [...flags, "--secret-file", secretFile], { FLINTWIRE_SECRET: "right" }),
  ).toContain(`comes from --secret-file "${secretFile}"`);
  expect(await stateWith({ "spark.authenticate": "false" }, flags, { FLINTWIRE_SECRET: "right" })).toMatch(
    /from FLINTWIRE_SECRET is not used, since spark\.authenticate in FILE is false$/,
  );
});

test("a key store that is not on this machine gives the flags that do without it", async () => {
  const absent = storePath("absent.jks");
  const changes = {
    "spark.ssl.enabled": "true",
    "spark.ssl.keyStore": absent,
    "spark.ssl.rpc.keyStore": absent,
  };
  const [problem, flags] = (await stateWith(changes)).split("do without: ");
  expect(problem).toContain('"spark.ssl.rpc.keyStore": its file cannot be read (ENOENT). It comes from FILE');
  expect(await stateWith(changes, ["--tls-any-name", ...flags.split(" ")])).toMatch(
    /answers, but is not a Spark Master$/,
  );
});
