import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { freePorts } from "../../etcd/support/etcd.js";
import { Program, runProgram, serverFolder, serverProgram } from "./program.js";

/** Of every role that logs in over PgBouncer, and of "postgres". Tests look for it in errors. */
export const PASSWORD = "correct-horse-battery";

const urlAt = (port, database = "postgres") =>
  `postgres://postgres:${PASSWORD}@127.0.0.1:${port}/${database}`;

/** Runs one statement on a connection of its own, and gives the rows. */
export async function query(connectionString, text, values) {
  const client = new pg.Client({ connectionString, connectionTimeoutMillis: 30_000 }).on("error", () => {});
  try {
    await client.connect();
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

/** One server on loopback. Its port stays the same through restarts. */
class Postgres {
  #program;
  #folder;

  constructor(folder, port, settings) {
    this.#folder = folder;
    Object.assign(this, { port, settings, url: urlAt(port), data: join(folder.path, "data") });
  }

  query(text, values) {
    return query(this.url, text, values);
  }

  /** Resolves when it takes connections, after any recovery. */
  async start() {
    const settings = { port: this.port, listen_addresses: "127.0.0.1", unix_socket_directories: "" };
    const flags = Object.entries({ ...settings, ...this.settings }).map(([name, to]) => `--${name}=${to}`);
    this.#program = new Program(postgresProgram("postgres"), ["-D", this.data, ...flags], "SIGQUIT");
    await this.#program.printed(/ready to accept (read-only )?connections/);
  }

  /** Ends every process of the server at once, with nothing flushed. `start` then recovers from the log. */
  async crash() {
    this.#signal("SIGCONT");
    await this.#program?.stop("SIGQUIT");
  }

  async restart() {
    await this.#program.stop("SIGINT");
    await this.start();
  }

  /** Nothing is answered and nothing closes, until `thaw`. */
  freeze() {
    this.#signal("SIGSTOP");
  }

  thaw() {
    this.#signal("SIGCONT");
  }

  /** Changes a setting for every session, those that are open too. */
  async set(name, value) {
    await this.query(`ALTER SYSTEM SET ${name} = ${pg.escapeLiteral(value)}`);
    await this.query("SELECT pg_reload_conf()");
    await this.#until("SELECT current_setting($1) = $2 AS done", [name, value]);
  }

  /** A server that follows this one. If it is synchronous, no commit here is acknowledged before it has it. */
  async startStandby({ synchronous = true } = {}) {
    const standby = await newServer(this.settings);
    const name = `standby_${standby.port}`;
    const source = `--dbname=${this.url}?application_name=${name}`;
    const flags = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"];
    await runProgram(postgresProgram("pg_basebackup"), [source, "-D", standby.data, ...flags]);
    appendFileSync(join(standby.data, "postgresql.auto.conf"), "synchronous_standby_names = ''\n");
    await standby.start();
    if (synchronous) await this.set("synchronous_standby_names", name);
    const isReady = "state = 'streaming' AND sync_state = $2";
    await this.#until(`SELECT ${isReady} AS done FROM pg_stat_replication WHERE application_name = $1`, [
      name,
      synchronous ? "sync" : "async",
    ]);
    return standby;
  }

  /** Makes a standby take writes. With `port` it then restarts there, in the place of a primary that has gone. */
  async promote({ port } = {}) {
    await this.query("SELECT pg_promote(true, 100)");
    if (port === undefined) return;
    Object.assign(this, { port, url: urlAt(port) });
    await this.restart();
  }

  /** Ends the server, and removes its files. */
  async stop() {
    await this.crash();
    this.#folder.remove();
  }

  async #until(text, values) {
    for (let attempt = 0; attempt < 1200; attempt++) {
      if ((await this.query(text, values))[0]?.done) return;
      await sleep(50);
    }
    throw new Error(`Postgres never answered yes to ${text}`);
  }

  /** Signals the server and its children, each of which is in a process group of its own. */
  #signal(name) {
    if (!this.#program?.isRunning) return;
    const { pid } = this.#program;
    process.kill(pid, name);
    for (const child of readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? []) {
      try {
        process.kill(Number(child), name);
      } catch (error) {
        if (error.code !== "ESRCH") throw error;
      }
    }
  }
}

/** The path of one of Postgres's programs, such as psql. */
export const postgresProgram = (name) =>
  join(dirname(serverProgram("conda-forge", "postgresql", "18", "postgres")), name);

async function newServer(settings) {
  const [port] = await freePorts(1);
  return new Postgres(serverFolder("postgres"), port, settings);
}

/**
 * Starts an empty Postgres with its own defaults, so every commit is synced, but for `settings`.
 * Its text sorts as English does, which is not the order of the bytes.
 */
export async function startPostgres(settings = {}) {
  const server = await newServer(settings);
  const passwordFile = join(server.data, "..", "password");
  writeFileSync(passwordFile, PASSWORD, { mode: 0o644 });
  const login = ["--username=postgres", "--auth=scram-sha-256", `--pwfile=${passwordFile}`];
  const text = ["--encoding=UTF8", "--locale-provider=icu", "--icu-locale=en-US"];
  await runProgram(postgresProgram("initdb"), ["-D", server.data, "--no-sync", ...login, ...text]);
  await server.start();
  return server;
}

/** Starts a PgBouncer in transaction mode before `server`, with so few connections that clients must share them. */
export async function startPgBouncer(server, { poolSize = 4 } = {}) {
  const folder = serverFolder("pgbouncer");
  const [port] = await freePorts(1);
  const write = (name, lines) => {
    writeFileSync(join(folder.path, name), `${lines.join("\n")}\n`, { mode: 0o644 });
    return join(folder.path, name);
  };
  const settings = write("pgbouncer.ini", [
    "[databases]",
    `* = host=127.0.0.1 port=${server.port}`,
    "[pgbouncer]",
    "listen_addr = 127.0.0.1",
    `listen_port = ${port}`,
    "unix_socket_dir =",
    "auth_type = scram-sha-256",
    `auth_file = ${write("users", [`"postgres" "${PASSWORD}"`])}`,
    "pool_mode = transaction",
    `default_pool_size = ${poolSize}`,
    "max_client_conn = 500",
    "server_round_robin = 1",
    "server_login_retry = 1",
  ]);
  const program = new Program(serverProgram("debian", "pgbouncer", "debian"), [settings]);
  await program.printed(/process up/);
  const stop = () => program.stop("SIGKILL").then(folder.remove);
  return { port, url: urlAt(port), stop };
}
