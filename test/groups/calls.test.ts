import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { detached, RpcError } from "flintwire";
import { testNetwork } from "flintwire/testing";
import { expect, onTestFinished, test } from "vitest";
import { never, range } from "../support/endpoints.js";
import { createEnv, deferred, failureOf, proxyTo, recorder } from "../support/envs.js";
import { eventsOf, manualSource, readyGroup, replica, replicas, statesBecome, times } from "./support.js";

/** Two replicas behind slow links, so that calls are on their way to one as it stops. */
async function distantPair(endpoint, options) {
  const letters = recorder();
  const network = testNetwork({ onDeadLetter: letters.push });
  onTestFinished(() => network.close());
  const [first, second, client] = [await network.env(), await network.env(), await network.client(options)];
  for (const env of [first, second]) env.setupEndpoint("it", endpoint);
  const group = client.groupRef("it", [first.address, second.address]);
  await statesBecome(group, ["ready", "ready"]);
  network.delay(client, first, 50);
  return { first, group, letters, retries: () => client.stats().groups[0].retries };
}

test("a restart loses no send, and fails no ask that carries a stream", async () => {
  const seen = recorder();
  const receiveAndReply = ({ items }) => Readable.from(items).toArray();
  const { first, group, letters, retries } = await distantPair({ receive: seen.push, receiveAndReply });
  for (const n of range(100)) group.send(n);
  const replies = Promise.all(range(100).map((n) => group.ask({ items: Readable.from([n]) })));
  await first.shutdown();
  expect(await replies).toEqual(range(100).map((n) => [n]));
  expect((await seen.reach(100)).toSorted((a, b) => a - b)).toEqual(range(100));
  expect([retries() > 0, letters.items]).toEqual([true, []]);
});

test("a key's sends keep their order when it moves to another member", async () => {
  const seen = recorder();
  const { first, group, retries } = await distantPair({ receive: seen.push });
  const send = (n) => range(40).map((key) => group.forKey(`${key}`).send({ key, n }));
  send(0);
  const stopped = first.shutdown();
  await statesBecome(group, ["draining", "ready"]);
  send(1);
  await stopped;
  const all = await seen.reach(80);
  for (const key of range(40))
    expect(all.filter((each) => each.key === key).map(({ n }) => n)).toEqual([0, 1]);
  expect(retries()).toBeGreaterThan(0);
});

test("a send that every member refuses is one dead letter", async () => {
  const incoming = () => Promise.reject(new RpcError("OVERLOADED", "Busy"));
  const letters = recorder();
  const servers = await replicas(2, {}, { interceptors: [{ incoming }] });
  const { group, client, stats } = await readyGroup(servers, { onDeadLetter: letters.push });
  group.send({ n: 1 });
  await letters.reach(1);
  expect(stats().retries).toBe(1);
  await client.shutdown();
  expect(letters.items).toMatchObject([{ message: { n: 1 }, error: { code: "OVERLOADED" } }]);
});

test("a replica that fails every ask at once gets no more than its even share", async () => {
  const broken = await replica({ receiveAndReply: () => Promise.reject(new Error("no database")) });
  const healthy = await replicas(2, { receiveAndReply: () => detached(never()) });
  const { group } = await readyGroup([broken, ...healthy]);
  const isBusy = () => group.members[0].pendingAsks > 0;
  for (const n of range(3000)) {
    const failure = failureOf(group.ask(n));
    if (isBusy()) await failure;
  }
  // An even share is 1,000, with a standard deviation of 26. By load alone it would get 2,000.
  expect(broken.seen.items.length).toBeLessThan(1150);
  for (const { env } of healthy) await env.shutdown({ timeoutMs: 1 });
});

test("askAll asks a replica once, however many addresses it is listed at", async () => {
  const server = await replica();
  const alias = `127.0.0.1:${(await proxyTo(server)).port}`;
  const group = (await createEnv()).groupRef("it", [server.address, alias]);
  for (const n of [1, 2])
    expect((await group.askAll(n)).map(({ value }) => value)).toEqual([server.port, server.port]);
  expect(server.seen.items).toEqual([1, 2]);
});

test("a member in the caller's own process is given copies, and its errors are rebuilt", async () => {
  class TooLow extends Error {}
  const env = await createEnv();
  const receiveAndReply = ({ list }) => (list ? list.reverse() : Promise.reject(new TooLow("no")));
  const group = env.groupRef("it", [env.setupEndpoint("it", { receiveAndReply })]);
  const list = [1, 2];
  expect([await group.ask({ list }), list]).toEqual([
    [2, 1],
    [1, 2],
  ]);
  expect(await failureOf(group.ask({}))).not.toBeInstanceOf(TooLow);
});

