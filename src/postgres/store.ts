import type { ClusterStore } from "../cluster/store.js";
import { RpcError } from "../common/errors.js";
import { CommitBlocked, CommitRefused, type Outcome, type Scope } from "../durable/store.js";
import type { CommitRows, Database, Parameter, RecordRow, RecordWrite } from "../sql/database.js";
import { checkFormat } from "../sql/format.js";
import { CHANGE_LISTS, type ReadName } from "../sql/statements.js";
import { SqlStore } from "../sql/store.js";
import { Connections, importPg, type LoadPg, type PostgresError, type Purpose } from "./connections.js";
import { checkPostgresOptions, type PostgresOptions } from "./options.js";
import { createStore, DEFAULT_SCHEMA } from "./schema.js";

/**
 * A store in Postgres, for the members, owners and state of clusters on many machines. It needs the package `pg`.
 * It connects, and creates its schema, when it is first used. There is nothing to close.
 *
 * @example
 * const store = postgresStore({ connectionString: process.env.DATABASE_URL });
 * const cluster = await joinCluster(env, { name: "shop", store });
 */
export function postgresStore(options: PostgresOptions): ClusterStore {
  return postgresStoreWith(importPg, options);
}

/** @internal For the command, which looks for `pg` in more places. */
export function postgresStoreWith(loadPg: LoadPg, options: PostgresOptions): ClusterStore {
  checkPostgresOptions(options);
  return new SqlStore(new PostgresDatabase(options, loadPg));
}

const NO_PRIVILEGE = "42501";
/** The schema, a table or a routine does not exist. */
const MISSING = /^(3F000|42P01|42883)$/;
/** Bad data, a broken constraint, a limit, or a trigger's own error. */
const REFUSED = /^(22|23|54|P0)/;
const LOCK_TIMED_OUT = "55P03";

class PostgresDatabase implements Database {
  readonly pollMs = 100;
  readonly #schema: string;
  readonly #connections: Connections;
  #isOpen = false;
  #creating: Promise<void> | undefined;

  constructor({ schema = DEFAULT_SCHEMA, ...options }: PostgresOptions, loadPg: LoadPg) {
    this.#schema = schema;
    this.#connections = new Connections(options, loadPg);
  }

  async read<Row>(name: ReadName, parameters: readonly Parameter[]): Promise<Row[]> {
    const purpose = name === "list_records" || name === "list_changes" ? "records" : "state";
    if (!this.#isOpen && !(await this.#open(purpose))) return [];
    return this.#run(purpose, "SELECT * FROM", name, parameters);
  }

  async grantLease(id: string, ttlMs: number): Promise<void> {
    await this.#write("records", "grant_lease", [id, ttlMs]);
  }

  renewLease(id: string): Promise<boolean> {
    return this.#write("leases", "renew_lease", [id]);
  }

  writeRecords(writes: readonly RecordWrite[]): Promise<(RecordRow | null)[]> {
    return this.#write("records", "write_records", [JSON.stringify(writes)]);
  }

  async commit({ cluster, endpoint }: Scope, { keys, changes }: CommitRows): Promise<Outcome[]> {
    const grants = `{${[...new Set(keys.map(({ revision }) => revision))].join()}}`;
    const lists = CHANGE_LISTS.map((list) => (changes[list] ? JSON.stringify(changes[list]) : null));
    const parameters = [cluster, endpoint, grants, JSON.stringify(keys), ...lists];
    let result: { skipped: string[]; held: number[] | null };
    try {
      result = await this.#write("state", "commit_keys", parameters);
    } catch (error) {
      if (sqlStateOf(error) === LOCK_TIMED_OUT) throw new CommitBlocked((error as Error).message);
      throw REFUSED.test(sqlStateOf(error)) ? new CommitRefused((error as Error).message) : error;
    }
    const [skipped, held] = [new Set(result.skipped), new Set(result.held)];
    return keys.map(({ key, revision }) => {
      if (!skipped.has(key)) return "committed";
      return held.has(revision) ? "conflict" : "fenced";
    });
  }

  expireReplies({ cluster, endpoint }: Scope, now: number, limit: number): Promise<number> {
    return this.#write("state", "expire_replies", [cluster, endpoint, now, limit]);
  }

  async #write<Result>(purpose: Purpose, name: string, parameters: readonly Parameter[]): Promise<Result> {
    if (!this.#isOpen) {
      this.#creating ??= this.#create().finally(() => {
        this.#creating = undefined;
      });
      await this.#creating;
    }
    // The last parameter of a procedure is its result.
    const [result] = await this.#run<Result>(purpose, "CALL", name, [...parameters, null]);
    return result as Result;
  }

  async #run<Row>(
    purpose: Purpose,
    verb: string,
    name: string,
    values: readonly Parameter[],
  ): Promise<Row[]> {
    const text = `${verb} "${this.#schema}".${name}(${values.map((_, index) => `$${index + 1}`).join()})`;
    try {
      return (await this.#connections.query(purpose, text, values)).map((row) => JSON.parse(row ?? "null"));
    } catch (error) {
      if (MISSING.test(sqlStateOf(error))) this.#isOpen = false;
      throw this.#explained(error, "use");
    }
  }

  /** Whether the store exists. It looks in the catalog first, so that a first use puts no error in the server's log. */
  async #open(purpose: Purpose): Promise<boolean> {
    const table = `"${this.#schema}".store`;
    try {
      const [found] = await this.#connections.query(purpose, "SELECT to_regclass($1)", [table]);
      if (!found) return false;
      const [format] = await this.#connections.query(purpose, `SELECT format FROM ${table}`);
      checkFormat(format ? Number(format) : undefined, `schema "${this.#schema}"`);
    } catch (error) {
      throw this.#explained(error, "use");
    }
    this.#isOpen = true;
    return true;
  }

  /** Of processes that create the store at once, one commits. The others wait for it in the catalog, and then fail. */
  async #create(): Promise<void> {
    if (await this.#open("records")) return;
    const [encoding] = await this.#connections.query("records", "SHOW server_encoding");
    if (encoding !== "UTF8") {
      throw new RpcError(
        "INVALID_OPTION",
        `postgresStore needs a database in UTF8, and this one is in ${encoding}`,
      );
    }
    try {
      const settings = "SET LOCAL lock_timeout = '9s'; SET LOCAL synchronous_commit = on;";
      await this.#connections.query("state", `${settings}\n${createStore(this.#schema)}`);
      this.#isOpen = true;
    } catch (error) {
      if (!(await this.#open("records"))) throw this.#explained(error, "create");
    }
  }

  #explained(error: unknown, verb: "create" | "use"): unknown {
    if (sqlStateOf(error) !== NO_PRIVILEGE) return error;
    const command = `flintwire cluster sql${this.#schema === DEFAULT_SCHEMA ? "" : ` --schema ${this.#schema}`}`;
    const problem = `This role may not ${verb} the store in schema "${this.#schema}"`;
    const advice = `\`${command}\` prints the SQL and the grants, for a role that may run them`;
    return new RpcError("PERMISSION_DENIED", `${problem}. ${advice}. ${(error as Error).message}`);
  }
}

function sqlStateOf(error: unknown): string {
  return (error as PostgresError).sqlState ?? "";
}
