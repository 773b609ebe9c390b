import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import { etcdStore, joinCluster, memoryStore } from "flintwire/cluster";
import { describe, expect, test } from "vitest";
import { shardOf, shardsFor } from "../../src/cluster/placement.js";
import { createEnv, deferred, failureOf, mockServer } from "../support/envs.js";
import { eventually, faulty, labelled, testCluster } from "./support.js";

const run = promisify(execFile);

async function replica({ join }, label, options = {}) {
  const member = await join({ env: { port: 0 }, ...options });
  const ref = member.env.setupEndpoint("a/b", { receiveAndReply: () => label });
  await member.cluster.announce(ref);
  return { ...member, ref };
}

const labelsOf = async (group) => (await group.askAll(0)).map(({ value }) => value).sort();

describe("members", () => {
  test("of one process meet in a memory store, and a shutdown leaves", async () => {
    const envs = [await createEnv({ port: 0 }), await createEnv()];
    const store = memoryStore();
    const [a, b] = await Promise.all(envs.map((env) => joinCluster(env, { name: "shop", store })));
    await eventually(() => expect(b.members).toHaveLength(2));
    expect(b.members).toContainEqual({ id: a.self.id, address: envs[0].address });
    await envs[0].shutdown();
    await eventually(() => expect(b.members).toEqual([{ id: b.self.id, address: undefined }]));
  });

  test.each([{}, { store: undefined }])("must name their store, and are told how: %o", async (options) => {
    expect(await failureOf(joinCluster(await createEnv(), { name: "shop", ...options }))).toMatchObject({
      code: "INVALID_OPTION",
      delivery: "not-handled",
      message: expect.stringContaining("store: memoryStore()"),
    });
  });

  test("that join and leave 10,000 times leave nothing on the heap", async () => {
    const program = `
      import { RpcEnv } from "flintwire";
      import { joinCluster, memoryStore } from "flintwire/cluster";
      const [env, store] = [await RpcEnv.create(), memoryStore()];
      async function heapAfter(rounds) {
        for (let n = 0; n < rounds; n++) await (await joinCluster(env, { name: "shop", store })).leave();
        for (let turn = 0; turn < 5; turn++) await new Promise(setImmediate).then(() => gc());
        return process.memoryUsage().heapUsed;
      }
      const before = await heapAfter(2000);
      console.log(((await heapAfter(8000)) - before) / 8000);`;
    const { stdout } = await run(process.execPath, ["--expose-gc", "--input-type=module", "-e", program]);
    expect(Number.parseFloat(stdout)).toBeLessThan(60);
  });

  test("that have left leave only the config behind", async () => {
    const all = testCluster();
    const { cluster, ref } = await replica(all, "a");
    await cluster.setupKeyedEndpoint("it", labelled("a"));
    await Promise.all([cluster.leave(), cluster.leave()]);
    expect((await all.entries()).map(({ key }) => key)).toEqual([`${all.prefix}config`]);
    await expect(cluster.announce(ref)).rejects.toThrow(/has left the cluster/);
  });

  test("that have left, and groups that are closed, are not kept by their env", async () => {
    const program = `
      import { RpcEnv } from "flintwire";
      import { joinCluster, memoryStore } from "flintwire/cluster";
      const env = await RpcEnv.create();
      const stays = await joinCluster(env, { name: "shop", store: memoryStore() });
      async function end(subject, method) {
        await subject[method]();
        return new WeakRef(subject);
      }
      const ended = [
        await end(stays.groupRef("it"), "close"),
        await joinCluster(env, { name: "shop", store: memoryStore() }).then((cluster) => end(cluster, "leave")),
      ];
      for (let turn = 0; turn < 10; turn++) await new Promise(setImmediate).then(() => gc());
      console.log(ended.map((each) => each.deref() === undefined).join(), stays.name);`;
    const { stdout } = await run(process.execPath, ["--expose-gc", "--input-type=module", "-e", program]);
    expect(stdout).toBe("true,true shop\n");
  });

  test("do not hold a process open, and wait for no timer to leave", async () => {
    const program = `
      import { RpcEnv } from "flintwire";
      import { joinCluster, memoryStore } from "flintwire/cluster";
      await joinCluster(await RpcEnv.create(), { name: "shop", store: memoryStore() });
      const env = await RpcEnv.create({ port: 0 });
      const cluster = await joinCluster(env, { name: "shop", store: memoryStore() });
      const it = await cluster.setupKeyedEndpoint("it", (key) => ({ receiveAndReply: () => key }));
      console.log(await it.forKey("k").ask(0));
      await env.shutdown();`;
    expect((await run(process.execPath, ["--input-type=module", "-e", program])).stdout).toBe("k\n");
  });
});

