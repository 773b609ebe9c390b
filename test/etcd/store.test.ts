import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { inspect } from "node:util";
import { etcdStore } from "flintwire/cluster";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { flintwire, scratchFolder } from "../cli/run.js";
import { storeSuite, watching } from "../cluster/store-suite.js";
import { labelled, testCluster } from "../cluster/support.js";
import { createAuthority } from "../support/certificates.js";
import { failureOf, recorder } from "../support/envs.js";
import { startEtcd } from "./support/etcd.js";
import { Link } from "./support/link.js";

async function etcdForTest(options) {
  const etcd = await startEtcd(options);
  onTestFinished(etcd.stop);
  return etcd;
}

const base64 = (text) => Buffer.from(text).toString("base64");

function fileWith(text) {
  const path = join(scratchFolder(), "file");
  writeFileSync(path, text);
  return path;
}

describe("the etcd store", () => {
  const shared = {};
  beforeAll(async () => {
    shared.etcd = await startEtcd({ size: 3 });
    shared.store = etcdStore({ endpoints: shared.etcd.endpoints, timeoutMs: 10_000 });
  });
  afterAll(() => shared.etcd?.stop());

  storeSuite(() => shared.store, 2000);

  test("ends a watch whose history was compacted", async () => {
    const { store, etcd } = shared;
    const batches = store.watch("/compacted/", new AbortController().signal)[Symbol.asyncIterator]();
    await batches.next();
    await store.create("/compacted/a", "v");
    const { revision } = await store.create("/compacted/b", "v");
    await Promise.allSettled(
      etcd.members.map((member) => member.post("kv/compaction", { revision: String(revision) })),
    );
    await expect(batches.next()).rejects.toThrow("etcd cancelled the watch: its history was compacted");
  });

  test("lists more than the 4 MiB that one answer of the gateway can hold, as of one moment", async () => {
    const { store, etcd } = shared;
    const value = base64("v".repeat(1000));
    const keys = Array.from({ length: 5000 }, (_, i) => `/long/${1000 + i}`);
    for (let i = 0; i < keys.length; i += 125) {
      const success = keys.slice(i, i + 125).map((key) => ({ request_put: { key: base64(key), value } }));
      await etcd.members[0].post("kv/txn", { success });
    }
    const watch = watching(store, "/long/");
    await store.create("/long/late", "v");
    const { listing, changes } = await watch;
    await store.create("/long/later", "v");
    await changes.reach(keys.length + 2 - listing.length);
    expect([...listing, ...changes.items].map(({ key }) => key)).toEqual([
      ...keys,
      "/long/late",
      "/long/later",
    ]);
  });

  test("leaves an endpoint that has fallen silent, and ends the watch that it had there", async () => {
    const links = await Promise.all(shared.etcd.members.map(({ port }) => Link.to(port)));
    onTestFinished(() => Promise.all(links.map((link) => link.close())));
    const store = etcdStore({ endpoints: links.map(({ port }) => `http://127.0.0.1:${port}`) });
    const endings = [];
    // One round for each endpoint, so that the one in use is cut at least once.
    for (const link of links) {
      const { ended, changes } = await watching(store, `/silent/${link.port}/`);
      await store.create(`/silent/${link.port}/first`, "v");
      await changes.reach(1);
      link.cut();
      await store.create(`/silent/${link.port}/second`, "v");
      endings.push(await Promise.race([ended, changes.reach(2)]));
      link.mend();
    }
    expect(endings.filter((ending) => ending instanceof Error)[0].message).toMatch(
      /did not answer within 2000 ms/,
    );
  });

  test("ends a watch on a member that has lost its quorum", async () => {
    const [kept, ...others] = shared.etcd.members;
    const { ended } = await watching(etcdStore({ endpoints: [kept.url] }), "/quorum/");
    await Promise.all(others.map((member) => member.kill()));
    expect((await ended).message).toMatch(/is unavailable: etcdserver: no leader/);
  });
});

