import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { apiChecks } from "./support/api-checks.js";
import { ENTRIES, load, RELEASE, TODAY } from "./support/packages.js";
import { compile, createProject } from "./support/project.js";
import { upgraded } from "./support/upgrade-steps.js";

type Edit = readonly [file: string, from: string | RegExp, to: string];

const breaksIn = (project: string) => compile(project, "--noEmit", "--exactOptionalPropertyTypes");

test.each(ENTRIES)("%s exports each value that it did", async (entry) => {
  const kinds = (module: object) => Object.entries(module).map(([name, value]) => `${typeof value} ${name}`);
  const released = kinds(await load(RELEASE, entry));
  expect(released).not.toEqual([]);
  expect(kinds(await load(TODAY, entry))).toEqual(expect.arrayContaining(released));
});

test("today's types are compatible with the recorded API", () => {
  expect(breaksIn(createProject("api", TODAY, apiChecks()))).toEqual([]);
});

test("the release's tests of inference compile against today's types", () => {
  const folder = join(RELEASE, "test/types");
  const files = readdirSync(folder)
    .filter((name) => !name.endsWith(".test.ts"))
    .map((name) => [name, upgraded(readFileSync(join(folder, name), "utf8"))]);
  const errors = compile(createProject("inference", TODAY, Object.fromEntries(files)));
  // What the release refused may be allowed now.
  expect(errors.filter((error) => !error.includes("Unused '@ts-expect-error'"))).toEqual([]);
});

describe("the check of types, on an edited copy of the release", () => {
  function breaksAfter(...edits: Edit[]): string[] {
    const project = createProject("edited", RELEASE, apiChecks());
    for (const [file, from, to] of edits) {
      const path = join(project, "node_modules/flintwire/dist", `${file}.d.ts`);
      const text = readFileSync(path, "utf8");
      expect(text).toMatch(from);
      writeFileSync(path, text.replace(from, to));
    }
    return breaksIn(project);
  }

  test("allows additions", () => {
    const breaks = breaksAfter(
      ["index", /$/, "export declare function added(): void;"],
      ["common/errors", '"TIMEOUT"', '"TIMEOUT", "ADDED"'],
      ["common/errors", "readonly code:", "readonly added: number; readonly code:"],
      ["common/ref", "readonly waitForPeer?", "readonly added?: number; readonly waitForPeer?"],
      ["common/ref", "readonly name:", "added(): void; $&"],
      ["env/endpoint", "readonly sender:", "readonly added: number; readonly sender:"],
      ["env/endpoint", "concurrency?:", "onAdded?(): void; concurrency?:"],
      ["env/options", "readonly port:", "readonly added: number; readonly port:"],
      ["env/rpc-env", "stats(): EnvStats;", "stats(added?: number): EnvStats; added(): void;"],
      ["env/rpc-env", "openChannel(uri: string", "openChannel(uri: string | URL"],
      ["threads/isolated-endpoints", '"auto" |', '"auto" | "added" |'],
      ["transport/managed-buffer", "release()", "added(): void; release()"],
    );
    expect(breaks).toEqual([]);
  });

  test.each<[string, Edit, RegExp]>([
    ["a lost type", ["index", "DeadLetter, ", ""], /no exported member.*DeadLetter/],
    ["a lost method", ["env/rpc-env", "stats(): EnvStats;", ""], /"stats"/],
    ["a lost static method", ["transport/managed-buffer", "static fromFile", "static other"], /"fromFile"/],
    ["a lost member of the context", ["env/endpoint", "readonly sender:", "readonly other:"], /"sender"/],
    ["a lost option", ["env/options", "readonly portRetries:", "readonly other:"], /"portRetries"/],
    ["a lost option of one method", ["env/rpc-env", "readonly timeoutMs?", "readonly other?"], /"timeoutMs"/],
    ["a lost optional parameter", ["env/rpc-env", ", options?: AskOptions", ""], /"1"/],
    ["a lost error code", ["common/errors", '"DEADLOCK", ', ""], /"DEADLOCK"/],
    ["a new required option", ["common/ref", "readonly waitForPeer?", "readonly must: 1; $&"], /'must'/],
    ["a narrower option", ["threads/isolated-endpoints", '"auto" |', ""], /"auto"/],
    ["a narrower parameter", ["env/rpc-env", "URL | string", "URL"], /moduleUrl/],
    [
      "a narrower constructor",
      ["spark/blocks", "constructor(appId: string", 'constructor(appId: "a"'],
      /appId/,
    ],
    ["a wider result", ["env/rpc-env", "stats(): EnvStats", "$& | undefined"], /stats/],
    ["a wider argument for a callback", ["common/events", "warn(fields: object", "$& | null"], /warn/],
  ])("finds %s", (_, edit, complaint) => {
    expect(breaksAfter(edit).join("\n")).toMatch(complaint);
  });
});
