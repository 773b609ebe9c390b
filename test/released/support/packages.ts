import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { buildCommit, RELEASED_COMMIT } from "../../../scripts/build-commit.js";

export const RELEASE: string = buildCommit(RELEASED_COMMIT);
export const TODAY = resolve(".");

export const manifestOf = (folder: string) => JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));

/** The release's entry points, as a program imports them. Only a bundler names thread-main, which exports nothing. */
export const ENTRIES = Object.keys(manifestOf(RELEASE).exports)
  .filter((path) => path !== "./package.json" && path !== "./thread-main")
  .map((path) => `flintwire${path.slice(1)}`);

export function load(folder: string, entry = "flintwire") {
  return import(pathToFileURL(createRequire(join(folder, "package.json")).resolve(entry)).href);
}