test("a user signs in, again after a restart, and needs only its cluster's prefix", async () => {
  const { members, endpoints } = await etcdForTest();
  const [etcd] = members;
  const storeFor = (password) => etcdStore({ endpoints, username: "shop", password });
  const { name, prefix, host, entries, store } = testCluster({ store: storeFor("hunter2"), shards: 4 });

  for (const user of ["root", "shop"]) {
    await etcd.post("auth/user/add", { name: user, password: "hunter2" });
    await etcd.post("auth/role/add", { name: user });
    await etcd.post("auth/user/grant", { user, role: user });
  }
  const perm = { permType: "READWRITE", key: base64(prefix), range_end: base64(`${prefix.slice(0, -1)}0`) };
  await etcd.post("auth/role/grant", { name: "shop", perm });
  await etcd.post("auth/enable");

  const { it } = await host(labelled("a"));
  expect((await it.forKey("k").ask(0)).label).toBe("a");
  await etcd.kill();
  await etcd.start();
  expect(inspect([await entries(), store], { depth: null, showHidden: true })).not.toContain("hunter2");

  const wrong = await failureOf(host(labelled("b"), { store: storeFor("hunter3") }));
  expect(wrong).toMatchObject({
    code: "AUTH_FAILED",
    message: expect.stringMatching(/invalid user ID or password/),
  });
  expect(inspect(wrong)).not.toContain("hunter3");
  expect((await failureOf(host(labelled("b"), { store: etcdStore({ endpoints }) }))).code).toBe(
    "AUTH_FAILED",
  );
  await expect(host(labelled("b"), { name: "other" })).rejects.toThrow(/permission denied/);

  const command = ["cluster", "members", name, "--etcd", endpoints[0], "--user", "shop"];
  expect((await flintwire([...command, "--password-file", fileWith("\ufeffhunter2\r\n")])).code).toBe(0);
  expect(await flintwire(command, { env: { FLINTWIRE_ETCD_PASSWORD: "hunter3" } })).toMatchObject({
    code: 4,
    stderr: expect.stringMatching(/invalid user ID or password.*--password-file/),
  });
});

test("a user with a JWT signs in again when etcd's users have changed", async () => {
  const flags = { "auth-token": `jwt,sign-method=HS256,priv-key=${fileWith("a test's key")}` };
  const { members, endpoints } = await etcdForTest({ flags });
  const [etcd] = members;
  const root = { name: "root", password: "hunter2" };
  await etcd.post("auth/user/add", root);
  await etcd.post("auth/user/grant", { user: "root", role: "root" });
  await etcd.post("auth/enable");
  const store = etcdStore({ endpoints, username: root.name, password: root.password });
  await store.create("/before", "v");
  const { token } = await etcd.post("auth/authenticate", root);
  await etcd.post("auth/role/add", { name: "another" }, { authorization: token });
  expect((await store.create("/after", "v")).key).toBe("/after");
});

test("TLS checks etcd's certificate, and presents the client's", async () => {
  const authority = await createAuthority();
  const { endpoints } = await etcdForTest({ tls: await authority.issue("etcd") });
  const tls = await authority.issue("client");
  const { name, host } = testCluster({ shards: 4 });
  const hostWith = (options) => host(labelled("a"), { store: etcdStore({ endpoints, ...options }) });
  const { it } = await hostWith({ tls });
  expect((await it.forKey("k").ask(0)).label).toBe("a");

  const stranger = await createAuthority("Stranger");
  for (const wrong of [undefined, { ...tls, ca: stranger.ca }, { ...tls, servername: "elsewhere" }]) {
    expect((await failureOf(hostWith({ tls: wrong }))).code).toBe("TLS_FAILED");
  }
  await expect(hostWith({ tls: { ...tls, key: "not a key" } })).rejects.toThrow(/Invalid option tls/);
  await expect(hostWith({ tls: { ca: tls.ca } })).rejects.toThrow(/etcd at https:/);
  await expect(hostWith({ endpoints: [endpoints[0].replace("https", "http")] })).rejects.toThrow(
    /etcd at http:/,
  );

  const files = ["--cacert", fileWith(tls.ca), "--cert", fileWith(tls.cert), "--key", fileWith(tls.key)];
  expect((await flintwire(["cluster", "members", name, "--etcd", endpoints[0], ...files])).stdout).toContain(
    "it: 4",
  );
});

/** A server that gives every request one of the gateway's errors. No test can make a real member give these at will. */
async function refusingWith(code, message) {
  const requests = recorder();
  const server = createServer((request, response) => {
    requests.push(request.url);
    response.writeHead(400).end(JSON.stringify({ error: message, code, message }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, requests };
}

test.each([
  ["lags", 8, "etcdserver: too many requests"],
  ["is a learner", 9, "etcdserver: rpc not supported for learner"],
])("a member that %s is left for the next", async (_, code, message) => {
  const { endpoints } = await etcdForTest();
  const { url, requests } = await refusingWith(code, message);
  // A store starts at a random endpoint.
  while (requests.items.length === 0) {
    expect((await etcdStore({ endpoints: [url, ...endpoints] }).create("/k", "v")).value).toBe("v");
  }
});

test("an etcd that is full refuses a write, and does not count as unreachable", async () => {
  const { endpoints, members } = await etcdForTest();
  await members[0].post("maintenance/alarm", { action: "ACTIVATE", alarm: "NOSPACE" });
  expect(await failureOf(etcdStore({ endpoints }).create("/k", "v"))).toMatchObject({
    code: "REQUEST_FAILED",
    message: expect.stringContaining("database space exceeded"),
  });
});
