import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

export const RELEASED_COMMIT = "0800407a71ed2f1b59639d400a6af949efd481df";

const REPOSITORY = fileURLToPath(new URL("..", import.meta.url));

/** The folder of the package as it was at a commit, installed and built. It is built once, into the cache. */
export function buildCommit(commit) {
  const hash = hashOf(commit);
  const cache = resolve(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "flintwire", "commits");
  const folder = join(cache, hash);
  if (existsSync(folder)) return folder;

  // The build gets its name only when it is whole, so one that was cut short is never used.
  mkdirSync(cache, { recursive: true });
  const draft = mkdtempSync(`${folder}-draft-`);
  try {
    const archive = join(draft, "source.tar");
    run(REPOSITORY, "git", "archive", "--output", archive, hash);
    run(draft, "tar", "-xf", archive);
    rmSync(archive);
    run(draft, "npm", "ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund");
    run(draft, "npm", "run", "build");
    renameSync(draft, folder);
  } catch (error) {
    // Another process may have finished the same build first.
    if (!existsSync(folder)) throw error;
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
  return folder;
}

function hashOf(commit) {
  const args = ["rev-parse", "--verify", "--quiet", `${commit}^{commit}`];
  const { error, status, stdout } = spawnSync("git", args, { cwd: REPOSITORY, encoding: "utf8" });
  if (error) throw error;
  if (status === 0) return stdout.trim();
  throw new Error(
    `Commit ${commit} is not in this checkout's git history. In a shallow clone, run: git fetch --unshallow`,
  );
}

function run(cwd, command, ...args) {
  execFileSync(command, args, { cwd, stdio: ["ignore", 2, "inherit"], timeout: 600_000 });
}
