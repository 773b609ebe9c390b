import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CACHE, cachedTool } from "../../../scripts/cached-tool.js";

/** The Debian release that has etcd 3.5. conda-forge stops at 3.4. */
const DEBIAN_RELEASE = "trixie";
const DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";

export const VERSIONS = ["3.4", "3.5"];

/** The etcd that FLINTWIRE_ETCD (3.4) or FLINTWIRE_ETCD_3_5 names, else the cached one, installed if need be. */
export function findEtcd(version) {
  if (version === "3.4") return cachedTool("conda-forge", "etcd", "3.4.16");
  if (process.env.FLINTWIRE_ETCD_3_5) return process.env.FLINTWIRE_ETCD_3_5;
  const home = join(CACHE, `etcd-${DEBIAN_RELEASE}`);
  try {
    if (!existsSync(home)) unpackFromDebian(["etcd-server", "etcd-client"], home);
    return join(home, "usr", "bin", "etcd");
  } catch (cause) {
    const advice =
      "Set FLINTWIRE_ETCD_3_5 to an etcd of 3.5 or later that has etcdctl and etcdutl beside it.";
    throw new Error(`Debian's etcd could not be unpacked. ${advice}`, { cause });
  }
}

/** Uses this machine's mirror with package lists of its own, so it needs no root and installs nothing. */
function unpackFromDebian(packages, home) {
  mkdirSync(CACHE, { recursive: true });
  const scratch = mkdtempSync(`${home}-installing-`);
  const run = (program, ...args) =>
    execFileSync(program, args, { cwd: scratch, stdio: "pipe", encoding: "utf8", timeout: 540_000 });
  try {
    const mirrors = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)");
    const mirror = mirrors.match(/^.*\/debian(\.list)?\/?$/m)?.[0];
    if (!mirror) throw new Error("apt has no Debian mirror");
    const sources = join(scratch, "sources.list");
    writeFileSync(sources, `deb [signed-by=${DEBIAN_KEYRING}] ${mirror} ${DEBIAN_RELEASE} main\n`);
    mkdirSync(join(scratch, "lists", "partial"), { recursive: true });
    const settings = [
      `Dir::Etc::SourceList=${sources}`,
      "Dir::Etc::SourceParts=-",
      `Dir::State::Lists=${join(scratch, "lists")}`,
      `Dir::Cache=${scratch}`,
      "Acquire::Languages=none",
    ].flatMap((setting) => ["-o", setting]);
    run("apt-get", ...settings, "update");
    run("apt-get", ...settings, "download", ...packages);
    for (const name of readdirSync(scratch)) if (name.endsWith(".deb")) run("dpkg-deb", "-x", name, "root");
    // It is renamed when it is whole, so that an interrupted install is never used.
    renameSync(join(scratch, "root"), home);
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}
