import { etcdStore } from "flintwire/cluster";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { shardOf } from "../../src/cluster/placement.js";
import { flintwire } from "../cli/run.js";
import { eventually, labelled, testCluster } from "../cluster/support.js";
import { failureOf, recorder } from "../support/envs.js";
import { startEtcd } from "./support/etcd.js";
import { Link } from "./support/link.js";

const etcd = {};
beforeAll(async () => void Object.assign(etcd, await startEtcd()));
afterAll(() => etcd.stop?.());

const onEtcd = (options) =>
  testCluster({ store: etcdStore({ endpoints: etcd.endpoints }), shards: 32, ...options });

test("durable endpoints are refused, with the reason and the stores to use", async () => {
  const { cluster } = await onEtcd().host(labelled(""));
  expect(await failureOf(cluster.setupDurableEndpoint("lot", () => ({})))).toMatchObject({
    code: "INVALID_OPTION",
    message: expect.stringMatching(/etcd .* in memory .* postgresStore, sqliteStore/),
  });
});

test("while etcd is down a group goes on and owners stop, and all recovers when it is back", async () => {
  const { host, join, settled } = onEtcd({ leaseMs: 3000 });
  const stops = recorder();
  const create = (key, ownership) => ({
    ...labelled("")(key, ownership),
    onStop: () => stops.push(ownership.signal.aborted),
  });
  const hosts = [await host(create), await host(create)];
  for (const { env, cluster } of hosts)
    await cluster.announce(env.setupEndpoint("price", { receiveAndReply: () => 7 }));
  await settled(hosts);
  const { it, cluster } = await join();
  const prices = cluster.groupRef("price");
  const before = await it.forKey("k").ask(0);

  await etcd.members[0].kill();
  expect(await stops.reach(1)).toEqual([true]);
  expect((await prices.askAll(0)).map(({ value }) => value)).toEqual([7, 7]);
  expect((await failureOf(it.forKey("k").ask(0, { timeoutMs: 500 }))).code).toBe("TIMEOUT");
  const waiting = it.forKey("k").ask(0);

  await etcd.members[0].start();
  expect((await waiting).epoch).toBeGreaterThan(before.epoch);
  await settled(hosts);
  await eventually(() => expect(cluster.members).toHaveLength(3));
  await eventually(async () => expect((await prices.askAll(0)).map(({ value }) => value)).toEqual([7, 7]));
});

test("a caller that was cut off over a handoff and a compaction finds the new owner", async () => {
  const { host, join, keyOf, settled } = onEtcd();
  const [a, b] = [await host(labelled("a")), await host(labelled("b"))];
  const key = await keyOf(a, [a, b]);
  const link = await Link.to(etcd.members[0].port);
  const store = etcdStore({ endpoints: [`http://127.0.0.1:${link.port}`], timeoutMs: 1000 });
  const { it, warnings, env } = await join({ store, leaseMs: 3000 });
  onTestFinished(() => env.shutdown().then(() => link.close()));
  link.cut();
  await eventually(() => expect(warnings.items.join()).toMatch(/The watch of the store broke/));
  await a.env.shutdown();
  await settled([b]);
  const { header } = await etcd.members[0].post("maintenance/status");
  await etcd.members[0].post("kv/compaction", { revision: header.revision, physical: true });
  const reply = it.forKey(key).ask(0);
  link.mend();
  expect((await reply).label).toBe("b");
});

test("a host whose lease is revoked gives up its keys, and joins again", async () => {
  const { host, settled } = onEtcd({ leaseMs: 600_000 });
  const a = await host(labelled("a"));
  const [record] = await settled([a]);
  const { kvs } = await etcd.members[0].post("kv/range", { key: Buffer.from(record.key).toString("base64") });
  await etcd.members[0].post("lease/revoke", { ID: kvs[0].lease });
  await eventually(() => expect(a.warnings.items.join()).toMatch(/The store no longer lists this member/));
  expect((await settled([a]))[0].member).not.toBe(record.member);
  expect((await a.it.forKey("k").ask(0)).epoch).toBeGreaterThan(record.revision);
});

