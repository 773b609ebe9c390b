import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

const SOURCE = fileURLToPath(new URL("../../src", import.meta.url));
/** From the top down. Those on one line know nothing of each other. */
const LAYERS = [
  ["cli"],
  ["spark.ts", "cluster.ts", "otel.ts", "java.ts", "transport.ts", "testing.ts", "thread-main.ts"],
  ["postgres.ts", "sqlite.ts"],
  ["postgres", "sqlite", "testing"],
  ["sql"],
  ["spark", "cluster", "otel"],
  ["durable"],
  ["index.ts"],
  ["feeds"],
  ["env"],
  ["groups"],
  ["threads", "files"],
  ["peers"],
  ["dialects"],
  ["dispatch"],
  ["calls"],
  ["flow"],
  ["security"],
  ["transport"],
  ["pipes"],
  ["codec", "java"],
  ["wire"],
  ["common", "thread-url.ts"],
];
const LARGEST_CIRCLE = 4;

const files = readdirSync(SOURCE, { recursive: true }).filter((file) => file.endsWith(".ts"));
const textOf = (file) => readFileSync(join(SOURCE, file), "utf8");
const topOf = (file) => file.split(sep)[0];
const depthOf = (file) => LAYERS.findIndex((layer) => layer.includes(topOf(file)));

/** What each file imports from the source, types and lazy imports included. */
const importsOf = new Map(
  files.map((file) => [
    file,
    [...textOf(file).matchAll(/(?:from |import ?\(?)"(\.[^"]+)\.js"/g)].map(([, path]) =>
      join(dirname(file), `${path}.ts`),
    ),
  ]),
);

/** The sets of files in which each leads to every other. */
function circlesIn(graph) {
  const reachable = new Map([...graph].map(([file, imports]) => [file, new Set(imports)]));
  for (const found of reachable.values())
    for (const file of found) for (const next of graph.get(file)) found.add(next);
  const circleOf = (file) =>
    [...reachable.get(file)].filter((other) => reachable.get(other).has(file)).sort();
  return [...graph.keys()].filter((file) => circleOf(file)[0] === file).map(circleOf);
}

test("every file belongs to a layer", () => {
  expect(importsOf.get(join("env", "rpc-env.ts"))).toContain(join("env", "parts.ts"));
  expect(files.filter((file) => depthOf(file) < 0)).toEqual([]);
});

test("imports point down only", () => {
  const upward = [...importsOf].flatMap(([file, imports]) =>
    imports
      .filter((target) => topOf(target) !== topOf(file) && depthOf(target) <= depthOf(file))
      .map((target) => `${file} -> ${target}`),
  );
  expect(upward).toEqual([]);
});

test("a circle of imports stays in one folder, and is small", () => {
  expect(circlesIn(new Map(Object.entries({ a: ["b"], b: ["c"], c: ["a", "d"], d: [] })))).toEqual([
    ["a", "b", "c"],
  ]);
  const isTangled = (circle) => circle.length > LARGEST_CIRCLE || new Set(circle.map(dirname)).size > 1;
  expect(circlesIn(importsOf).filter(isTangled)).toEqual([]);
});

test("only the pipes open sockets or touch a MessagePort", () => {
  const doesIo = (file) =>
    /(^import (?!type )[^;]*|getBuiltinModule\(|import\()"node:(net|tls|dgram)"|\.postMessage\(|new MessageChannel|receiveMessageOnPort/m.test(
      textOf(file),
    );
  expect(new Set(files.filter(doesIo).map(topOf))).toEqual(new Set(["pipes"]));
});

test("no message waits for a turn that fake timers could withhold", () => {
  const usesGlobal = (file) => {
    const imported = /import \{([^}]*)\} from "[./a-z]*event-loop.js"/.exec(textOf(file))?.[1] ?? "";
    const calls = textOf(file).matchAll(/(setImmediate|queueMicrotask|process\.nextTick)\(/g);
    return [...calls].some(([, name]) => !imported.includes(name));
  };
  expect(files.filter(usesGlobal)).toEqual([]);
});
