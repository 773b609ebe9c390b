import { describe, expect, it } from "vitest";
import { echo, inBothDialects, resolvingTo, watcher } from "../dialects/both-dialects.js";
import { recordingLogger } from "../support/endpoints.js";
import { connectedPair, createEnv, deferred, proxyTo, recorder, uriOf } from "../support/envs.js";

inBothDialects(({ dialect, env, pair }) => {
  it.each([
    ["listens", { port: 0 }],
    ["is in client mode", {}],
  ])("has one Peer, as sender, in refs and in events, for an env that %s", async (_, options) => {
    const { endpoint, events, names } = watcher();
    const peers = new Set();
    const receiveAndReply = (ref, { sender }) => {
      peers.add(sender).add(ref.peer);
      return ref.ask("ping");
    };
    const { client, ref } = await pair({ ...endpoint, receiveAndReply }, { client: options });
    const mine = client.setupEndpoint("mine", { receiveAndReply: (_, { sender }) => sender === ref.peer });
    expect([await ref.ask(mine), await ref.ask(mine)]).toEqual([true, true]);
    await client.shutdown();
    for (const { peer } of await events.reach(2)) peers.add(peer);
    expect(names()).toEqual(["connected", "disconnected"]);
    expect([...peers].map(({ address }) => address)).toEqual([client.address]);
  });

  it("has another Peer for each env", async () => {
    const { ref } = await pair({ receiveAndReply: (_, { sender }) => sender.id });
    expect(await (await env()).endpointRef(ref.uri).ask("id")).not.toBe(await ref.ask("id"));
  });

  it("knows a client-mode env again after a break only in the native dialect", async () => {
    const server = await env({ port: 0 });
    server.setupEndpoint("it", { receiveAndReply: (_, { sender }) => sender.id });
    const proxy = await proxyTo(server.address);
    const client = await env();
    const { endpoint, events } = watcher();
    client.setupEndpoint("watcher", endpoint);
    const ref = client.endpointRef(uriOf("it", proxy));
    const before = await ref.ask("id");
    proxy.cut();
    await events.reach(3);
    expect((await ref.ask("id")) === before).toBe(dialect === "native");
  });

  it("reaches itself under another host name", async () => {
    const server = await env({ port: 0, lookup: resolvingTo("127.0.0.1") });
    const mine = server.setupEndpoint("it", { receiveAndReply: (ref) => ref.name });
    const alias = await server.setupEndpointRef(uriOf("it", { ...server.address, host: "alias.test" }));
    expect(await alias.ask(mine)).toBe("it");
    expect(await server.shutdown()).toMatchObject({ timedOut: false });
  });

  it("announces a peer before its first message, and its loss after its last", async () => {
    const gate = deferred();
    const { endpoint, events, names } = watcher();
    const receive = (event) => gate.promise.then(() => events.push({ event }));
    const { client, ref } = await pair({ ...endpoint, receive });
    ref.send("first");
    ref.send("last");
    await client.shutdown();
    gate.resolve();
    await events.reach(4);
    expect(names()).toEqual(["connected", "first", "last", "disconnected"]);
  });

  it("reports a broken link, and connects again as the same Peer", async () => {
    const server = await env({ port: 0 });
    server.setupEndpoint("it", echo);
    const proxy = await proxyTo(server.address);
    const client = await env();
    const { endpoint, events, names } = watcher();
    client.setupEndpoint("watcher", endpoint);
    const ref = await client.setupEndpointRef(uriOf("it", proxy));
    const { peer } = ref;
    proxy.cut();
    await events.reach(3);
    await ref.ask("again");
    await events.reach(4);
    expect(names()).toEqual(["connected", "networkError", "disconnected", "connected"]);
    expect(new Set([peer, ref.peer, ...events.items.map((each) => each.peer)]).size).toBe(1);
  });

  it("keeps a ref's Peer when the env at its address restarts", async () => {
    const { server, client, ref } = await pair(echo);
    const { peer } = ref;
    const { endpoint, events, names } = watcher();
    client.setupEndpoint("watcher", endpoint);
    await server.shutdown();
    await events.reach(1);
    (await env({ port: server.address.port })).setupEndpoint("it", echo);
    await ref.ask("again");
    await events.reach(2);
    expect(names()).toEqual(["disconnected", "connected"]);
    expect(events.items[1].peer).toBe(peer);
    expect(ref.peer).toBe(peer);
  });

  it("announces each side once when two envs dial each other at once", async () => {
    const [a, b] = await Promise.all([env({ port: 0 }), env({ port: 0 })]);
    const [atA, atB] = [watcher(), watcher()];
    const [refA, refB] = [a.setupEndpoint("it", atA.endpoint), b.setupEndpoint("it", atB.endpoint)];
    const toB = a.endpointRef(refB.uri);
    expect(await Promise.all([toB.ask("b"), b.endpointRef(refA.uri).ask("a")])).toEqual(["b", "a"]);
    await b.shutdown();
    await atA.events.reach(2);
    await a.shutdown();
    expect(atA.names()).toEqual(["connected", "disconnected", "stop"]);
    expect(atA.events.items[1].peer).toBe(toB.peer);
    expect(atB.names()).toEqual(["connected", "stop"]);
  });
});

