import type { Duplex } from "node:stream";
import type { ConnectionOptions } from "node:tls";
import { RpcError } from "../common/errors.js";
import { checkOption, hasMethod, rules } from "../common/options.js";
import { schemaRule } from "./schema.js";

/** `schema`, and the options of a `pg` pool. What is left out comes from PGHOST and its like, as in `pg`. */
export interface PostgresOptions {
  /** Holds the store's tables. Any number of clusters can share one. Default: "flintwire". */
  readonly schema?: string | undefined;
  /** Such as "postgres://app:secret@db.internal/shop". */
  readonly connectionString?: string | undefined;
  readonly host?: string | undefined;
  readonly port?: number | undefined;
  readonly database?: string | undefined;
  readonly user?: string | undefined;
  readonly password?: string | (() => string | Promise<string>) | undefined;
  readonly ssl?: boolean | ConnectionOptions | undefined;
  readonly enableChannelBinding?: boolean | undefined;
  readonly stream?: (() => Duplex | undefined) | undefined;
  readonly options?: string | undefined;
  /** Default: "flintwire". */
  readonly application_name?: string | undefined;
  /** The most connections for state. Leases and membership have up to 3 more. Default: 8. */
  readonly max?: number | undefined;
  /** Default: 5,000. */
  readonly connectionTimeoutMillis?: number | undefined;
  /** Default: 10,000. */
  readonly idleTimeoutMillis?: number | null | undefined;
  readonly maxLifetimeSeconds?: number | undefined;
}

/** An unescaped "/", "?" or "#" in a password moves the rest of it into a host or a path, which errors show. */
const urlRule = rules.rule(
  'a URL such as "postgres://user:password@host/database", with any "/", "?" or "#" of the password percent-encoded',
  (text) => {
    if (typeof text !== "string") return false;
    if (/^(\/|socket:)/.test(text)) return true;
    const [, afterHost] = /^(?:pg|postgres|postgresql):\/\/[^/?#]*(.*)$/s.exec(text) ?? [];
    // After the host, only the value of a parameter may have an "@".
    return afterHost !== undefined && !afterHost.replace(/[?&]\w+=[^&]*/g, "").includes("@");
  },
);

export function checkPostgresOptions(options: PostgresOptions): void {
  checkOption("options for postgresStore", options, rules.object);
  const invalid = (text: string): RpcError =>
    new RpcError("INVALID_OPTION", `Invalid options for postgresStore: ${text}`);
  if (hasMethod(options, "connect")) throw invalid("give the options of a pool, and the store makes its own");
  const { schema, connectionString, host, max, connectionTimeoutMillis } = options;
  if (schema !== undefined) checkOption("option schema", schema, schemaRule);
  if (max !== undefined) checkOption("option max", max, rules.integer(1, 1000));
  if (connectionTimeoutMillis !== undefined) {
    checkOption("option connectionTimeoutMillis", connectionTimeoutMillis, rules.integer(0, 3_600_000));
  }
  if (connectionString !== undefined) checkOption("option connectionString", connectionString, urlRule);
  // pg would go to this machine's own server, where each process might find a cluster of its own.
  else if ("connectionString" in options && !host && !process.env.PGHOST) {
    throw invalid("connectionString is undefined, and no host is given. Is its variable set?");
  }
}
