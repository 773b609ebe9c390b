// Installs the other contestants' packages, which stay out of the main install, and links flintwire beside them.
import { execFileSync } from "node:child_process";
import { existsSync, statSync, symlinkSync } from "node:fs";

const here = (path) => new URL(path, import.meta.url);
const changedAt = (path) => statSync(here(path), { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (changedAt("node_modules/.package-lock.json") < changedAt("package-lock.json")) {
  execFileSync("npm", ["ci", "--ignore-scripts", "--no-audit", "--no-fund"], {
    cwd: here("."),
    stdio: "inherit",
  });
}
if (!existsSync(here("node_modules/flintwire"))) symlinkSync("../..", here("node_modules/flintwire"));
