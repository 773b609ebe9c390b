import { readFileSync } from "node:fs";

const FENCE = /^```ts( no-run| file=(\S+))?\n(.*?)^```$/gms;

/** The TypeScript blocks of a page. One marked `no-run` is only compiled; `file=NAME` is a module of another. */
export function examplesIn(page) {
  return [...readFileSync(page, "utf8").matchAll(FENCE)].map(([, mark, file, code], index) => ({
    file: file ?? `example-${index + 1}.ts`,
    code,
    runs: mark === undefined,
  }));
}
