import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { projectPath } from "./paths.js";

interface Builder {
  readonly RELEASED_COMMIT: string;
  buildCommit(commit: string): string;
}

const builder: Builder = await import(pathToFileURL(projectPath("scripts/build-commit.js")).href);

const { RELEASED_COMMIT } = builder;
/** The release before the last, which is the quicker at plain asks. */
const EARLIER_COMMIT = "20c3019a81812768ca123655cebea5f48cfb5530";

let inHistory: string[] | undefined;

/** The short hashes of the releases whose speed is the mark. One that the checkout lacks is left out, with a warning. */
export function releases(): string[] {
  inHistory ??= [RELEASED_COMMIT, EARLIER_COMMIT].filter(isInHistory).map((commit) => commit.slice(0, 7));
  return inHistory;
}

function isInHistory(commit: string): boolean {
  const { status } = spawnSync("git", ["cat-file", "-e", `${commit}^{commit}`], { cwd: projectPath("") });
  if (status !== 0) {
    console.warn(
      `Release ${commit} is left out: git history lacks it. In a shallow clone, run: git fetch --unshallow`,
    );
  }
  return status === 0;
}

/** Whether a build has groups and keyed endpoints, which were released together. */
export const hasRouting = (build: string): boolean => existsSync(new URL("cluster.js", build));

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
