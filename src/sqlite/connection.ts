import { messageOf, RpcError } from "../common/errors.js";
import { realHrtime, setRealTimeout } from "../common/event-loop.js";
import type { Parameter } from "../sql/database.js";

/** An open database of node:sqlite, better-sqlite3 or libsql. */
export interface SqliteDatabase {
  exec(sql: string): unknown;
  prepare(sql: string): {
    run(...parameters: never[]): unknown;
    all(...parameters: never[]): unknown;
  };
}

interface Statement {
  run(...parameters: Parameter[]): { changes: number | bigint };
  all(...parameters: Parameter[]): Record<string, unknown>[];
}

const LOCK_TIMEOUT_MS = 5000;
const BUSY = /database (table )?is locked/;

/** A database whose statements have Postgres's numbered parameters, and which never blocks on a lock. */
export class Connection {
  readonly #database: SqliteDatabase;
  /** `order` has the index of the parameter for each "?" in the statement. */
  readonly #prepared = new Map<string, { readonly statement: Statement; readonly order: number[] }>();

  constructor(database: SqliteDatabase) {
    this.#database = database;
  }

  exec(sql: string): void {
    this.#database.exec(sql);
  }

  /** The number of rows that were changed. */
  run(sql: string, ...parameters: Parameter[]): number {
    const { statement, order } = this.#prepare(sql);
    return Number(statement.run(...order.map((index) => parameters[index] ?? null)).changes);
  }

  all<Row>(sql: string, ...parameters: Parameter[]): Row[] {
    const { statement, order } = this.#prepare(sql);
    const rows = statement.all(...order.map((index) => parameters[index] ?? null));
    // A driver may have been told to give integers as bigints.
    for (const row of rows)
      for (const name in row) if (typeof row[name] === "bigint") row[name] = Number(row[name]);
    return rows as Row[];
  }

  /** Runs `work` with the write lock, which is never held while anything else in this process runs. */
  transaction<T>(work: () => T): T {
    this.exec("BEGIN IMMEDIATE");
    try {
      const result = work();
      this.exec("COMMIT");
      return result;
    } catch (error) {
      this.#rollBack();
      throw error;
    }
  }

  #rollBack(): void {
    try {
      this.exec("ROLLBACK");
    } catch {
      // After some errors, such as a full disk, SQLite has rolled back by itself.
    }
  }

  #prepare(sql: string): { readonly statement: Statement; readonly order: number[] } {
    let prepared = this.#prepared.get(sql);
    if (!prepared) {
      const order = [...sql.matchAll(/\$(\d+)/g)].map(([, number]) => Number(number) - 1);
      prepared = { statement: this.#database.prepare(sql.replace(/\$\d+/g, "?")) as Statement, order };
      this.#prepared.set(sql, prepared);
    }
    return prepared;
  }
}

/** Runs `attempt` again, after pauses of up to `longestPauseMs`, for as long as another process has the lock. */
export async function whenUnlocked<T>(attempt: () => T, longestPauseMs: number): Promise<T> {
  const startedAt = realHrtime.bigint();
  for (;;) {
    try {
      return attempt();
    } catch (cause) {
      if (cause instanceof RpcError) throw cause;
      const isBusy = BUSY.test(messageOf(cause));
      const waitedMs = Number(realHrtime.bigint() - startedAt) / 1e6;
      if (!isBusy || waitedMs > LOCK_TIMEOUT_MS) {
        const detail = isBusy ? `another process kept it locked for ${LOCK_TIMEOUT_MS} ms` : messageOf(cause);
        throw new RpcError("REQUEST_FAILED", `A query to SQLite failed: ${detail}`, {
          cause,
          delivery: "unknown",
        });
      }
      await new Promise((resolve) => setRealTimeout(resolve, Math.min(1 + waitedMs / 50, longestPauseMs)));
    }
  }
}
