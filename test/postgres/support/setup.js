import { startPgBouncer, startPostgres } from "./postgres.js";

/** Starts the servers that tests share, each test in a schema of its own. */
export default async function setup({ provide }) {
  const server = await startPostgres({ max_connections: 300 });
  const bouncer = await startPgBouncer(server);
  provide("urls", { Postgres: server.url, PgBouncer: bouncer.url });
  return async () => {
    await bouncer.stop();
    await server.stop();
  };
}
