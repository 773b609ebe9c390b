import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { projectPath } from "./paths.js";

interface Builder {
  readonly RELEASED_COMMIT: string;
  buildCommit(commit: string): string;
}

const builder: Builder = await import(pathToFileURL(projectPath("scripts/build-commit.js")).href);

export const { RELEASED_COMMIT } = builder;

/** The URL of the entry point of a checkout that has been built. */
export function buildIn(folder: string): string {
  return pathToFileURL(createRequire(join(folder, "package.json")).resolve("flintwire")).href;
}

export const WORKING_TREE: string = buildIn(projectPath(""));

/** The URL of a commit's entry point. The first call on a machine builds it. */
export function buildOf(commit: string): string {
  return buildIn(builder.buildCommit(commit));
}

export async function releasedBuild(): Promise<string> {
  return buildOf(RELEASED_COMMIT);
}