describe("a group", () => {
  test("follows what is announced, until an endpoint stops or its process leaves", async () => {
    const all = testCluster();
    const group = (await all.join()).cluster.groupRef("a/b");
    const [a, b] = [await replica(all, "a"), await replica(all, "b"), await replica(all, "c")];
    await eventually(async () => expect(await labelsOf(group)).toEqual(["a", "b", "c"]));
    await a.env.stop(a.ref);
    await b.cluster.leave();
    await eventually(async () => expect(await labelsOf(group)).toEqual(["c"]));
  });

  test("leaves out an endpoint that stops while it is being announced, with no error", async () => {
    const { join, store, entries } = testCluster();
    const way = faulty(store);
    const { env, cluster } = await join({ store: way, env: { port: 0 } });
    const ref = env.setupEndpoint("brief", {});
    const landed = deferred();
    way.create = async (...parameters) => {
      await env.stop(ref);
      landed.resolve(await store.create(...parameters));
    };
    await cluster.announce(ref);
    await landed.promise;
    await eventually(async () => expect(await entries("groups/")).toEqual([]));
  });

  test("goes on with its last list while the store is away, and all are announced again after", async () => {
    const all = testCluster({ leaseMs: 1000 });
    const store = faulty(all.store);
    const members = [await replica(all, "a", { store }), await replica(all, "b", { store })];
    const group = (await all.join({ store })).cluster.groupRef("a/b");
    store.cut();
    await eventually(async () => expect(await all.entries("groups/")).toEqual([]));
    await eventually(async () => expect(await labelsOf(group)).toEqual(["a", "b"]));
    store.isCut = false;
    await eventually(async () => expect(await all.entries("groups/")).toHaveLength(2));
    await members[0].cluster.leave();
    await eventually(async () => expect(await labelsOf(group)).toEqual(["b"]));
  });
});

