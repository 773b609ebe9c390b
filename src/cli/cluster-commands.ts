import { type Command, Option } from "commander";
import { addEnvFlags, count, seconds } from "./flags.js";

const load = {
  cluster: () => import("./commands/cluster.js"),
  durable: () => import("./commands/durable.js"),
  key: () => import("./commands/ask-key.js"),
  sql: () => import("./commands/sql.js"),
};

export function addClusterCommands(program: Command, signal: AbortSignal): void {
  const cluster = program
    .command("cluster")
    .description("look at a cluster's members, owners, state and alarms");
  const command = (name: string, description: string): Command =>
    addStoreFlags(cluster.command(name).description(description));
  /** These talk to the store and to no env. */
  const reader = (name: string, description: string): Command =>
    command(name, description)
      .option("--timeout <seconds>", "time allowed for reaching a server (default: 5)", seconds)
      .option("--json", "print JSON");
  const limit = (of: string, byDefault: number): Option =>
    new Option("--limit <count>", `at most this many ${of}`).argParser(count).default(byDefault);

  reader("members", "list the members, what they announce and how many shards they own").action(
    async (name, flags) => (await load.cluster()).members(name, flags, signal),
  );
  reader("shards", "list each shard with its owner and epoch")
    .argument("[endpoint]", "only this keyed endpoint")
    .action(async (name, endpoint, flags) => (await load.cluster()).shards(name, endpoint, flags, signal));
  reader("owner", "show the owner of a key")
    .argument("<endpoint>", "a keyed endpoint")
    .argument("<key>")
    .action(async (name, endpoint, key, flags) =>
      (await load.cluster()).owner(name, endpoint, key, flags, signal),
    );
  reader("keys", "list the keys that have stored something")
    .argument("<endpoint>", "a durable endpoint")
    .option("--prefix <text>", "only keys that start with this")
    .option("--after <key>", "only keys that come after this one")
    .addOption(limit("keys", 1000))
    .action(async (name, endpoint, flags) =>
      (await load.durable()).keys({ cluster: name, endpoint }, flags, signal),
    );
  reader("state", "show a key's values, maps, logs and alarms")
    .argument("<endpoint>", "a durable endpoint")
    .argument("<key>")
    .addOption(limit("entries of each map and log", 20))
    .action(async (name, endpoint, key, flags) =>
      (await load.durable()).state({ cluster: name, endpoint }, key, flags, signal),
    );
  reader("alarms", "list alarms, the earliest first")
    .argument("<endpoint>", "a durable endpoint")
    .option("--overdue", "only those whose next try should have been made")
    .option("--failing", "only those whose handler has thrown")
    .addOption(limit("alarms", 1000))
    .action(async (name, endpoint, flags) =>
      (await load.durable()).alarms({ cluster: name, endpoint }, flags, signal),
    );
  addEnvFlags(command("ask", "ask a key, and print its reply as JSON"))
    .argument("<endpoint>", "a keyed endpoint")
    .argument("<key>")
    .argument("<json>", "the message, or - to read it from standard input")
    .option("--idempotency-key <text>", "a durable key runs the ask once, however often it is repeated")
    .action(async (name, endpoint, key, json, flags) =>
      (await load.key()).askKey([name, endpoint, key, json], flags, signal),
    );
  cluster
    .command("sql")
    .description("print the SQL that creates a store in Postgres")
    .option("--schema <name>", "the store's schema (default: flintwire)")
    .option("--json", "print JSON")
    .action(async (flags) => (await load.sql()).sql(flags));
}

function addStoreFlags(command: Command): Command {
  return command
    .argument("<cluster>", "the name that was given to joinCluster")
    .optionsGroup("The store:")
    .option("--postgres <url>", "postgres://user@host/database (default: $FLINTWIRE_POSTGRES_URL)")
    .option("--schema <name>", "the store's schema in Postgres (default: flintwire)")
    .option("--sqlite <path>", "a SQLite file (default: $FLINTWIRE_SQLITE_FILE)")
    .option("--etcd <urls>", "http://host:port[,http://host:port] (default: $FLINTWIRE_ETCD_ENDPOINTS)")
    .option("--user <name>", "sign in to etcd as this user")
    .option("--password-file <path>", "that user's password (default: $FLINTWIRE_ETCD_PASSWORD)")
    .option("--cacert <path>", "trust etcd's certificate if this authority issued it")
    .option("--cert <path>", "a client certificate for etcd")
    .option("--key <path>", "that certificate's key")
    .optionsGroup("Options:");
}
