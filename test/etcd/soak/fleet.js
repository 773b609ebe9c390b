import { fork } from "node:child_process";
import { on, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { RpcEnv } from "flintwire";
import { etcdStore, joinCluster } from "flintwire/cluster";
import { shardOf, shardsFor } from "../../../build/modules/cluster/placement.js";
import { Random } from "../../chaos/random.js";
import { freePorts, startEtcd } from "../support/etcd.js";
import { Link } from "../support/link.js";
import { Database } from "./database.js";
import { call, lostSendsTo, now, startTraffic } from "./traffic.js";

export const SHARDS = 256;
const LEASES_TO_SETTLE = 30;
const START_ATTEMPTS = 5;

/** One place for a host process. Others reach it through `front`, and it reaches etcd through `toEtcd`. */
class Host {
  child;
  #starts = 0;

  constructor(fleet, index, port, front, toEtcd) {
    Object.assign(this, { fleet, index, port, front, toEtcd });
  }

  /** A process that starts while etcd elects a leader may fail to join, and is started again as in production. */
  async start() {
    for (let attempt = 0; attempt < START_ATTEMPTS; attempt++) if (await this.#tryToStart()) return;
    throw new Error(`Host ${this.index} does not start`);
  }

  async stopCalling() {
    this.child.send("stop calling");
    for await (const [message] of on(this.child, "message")) if (message === "quiet") return;
  }

  async end(signal) {
    if (this.child?.kill(signal)) await once(this.child, "close");
  }

  #tryToStart() {
    const { options, random, calls, databaseUri } = this.fleet;
    this.name = `host${this.index}.${++this.#starts}`;
    const settings = {
      build: options.build,
      name: this.name,
      port: this.port,
      advertisedPort: this.front.port,
      endpoints: this.toEtcd.map(({ port }) => `http://127.0.0.1:${port}`),
      database: databaseUri,
      leaseMs: options.leaseMs,
      traffic: { seed: random.seed(), keys: options.keys, perSecond: options.perSecond },
    };
    const child = fork(new URL("host.js", import.meta.url), [JSON.stringify(settings)], {
      execArgv: [],
      serialization: "advanced",
    });
    this.child = child;
    return new Promise((resolve) => {
      child.once("exit", () => resolve(false));
      child.on("message", (message) => (message.calls ? calls.push(...message.calls) : resolve(true)));
    });
  }
}

/** A three-node etcd, some hosts, a database, and a caller with no port that no fault touches. */
export class Fleet {
  database = new Database();
  /** Every ask that has ended, every send and every dead letter, from every process. */
  calls = [];
  hosts = [];
  #links = [];
  #stopTraffic;

  constructor(options) {
    const build = new URL("../../../dist/", import.meta.url).href;
    this.options = { hosts: 5, keys: 10_000, leaseMs: 3000, perSecond: 100, build, ...options };
    this.random = new Random(this.options.seed);
  }

  async start() {
    const { options } = this;
    this.etcd = await startEtcd({ size: 3 });
    this.databaseEnv = await RpcEnv.create({ port: 0 });
    this.databaseUri = this.databaseEnv.setupEndpoint("database", this.database.endpoint).uri;
    this.callerEnv = await RpcEnv.create({ onDeadLetter: lostSendsTo((record) => this.calls.push(record)) });
    const store = etcdStore({ endpoints: this.etcd.endpoints });
    this.cluster = await joinCluster(this.callerEnv, { name: "soak", store });
    this.lists = this.cluster.keyedRef("list");
    for (let i = 0; i < options.hosts; i++) await this.addHost();
    await this.settle();
  }

  async addHost() {
    const [port] = await freePorts(1);
    const links = await Promise.all([port, ...this.etcd.members.map((member) => member.port)].map(Link.to));
    const host = new Host(this, this.hosts.length, port, links[0], links.slice(1));
    this.#links.push(...links);
    this.hosts.push(host);
    await host.start();
  }

  /** Writes to every key once. */
  async fill() {
    let next = 0;
    const lane = async () => {
      while (next < this.options.keys)
        this.calls.push(await call(this.lists, `list/${next}`, `first:${next++}`));
    };
    await Promise.all(Array.from({ length: 32 }, lane));
  }

  startCaller() {
    const { keys, perSecond } = this.options;
    const traffic = { name: "caller", seed: this.random.seed(), keys, perSecond: 2 * perSecond };
    this.#stopTraffic = startTraffic(this.lists, traffic, (record) => this.calls.push(record));
  }

  /** Reads one key of each shard, and gives those calls. */
  async probe() {
    const keys = new Map();
    for (let i = 0; keys.size < SHARDS; i++) keys.set(shardOf(`probe/${i}`, SHARDS), `probe/${i}`);
    const calls = await Promise.all(
      Array.from({ length: SHARDS }, (_, shard) => call(this.lists, keys.get(shard))),
    );
    this.calls.push(...calls);
    return calls;
  }

  /** Waits until every shard is answered by the host that should own it. It gives the last probe. */
  async settle() {
    const timeoutMs = LEASES_TO_SETTLE * this.options.leaseMs;
    for (const dueAt = now() + timeoutMs; now() < dueAt; await sleep(250)) {
      const calls = await this.probe();
      if (this.#isAsPlaced(calls)) return calls;
    }
    const advice = "On a busy machine, raise LEASE_MS or lower PER_SECOND";
    throw new Error(`The cluster did not settle within ${timeoutMs} ms. ${advice}`);
  }

  #isAsPlaced(probe) {
    const members = this.cluster.members.filter(({ address }) => address);
    const ids = members.map(({ id }) => id);
    const hasItsShare = ({ name, front }) => {
      const member = members.find(({ address }) => address.port === front.port);
      return (
        member && [...shardsFor(member.id, ids, "list", SHARDS)].every((shard) => probe[shard].owner === name)
      );
    };
    return members.length === this.hosts.length && this.hosts.every(hasItsShare);
  }

  /** Ends the traffic, and gives the history. */
  async finish() {
    await this.#stopTraffic?.();
    // A call that is made as the last host stops has no owner to go to.
    await Promise.all(this.hosts.map((host) => host.stopCalling()));
    await this.callerEnv.shutdown({ timeoutMs: 30_000 });
    for (const host of this.hosts) await host.end("SIGTERM");
    return { calls: this.calls, loads: this.database.loads, rows: this.database.rows };
  }

  async close() {
    await Promise.all(this.hosts.map((host) => host.end("SIGKILL")));
    await Promise.all([this.callerEnv?.shutdown(), this.databaseEnv?.shutdown()]);
    await this.#stopTraffic?.();
    await Promise.all(this.#links.map((link) => link.close()));
    await this.etcd?.stop();
  }
}