test("a caller reaches a new owner that has the old one's revision, after etcd is wiped", async () => {
  const own = await startEtcd();
  onTestFinished(own.stop);
  const [member] = own.members;
  const link = await Link.to(member.port);
  const direct = () => ({ store: etcdStore({ endpoints: own.endpoints }) });
  const { host, join, settled } = testCluster({ ...direct(), shards: 1 });
  const a = await host(labelled("a"));
  await settled([a]);
  const store = etcdStore({ endpoints: [`http://127.0.0.1:${link.port}`] });
  const { it, env } = await join({ store, leaseMs: 600_000 });
  onTestFinished(() => env.shutdown().then(() => link.close()));
  const before = await it.forKey("k").ask(0);

  // The caller hears nothing until the new owner has the shard.
  link.cut();
  await member.wipe();
  await a.env.shutdown({ timeoutMs: 1000 });
  await member.start();
  const b = await host(labelled("b"), direct());
  await b.it.forKey("k").ask(0);
  link.mend();
  expect(await it.forKey("k").ask(0, { timeoutMs: 20_000 })).toEqual({ label: "b", epoch: before.epoch });
});

test("by etcd's own count, keys and calls cost it no request", async () => {
  const requests = async () => {
    const metrics = await (await fetch(`${etcd.endpoints[0]}/metrics`)).text();
    return [...metrics.matchAll(/^grpc_server_started_total\{.*\} (\d+)$/gm)].reduce(
      (sum, [, n]) => sum + Number(n),
      0,
    );
  };
  const { host, join, settled } = onEtcd({ leaseMs: 600_000 });
  const atFirst = await requests();
  const { it } = await join();
  await settled([await host(labelled("a"))]);
  await it.forKey("k").ask(0);
  const before = await requests();
  for (let round = 0; round < 3; round++) {
    await Promise.all(Array.from({ length: 5000 }, (_, i) => it.forKey(`k${i}`).ask(0)));
  }
  expect(before).toBeGreaterThan(atFirst);
  expect(await requests()).toBe(before);
});

describe("flintwire cluster", () => {
  const run = (...words) =>
    flintwire(["cluster", ...words], { env: { FLINTWIRE_ETCD_ENDPOINTS: etcd.endpoints[0] } });
  const json = async (...words) => JSON.parse((await run(...words, "--json")).stdout);

  test("shows the members, the shards and a key's owner", async () => {
    const { name, host, join, settled } = onEtcd();
    const a = await host(labelled("a"));
    await a.cluster.announce(a.env.setupEndpoint("price\x1b/x", {}));
    const caller = await join();
    const records = await settled([a]);
    const { id } = a.cluster.self;
    const address = `127.0.0.1:${a.env.address.port}`;

    expect(new Set(await json("members", name))).toEqual(
      new Set([
        { id, address, announces: ["price\x1b/x"], shards: { it: 32 } },
        { id: caller.cluster.self.id, address: null, announces: [], shards: {} },
      ]),
    );
    expect((await run("members", name)).stdout).toContain(`${id}  ${address}  price\\u001b/x  it: 32\n`);

    const rows = records.map(({ revision }, shard) => ({
      endpoint: "it",
      shard,
      member: id,
      address,
      epoch: `${revision}`,
    }));
    expect(await json("shards", name)).toEqual(rows);
    expect((await run("shards", name, "it")).stdout).toMatch(
      /^ENDPOINT +SHARD +MEMBER +ADDRESS +EPOCH\n(it .*\n){32}$/,
    );

    const key = "ü/42";
    const { epoch } = await caller.it.forKey(key).ask(0);
    expect(await json("owner", name, "it", key)).toEqual({
      key,
      ...rows[shardOf(key, 32)],
      epoch: `${epoch}`,
    });
    expect((await run("owner", name, "it", key)).stdout).toMatch(
      new RegExp(`Member +${id}\n.*\nEpoch +${epoch}\n`),
    );
  });

  test("says what is missing, damaged or too new", async () => {
    const { name, prefix, store } = onEtcd();
    const failure = (code, message) => ({ code, stdout: "", stderr: expect.stringMatching(message) });
    expect(await run("members", name)).toEqual(failure(5, /no cluster named/));
    expect(await flintwire(["cluster", "members", name])).toEqual(failure(2, /No store is given/));
    expect(await run("members", name, "--etcd", "localhost")).toEqual(failure(2, /Invalid etcd endpoint 1/));
    const config = await store.create(`${prefix}config`, '{"format":2}');
    expect(await run("members", name)).toEqual(failure(1, /made by a newer release/));
    await store.delete(config.key, config.revision);
    await store.create(config.key, '{"format":1,"shards":1}');
    expect(await run("keys", name, "it")).toEqual(failure(2, /Keys store no state in etcd/));
    expect(await run("shards", name, "it")).toEqual(
      failure(5, /No process hosts a keyed endpoint named "it"/),
    );
    await store.create(`${prefix}shards/it/0`, "?");
    expect(await run("owner", name, "it", "k")).toEqual(
      failure(5, /shards\/it\/0" in the store is damaged.*\n.*no owner/),
    );
  });
});
