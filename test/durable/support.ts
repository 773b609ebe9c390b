import { randomUUID } from "node:crypto";
import { joinCluster } from "flintwire/cluster";
import { testNetwork } from "flintwire/testing";
import { onTestFinished, vi } from "vitest";
import { deferred } from "../support/envs.js";

export const eventually = (check) => vi.waitFor(check, { timeout: 40_000, interval: 10 });

const CLUSTER_METHODS = ["grantLease", "renewLease", "revokeLease", "create", "delete", "watch"];
const STATE_METHODS = [
  ...["commit", "load", "versions", "getEntries", "listEntries", "readLog", "getReplies", "expireReplies"],
  ...["listAlarms", "listKeys", "listMaps"],
];

/**
 * One host's way to `store`. `calls` has each call of its state. A function in `around` takes a method's place, and
 * is given a function that makes the real call, and then the call's parameters.
 */
export function spyOn(store) {
  const way = { calls: [], around: {}, state: {} };
  for (const method of CLUSTER_METHODS) way[method] = (...given) => store[method](...given);
  for (const method of STATE_METHODS) {
    way.state[method] = async (scope, ...given) => {
      way.calls.push({ method, given });
      const real = (...changed) => store.state[method](scope, ...(changed.length > 0 ? changed : given));
      return way.around[method] ? way.around[method](real, ...given) : real();
    };
  }
  way.count = (method) => way.calls.filter((call) => call.method === method).length;
  /** Replaces only the next call of `method`. */
  way.once = (method, replacement) => {
    way.around[method] = (...given) => {
      delete way.around[method];
      return replacement(...given);
    };
  };
  /** Holds every call of `method`, before or after the store has it, until `release`. */
  way.hold = (method, when = "before") => {
    const [reached, released] = [deferred(), deferred()];
    way.around[method] = async (real) => {
      const result = when === "after" ? await real() : undefined;
      reached.resolve();
      await released.promise;
      return when === "after" ? result : real();
    };
    const release = () => {
      delete way.around[method];
      released.resolve();
    };
    onTestFinished(release);
    return { reached: reached.promise, release };
  };
  return way;
}

/** A cluster of its own with the durable endpoint "it", and a caller. `host()` adds a process that runs `create`. */
export async function durableCluster(
  store,
  create,
  { leaseMs = 30_000, shards = 4, env: shared, ...options } = {},
) {
  const network = testNetwork();
  onTestFinished(network.close);
  const name = `test-${randomUUID()}`;
  const scope = { cluster: name, endpoint: "it" };

  async function host(envOptions) {
    const way = spyOn(store);
    const logged = [];
    const log = (_fields, text) => logged.push(text);
    const env = await network.env({
      logger: { debug() {}, warn: log, error: log },
      ...shared,
      ...envOptions,
    });
    const cluster = await joinCluster(env, { name, store: way, shards, leaseMs });
    const it = await cluster.setupDurableEndpoint("it", create, options);
    const stats = () => env.stats().clusters[0].keyed[0];
    return { env, cluster, it, way, logged, stats };
  }

  const client = await network.client(shared);
  const it = (await joinCluster(client, { name, store, shards })).keyedRef("it");
  const stored = async (key) => (await store.state.load(scope, [key]))[0];
  const valuesOf = async (key) => JSON.parse((await stored(key))?.values.json ?? "{}");
  return { network, store, scope, host, it, stored, valuesOf };
}

/**
 * A cluster with one host, whose keys run functions of the test as their handlers: `run(action)` asks a key to call
 * `action(storage, context)`. `made` has the key of each endpoint that was made.
 */
export async function scripted(store, { endpoint, ...options } = {}) {
  const actions = [];
  const made = [];
  const create = (key, { storage }) => {
    made.push(key);
    const run = ({ index }, context) => actions[index](storage, context);
    return { receiveAndReply: { run }, receive: { run }, ...endpoint?.(storage, key) };
  };
  const cluster = await durableCluster(store, create, options);
  const message = (action) => ({ type: "run", index: actions.push(action) - 1 });
  const run = (action, key = "k") => cluster.it.forKey(key).ask(message(action));
  return { ...cluster, first: await cluster.host(), made, message, run };
}

/** Whether `promise` has settled, as a function to call later. */
export function tracked(promise) {
  let hasSettled = false;
  const settle = () => {
    hasSettled = true;
  };
  promise.then(settle, settle);
  return () => hasSettled;
}

export async function take(stream, count) {
  const items = [];
  for await (const item of stream) if (items.push(item) === count) break;
  return items;
}