describe("the stored format", () => {
  test("is written as its page says", async () => {
    const all = testCluster({ shards: 1 });
    const member = await replica(all, "a");
    await member.cluster.setupKeyedEndpoint("it", labelled("a"));
    await all.settled([member]);
    const { id } = member.cluster.self;
    const value = `{"member":"${id}","address":"127.0.0.1:${member.env.address.port}"}`;
    expect(
      Object.fromEntries(
        (await all.entries()).map((entry) => [entry.key.slice(all.prefix.length), entry.value]),
      ),
    ).toEqual({
      config: '{"format":1,"shards":1}',
      [`members/${id}`]:
        process.platform === "linux"
          ? expect.stringMatching(
              `^${value.slice(0, -1)},"socket":"\\S{36} net:\\[\\d+] 127.0.0.1 \\d+","env":"\\w+","lease":"1"}$`,
            )
          : value,
      [`groups/a%2Fb/${id}`]: value,
      [`hosts/it/${id}`]: value,
      "shards/it/0": value,
    });
  });

  test("hashes as its page says", () => {
    const page = readFileSync("docs/cluster-format.md", "utf8");
    const rows = [...page.matchAll(/^\| `(.+?)` +\| (\d+) +\| (\d+) +\| `(\w)` +\|$/gm)];
    expect(rows).toHaveLength(4);
    for (const [, key, hash, shard, host] of rows) {
      expect([shardOf(key, 2 ** 32), shardOf(key, 256)]).toEqual([Number(hash), Number(shard)]);
      expect(shardsFor(host, ["a", "b", "c"], "cart", 256)).toContain(Number(shard));
    }
  });

  test("gives each shard to exactly one host, and spreads keys evenly", () => {
    const hosts = Array.from({ length: 50 }, (_, i) => `host-${i}`);
    const owned = hosts.flatMap((host) => [...shardsFor(host, hosts, "it", 1024)]);
    expect(owned.sort((a, b) => a - b)).toEqual(Array.from({ length: 1024 }, (_, shard) => shard));
    const counts = Array(256).fill(0);
    for (let i = 0; i < 256_000; i++) counts[shardOf(`user-${i}`, 256)]++;
    expect(counts.filter((count) => Math.abs(count - 1000) > 130)).toEqual([]);
  });

  test("may have fields and folders that a later release added", async () => {
    const { store, prefix, host } = testCluster();
    await store.create(`${prefix}config`, '{"format":1,"shards":256,"later":true}');
    await store.create(`${prefix}later/x`, "anything");
    const { it, warnings } = await host(labelled("a"));
    expect([(await it.forKey("k").ask(0)).label, warnings.items]).toEqual(["a", []]);
  });

  test.each([
    ['{"format":2}', /made by a newer release: .*config" is in format 2, and this flintwire reads format 1/],
    ["", /config" in the store is damaged: it is not a JSON object/],
    ["null", /it is not a JSON object/],
    ['{"shards":256}', /it has no format number/],
    ['{"format":1,"shards":1e9}', /it has no valid number of shards/],
  ])("refuses the config %j, and writes nothing", async (value, message) => {
    const { store, prefix, join, entries } = testCluster();
    await store.create(`${prefix}config`, value);
    expect(await failureOf(join())).toMatchObject({
      code: "UNDECODABLE",
      message: expect.stringMatching(message),
    });
    expect(await entries()).toMatchObject([{ value }]);
  });

  test("with a damaged shard fails that shard's calls alone, until the key is deleted", async () => {
    const { store, prefix, host } = testCluster();
    const damaged = await store.create(
      `${prefix}shards/it/${shardOf("bad", 256)}`,
      '{"member":"x","address":"\\u001b"}',
    );
    await store.create(`${prefix}members/y`, "{");
    const { it, warnings, cluster } = await host(labelled("a"));
    const message = expect.stringContaining(
      `"${damaged.key}" in the store is damaged: it has no valid address`,
    );
    expect(await failureOf(it.forKey("bad").ask(0))).toMatchObject({ code: "UNDECODABLE", message });
    expect(warnings.items).toContainEqual(message);
    expect([(await it.forKey("good").ask(0)).label, cluster.members.length]).toEqual(["a", 1]);
    await store.delete(damaged.key, damaged.revision);
    await eventually(() => it.forKey("bad").ask(0));
  });

  test("whose config is replaced under a member makes it give up its keys and stay out", async () => {
    const { store, prefix, host, entries } = testCluster();
    const { cluster, warnings } = await host(labelled("a"));
    const [config] = await entries("config");
    await store.delete(config.key, config.revision);
    await store.create(`${prefix}config`, '{"format":1,"shards":8}');
    await eventually(() =>
      expect(warnings.items.join()).toMatch(/Cannot join again yet: Invalid option shards/),
    );
    expect(cluster.self).toBeUndefined();
  });
});

describe("bad input", () => {
  test("another number of shards is refused", async () => {
    const { join } = testCluster();
    await join({ shards: 64 });
    await expect(join()).rejects.toThrow(/Invalid option shards: this process has 256, and .*config" has 64/);
  });

  test.each([
    [{ name: undefined }, /option name/],
    [{ name: "a/b" }, /option name: expected 1 to 64 ASCII/],
    [{ shards: 0 }, /option shards/],
    [{ leaseMs: Infinity }, /option leaseMs/],
    [{ store: {} }, /option store: expected a store/],
    [{ lease: 1 }, /Unknown option "lease"/],
  ])("joinCluster refuses %j", (options, message) =>
    expect(testCluster().join(options)).rejects.toThrow(message),
  );

  test("an env with no address cannot host or announce", async () => {
    const { env, cluster } = await testCluster().join();
    const message = /needs an env that others can dial, and this one has no address/;
    await expect(cluster.setupKeyedEndpoint("it", labelled("a"))).rejects.toThrow(message);
    await expect(cluster.announce(env.setupEndpoint("a", {}))).rejects.toThrow(message);
  });

  test("a name is hosted once, and only an own endpoint that has started is announced", async () => {
    const { env, cluster, it } = await testCluster().host(labelled("a"));
    await expect(cluster.setupKeyedEndpoint("it", labelled("b"))).rejects.toMatchObject({
      code: "ENDPOINT_EXISTS",
    });
    await expect(cluster.setupKeyedEndpoint("a#b", labelled("b"))).rejects.toThrow(
      /name of a keyed endpoint/,
    );
    expect(() => cluster.groupRef("\ud800")).toThrow(/Invalid endpoint name/);
    const foreign = (await createEnv({ port: 0 })).setupEndpoint("a", {});
    await expect(cluster.announce(foreign)).rejects.toThrow(/one of this env's own endpoints/);
    const broken = env.setupEndpoint("broken", { onStart: () => Promise.reject(new Error("no database")) });
    await expect(cluster.announce(broken)).rejects.toThrow("no database");
    expect((await it.forKey("k").ask(0)).label).toBe("a");
  });

  test.each([
    [{}, /option endpoints/],
    [{ endpoints: ["127.0.0.1:2379"] }, /etcd endpoint 1: expected "http:\/\/host:port"/],
    [{ endpoints: ["http://127.0.0.1", "http://root:hunter2@127.0.0.1"] }, /etcd endpoint 2: .*not shown\)$/],
    [{ endpoints: ["http://127.0.0.1"], username: "root" }, /both username and password/],
    [{ endpoints: ["http://127.0.0.1"], tls: {} }, /would not use it/],
  ])("etcdStore refuses %j", (options, message) => expect(() => etcdStore(options)).toThrow(message));

  const http = (status, body) => (socket) =>
    socket.once("data", () =>
      socket.end(`HTTP/1.1 ${status} X\r\nContent-Length: ${body.length}\r\n\r\n${body}`),
    );

  test.each([
    [
      "a web server",
      http(404, "<h1>\x1b[2J"),
      "PROTOCOL_ERROR",
      /not etcd's v3 gateway: it answered HTTP 404 with "<h1>\\u001b/,
    ],
    ["another JSON service", http(200, "{}"), "PROTOCOL_ERROR", /not etcd's v3 gateway/],
    ["a redirect", http(302, ""), "PROTOCOL_ERROR", /not etcd's v3 gateway: it answered HTTP 302/],
    ["another protocol", (socket) => socket.write("+PONG\r\n"), "PROTOCOL_ERROR", /does not speak HTTP/],
    [
      "a closed port",
      undefined,
      "CONNECT_FAILED",
      /etcd at http:\/\/127.0.0.1:\d+ cannot be reached: .*ECONNREFUSED/,
    ],
    ["a silent server", () => {}, "CONNECT_FAILED", /did not answer within 1500 ms/],
  ])("%s in etcd's place gets a clear error", async (_what, serve, code, message) => {
    const { port, close } = await mockServer(serve);
    if (!serve) await close();
    const store = etcdStore({ endpoints: [`http://127.0.0.1:${port}`], timeoutMs: 1500 });
    expect(await failureOf(testCluster({ store }).join())).toMatchObject({
      code,
      message: expect.stringMatching(message),
    });
  });
});

test('importing "flintwire" loads none of the cluster', () => {
  const filesOf = (entry) => {
    const files = new Set([entry]);
    for (const file of files) {
      for (const [, name] of readFileSync(`dist/${file}`, "utf8").matchAll(
        /(?:from |import ?\(?)"\.\/([^"]+)"/g,
      ))
        files.add(name);
    }
    return [...files];
  };
  const sourcesOf = (file) =>
    readFileSync(`dist/${file}`, "utf8").match(/#region src\/cluster\/|lease\/keepalive/g) ?? [];
  expect(filesOf("cluster.js").flatMap(sourcesOf)).not.toEqual([]);
  expect(filesOf("index.js").flatMap(sourcesOf)).toEqual([]);
});
