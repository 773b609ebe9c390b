import { expect, test } from "vitest";
import { watching } from "../cluster/store-suite.js";
import { eventually, labelled, testCluster } from "../cluster/support.js";
import { startChild } from "../support/envs.js";

/** Another process on the store that `description` describes. `tell` resolves with its answer. */
export async function startHost(description) {
  const started = startChild(new URL("fixtures/host.js", import.meta.url), [JSON.stringify(description)]);
  const { child, messages } = started;
  await messages.reach(1);
  async function tell(message) {
    child.send(message);
    return (await messages.reach(messages.items.length + 1)).at(-1);
  }
  return { ...started, tell };
}

/** What processes that share a SQL store must do. `newPlace` gives `store()`, and a `description` for a child. */
export function processSuite(newPlace) {
  test("processes start at once on an empty database, and a watch gives all their writes in order", async () => {
    const { store, description } = newPlace();
    const { listing, changes } = await watching(store(), "/race/");
    const hosts = await Promise.all(Array.from({ length: 5 }, () => startHost(description)));
    const answers = await Promise.all(
      hosts.map(({ tell }) => tell({ type: "create", prefix: "/race/", count: 30 })),
    );
    expect(answers).toEqual(Array(5).fill("created"));
    const seen = await changes.reach(150);
    const all = (await watching(store(), "/race/")).listing;
    expect(listing).toEqual([]);
    expect(seen).toEqual(all.toSorted((a, b) => Number(a.revision - b.revision)));
    expect(new Set(seen.map(({ revision }) => revision)).size).toBe(150);
  });

  test("groups and keys follow hosts that join and leave", async () => {
    const { store } = newPlace();
    const { host, join, keyOf, settled } = testCluster({ store: store(), leaseMs: 30_000 });
    const hosts = [
      await host(labelled("a"), { store: store() }),
      await host(labelled("b"), { store: store() }),
    ];
    for (const { env, cluster } of hosts) {
      await cluster.announce(env.setupEndpoint("price", { receiveAndReply: () => 7 }));
    }
    const key = await keyOf(hosts[0], hosts);
    const { it, cluster, warnings } = await join();
    const prices = cluster.groupRef("price");
    const allPrices = async () => (await prices.askAll(0)).map(({ value }) => value);
    await eventually(async () => expect(await allPrices()).toEqual([7, 7]));
    const before = await it.forKey(key).ask(0);
    expect(before.label).toBe("a");

    await hosts[0].env.shutdown();
    const after = await it.forKey(key).ask(0);
    expect(after.label).toBe("b");
    expect(after.epoch).toBeGreaterThan(before.epoch);
    await settled([hosts[1]]);
    await eventually(async () => expect(await allPrices()).toEqual([7]));
    expect(warnings.items).toEqual([]);
  });

  test("the keys of a process that was killed answer again when its lease of 5 s has run out", async () => {
    const { store, description } = newPlace();
    const granted = [];
    const own = store();
    const grantLease = own.grantLease.bind(own);
    own.grantLease = (ttlMs) => granted.push(ttlMs) && grantLease(ttlMs);
    const { name, host, keyOf } = testCluster({ store: own });
    const survivor = await host(labelled("survivor"));
    const { child, exited, tell } = await startHost(description);
    const other = { cluster: { self: { id: await tell({ type: "join", name }) } } };
    const ref = survivor.it.forKey(await keyOf(other, [survivor, other]));
    expect((await ref.ask(0)).label).toBe("child");
    child.kill("SIGKILL");
    await exited;
    await eventually(async () => expect((await ref.ask(0, { timeoutMs: 30_000 })).label).toBe("survivor"));
    expect(granted[0]).toBe(5000);
  });

  test("a process ends by itself once it has left its cluster", async () => {
    const { description } = newPlace();
    // Idle connections stay open, so it is not their closing that ends the process.
    if (description.postgres) description.postgres.idleTimeoutMillis = 3_600_000;
    const { child, exited, tell } = await startHost(description);
    expect(await tell({ type: "join", name: "brief" })).toMatch(/^[\da-f]+$/);
    child.send({ type: "leave" });
    expect(await exited).toEqual([0, null]);
  });
}
