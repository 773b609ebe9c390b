import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { findEtcd } from "./install.js";

const VERSION = process.env.FLINTWIRE_ETCD_VERSION ?? "3.4";
const START_TIMEOUT_MS = 60_000;

/** Ports that are free now. They lie below those that the system hands out, so they stay free over a restart. */
export async function freePorts(count) {
  const servers = [];
  while (servers.length < count) {
    const server = createServer().listen(10_000 + Math.floor(Math.random() * 20_000), "127.0.0.1");
    await once(server, "listening").then(
      () => servers.push(server),
      () => {},
    );
  }
  const ports = servers.map((server) => server.address().port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

class Member {
  #child;
  #log = "";

  /** With `configFile`, the flags are written to that file, and not given as arguments. */
  constructor(program, flags, port, url, configFile) {
    Object.assign(this, { program, flags, port, url, configFile });
  }

  /** Resolves when it serves clients, which takes a quorum. */
  async start() {
    this.#log = "";
    if (this.configFile) writeFileSync(this.configFile, JSON.stringify(this.flags));
    const flags = this.configFile ? { "config-file": this.configFile } : this.flags;
    const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
    const child = spawn(this.program, args, { stdio: ["ignore", "ignore", "pipe"] });
    const kill = () => child.kill("SIGKILL");
    this.#child = child;
    process.prependOnceListener("exit", kill);
    child.once("exit", () => process.off("exit", kill));
    await new Promise((resolve, reject) => {
      const fail = () => reject(new Error(`etcd did not start:\n${this.#log}`));
      setTimeout(fail, START_TIMEOUT_MS).unref();
      child.once("exit", fail).once("error", reject);
      child.stderr.setEncoding("utf8").on("data", (text) => {
        this.#log = (this.#log + text).slice(-8000);
        if (/serving (insecure )?client (requests|traffic)/.test(this.#log)) resolve();
      });
    });
  }

  signal(name) {
    this.#child.kill(name);
  }

  async kill() {
    if (this.#child?.kill("SIGKILL")) await once(this.#child, "exit");
  }

  /** Kills it, and deletes all that it has stored. */
  async wipe() {
    await this.kill();
    rmSync(this.flags["data-dir"], { recursive: true });
  }

  /** A call to the gateway, for what a store does not do. */
  async post(path, body = {}, headers = {}) {
    const request = {
      method: "POST",
      headers,
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(10_000),
    };
    const response = await fetch(`${this.url}/v3/${path}`, request);
    const answer = await response.json();
    if (!response.ok) throw new Error(`etcd refused ${path}: ${answer.message}`);
    return answer;
  }
}

/** Starts an etcd cluster on loopback. With `tls`, which has `key`, `cert` and `ca`, clients need a certificate. */
export async function startEtcd({ version = VERSION, size = 1, tls, flags: moreFlags, hasConfigFile } = {}) {
  const program = findEtcd(version);
  const folder = mkdtempSync(join(tmpdir(), "flintwire-etcd-"));
  const ports = await freePorts(2 * size);
  const peerUrls = ports.slice(size).map((port) => `http://127.0.0.1:${port}`);
  const fileOf = (name) => {
    writeFileSync(join(folder, name), tls[name]);
    return join(folder, name);
  };
  const members = peerUrls.map((peerUrl, i) => {
    const url = `${tls ? "https" : "http"}://127.0.0.1:${ports[i]}`;
    const flags = {
      name: `m${i}`,
      "data-dir": join(folder, `m${i}`),
      "listen-client-urls": url,
      "advertise-client-urls": url,
      "listen-peer-urls": peerUrl,
      "initial-advertise-peer-urls": peerUrl,
      "initial-cluster": peerUrls.map((each, n) => `m${n}=${each}`).join(","),
      "bcrypt-cost": 4,
      ...(tls && { "cert-file": fileOf("cert"), "key-file": fileOf("key"), "trusted-ca-file": fileOf("ca") }),
      ...(tls && { "client-cert-auth": true }),
      ...moreFlags,
    };
    return new Member(program, flags, ports[i], url, hasConfigFile && join(folder, `m${i}.yaml`));
  });
  const removeFolder = () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  process.once("exit", removeFolder);
  const stop = async () => {
    await Promise.all(members.map((member) => member.kill()));
    process.off("exit", removeFolder);
    removeFolder();
  };
  await Promise.all(members.map((member) => member.start())).catch(async (error) => {
    await stop();
    throw error;
  });
  return { members, endpoints: members.map(({ url }) => url), stop, leader: () => leaderOf(members) };
}

async function leaderOf(members) {
  for (let attempt = 0; attempt < 300; attempt++) {
    for (const member of members) {
      const status = await member.post("maintenance/status").catch(() => undefined);
      if (status && status.leader === status.header.member_id) return member;
    }
    await sleep(100);
  }
  throw new Error("etcd has no leader");
}
