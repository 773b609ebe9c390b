import { randomUUID } from "node:crypto";
import { joinCluster, memoryStore } from "flintwire/cluster";
import { expect, vi } from "vitest";
import { shardOf, shardsFor } from "../../src/cluster/placement.js";
import { createEnv, recorder } from "../support/envs.js";

export const eventually = (check) => vi.waitFor(check, { timeout: 40_000, interval: 20 });

/** A cluster of its own for one test. `join` adds an env with no port, and `host` one that hosts "it". */
export function testCluster({ store = memoryStore(), ...shared } = {}) {
  const name = `test-${randomUUID()}`;
  const prefix = `/flintwire/${name}/`;
  const shards = shared.shards ?? 256;

  async function join({ env: envOptions, ...options } = {}) {
    const warnings = recorder();
    const letters = recorder();
    const logger = { debug() {}, error() {}, warn: (_fields, text) => warnings.push(text) };
    const env = await createEnv({ logger, onDeadLetter: letters.push, ...envOptions });
    const cluster = await joinCluster(env, { name, store, ...shared, ...options });
    return { env, cluster, warnings, letters, it: cluster.keyedRef("it") };
  }

  async function host(create, { keyed, env, ...options } = {}) {
    const member = await join({ ...options, env: { port: 0, ...env } });
    await member.cluster.setupKeyedEndpoint("it", create, keyed);
    return member;
  }

  async function entries(folder = "") {
    for await (const listing of store.watch(prefix + folder, new AbortController().signal)) return listing;
  }

  /** Waits until the shards are where `hosts` should have them, and gives their records by number. */
  async function settled(hosts) {
    return eventually(async () => {
      const ids = hosts.map(({ cluster }) => cluster.self.id);
      const records = [];
      for (const entry of await entries("shards/it/")) {
        records[Number(entry.key.split("/").at(-1))] = { ...entry, ...JSON.parse(entry.value) };
      }
      for (const id of ids) {
        for (const shard of shardsFor(id, ids, "it", shards)) expect(records[shard]?.member).toBe(id);
      }
      return records;
    });
  }

  /** A key that `owner` has, once `hosts` have settled. */
  async function keyOf(owner, hosts) {
    const records = await settled(hosts);
    const keys = Array.from({ length: 1000 }, (_, i) => `key-${i}`);
    return keys.find((key) => records[shardOf(key, shards)].member === owner.cluster.self.id);
  }

  return { name, prefix, store, join, host, entries, settled, keyOf };
}

/** Replies with `label` and the epoch. */
export const labelled =
  (label) =>
  (_key, { epoch }) => ({ receiveAndReply: () => ({ label, epoch }) });

/** One process's way to `store`, which a test can break. `calls` names each call that was made. */
export function faulty(store) {
  let watches = new AbortController();
  const way = {
    calls: [],
    isCut: false,
    cut() {
      way.isCut = true;
      watches.abort();
      watches = new AbortController();
    },
    async *watch(prefix, signal) {
      way.calls.push("watch");
      if (!way.isCut) yield* store.watch(prefix, AbortSignal.any([signal, watches.signal]));
      if (!signal.aborted) throw new Error("cut off");
    },
  };
  for (const method of ["grantLease", "renewLease", "revokeLease", "create", "delete"]) {
    way[method] = async (...parameters) => {
      way.calls.push(method);
      if (way.isCut) throw new Error("cut off");
      return store[method](...parameters);
    };
  }
  return way;
}
