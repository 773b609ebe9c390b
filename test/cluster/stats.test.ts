import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { observeStats } from "flintwire/otel";
import { expect, test } from "vitest";
import { eventually, faulty, labelled, testCluster } from "./support.js";

const rowOf = ({ env }) => env.stats().clusters[0];

test("stats show live keys, owned shards and the calls that wait for an owner", async () => {
  const all = testCluster({ shards: 8 });
  const caller = await all.join();
  const replies = Promise.all(["a", "b", "a"].map((key) => caller.it.forKey(key).ask(0)));
  expect(rowOf(caller)).toMatchObject({
    name: all.name,
    members: 1,
    keyed: [{ name: "it", keys: 0, shards: 0, waiting: 3 }],
  });
  const host = await all.host(labelled("host"));
  await replies;
  await eventually(() => expect(rowOf(host).keyed).toEqual([{ name: "it", keys: 2, shards: 8, waiting: 0 }]));
  expect(rowOf(caller)).toMatchObject({ members: 2, keyed: [{ waiting: 0 }] });
  await host.cluster.leave();
  expect(host.env.stats().clusters).toEqual([]);
});

test("the time since a renewal rises past a lost lease, which is counted and logged", async () => {
  const all = testCluster({ leaseMs: 1500 });
  const way = faulty(all.store);
  const member = await all.join({ store: way });
  way.cut();
  await eventually(() => expect(rowOf(member).sinceRenewalMs).toBeGreaterThan(1500));
  await eventually(() => expect(rowOf(member).lostLeases).toBe(1));
  expect(member.warnings.items).toContainEqual(
    expect.stringMatching(/lease was not renewed in time: cut off/),
  );
  way.isCut = false;
  await eventually(() => expect(rowOf(member).sinceRenewalMs).toBeLessThan(1000));
});

test("a cluster's stats become metrics", async () => {
  const reader = new (class extends MetricReader {})();
  const all = testCluster({ shards: 8 });
  const host = await all.host(labelled("host"));
  observeStats(host.env, { meterProvider: new MeterProvider({ readers: [reader] }) });
  await host.it.forKey("a").ask(0);
  await eventually(() => expect(rowOf(host).keyed[0].shards).toBe(8));
  const before = rowOf(host).sinceRenewalMs;

  const { metrics } = (await reader.collect()).resourceMetrics.scopeMetrics[0];
  const points = Object.fromEntries(metrics.map((each) => [each.descriptor.name, each.dataPoints[0]]));
  expect(points).toMatchObject({
    "flintwire.cluster.members": { value: 1, attributes: { "flintwire.cluster": all.name } },
    "flintwire.cluster.lease.lost": { value: 0 },
    "flintwire.keyed.keys": {
      value: 1,
      attributes: { "flintwire.cluster": all.name, "flintwire.keyed": "it" },
    },
    "flintwire.keyed.shards": { value: 8 },
    "flintwire.keyed.waiting": { value: 0 },
  });
  expect(points["flintwire.cluster.lease.age"].value).toBeGreaterThanOrEqual(before / 1000);
  expect(points["flintwire.cluster.lease.age"].value).toBeLessThanOrEqual(rowOf(host).sinceRenewalMs / 1000);
});
