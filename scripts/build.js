// The package is bundled because loading its modules one by one would take longer than a first call does.
import { execSync } from "node:child_process";
import { chmodSync, rmSync } from "node:fs";
import { build } from "esbuild";

rmSync("dist", { recursive: true, force: true });
// Tests of single modules in child processes use what this leaves in build/modules.
execSync("tsc --declarationDir dist", { stdio: "inherit" });
await build({
  entryPoints: [
    ...["index", "transport", "java", "spark", "otel", "thread-main"].map((name) => `src/${name}.ts`),
    "src/cli/main.ts",
  ],
  outdir: "dist",
  chunkNames: "chunk-[hash]",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20.19",
  packages: "external",
  sourcemap: true,
  logLevel: "warning",
});
chmodSync("dist/cli/main.js", 0o755);
