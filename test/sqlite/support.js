import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { sqliteStore } from "flintwire/sqlite";
import { onTestFinished } from "vitest";
import { drivers, openDatabase } from "./drivers.js";

export { drivers };

/** A file for one test. Each `open` and each `store` has a connection of its own to it, as a process would. */
export function tempDatabase(driver = drivers[0]) {
  const folder = mkdtempSync(join(tmpdir(), "flintwire-sqlite-"));
  const path = join(folder, "store.db");
  const opened = [];
  onTestFinished(() => {
    for (const database of opened) database.close();
    rmSync(folder, { recursive: true, force: true });
  });
  const open = () => opened[opened.push(openDatabase(path, driver)) - 1];
  return { path, description: { sqlite: { path, driver } }, open, store: () => sqliteStore(open()) };
}
