import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { chosenSeed } from "../chaos/random.js";
import { scratchFolder } from "../cli/run.js";
import { until } from "../support/endpoints.js";
import { check, checkClean } from "./soak/checker.js";
import { FAULTS } from "./soak/faults.js";
import { Fleet, SHARDS } from "./soak/fleet.js";
import { soak } from "./soak/run.js";
import { now } from "./soak/traffic.js";

const seed = chosenSeed(1);
/** Long enough to be renewed in time on two busy cores. */
const leaseMs = 6000;
const NOTHING_BROKEN = {
  twoOwners: [],
  staleAnswers: [],
  lostWrites: [],
  ranTwice: [],
  ranThoughNotHandled: [],
};

/** A copy of the package in which a lease lasts until the store says that it has ended. */
function withoutDeadline() {
  const folder = scratchFolder();
  cpSync("dist", folder, { recursive: true, filter: (path) => !/\.(ts|map)$/.test(path) });
  writeFileSync(join(folder, "package.json"), '{"type":"module"}');
  const parts = readFileSync("dist/cluster.js", "utf8").split("this.#deadline = sentAt + ");
  expect(parts).toHaveLength(2);
  writeFileSync(join(folder, "cluster.js"), parts.join("this.#deadline = sentAt + 3_600_000 + "));
  return pathToFileURL(`${folder}/`).href;
}

test("the checker finds each kind of broken promise", () => {
  const call = { key: "k", began: 0, ended: 1, owner: "a", epoch: 2n };
  const calls = [
    { ...call, item: "lost" },
    { ...call, began: 0.5, ended: 3, epoch: 1n },
    { ...call, began: 2, ended: 3, epoch: 1n },
    { key: "k", item: "twice", failure: "NOT_OWNER", delivery: "not-handled" },
  ];
  const loads = [{ key: "k", epoch: 2n, owner: "b" }];
  const rows = new Map([["k", { items: ["twice", "twice"] }]]);
  expect(check({ calls, loads, rows }, SHARDS)).toEqual({
    twoOwners: loads,
    staleAnswers: [{ call: calls[2], newer: calls[0] }],
    lostWrites: [calls[0]],
    ranTwice: [...rows],
    ranThoughNotHandled: [calls[3]],
  });
});

test("the checker of clean restarts finds a failure, a lost send and a call that was overtaken", () => {
  const calls = [
    { key: "k", item: "a:9", isSend: true },
    { key: "k", item: "a:11", isSend: true },
    { key: "k", failure: "NOT_OWNER" },
  ];
  const rows = new Map([["k", { items: ["a:2", "a:10", "b:1", "a:9"] }]]);
  expect(checkClean({ calls, rows })).toEqual({
    failedCalls: [calls[2]],
    lostSends: [calls[1]],
    outOfOrder: [{ key: "k", item: "a:9", ranAfter: "a:10" }],
  });
});

test("rolling restarts fail no ask, lose no send or stream, and keep each sender's order to a key", async () => {
  const plan = { faults: 2, kinds: ["rolling restart"], hosts: 3, keys: 1000, perSecond: 200 };
  // A clean restart waits for no lease, and one that a busy machine let run out would fail calls.
  const { broken, counts } = await soak({ seed, leaseMs: 30_000, ...plan });
  expect(broken).toEqual({ ...NOTHING_BROKEN, failedCalls: [], lostSends: [], outOfOrder: [] });
  expect(counts.sends).toBeGreaterThan(100);
});

test("a short soak, with every kind of fault, breaks no promise", async () => {
  const { broken, counts } = await soak({ seed, leaseMs, faults: Object.keys(FAULTS).length });
  expect(broken).toEqual(NOTHING_BROKEN);
  expect(counts.acknowledgedWrites).toBeGreaterThan(10_000);
  expect(counts.epochs).toBeGreaterThan(2 * SHARDS);
});

test("without the owner's deadline the soak finds stale answers, and the epoch still keeps every write", async () => {
  const fleet = new Fleet({ seed, leaseMs, hosts: 3, keys: 1000, build: withoutDeadline() });
  onTestFinished(() => fleet.close());
  await fleet.start();
  fleet.startCaller();

  // The cut lasts until others have the host's shards, and it has gone on to answer its own calls.
  const [{ name, toEtcd }] = fleet.hosts;
  for (const link of toEtcd) link.cut();
  while ((await fleet.probe()).some(({ owner }) => owner === name)) await sleep(250);
  const replacedAt = now();
  await until(
    () => fleet.calls.filter(({ owner, began }) => owner === name && began > replacedAt).length >= 50,
  );
  for (const link of toEtcd) link.mend();
  await fleet.settle();

  const broken = check(await fleet.finish(), SHARDS);
  expect(broken.staleAnswers.length).toBeGreaterThan(0);
  expect({ ...broken, staleAnswers: [] }).toEqual(NOTHING_BROKEN);
});

test("a fifth host takes its share, a rolling restart fails no ask, and a kill costs the lease and 2 s", async () => {
  const fleet = new Fleet({ seed, hosts: 4, keys: 1000, leaseMs, perSecond: 200 });
  onTestFinished(() => fleet.close());
  await fleet.start();
  fleet.startCaller();

  const before = await fleet.settle();
  await fleet.addHost();
  const moved = (await fleet.settle()).filter(({ epoch }, shard) => epoch !== before[shard].epoch);
  expect(new Set(moved.map(({ owner }) => owner))).toEqual(new Set([fleet.hosts[4].name]));
  expect(Math.abs(moved.length - SHARDS / 5)).toBeLessThan(32);

  await FAULTS["rolling restart"](fleet);
  await fleet.settle();
  expect(fleet.calls.filter(({ failure }) => failure)).toEqual([]);

  const killedAt = now();
  await fleet.hosts.pop().end("SIGKILL");
  // An ask that was written before this process saw the connection end may fail, so the probe is made twice.
  await fleet.probe();
  expect((await fleet.probe()).filter(({ failure }) => failure)).toEqual([]);
  expect(now() - killedAt).toBeLessThan(leaseMs + 2000);
  expect(check(await fleet.finish(), SHARDS)).toEqual(NOTHING_BROKEN);
});
