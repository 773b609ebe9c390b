import { execFileSync } from "node:child_process";
import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";

export const CACHE = resolve(process.env.FLINTWIRE_CACHE || join(homedir(), ".cache", "flintwire"));

const run = (program, args) => execFileSync(program, args, { stdio: "pipe", timeout: 540_000 });

/** Each installs a package in the folder `to`, and has its programs in `bin` there. */
const SOURCES = {
  npm: {
    bin: "node_modules/.bin",
    install: (name, version, to) =>
      run("npm", ["install", "--no-audit", "--no-fund", "--prefix", to, `${name}@${version}`]),
  },
  "conda-forge": {
    bin: "bin",
    install: (name, version, to) =>
      run("micromamba", ["create", "-y", "-p", to, "-c", "conda-forge", `${name}=${version}`]),
  },
  debian: { bin: "bin", install: (name, _version, to) => unpackFromDebian(name, to) },
};

/** Unpacks this system's version of a package, with what it needs that is missing. It takes no privilege. */
function unpackFromDebian(name, to) {
  const scratch = join(to, "..", "apt");
  const [lists, archives] = ["lists", "archives"].map((folder) => join(scratch, folder));
  for (const folder of [lists, archives]) mkdirSync(join(folder, "partial"), { recursive: true });
  const settings = [`Dir::State::Lists=${lists}`, `Dir::Cache=${scratch}`, "Debug::NoLocking=true"];
  const apt = (...args) => run("apt-get", [...settings.flatMap((setting) => ["-o", setting]), ...args]);
  apt("update");
  apt("install", "--yes", "--download-only", "--reinstall", "--no-install-recommends", name);
  for (const file of readdirSync(archives).filter((each) => each.endsWith(".deb"))) {
    run("dpkg-deb", ["--extract", join(archives, file), to]);
  }
  rmSync(scratch, { recursive: true });
  // Each program gets a script that shows it the libraries that were unpacked with it.
  mkdirSync(join(to, "bin"), { recursive: true });
  for (const folder of ["usr/bin", "usr/sbin"].filter((each) => existsSync(join(to, each)))) {
    for (const program of readdirSync(join(to, folder))) {
      const script = [
        "#!/bin/sh",
        'home="$(dirname "$0")/.."',
        `LD_LIBRARY_PATH="$home/usr/lib/$(uname -m)-linux-gnu" exec "$home/${folder}/${program}" "$@"`,
      ];
      writeFileSync(join(to, "bin", program), `${script.join("\n")}\n`, { mode: 0o755 });
    }
  }
}

/**
 * The program that FLINTWIRE_BUN (or its like) names, else the cached one, installed if need be.
 * `program` is for a package whose program has another name than its own.
 */
export function cachedTool(source, name, version, { program = name, cache = CACHE } = {}) {
  const setting = `FLINTWIRE_${program.toUpperCase()}`;
  if (process.env[setting]) return process.env[setting];
  const home = join(cache, `${name}-${version}`);
  const path = join(home, SOURCES[source].bin, program);
  if (existsSync(home)) return path;
  mkdirSync(cache, { recursive: true });
  // It is linked when it is whole, so that an interrupted install is never used. Some programs cannot be moved.
  const folder = mkdtempSync(`${home}-`);
  try {
    chmodSync(folder, 0o755);
    SOURCES[source].install(name, version, join(folder, "tool"));
    symlinkSync(join(folder, "tool"), home);
  } catch (cause) {
    rmSync(folder, { recursive: true, force: true });
    const text = `Could not install ${name} ${version} from ${source}. Or set ${setting} to the program.`;
    // Another process may have installed it first.
    if (!existsSync(home)) throw new Error(text, { cause });
  }
  return path;
}
