import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { RpcEnv } from "flintwire";
import { joinCluster } from "flintwire/cluster";
import { freePorts } from "../../etcd/support/etcd.js";
import { CLUSTER, openStore } from "./stores.js";
import { call, hotAmong, keysOf, startCalls, startFollower } from "./traffic.js";

const START_TIMEOUT_MS = 60_000;
const POLL_MS = 250;
const POLLS_UNTIL_STUCK = 160;
const MOST_ALARM_FAILURES = 8;

/** One place for a host process, with its own way to the database. */
class Host {
  child;
  #isEnding = false;

  constructor(fleet, name, port, way) {
    Object.assign(this, { fleet, name, port, way });
  }

  /** A process cannot join while the database is down, and is started again as a supervisor would. */
  async start() {
    const { name, port, way, fleet } = this;
    const { leaseMs, without } = fleet.options;
    const settings = JSON.stringify({ name, port, database: way.settings, leaseMs, without });
    for (const dueAt = performance.now() + START_TIMEOUT_MS; ; await sleep(200)) {
      this.#isEnding = false;
      this.child = fork(new URL("host.js", import.meta.url), [settings], { execArgv: [] });
      const { isReady, problem } = await new Promise((resolve) => {
        this.child.once("message", resolve).once("exit", (code, signal) => {
          if (!this.#isEnding) fleet.crashes.push({ name, code, signal });
          resolve({ problem: "It exited" });
        });
      });
      if (isReady) return;
      await this.end("SIGKILL");
      if (performance.now() > dueAt) throw new Error(`${name} does not start: ${problem}`);
    }
  }

  async end(signal) {
    this.#isEnding = true;
    if (this.child?.kill(signal)) await once(this.child, "exit");
  }
}

/** Some hosts on one database, and a caller in this process, which keeps the history. */
export class Fleet {
  hosts = [];
  calls = [];
  followers = [];
  /** The hosts that ended by themselves. */
  crashes = [];
  #env;
  #store;
  #cluster;
  #stopCalls;
  #following = new AbortController();

  constructor(database, options) {
    Object.assign(this, { database, options, keys: keysOf(options.keys) });
  }

  /** Starts the hosts, writes to every key once, and then starts the calls. */
  async start(seed) {
    const { database, options } = this;
    for (const port of await freePorts(options.hosts)) {
      this.hosts.push(new Host(this, `host-${this.hosts.length}`, port, await database.openWay()));
    }
    await Promise.all(this.hosts.map((host) => host.start()));
    const log = (_fields, text) => process.env.VERBOSE && console.log(`caller: ${text}`);
    this.#env = await RpcEnv.create({ logger: { debug() {}, warn: log, error: log } });
    this.#store = openStore((await database.openWay()).settings);
    this.#cluster = await joinCluster(this.#env, { name: CLUSTER, store: this.#store });
    await this.#forEachKey(async (key) => {
      const id = `first-${key}`;
      this.calls.push(await call(this.#cluster, key, { type: "deposit", id, cents: 1000 }, id));
    });
    for (const key of hotAmong(this.keys)) this.addFollower(key);
    this.#stopCalls = startCalls(this.#cluster, this.keys, { ...options, seed }, (it) => this.calls.push(it));
  }

  addFollower(key) {
    this.followers.push(startFollower(this.#cluster, key, this.#following.signal));
  }

  /** Lets the work end, kills every host, and has a new one say what is stored. It gives the history. */
  async finish() {
    await this.#stopCalls();
    await untilNoneLeft(() => this.#alarmsLeft());
    await Promise.all(this.hosts.map((host) => host.end("SIGKILL")));
    await this.hosts[0].start();
    const stored = new Map();
    await this.#forEachKey(async (key) => stored.set(key, await this.#dump(key)));
    const behind = ({ key, entries, failure }) =>
      failure ? 0 : Math.max(0, stored.get(key).ledger.length - entries.length);
    await untilNoneLeft(() => this.followers.reduce((sum, follower) => sum + behind(follower), 0));
    this.#following.abort();
    return { calls: this.calls, stored, followers: this.followers, crashes: this.crashes };
  }

  async close() {
    this.#following.abort();
    await Promise.all(this.hosts.map((host) => host.end("SIGKILL")));
    await this.#env?.shutdown({ timeoutMs: 2000 });
    await this.#stopCalls?.();
  }

  /** This asks the store, since a call would wake the key, and an alarm must do that by itself. */
  async #alarmsLeft() {
    const scope = { cluster: CLUSTER, endpoint: "account" };
    const alarms = await this.#store.state.listAlarms(scope, { limit: 100_000 });
    // An alarm that has failed is not stuck while it waits for its next try.
    if (alarms[0]?.failures <= MOST_ALARM_FAILURES) await sleep(Math.max(0, alarms[0].dueAt - Date.now()));
    return alarms.length;
  }

  /** On a busy machine the last host may lose its short lease, and fail a call. */
  async #dump(key) {
    for (let attempt = 1; ; attempt++) {
      const { reply, problem } = await call(this.#cluster, key, { type: "dump" });
      if (reply) return reply;
      if (attempt === 3) throw new Error(`Cannot read ${key}: ${problem}`);
    }
  }

  async #forEachKey(action) {
    const left = this.keys.values();
    const lane = async () => {
      for (const key of left) await action(key);
    };
    await Promise.all(Array.from({ length: 256 }, lane));
  }
}

/** Waits until the count is 0, or has stopped falling. What is left then is the checker's to find. */
async function untilNoneLeft(count) {
  for (let least = Infinity, polls = 0; polls < POLLS_UNTIL_STUCK; polls++) {
    const left = await count();
    if (left === 0) return;
    if (left < least) [least, polls] = [left, 0];
    await sleep(POLL_MS);
  }
}
