import type { Client, Pool, PoolClient, PoolConfig } from "pg";
import { messageOf, RpcError, type RpcErrorCode } from "../common/errors.js";
import { setDeadline } from "../common/waiting.js";
import type { Parameter } from "../sql/database.js";
import type { PostgresOptions } from "./options.js";

/** Each purpose has a pool of its own, so that a renewal or a handoff never queues behind commits. */
export type Purpose = "leases" | "records" | "state";

const MAX_CONNECTIONS = { leases: 1, records: 2, state: 8 };
/** A renewal that gets no answer leaves time for another within the default lease. */
const TIMEOUT_MS = { leases: 2000, records: 5000, state: 10_000 };
const READ_ONLY = "25006";
/** The function of Postgres in which a commit waits for a synchronous standby. */
const STANDBY_WAIT = "SyncRepWaitForLSN";

/** Every column stays text, whatever parsers the application has given to `pg`. */
const AS_TEXT = { getTypeParser: () => String } as unknown as PoolConfig["types"];

/** A failure of Postgres or of the way to it. It has no cause, since pg's errors can hold its options. */
export class PostgresError extends RpcError {
  /** The server's five-character code, if the server answered. */
  readonly sqlState: string | undefined;

  constructor(error: unknown, stage: "connect" | "query") {
    const { code = "", severity } = error as { code?: string; severity?: string };
    const sqlState = severity === undefined ? undefined : code;
    // A failure to reach any of a host's addresses has a code and no message.
    const detail = `${messageOf(error) || code}${sqlState ? ` (${sqlState})` : ""}`;
    if (stage === "connect") super(connectCodeOf(code, detail), `Could not connect to Postgres: ${detail}`);
    else super("REQUEST_FAILED", `A query to Postgres failed: ${detail}`, { delivery: "unknown" });
    this.sqlState = sqlState;
  }
}

function connectCodeOf(code: string, detail: string): RpcErrorCode {
  if (code.startsWith("28") || /SASL|authentication failed/.test(detail)) return "AUTH_FAILED";
  return /SSL|TLS|CERT|SIGNATURE/.test(code + detail) ? "TLS_FAILED" : "CONNECT_FAILED";
}

export interface Pg {
  readonly Pool: typeof Pool;
  readonly Client: typeof Client;
}

export type LoadPg = () => Promise<Pg>;

export async function importPg(): Promise<Pg> {
  try {
    return (await import("pg")).default;
  } catch (cause) {
    throw new RpcError("INVALID_OPTION", "postgresStore needs the package pg. Run: npm install pg", {
      cause,
    });
  }
}

/** The pools of one store. Idle connections close by themselves, and hold no process open. */
export class Connections {
  readonly #options: Omit<PostgresOptions, "schema">;
  readonly #loadPg: LoadPg;
  readonly #pools = new Map<Purpose, Pool>();
  /** For each connection, the value that `#generation` had when it was made. */
  readonly #generations = new WeakMap<PoolClient, number>();
  #generation = 0;

  constructor(options: Omit<PostgresOptions, "schema">, loadPg: LoadPg) {
    this.#loadPg = loadPg;
    this.#options = options;
  }

  /** The first column of each row. A connection that fails or is slow is closed, and only this call fails. */
  async query(purpose: Purpose, text: string, values: readonly Parameter[] = []): Promise<(string | null)[]> {
    const client = await this.#connect(this.#pools.get(purpose) ?? (await this.#openPool(purpose)));
    const timeoutMs = TIMEOUT_MS[purpose];
    let cancelDeadline: (() => void) | undefined;
    try {
      const rows = await new Promise<[string | null][]>((resolve, reject) => {
        cancelDeadline = setDeadline(timeoutMs, () => reject(new Error(`no answer in ${timeoutMs} ms`)));
        // A commit whose wait for a standby is cancelled, as by statement_timeout, succeeds with only a warning.
        client.on("notice", ({ routine, message }) => routine === STANDBY_WAIT && reject(new Error(message)));
        const query = { text, values: values as Parameter[], rowMode: "array", types: AS_TEXT };
        client.query(query, (error, result) => (error ? reject(error) : resolve(result.rows ?? [])));
      });
      client.removeAllListeners("notice").release();
      return rows.map(([first]) => first);
    } catch (cause) {
      const error = new PostgresError(cause, "query");
      // After a failover, every connection made so far may lead to the old server.
      if (error.sqlState === undefined || error.sqlState === READ_ONLY) this.#generation++;
      discard(client);
      throw error;
    } finally {
      cancelDeadline?.();
    }
  }

  async #connect(pool: Pool): Promise<PoolClient> {
    for (;;) {
      let client: PoolClient;
      try {
        client = await pool.connect();
      } catch (error) {
        throw new PostgresError(error, "connect");
      }
      if (this.#generations.get(client) === this.#generation) return client;
      discard(client);
    }
  }

  async #openPool(purpose: Purpose): Promise<Pool> {
    const pg = await this.#loadPg();
    const pool =
      this.#pools.get(purpose) ??
      new pg.Pool({
        fallback_application_name: "flintwire",
        ...this.#options,
        max: (purpose === "state" && this.#options.max) || MAX_CONNECTIONS[purpose],
        connectionTimeoutMillis: this.#options.connectionTimeoutMillis || 5000,
        allowExitOnIdle: true,
        Client: closingOnFailure(pg),
      })
        // Without these listeners a dropped connection would end the process.
        .on("error", ignore)
        .on("connect", (client) => this.#generations.set(client.on("error", ignore), this.#generation));
    this.#pools.set(purpose, pool);
    return pool;
  }
}

/** When a sign-in fails on this side, as with no password, `pg` leaves the socket open until the server gives up. */
function closingOnFailure(pg: Pg): typeof Client {
  return class extends pg.Client {
    constructor(...parameters: ConstructorParameters<typeof Client>) {
      super(...parameters);
      const connect = this.connect.bind(this);
      this.connect = ((done: (error: unknown) => void) =>
        connect((error: unknown) => {
          if (error) this.connection.stream.destroy();
          done(error);
        })) as Client["connect"];
    }
  };
}

/** The socket is destroyed too, since a polite end would wait for a server that may never answer. */
function discard(client: PoolClient): void {
  client.release(true);
  (client as { connection?: { stream: { destroy(): void } } }).connection?.stream.destroy();
}

function ignore(): void {}
