// The set-ups that docs/etcd.md gives, and those that it warns of.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { etcdStore } from "flintwire/cluster";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { scratchFolder } from "../cli/run.js";
import { eventually, labelled, testCluster } from "../cluster/support.js";
import { createAuthority } from "../support/certificates.js";
import { failureOf, recorder } from "../support/envs.js";
import { freePorts, startEtcd } from "./support/etcd.js";
import { findEtcd, VERSIONS } from "./support/install.js";

async function etcdForTest(options) {
  const etcd = await startEtcd(options);
  onTestFinished(etcd.stop);
  return etcd;
}

const firstFailure = (options) => failureOf(etcdStore(options).create("/k", "v"));

/** Runs the manual's shell commands that follow `heading`, with the tools of etcd 3.5. */
async function runFromManual(heading, cwd, env, edit = (text) => text) {
  const [, section] = readFileSync("docs/etcd.md", "utf8").split(`## ${heading}\n`);
  const commands = edit(/^```sh\n(.*?)^```$/ms.exec(section)[1]);
  const PATH = `${dirname(findEtcd("3.5"))}:${process.env.PATH}`;
  await promisify(execFile)("sh", ["-ec", commands], { cwd, env: { PATH, ...env } });
}

describe.each(VERSIONS)("etcd %s", (version) => {
  test("takes the manual's certificates and user, and authentication is turned on with no outage", async () => {
    const authority = await createAuthority();
    const folder = scratchFolder();
    const { endpoints, members } = await etcdForTest({ version, tls: await authority.issue("etcd") });
    const signIn = { endpoints, username: "shop", password: "hunter2" };
    const store = etcdStore({ ...signIn, tls: await authority.issue(undefined) });
    const { host, name } = testCluster({ store, shards: 4 });
    const a = await host(labelled("a"));
    const { epoch } = await a.it.forKey("k").ask(0);

    const { flags } = members[0];
    const etcdctl = {
      ETCDCTL_ENDPOINTS: endpoints[0],
      ETCDCTL_CACERT: flags["trusted-ca-file"],
      ETCDCTL_CERT: flags["cert-file"],
      ETCDCTL_KEY: flags["key-file"],
    };
    await runFromManual("Users", folder, etcdctl, (text) =>
      text.replace("/shop/", `/${name}/`).replace(/user add \w+/g, "$& --new-user-password hunter2"),
    );
    const anonymous = await firstFailure({ endpoints, tls: await authority.issue(undefined) });
    expect(anonymous.code).toBe("AUTH_FAILED");

    await a.cluster.announce(a.env.setupEndpoint("price", {}));
    expect(await a.it.forKey("k").ask(0)).toEqual({ label: "a", epoch });
    expect(a.warnings.items).toEqual([]);

    expect(await firstFailure({ ...signIn, tls: await authority.issue("shop") })).toMatchObject({
      code: "AUTH_FAILED",
      message: expect.stringContaining("only a client certificate that has no Common Name"),
    });
  });

  test("with a server certificate that lacks clientAuth gives an error that says so", async () => {
    const authority = await createAuthority();
    const { endpoints } = await etcdForTest({
      version,
      tls: await authority.issue("etcd", undefined, false),
    });
    const store = etcdStore({ endpoints, tls: await authority.issue(undefined) });
    for (const key of ["/first", "/second"]) {
      await expect(store.create(key, "v")).rejects.toThrow("Its certificate lacks the clientAuth usage");
    }
  });
});

test("etcd 3.4 with a config file gives an error that names the gateway's setting", async () => {
  const off = await etcdForTest({ version: "3.4", hasConfigFile: true });
  expect((await firstFailure({ endpoints: off.endpoints })).message).toContain("turn on enable-grpc-gateway");
  const on = await etcdForTest({
    version: "3.4",
    hasConfigFile: true,
    flags: { "enable-grpc-gateway": true },
  });
  expect((await etcdStore({ endpoints: on.endpoints }).create("/k", "v")).value).toBe("v");
});

test("a port that serves only gRPC gives an error that names --listen-client-http-urls", async () => {
  const url = `http://127.0.0.1:${(await freePorts(1))[0]}`;
  const { endpoints } = await etcdForTest({ version: "3.5", flags: { "listen-client-http-urls": url } });
  expect((await firstFailure({ endpoints })).message).toContain("--listen-client-http-urls");
  expect((await etcdStore({ endpoints: [url] }).create("/k", "v")).value).toBe("v");
});

describe("a backup that is restored under a running host", () => {
  async function restore(edit) {
    const { endpoints, members } = await etcdForTest({ version: "3.5" });
    const [etcd] = members;
    const {
      host,
      join: joinAs,
      settled,
    } = testCluster({ store: etcdStore({ endpoints }), shards: 4, leaseMs: 4000 });
    const errors = recorder();
    const logger = { debug() {}, warn() {}, error: (_fields, text) => errors.push(text) };
    const folder = scratchFolder();
    await runFromManual("Backups", folder, { ETCDCTL_ENDPOINTS: endpoints[0] });
    for (let i = 0; i < 50; i++) await etcd.post("kv/put", { key: "aw==" });
    const a = await host(labelled("a"), { store: etcdStore({ endpoints }), env: { logger } });
    await joinAs({ store: etcdStore({ endpoints }), env: { logger: undefined } });
    const before = await a.it.forKey("k").ask(0);

    await etcd.kill();
    await eventually(() => expect(a.cluster.self).toBeUndefined());
    await runFromManual("Restoring a backup", folder, {}, edit);
    etcd.flags["data-dir"] = join(folder, "restored");
    await etcd.start();
    await settled([a]);
    return { before, after: await a.it.forKey("k").ask(0), errors: errors.items };
  }

  test("keeps epochs rising with the manual's command", async () => {
    const { before, after, errors } = await restore();
    expect(after.epoch).toBeGreaterThan(before.epoch);
    expect(errors).toEqual([]);
  });

  test("is reported as an error if the revision goes back, which Node prints where there is no logger", async () => {
    const printed = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
    onTestFinished(() => printed.mockRestore());
    const { before, after, errors } = await restore((text) => text.replace(/ --bump-revision.*/, ""));
    expect(after.epoch).toBeLessThan(before.epoch);
    expect(errors).toEqual([
      expect.stringMatching(/revision went back from \d+ to \d+, so epochs will repeat/),
    ]);
    await eventually(() =>
      expect(printed.mock.calls).toEqual([[expect.stringContaining("went back"), "FlintwireWarning"]]),
    );
  });
});
