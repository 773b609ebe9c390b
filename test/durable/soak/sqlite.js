import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { HOST_FAULTS } from "./faults.js";

/** A file that every process opens for itself. */
export function sqliteDatabase() {
  const folder = mkdtempSync(join(tmpdir(), "flintwire-soak-"));
  return {
    faults: HOST_FAULTS,
    openWay: () => ({ settings: { file: join(folder, "soak.db") } }),
    stop: () => rmSync(folder, { recursive: true, force: true }),
  };
}
