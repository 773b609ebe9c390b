import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

const SOURCE = fileURLToPath(new URL("../../src", import.meta.url));
/** From the top down. Folders on one line know nothing of each other. */
const LAYERS = [
  ["cli"],
  ["spark", "otel"],
  ["rpc"],
  ["security"],
  ["transport"],
  ["codec", "java"],
  ["wire"],
  ["common"],
];
const SOCKET_FREE = ["codec", "java", "wire", "common"];

const folderOf = (path) => path.split(sep)[0];
const depthOf = (path) => LAYERS.findIndex((layer) => layer.includes(folderOf(path)));
const imports = readdirSync(SOURCE, { recursive: true })
  .filter((file) => file.endsWith(".ts") && file.includes(sep))
  .flatMap((file) =>
    [
      ...readFileSync(join(SOURCE, file), "utf8").matchAll(/(?:from |import\(|getBuiltinModule\()"([^"]+)"/g),
    ].map(([, specifier]) => ({ file, specifier })),
  );

test("every folder belongs to a layer", () => {
  expect(imports.length).toBeGreaterThan(0);
  expect(imports.filter(({ file }) => depthOf(file) < 0)).toEqual([]);
});

test("imports point down only", () => {
  const upward = imports.filter(({ file, specifier }) => {
    const target = join(dirname(file), specifier);
    if (!specifier.startsWith(".") || !target.includes(sep) || folderOf(target) === folderOf(file))
      return false;
    return depthOf(target) <= depthOf(file);
  });
  expect(upward).toEqual([]);
});

test("the codecs know nothing of sockets", () => {
  const usesSockets = ({ file, specifier }) =>
    SOCKET_FREE.includes(folderOf(file)) && /^node:(net|tls)$/.test(specifier);
  expect(imports.filter(usesSockets)).toEqual([]);
});
