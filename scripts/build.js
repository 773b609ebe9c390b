// The package is bundled because loading its modules one by one would take longer than a first call does.
import { execSync } from "node:child_process";
import { chmodSync, rmSync } from "node:fs";
import { build } from "rolldown";

const ENTRIES = ["index", "transport", "java", "spark", "otel", "cluster", "postgres", "sqlite", "testing"];
/** These, with all that they import, are what "flintwire" loads at once. They go in one file. */
const CORE = /src.(env.(rpc-env|endpoint|validated)|calls.methods|groups.dns[a-z-]*|java.schema)\.ts$/;

/** Importing a built-in runs all of its lazy getters, and so loads parts of Node that nothing here uses. */
const plainBuiltins = {
  name: "plain-builtins",
  renderChunk: (code) => ({
    code: code.replace(
      /^import (\{[^}]*\}) from ("node:[^"]+");/gm,
      (_, names, id) => `const ${names.replaceAll(" as ", ": ")} = process.getBuiltinModule(${id});`,
    ),
    map: null,
  }),
};

/** The bundler spells escapes out, and one such character has V8 keep its whole file at two bytes a character. */
const asciiOnly = {
  name: "ascii-only",
  generateBundle(_options, files) {
    const toEscape = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
    for (const file of Object.values(files)) {
      if (file.type === "chunk") file.code = file.code.replace(/[\u0080-\uffff]/g, toEscape);
    }
  },
};

/** Node defines these globals with getters, which would be called several times for each message. */
const PLAIN_GLOBALS = "const { Buffer, process } = globalThis;";

function bundle(input, output) {
  return build({
    input,
    platform: "node",
    external: /^[^./]/,
    plugins: [plainBuiltins, asciiOnly],
    // Not minified: stack traces, and the line that Node prints for an uncaught error, must be readable.
    output: { sourcemap: true, comments: false, intro: PLAIN_GLOBALS, ...output },
  });
}

for (const folder of ["dist", "build/modules"]) rmSync(folder, { recursive: true, force: true });
// Tests of single modules in child processes use what this leaves in build/modules.
execSync("tsc --declarationDir dist", { stdio: "inherit" });
const inputs = (names) => Object.fromEntries(names.map((name) => [name, `./src/${name}.ts`]));
await bundle(inputs([...ENTRIES, "thread-main"]), {
  dir: "dist",
  chunkFileNames: "[name]-[hash].js",
  codeSplitting: { groups: [{ name: "core", test: CORE }] },
});
// Node itself requires the ES module. This copy is for loaders that cannot, such as Jest's.
await bundle(inputs(ENTRIES), {
  dir: "dist",
  format: "cjs",
  entryFileNames: "[name].cjs",
  chunkFileNames: "[name]-[hash].cjs",
  sourcemap: false,
  dynamicImportInCjs: false,
});
// The command has its own copy. As one CommonJS file it spares Node's ES module loader, and resolves so few
// paths that the optimising compiler, 4 MiB of it, is never paged in.
await bundle("./src/cli/main.ts", { file: "dist/cli/main.cjs", format: "cjs", codeSplitting: false });
chmodSync("dist/cli/main.cjs", 0o755);