test("outgoing interceptors run once for a call, and see the member that answered", async () => {
  const incoming = () => Promise.reject(new RpcError("OVERLOADED", "Busy"));
  const servers = [await replica({}, { interceptors: [{ incoming }] }), await replica()];
  const ports = [];
  const outgoing = (call, next) => next().finally(() => ports.push(call.peer.address.port));
  const { group, stats } = await readyGroup(servers, { interceptors: [{ outgoing }] });
  await Promise.all(range(40).map((n) => group.ask(n)));
  expect([ports, stats().retries > 0]).toEqual([Array(40).fill(servers[1].port), true]);
});

test("an outgoing interceptor sees the member that a send was given to", async () => {
  const seen = recorder();
  const servers = await replicas(2, { receive: (n, { env }) => seen.push([n, env.address.port]) });
  const given = [];
  const outgoing = (call, next) => next().then(() => given.push([call.message, call.peer.address?.port]));
  const { group } = await readyGroup(servers, { interceptors: [{ outgoing }] });
  for (const n of range(40)) group.send(n);
  expect((await seen.reach(40)).toSorted(([a], [b]) => a - b)).toEqual(given);
});

test("an outgoing interceptor sees the member that answered, and not the hedge that lost", async () => {
  const hedged = deferred();
  let asks = 0;
  const receiveAndReply = (_, { env }) =>
    asks++ === 0 ? hedged.promise.then(() => env.address.port) : detached(hedged.resolve() ?? never());
  const servers = await replicas(2, { receiveAndReply }, { shutdownTimeoutMs: 1 });
  const outgoing = async (call, next) => [await next(), call.peer.address.port];
  const { group } = await readyGroup(servers, { interceptors: [{ outgoing }] });
  const [answered, seen] = await group.ask(1, { idempotent: true, hedgeAfterMs: 20 });
  expect(seen).toBe(answered);
});

test("a key's sends keep their order through a move, behind an interceptor that awaits", async () => {
  const seen = recorder();
  const gates = [deferred(), deferred()];
  const outgoing = ({ message }, next) => gates[message.n].promise.then(next);
  const { first, group } = await distantPair({ receive: seen.push }, { interceptors: [{ outgoing }] });
  for (const n of range(2)) for (const key of range(40)) group.forKey(`${key}`).send({ key, n });
  gates[0].resolve();
  const stopped = first.shutdown();
  await statesBecome(group, ["draining", "ready"]);
  gates[1].resolve();
  await stopped;
  const all = await seen.reach(80);
  for (const key of range(40))
    expect(all.filter((each) => each.key === key).map(({ n }) => n)).toEqual([0, 1]);
});

test("a member stays ready when its interceptor passes on that some other env has stopped", async () => {
  const incoming = () => Promise.reject(new RpcError("ENV_STOPPED", "The auth service has stopped"));
  const servers = [await replica({}, { interceptors: [{ incoming }] }), await replica()];
  const { group, client, stats } = await readyGroup(servers);
  const changes = eventsOf(client, "flintwire:member");
  expect(await times(40, (n) => group.ask(n))).toEqual(Array(40).fill(servers[1].port));
  expect([changes.items, stats().retries > 0]).toEqual([[], true]);
});

test("a long poll at a key's last member holds up its calls to the next only for a while", async () => {
  const receiveAndReply = (what, { env }) => (what === "poll" ? detached(never()) : env.address.port);
  const [last, next] = await replicas(2, { receiveAndReply }, { shutdownTimeoutMs: 1 });
  const source = manualSource();
  const group = (await createEnv()).groupRef("it", source);
  const key = group.forKey("a");
  source.write([last.address]);
  void failureOf(key.ask("poll", { timeoutMs: Infinity }));
  await last.seen.reach(1);
  source.write([next.address]);
  await statesBecome(group, ["leaving", "ready"]);
  expect(await key.ask("where")).toBe(next.port);
});

test("a key's calls wait for its last member for as long as that works through its backlog", async () => {
  const seen = recorder();
  const [last, next] = await replicas(2, { receive: (n) => sleep(100).then(() => seen.push(n)) });
  const source = manualSource();
  const group = (await createEnv()).groupRef("it", source);
  source.write([last.address]);
  for (const n of range(30)) group.forKey("a").send(n);
  await seen.reach(1);
  source.write([next.address]);
  await expect.poll(() => group.members[0].id, { timeout: 60_000 }).toContain(next.address);
  group.forKey("a").send(30);
  expect(await seen.reach(31)).toEqual(range(31));
});
