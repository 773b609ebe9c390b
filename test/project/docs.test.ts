import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, describe, expect, test } from "vitest";
import { examplesIn } from "../../scripts/doc-examples.js";

const run = promisify(execFile);
const FOLDER = "build/docs";
const manual = readdirSync("docs").filter((name) => name.endsWith(".md"));
const pages = ["README.md", ...manual.map((name) => join("docs", name))];
const examples = pages.flatMap((page) =>
  examplesIn(page).map((example) => ({
    ...example,
    path: join(FOLDER, basename(page, ".md"), example.file),
  })),
);

describe("the examples in the docs", () => {
  let compilerOutput = "";

  beforeAll(async () => {
    rmSync(FOLDER, { recursive: true, force: true });
    for (const { path, code } of examples) {
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, code);
    }
    const compilerOptions = {
      strict: true,
      target: "es2023",
      lib: ["esnext"],
      module: "nodenext",
      types: ["node"],
    };
    const config = { compilerOptions: { ...compilerOptions, skipLibCheck: true, rootDir: "." } };
    writeFileSync(join(FOLDER, "tsconfig.json"), JSON.stringify(config));
    compilerOutput = await run("npx", ["tsc", "-p", FOLDER]).then(
      () => "",
      (error) => error.stdout || error.message,
    );
  });

  test("compile", () => expect(compilerOutput).toBe(""));

  test.each(examples.filter(({ runs }) => runs).map(({ path }) => path))(
    "%s runs and exits",
    async (path) => {
      const program = basename(path).replace(/\.ts$/, ".js");
      await expect(
        run(process.execPath, [program], { cwd: dirname(path), timeout: 50_000 }),
      ).resolves.toBeDefined();
    },
  );
});

function anchorsOf(page) {
  const headings = readFileSync(page, "utf8").match(/^#+ .*/gm) ?? [];
  return headings.map((line) =>
    line
      .replace(/^#+ /, "")
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

test.each(pages)("the links in %s lead somewhere", (page) => {
  const prose = readFileSync(page, "utf8")
    .replace(/^```.*?^```$/gms, "")
    .replace(/`[^`\n]*`/g, "");
  const broken = [...prose.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].filter(([, file, anchor]) => {
    const target = file ? join(dirname(page), file) : page;
    return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
  });
  expect(broken.map(([link]) => link)).toEqual([]);
});

test("the README lists every page", () => {
  const readme = readFileSync("README.md", "utf8");
  expect(manual.filter((name) => !readme.includes(`(docs/${name})`))).toEqual([]);
});
