import { createRequire } from "node:module";
import { cachedTool } from "../../scripts/cached-tool.js";

const require = createRequire(import.meta.url);

const CLASSES = {
  libsql: () => require("libsql"),
  "node:sqlite": () => require("node:sqlite").DatabaseSync,
  "better-sqlite3": () => createRequire(cachedTool("npm", "better-sqlite3", "13.2.0"))("better-sqlite3"),
};

/** Those that FLINTWIRE_SQLITE_DRIVERS lists, or else those that need no install. */
export const drivers = process.env.FLINTWIRE_SQLITE_DRIVERS?.split(",") ?? [
  "libsql",
  ...(process.getBuiltinModule("node:sqlite") ? ["node:sqlite"] : []),
];

export function openDatabase(path, driver = drivers[0]) {
  return new (CLASSES[driver]())(path);
}
