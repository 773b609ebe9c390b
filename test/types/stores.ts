import { postgresStore } from "flintwire/postgres";
import { sqliteStore } from "flintwire/sqlite";
import Database from "libsql";
import type { PoolConfig } from "pg";

declare const config: PoolConfig;

postgresStore(config);
postgresStore({ connectionString: process.env.DATABASE_URL, schema: "shop", ssl: { ca: "" } });
// @ts-expect-error A misspelt option is caught.
postgresStore({ shema: "shop" });

sqliteStore(new Database("shop.db"));
// @ts-expect-error It takes an open database, and not a path.
sqliteStore("shop.db");
