export type { SqliteDatabase } from "./sqlite/connection.js";
export { sqliteStore } from "./sqlite/store.js";
