import { spawn } from "node:child_process";
import { Resolver } from "node:dns/promises";
import { once } from "node:events";
import { existsSync, mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { CACHE, failureOf, moveIntoPlace, run } from "../live/support/spark.js";

const VERSION = "1.8.4";
const INSTALL_TIMEOUT_MS = 540_000;

/** The program that FLINTWIRE_COREDNS names, else the cached one, installed if need be. */
export async function findCoreDns() {
  if (process.env.FLINTWIRE_COREDNS) return process.env.FLINTWIRE_COREDNS;
  const program = join(CACHE, `coredns-${VERSION}`);
  if (existsSync(program)) return program;
  await mkdir(CACHE, { recursive: true });
  const scratch = await mkdtemp(`${program}-installing-`);
  try {
    const install = ["create", "-y", "-p", join(scratch, "env"), "-c", "conda-forge", `coredns=${VERSION}`];
    await run("micromamba", install, { timeout: INSTALL_TIMEOUT_MS });
    await moveIntoPlace(join(scratch, "env", "bin", "coredns"), program);
    return program;
  } catch (error) {
    const advice = "Install micromamba, or set FLINTWIRE_COREDNS to the program";
    throw new Error(`CoreDNS could not be installed: ${failureOf(error)}\n${advice}.`);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** A CoreDNS on loopback that serves the zone "test", and forwards nothing. `records` are lines of a zone file, and `plugins` of a Corefile. */
export async function startDns(program, records, ttlSeconds = 1, plugins = "") {
  const folder = mkdtempSync(join(tmpdir(), "flintwire-dns-"));
  const port = await freePort();
  const servers = [`127.0.0.1:${port}`];
  let serial = 0;
  let child: ReturnType<typeof spawn>;

  function write(lines) {
    const head = [`$TTL ${ttlSeconds}`, `@ IN SOA ns admin ${++serial} 60 60 60 1`];
    writeFileSync(join(folder, "next"), `${[...head, ...lines].join("\n")}\n`);
    renameSync(join(folder, "next"), join(folder, "zone"));
  }
  function servesLatest() {
    const resolver = new Resolver({ timeout: 500, tries: 1 });
    resolver.setServers(servers);
    return resolver.resolveSoa("test").then(
      (soa) => soa.serial === serial,
      () => false,
    );
  }
  const loaded = () => expect.poll(servesLatest, { timeout: 30_000 }).toBe(true);
  async function start() {
    child = spawn(program, ["-quiet", "-conf", "Corefile"], {
      cwd: folder,
      stdio: ["ignore", "ignore", "inherit"],
    });
    await loaded();
  }
  async function stop() {
    if (child.kill("SIGKILL")) await once(child, "exit");
  }

  writeFileSync(
    join(folder, "Corefile"),
    `test:${port} {\n bind 127.0.0.1\n ${plugins}\n file zone {\n  reload 100ms\n }\n}\n`,
  );
  write(records);
  onTestFinished(() => stop().then(() => rmSync(folder, { recursive: true })));
  await start();
  return {
    servers,
    start,
    stop,
    async set(lines) {
      write(lines);
      if (!child.killed) await loaded();
    },
  };
}
