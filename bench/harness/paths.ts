import { fileURLToPath } from "node:url";

/** A file of the checkout. This module runs from bench/build/bench/harness. */
export function projectPath(path: string): string {
  return fileURLToPath(new URL(`../../../../${path}`, import.meta.url));
}

/** The compiled form of a module in bench/children. */
export function childPath(name: string): string {
  return fileURLToPath(new URL(`../children/${name}.js`, import.meta.url));
}
