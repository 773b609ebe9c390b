import { readFileSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { etcdStore } from "../cluster/etcd/store.js";
import type { ClusterStore } from "../cluster/store.js";
import { ifPossible, messageOf } from "../common/errors.js";
import { quote } from "../common/text.js";
import { postgresStoreWith } from "../postgres/store.js";
import type { SqliteDatabase } from "../sqlite/connection.js";
import { sqliteStore } from "../sqlite/store.js";
import { CommandError, EXIT } from "./exit.js";

export interface StoreFlags {
  readonly postgres?: string;
  readonly schema?: string;
  readonly sqlite?: string;
  readonly etcd?: string;
  readonly user?: string;
  readonly passwordFile?: string;
  readonly cacert?: string;
  readonly cert?: string;
  readonly key?: string;
  readonly timeout?: number;
  readonly json?: boolean;
}

export interface OpenStore {
  readonly store: ClusterStore;
  /** Names the store in an error. It holds no password. */
  readonly place: string;
  /** Says where the user and the password come from. */
  readonly aboutSignIn?: string;
  close?(): void;
}

type SqliteClass = new (path: string) => SqliteDatabase & { close(): void };

const KINDS = {
  postgres: { variable: "FLINTWIRE_POSTGRES_URL", ownFlags: ["schema"], open: openPostgres },
  sqlite: { variable: "FLINTWIRE_SQLITE_FILE", ownFlags: [], open: openSqlite },
  etcd: {
    variable: "FLINTWIRE_ETCD_ENDPOINTS",
    ownFlags: ["user", "passwordFile", "cacert", "cert", "key"],
    open: openEtcd,
  },
} as const;
const NAMES = Object.keys(KINDS) as (keyof typeof KINDS)[];

/** The store that a flag names, or else the one that a variable does. */
export function openStore(flags: StoreFlags): OpenStore {
  const byFlag = NAMES.filter((name) => flags[name] !== undefined);
  const given = byFlag.length > 0 ? byFlag : NAMES.filter((name) => process.env[KINDS[name].variable]);
  const [kind] = given;
  if (!kind) throw usage("No store is given. Use --postgres URL, --sqlite PATH or --etcd http://host:port");
  if (given.length > 1) {
    const sources = given.map((name) => (byFlag.length > 0 ? `--${name}` : KINDS[name].variable));
    throw usage(`${sources.join(" and ")} each name a store. Choose one with its flag`);
  }
  for (const other of NAMES.filter((name) => name !== kind)) {
    const stray = KINDS[other].ownFlags.find((flag) => flags[flag] !== undefined);
    if (stray) throw usage(`--${stray.replace("File", "-file")} is only for --${other}`);
  }
  return KINDS[kind].open(flags[kind] ?? (process.env[KINDS[kind].variable] as string), flags);
}

function openPostgres(connectionString: string, flags: StoreFlags): OpenStore {
  const { schema } = flags;
  const pg = usersPackage<typeof import("pg").default>("pg");
  if (!pg) throw usage("Reading Postgres needs the package pg. Run: npm install pg");
  return {
    store: postgresStoreWith(async () => pg, {
      connectionString,
      schema,
      connectionTimeoutMillis: timeoutOf(flags),
    }),
    place: schema === undefined ? "Postgres" : `the schema ${quote(schema)}`,
    aboutSignIn: "The user comes from the URL, and the password from the URL, PGPASSWORD or ~/.pgpass",
  };
}

function openSqlite(path: string): OpenStore {
  // A driver would create a file that is missing, and libsql would dial a URL.
  const file = resolve(path);
  if (!ifPossible(() => statSync(file).isFile()))
    throw new CommandError(EXIT.notFound, `There is no file ${quote(path)}`);
  const Database =
    usersPackage<SqliteClass>("better-sqlite3") ??
    usersPackage<SqliteClass>("libsql") ??
    (process.getBuiltinModule("node:sqlite") as { DatabaseSync: SqliteClass } | undefined)?.DatabaseSync;
  if (!Database)
    throw usage("Reading SQLite needs Node 22.13 or later, or a driver. Run: npm install better-sqlite3");
  const database = new Database(file);
  return { store: sqliteStore(database), place: quote(path), close: () => database.close() };
}

function openEtcd(endpoints: string, flags: StoreFlags): OpenStore {
  const [password, ca, cert, key] = [flags.passwordFile, flags.cacert, flags.cert, flags.key].map(
    readIfGiven,
  );
  const store = etcdStore({
    endpoints: endpoints.split(",").map((url) => url.trim()),
    username: flags.user,
    password: password?.replace(/^\ufeff|\r?\n$/g, "") ?? (flags.user && process.env.FLINTWIRE_ETCD_PASSWORD),
    tls: ca || cert || key ? { ca, cert, key } : undefined,
    timeoutMs: timeoutOf(flags),
  });
  const aboutSignIn =
    "The user comes from --user, and the password from --password-file or FLINTWIRE_ETCD_PASSWORD";
  return { store, place: "etcd", aboutSignIn };
}

/** A package from beside flintwire, or else from the current folder's project, since the command may be global. */
function usersPackage<T>(name: string): T | undefined {
  for (const require of [createRequire(import.meta.url), createRequire(resolve("package.json"))]) {
    if (ifPossible(() => require.resolve(name))) return require(name);
  }
  return undefined;
}

function timeoutOf({ timeout = 5 }: StoreFlags): number {
  return Math.ceil(Math.min(timeout, 3600) * 1000);
}

function readIfGiven(path: string | undefined): string | undefined {
  try {
    return path === undefined ? undefined : readFileSync(path, "utf8");
  } catch (error) {
    throw usage(`Cannot read ${quote(String(path))}: ${messageOf(error)}`);
  }
}

function usage(problem: string): CommandError {
  return new CommandError(EXIT.usage, problem);
}
