// Installs the package as a user would, from a tarball and from git, and runs it there.
import { deepEqual, match, ok } from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { transformSync } from "esbuild";
import { checkTools } from "./check-tools.js";
import { examplesIn } from "./doc-examples.js";
import { brokenLinks } from "./doc-links.js";

const scratch = mkdtempSync(join(tmpdir(), "flintwire-package-"));

function run(cwd, command, ...args) {
  return execFileSync(command, args, {
    cwd,
    encoding: "utf8",
    stdio: ["ignore", "pipe", "inherit"],
    timeout: 600_000,
  });
}

function writeReadmeExample(folder) {
  const [{ code }] = examplesIn("README.md");
  const esm = transformSync(code, { loader: "ts", target: "node20" }).code;
  const required = esm.replace(/^import (\{.*\}) from (".*");$/gm, "const $1 = require($2);");
  writeFileSync(join(folder, "readme.mjs"), esm);
  writeFileSync(join(folder, "readme.cjs"), `(async () => {\n${required}})();\n`);
}

function checkInstall(label, source) {
  const folder = join(scratch, label);
  mkdirSync(folder);
  writeFileSync(join(folder, "package.json"), "{}");
  run(folder, "npm", "install", "--no-audit", "--no-fund", source);
  const packages = run(folder, "npm", "ls", "--all", "--parseable").trim().split("\n").slice(1);
  ok(packages.length < 10, `The install has ${packages.length} packages, and should have fewer than 10`);
  deepEqual(brokenLinks(join(folder, "node_modules/flintwire")), []);
  cpSync("test/project/installed", folder, { recursive: true });
  writeReadmeExample(folder);
  for (const extension of ["mjs", "cjs"]) {
    match(run(folder, process.execPath, `readme.${extension}`), /^2\n$/);
    match(run(folder, process.execPath, `isolated.${extension}`), /^42 on a thread\n.*native/s);
    match(run(folder, process.execPath, `keyed.${extension}`), /^user-42\n$/);
  }
  match(
    run(folder, process.execPath, "stores.cjs", resolve("node_modules/libsql")),
    /^1\n2\n(.*npm install pg\n){2}$/,
  );
  const declarations = ["--declaration", "--emitDeclarationOnly", "--strict", "--module", "nodenext"];
  const nodeTypes = ["--types", "node", "--typeRoots", resolve("node_modules/@types")];
  run(folder, resolve("node_modules/.bin/tsc"), ...declarations, ...nodeTypes, "library.mts");
  console.log(
    `From ${label}: the README's example, an isolated endpoint, a keyed one, a durable one and the command run, in ESM and CommonJS`,
  );
}

try {
  run(".", "npm", "pack", "--silent", "--pack-destination", scratch);
  const tarball = join(scratch, readdirSync(scratch)[0]);
  console.log(run(".", "npx", "publint", "run", "--strict", tarball));
  // Every supported Node requires the ES module itself, through "module-sync", which attw does not know.
  const requiresEsm = ["--ignore-rules", "cjs-resolves-to-esm", "false-esm"];
  console.log(run(".", "npx", "attw", tarball, "--profile", "node16", ...requiresEsm));
  checkInstall("tarball", tarball);
  await checkTools(join(scratch, "tarball"));
  checkInstall("git", `git+${pathToFileURL(resolve("."))}#${run(".", "git", "rev-parse", "HEAD").trim()}`);
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