describe("a flintwire env is known by its instance", () => {
  it("and a second one that advertises its address neither cuts it off nor is taken for it", async () => {
    const { warnings, logger } = recordingLogger();
    const server = await createEnv({ port: 0, logger });
    const senders = recorder();
    const gate = deferred();
    const { endpoint, names } = watcher();
    const receiveAndReply = (_, { sender }) => {
      senders.push(sender);
      return gate.promise;
    };
    const { uri } = server.setupEndpoint("it", { ...endpoint, concurrency: 9, receiveAndReply });
    const first = await createEnv({ port: 0 });
    const second = await createEnv({ port: 0, advertisedPort: first.address.port });
    const replies = [first.endpointRef(uri).ask("first")];
    await senders.reach(1);
    replies.push(second.endpointRef(uri).ask("second"));
    const [a, b] = await senders.reach(2);
    gate.resolve("done");
    expect(await Promise.all(replies)).toEqual(["done", "done"]);
    expect(a).not.toBe(b);
    expect(names()).toEqual(["connected", "connected"]);
    expect(warnings.items).toEqual([expect.stringContaining(`advertises 127.0.0.1:${first.address.port}`)]);
  });

  it("under any of its names, and is sent to over one route", async () => {
    const seen = recorder();
    const { server, client, ref } = await connectedPair(
      { receive: seen.push },
      { client: { lookup: resolvingTo("127.0.0.1") } },
    );
    const alias = await client.setupEndpointRef(uriOf("it", { ...server.address, host: "alias.test" }));
    expect(alias.peer).toBe(ref.peer);
    const numbers = Array.from({ length: 100 }, (_, n) => n);
    for (const n of numbers) (n % 2 ? alias : ref).send(n);
    expect(await seen.reach(100)).toEqual(numbers);
  });

  it("when it reconnects from client mode, so its old refs work again", async () => {
    const server = await createEnv({ port: 0 });
    const { endpoint, events } = watcher();
    const refs = [];
    server.setupEndpoint("it", { ...endpoint, receiveAndReply: (ref) => refs.push(ref) });
    const proxy = await proxyTo(server.address);
    const client = await createEnv();
    const atClient = watcher();
    const mine = client.setupEndpoint("mine", atClient.endpoint);
    const ref = client.endpointRef(uriOf("it", proxy));
    await ref.ask(mine);
    proxy.cut();
    await Promise.all([events.reach(3), atClient.events.reach(3)]);
    const waiting = refs[0].ask("still there", { waitForPeer: true });
    await ref.ask(mine);
    expect(await waiting).toBe("still there");
    expect(refs[1].peer).toBe(refs[0].peer);
  });
});
