import type { ClusterStore } from "flintwire/cluster";
import { postgresStore } from "flintwire/postgres";
import { type SqliteDatabase, sqliteStore } from "flintwire/sqlite";

export async function openStore(sqliteFile: string): Promise<ClusterStore> {
  if (process.env.DATABASE_URL) return postgresStore({ connectionString: process.env.DATABASE_URL });
  type Sqlite = { DatabaseSync: new (path: string) => SqliteDatabase };
  const builtIn = process.getBuiltinModule("node:sqlite") as Sqlite | undefined;
  const Database = builtIn?.DatabaseSync ?? (await import("libsql")).default;
  return sqliteStore(new Database(sqliteFile));
}
