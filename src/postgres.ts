export type { PostgresOptions } from "./postgres/options.js";
export { postgresStore } from "./postgres/store.js";
