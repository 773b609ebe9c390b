import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { joinCluster, memoryStore } from "flintwire/cluster";
import { recordingEndpoint, testNetwork } from "flintwire/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Machine } from "../../src/testing/machine.js";
import { linkTo } from "../../src/testing/store-link.js";
import { deferred, failureOf } from "../support/envs.js";

const LEASE_MS = 1500;

function createNetwork() {
  const network = testNetwork();
  onTestFinished(network.close);
  return network;
}

/** Two hosts and a caller. The first host is the only one at first, and so has answered for `cart`. */
async function shop(hooks = {}) {
  const [network, store] = [createNetwork(), memoryStore()];
  const join = (env) => joinCluster(env, { name: "shop", store, shards: 8, leaseMs: LEASE_MS });
  async function host(label) {
    const warn = vi.fn();
    const env = await network.env({ logger: { debug() {}, warn, error: warn } });
    const cluster = await join(env);
    await cluster.setupKeyedEndpoint("cart", () => ({ ...hooks, receiveAndReply: () => label }));
    return { env, cluster, warn };
  }
  const first = await host("first");
  const caller = await join(await network.client());
  const cart = caller.keyedRef("cart").forKey("ada");
  expect(await cart.ask(0)).toBe("first");
  return { network, first, host, caller, cart };
}

test("a killed env runs no hook and no waiting handler, and logs nothing", async () => {
  const network = createNetwork();
  const [called, slow] = [vi.fn(), deferred()];
  const logger = { debug() {}, warn: called, error: called };
  const [server, client] = [await network.env({ logger, onDeadLetter: called }), await network.env()];
  const hooks = { onStop: called, onError: called, onDisconnected: called };
  const busy = recordingEndpoint(() => slow.promise);
  const idle = client.endpointRef(server.setupEndpoint("idle", { ...hooks, receiveAndReply() {} }).uri);
  const ref = client.endpointRef(server.setupEndpoint("busy", { ...hooks, ...busy }).uri);
  server.extend({ onShutdown: called });
  const failure = failureOf(ref.ask(1));
  ref.send(2);
  await idle.ask(0);

  await network.kill(server);
  slow.reject(new Error("too late"));
  await failure;
  await network.close();
  expect(called).not.toHaveBeenCalled();
  expect(busy.messages).toEqual([1]);
});

test("a kill does not wait for a shutdown that is under way", async () => {
  const network = createNetwork();
  const [env, stopping] = [await network.env(), deferred()];
  env.setupEndpoint("it", { onStop: () => new Promise(() => stopping.resolve()) });
  void env.shutdown({ timeoutMs: Infinity });
  await stopping.promise;
  await network.kill(env);
  await expect(network.env(env.address)).resolves.toMatchObject({ address: env.address });
});

describe.each(["real", "fake"])("with %s timers", (timers) => {
  /** Runs `body` with the way to let time pass until a condition holds. */
  const it = (name, body) =>
    test(name, () => {
      if (timers === "fake") vi.useFakeTimers();
      onTestFinished(() => void vi.useRealTimers());
      // Between its tries, waitFor advances a fake clock by the interval.
      return body((check) => vi.waitFor(check, { timeout: 30_000, interval: 20 }));
    });

  it("a killed host saves nothing, and keeps its keys until its lease runs out", async (eventually) => {
    const onStop = vi.fn();
    const { network, first, host, caller, cart } = await shop({ onStop });
    const { id } = first.cluster.self;
    const renewedAt = performance.now() - first.env.stats().clusters[0].sinceRenewalMs;
    await network.kill(first.env);
    await host("second");
    const reply = cart.ask(0).then((label) => ({ label, ms: performance.now() - renewedAt }));
    await eventually(() => expect(caller.members.map((member) => member.id)).not.toContain(id));
    expect((await reply).label).toBe("second");
    expect((await reply).ms).toBeGreaterThan(LEASE_MS - 50);
    expect(onStop).not.toHaveBeenCalled();
    expect(first.warn).not.toHaveBeenCalled();
    await first.cluster.leave();
  });

  it("a frozen host loses its lease, and joins again when it is healed", async (eventually) => {
    const { network, first, caller, cart } = await shop();
    network.freeze(first.env);
    await eventually(() => expect(caller.members).toEqual([caller.self]));
    expect(first.cluster.self).toBeUndefined();
    expect(first.cluster.members).toHaveLength(2);
    expect(first.warn).toHaveBeenCalledWith({}, expect.stringMatching(/not renewed in time.*frozen/));
    network.heal();
    await eventually(() => expect(caller.members).toHaveLength(2));
    expect(await cart.ask(0)).toBe("first");
  });
});

test("leases run out under the fake timers of node:test, which leave the clock alone", async () => {
  const program = `
    import { mock } from "node:test";
    import { joinCluster, memoryStore } from "flintwire/cluster";
    import { testNetwork } from "flintwire/testing";
    mock.timers.enable({ apis: ["setTimeout", "setInterval"] });
    const [network, store] = [testNetwork(), memoryStore()];
    const envs = [await network.env(), await network.env(), await network.env()];
    const [stays, frozen] = await Promise.all(envs.map((env) => joinCluster(env, { name: "shop", store })));
    network.freeze(envs[1]);
    await network.kill(envs[2]);
    for (const seconds of [14, 2]) {
      for (let n = 0; n < seconds; n++) await new Promise((resolve) => setImmediate(resolve, mock.timers.tick(1000)));
      await new Promise(setImmediate);
      console.log(stays.members.length, String(frozen.self));
    }
    await network.close();`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], {
    env: { ...process.env, FORCE_COLOR: "0" },
  });
  expect(stdout).toBe("3 undefined\n1 undefined\n");
});

test("a freeze reaches every method of a store, and loses the answer to a call under way", async () => {
  const [machine, answer, load] = [new Machine("a", new Set(), ""), deferred(), vi.fn()];
  const store = linkTo(Object.freeze({ leaseMs: 5, commit: () => answer.promise, state: { load } }), machine);
  const underWay = store.commit();
  machine.freeze();
  answer.resolve("stored");
  await expect(underWay).rejects.toThrow("frozen");
  await expect(store.state.load()).rejects.toThrow("frozen");
  expect(load).not.toHaveBeenCalled();
  machine.recover();
  expect([await store.commit(), store.leaseMs]).toEqual(["stored", 5]);
});
