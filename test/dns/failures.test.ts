import { createSocket } from "node:dgram";
import { once } from "node:events";
import { dnsMembers, srvMembers } from "flintwire";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { findCoreDns, startDns } from "./coredns.js";

let program: string;
beforeAll(async () => {
  program = await findCoreDns();
});

/** Has CoreDNS answer SERVFAIL to each question of this type in this zone. */
const failing = (type, zone) => `template IN ${type} ${zone} {\n rcode SERVFAIL\n }`;

async function firstList(source) {
  for await (const list of source) return list.map(({ host, port }) => `${host}:${port}`);
}

test.each([
  ["a domain that fails", failing("ANY", "broken.test")],
  ["a server that fails every AAAA question", failing("AAAA", "test")],
])("the search goes on past %s", async (_, plugin) => {
  const { servers } = await startDns(program, ["pricing IN A 127.0.0.1"], 1, plugin);
  const search = ["broken.test", "test"];
  expect(await firstList(dnsMembers("pricing", 7077, { servers, search }))).toEqual(["127.0.0.1:7077"]);
  await expect(firstList(dnsMembers("stock", 7077, { servers, search }))).rejects.toThrow(
    /Cannot look up "stock" in DNS: .*ESERVFAIL stock\.broken\.test/,
  );
});

test("the search ends when no server answers, since a later domain may have another service of that name", async () => {
  const silent = createSocket("udp4").bind(0, "127.0.0.1");
  onTestFinished(() => void silent.close());
  await once(silent, "listening");
  const domains = new Set();
  silent.on("message", (question) => domains.add(/first|second/.exec(question.toString("latin1"))?.[0]));
  const options = { servers: [`127.0.0.1:${silent.address().port}`], search: ["first.test", "second.test"] };
  await expect(firstList(dnsMembers("pricing", 7077, options))).rejects.toThrow("ETIMEOUT");
  expect([...domains]).toEqual(["first"]);
});

test("an SRV target that fails leaves the others in the list", async () => {
  const records = [
    "node IN A 127.0.0.1",
    "_rpc._tcp.pricing IN SRV 0 1 7077 node",
    "_rpc._tcp.pricing IN SRV 0 1 7078 node.broken",
  ];
  const { servers } = await startDns(program, records, 1, failing("ANY", "broken.test"));
  expect(await firstList(srvMembers("_rpc._tcp.pricing.test", { servers }))).toEqual(["127.0.0.1:7077"]);
});

test("an answer of over 256 records is kept for its TTL", async () => {
  const records = Array.from({ length: 300 }, (_, i) => `pricing IN A 127.0.${i >> 8}.${i & 255}`);
  const { servers } = await startDns(program, records, 20);
  const lookups = dnsMembers("pricing.test", 7077, { servers })[Symbol.asyncIterator]();
  onTestFinished(() => lookups.return());
  expect((await lookups.next()).value).toHaveLength(300);

  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date"] });
  onTestFinished(() => vi.useRealTimers());
  const began = Date.now();
  const next = lookups.next();
  await vi.runAllTimersAsync();
  expect(Date.now() - began).toBe(20_000);
  expect((await next).value).toHaveLength(300);
});
