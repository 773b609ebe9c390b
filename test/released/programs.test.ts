import { execFile } from "node:child_process";
import { cpSync, readdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { examplesIn } from "../../scripts/doc-examples.js";
import { RELEASE, TODAY } from "./support/packages.js";
import { compile, createProject } from "./support/project.js";
import { upgraded } from "./support/upgrade-steps.js";

const manual = readdirSync(join(RELEASE, "docs")).filter((name) => name.endsWith(".md"));
const programs = ["README.md", ...manual.map((name) => join("docs", name))].flatMap((page) =>
  examplesIn(join(RELEASE, page)).map((each) => ({ ...each, path: join(basename(page, ".md"), each.file) })),
);

let project: string;
let errors: string[];

beforeAll(() => {
  project = createProject(
    "programs",
    TODAY,
    Object.fromEntries(programs.map(({ path, code }) => [path, upgraded(code)])),
  );
  cpSync(join(RELEASE, "examples"), join(project, "examples"), { recursive: true });
  errors = compile(project);
});

function run(path: string) {
  const options = { cwd: join(project, dirname(path)), timeout: 50_000 };
  return promisify(execFile)(process.execPath, [`${basename(path, ".ts")}.js`], options);
}

test("the release's examples and the programs in its docs compile", () => expect(errors).toEqual([]));

test.each(programs.filter(({ runs }) => runs).map(({ path }) => path))("%s runs and exits", async (path) => {
  await expect(run(path)).resolves.toBeDefined();
});

test("the primes example survives a killed worker and gets the right count", async () => {
  const { stdout } = await run("examples/primes/main.ts");
  expect(stdout).toMatch(/[1-9]\d* parts were reassigned/);
  expect(stdout).toContain("There are 1270607 primes below 20000000");
});

test("the streams example stores, searches and fetches its log", async () => {
  const { stdout } = await run("examples/streams/main.ts");
  expect(stdout).toContain("Line 291: GET /orders/291 status=500");
  expect(stdout).toContain("the checksum matches");
});
