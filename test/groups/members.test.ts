import { PassThrough, Readable } from "node:stream";
import { MessageChannel } from "node:worker_threads";
import { describe, expect, test } from "vitest";
import { createEnv, deferred, failureOf, mockServer, recorder, startChild } from "../support/envs.js";
import {
  addressesOf,
  eventsOf,
  keyOf,
  manualSource,
  readyGroup,
  replica,
  replicas,
  statesBecome,
  times,
} from "./support.js";

const portsOf = (servers) => new Set(servers.map(({ port }) => port));
const answering = async (group) => new Set(await times(100, () => group.ask("who")));

describe("readiness", () => {
  test("asks made at once wait for the first member, and later ones reach all", async () => {
    const servers = await replicas(3);
    const group = (await createEnv()).groupRef("it", addressesOf(servers));
    expect(portsOf(servers)).toContain(await group.ask("first"));
    await statesBecome(group, ["ready", "ready", "ready"]);
    expect(await answering(group)).toEqual(portsOf(servers));
  });

  test("a member gets nothing until its onStart has finished, and nothing ever if that threw", async () => {
    const loading = deferred();
    const servers = [
      await replica(),
      await replica({ onStart: () => loading.promise }),
      await replica({ onStart: () => Promise.reject(new Error("No database")) }),
    ];
    const group = (await createEnv()).groupRef("it", addressesOf(servers));
    await statesBecome(group, ["ready", "starting", "failed"]);
    expect(await answering(group)).toEqual(new Set([servers[0].port]));
    loading.resolve();
    await statesBecome(group, ["ready", "ready", "failed"]);
    expect(await answering(group)).toEqual(portsOf(servers.slice(0, 2)));
    expect(group.members[2].problem).toBe("its onStart threw: No database");
  });

  test("a member that begins to stop is left at once, and its successor is found", async () => {
    const stopping = deferred();
    const servers = [await replica({ onStop: () => stopping.promise }), await replica()];
    const { group, client, stats } = await readyGroup(servers);
    const events = eventsOf(client, "flintwire:member");
    void servers[0].env.stop(servers[0].ref);
    expect(await events.reach(1)).toMatchObject([
      { group: "it", member: servers[0].ref.uri, state: "draining" },
    ]);
    expect(await answering(group)).toEqual(new Set([servers[1].port]));
    expect(stats().retries).toBe(0);
    stopping.resolve();
    servers[0].env.setupEndpoint("it", { receiveAndReply: () => "new" });
    await statesBecome(group, ["ready", "ready"]);
    expect(await answering(group)).toContain("new");
  });

  test("with no ready member, the error says what is wrong with each", async () => {
    const gone = await replica();
    await gone.env.shutdown();
    const empty = await createEnv({ port: 0 });
    const failed = await replica({ onStart: () => Promise.reject(new Error("No\ndatabase")) });
    const starting = await replica({
      onStart: ({ signal }) => new Promise((done) => (signal.onabort = done)),
    });
    const group = (await createEnv()).groupRef("it", [
      gone.address,
      empty.address,
      failed.address,
      starting.address,
    ]);
    const error = await failureOf(group.ask(1));
    expect(error).toMatchObject({ code: "NO_READY_MEMBER", delivery: "not-handled" });
    expect(error.message).toMatch(new RegExp(`${gone.port} is unreachable \\(.*ECONNREFUSED`));
    expect(error.message).toContain(`${empty.address.port} is not-found`);
    expect(error.message).toContain(`${failed.port} is failed (its onStart threw: No\\u000adatabase)`);
    expect(error.message).toContain(`${starting.port} is starting`);
  });

  test("a call finds a member that has just come back, however long the pause between dials", async () => {
    const first = await replica();
    const { group } = await readyGroup([first]);
    await first.env.shutdown();
    // Each failure doubles the pause, up to seconds.
    for (let i = 0; i < 8; i++) expect((await failureOf(group.ask(1))).code).toBe("NO_READY_MEMBER");
    await replica({}, { port: first.port });
    expect(await group.ask(1)).toBe(first.port);
  });

  test("waitForPeer waits for a member, within the timeout and the signal", async () => {
    const server = await createEnv({ port: 0 });
    const client = await createEnv();
    const group = client.groupRef("it", [server.address]);
    const controller = new AbortController();
    const patient = group.ask(1, { waitForPeer: true });
    const aborted = failureOf(group.ask(2, { waitForPeer: true, signal: controller.signal }));
    await statesBecome(group, ["not-found"]);
    expect(await failureOf(group.ask(3, { waitForPeer: true, timeoutMs: 30 }))).toMatchObject({
      code: "TIMEOUT",
      delivery: "not-handled",
      message: expect.stringContaining("is not-found"),
    });
    controller.abort();
    expect((await aborted).code).toBe("ABORTED");
    expect(client.stats().groups[0].waiting).toBe(1);
    server.setupEndpoint("it", { receiveAndReply: (n) => n });
    expect(await patient).toBe(1);
  });

  test("a member that never answers its dial holds up no call", async () => {
    const silent = await mockServer(() => {});
    const server = await replica();
    const group = (await createEnv()).groupRef("it", [`127.0.0.1:${silent.port}`, server.address]);
    expect(await answering(group)).toEqual(new Set([server.port]));
    expect(group.members[0].state).toBe("connecting");
  });
});

describe("kinds of member", () => {
  test("workers that dialled in, one on a pipe, and a local endpoint", async () => {
    const coordinator = await createEnv({ port: 0 });
    const refs = [coordinator.setupEndpoint("work", { receiveAndReply: () => "local" })];
    const { uri } = coordinator.setupEndpoint("join", { receiveAndReply: (ref) => refs.push(ref) });
    const workers = await times(3, () => createEnv());
    const own = workers.map((env, i) => env.setupEndpoint("work", { receiveAndReply: () => i }));
    for (const i of [0, 1]) await workers[i].endpointRef(uri).ask(own[i]);
    const { port1, port2 } = new MessageChannel();
    workers[2].accept(port1);
    refs.push(coordinator.endpointRef({ name: "work", peer: await coordinator.connect(port2) }));

    const group = coordinator.groupRef("work", refs);
    await statesBecome(group, ["ready", "ready", "ready", "ready"]);
    expect(await answering(group)).toEqual(new Set(["local", 0, 1, 2]));
    await workers[0].shutdown();
    expect(await answering(group)).toEqual(new Set(["local", 1, 2]));
  });

  test("a peer in the Spark dialect is ready while it has the endpoint", async () => {
    const servers = [await replica({}, { dialect: "spark" }), await replica()];
    const { group } = await readyGroup(servers);
    expect(await answering(group)).toEqual(portsOf(servers));
    await servers[0].env.stop(servers[0].ref);
    expect(await answering(group)).toEqual(new Set([servers[1].port]));
    expect(group.members[0].state).toBe("not-found");
  });
});

describe("a source", () => {
  test("adds and removes members, and one that is removed finishes its asks", async () => {
    const late = deferred();
    const [first, second] = [await replica({ receiveAndReply: () => late.promise }), await replica()];
    const source = manualSource();
    const group = (await createEnv()).groupRef("it", source);
    const slow = group.ask("slow");
    source.write([first.address]);
    await first.seen.reach(1);
    source.write([second.address]);
    await statesBecome(group, ["leaving", "ready"]);
    expect(group.members[0].pendingAsks).toBe(1);
    expect(await answering(group)).toEqual(new Set([second.port]));
    late.resolve("done");
    expect(await slow).toBe("done");
    expect(group.members.map(({ id }) => id)).toEqual([second.ref.uri]);
  });

  test.each([
    [
      "a malformed address",
      (source, good) => source.write([good, "no\nport"]),
      '"no\\u000aport" is not a host:port',
    ],
    ["something else", (source, good) => source.write([good, 7]), "member 1 is neither"],
    ["a repeated address", (source, good) => source.write([good, good]), "listed more than once"],
    ["an empty list", (source) => source.write([]), "the list of members is empty"],
    ["no list", (source) => source.write("text"), "not an array"],
    ["too long a list", (source, good) => source.write(Array(10_001).fill(good)), "over 10000 members"],
    ["an error", (source) => source.destroy(new Error("Registry down")), "its source failed: Registry down"],
    ["its end", (source) => source.end(), "its source has ended"],
  ])("that gives %s is warned of, and calls go on", async (_, misbehave, text) => {
    const server = await replica();
    const client = await createEnv();
    const warnings = eventsOf(client, "flintwire:warning");
    const source = manualSource();
    const group = client.groupRef("it", source);
    source.write([server.address]);
    await group.ask(1);
    misbehave(source, server.address);
    expect(await warnings.reach(1)).toEqual([{ text: expect.stringContaining(text) }]);
    expect(await group.ask(2)).toBe(server.port);
    expect(group.members).toHaveLength(1);
  });

  test("that fails before its first list fails the call with that cause, and is tried again", async () => {
    const server = await replica();
    let isUp = false;
    const source = {
      async *[Symbol.asyncIterator]() {
        if (!isUp) throw new Error("Registry down");
        yield [server.address];
      },
    };
    const group = (await createEnv()).groupRef("it", source);
    expect((await failureOf(group.ask(1))).message).toContain("its source failed: Registry down");
    isUp = true;
    expect(await group.ask(1, { waitForPeer: true })).toBe(server.port);
  });

  test("that stays silent fails calls after connectTimeoutMs", async () => {
    const group = (await createEnv({ connectTimeoutMs: 30 })).groupRef("it", manualSource());
    expect((await failureOf(group.ask(1))).message).toContain("its source has given no list yet");
  });

  test("is told when a member has gone, and when the group closes", async () => {
    const server = await replica();
    const told = recorder();
    const lists = [[server.address]];
    const iterator = {
      next: async () => (lists.length > 0 ? { value: lists.pop() } : new Promise(() => {})),
      refresh: () => told.push("refresh"),
      return: () => told.push("return"),
    };
    const group = (await createEnv()).groupRef("it", { [Symbol.asyncIterator]: () => iterator });
    await group.ask(1);
    expect(told.items).toEqual([]);
    await server.env.shutdown();
    expect(await told.reach(1)).toContain("refresh");
    await group.close();
    expect(told.items.at(-1)).toBe("return");
  });

  test("a fixed list that is wrong is refused by name, and one with a repeat is warned of", async () => {
    const client = await createEnv();
    const warnings = eventsOf(client, "flintwire:warning");
    expect(() => client.groupRef("it", [])).toThrow('Invalid group "it": the list of members is empty');
    expect(() => client.groupRef("it", ["127.0.0.1:0"])).toThrow(/"127.0.0.1:0" is not a host:port/);
    expect(() => client.groupRef("it", "127.0.0.1:1")).toThrow(/not an array/);
    expect(() => client.groupRef("", ["127.0.0.1:1"])).toThrow(/endpoint name/);
    expect(client.stats().groups).toEqual([]);
    const { address, ref } = await replica();
    expect(() => client.groupRef("it", [ref])).toThrow(/is another env's/);
    expect(client.groupRef("it", [address, client.endpointRef(ref.uri)]).members).toHaveLength(1);
    expect(warnings.items).toEqual([{ text: expect.stringContaining("listed more than once") }]);
  });
});

describe("keys", () => {
  const owners = (group) => times(500, (key) => group.forKey(`user-${key}`).ask("where"));

  test("when one of 10 members leaves only its keys move, and they come back with it", async () => {
    const servers = await replicas(10);
    const source = manualSource();
    const group = (await createEnv()).groupRef("it", source);
    source.write(addressesOf(servers));
    const before = await owners(group);
    expect(new Set(before)).toEqual(portsOf(servers));
    const { port } = servers.at(-1);
    source.write(addressesOf(servers.slice(0, 9)));
    await expect.poll(() => group.members.length).toBe(9);
    const after = await owners(group);
    expect(after.map((owner, i) => owner !== before[i])).toEqual(before.map((owner) => owner === port));
    source.write(addressesOf(servers));
    await statesBecome(group, Array(10).fill("ready"));
    expect(await owners(group)).toEqual(before);
  });

  test("clients agree from their first call, whatever the order of their lists", async () => {
    const addresses = addressesOf(await replicas(4));
    const [one, other] = await times(2, () => createEnv());
    const first = owners(one.groupRef("it", addresses));
    expect(await owners(other.groupRef("it", addresses.toReversed()))).toEqual(await first);
  });

  test("a key moves when its member stops", async () => {
    const servers = await replicas(2);
    const { group } = await readyGroup(servers);
    const keyed = group.forKey(await keyOf(group, servers[0]));
    void servers[0].env.stop(servers[0].ref);
    expect(await keyed.ask(1)).toBe(servers[1].port);
    expect(() => group.forKey(42)).toThrow(/Invalid key/);
  });
});

describe.each(["ask", "askAll"])("a stream in an %s", (method) => {
  test("is stopped if no member is ready, none is listed, or the group is closed", async () => {
    const { address } = await replica();
    const client = await createEnv();
    const groups = [[address], manualSource().end(), [address]].map((each) =>
      client.groupRef("absent", each),
    );
    await groups[2].close();
    for (const group of groups) {
      const stream = new PassThrough();
      await Promise.allSettled([group[method]({ stream })]);
      expect(stream.destroyed).toBe(true);
    }
  });

  test("that fails while it waits for a member gives its error to the reader", async () => {
    const { address } = await replica({
      receiveAndReply: (stream) => failureOf(Readable.from(stream).toArray()),
    });
    const stream = new PassThrough();
    const answer = (await createEnv()).groupRef("it", [address])[method](stream);
    stream.destroy(new Error("no such file"));
    const reply = await answer;
    expect((method === "ask" ? reply : reply[0].value).message).toContain("no such file");
  });
});

describe("askAll", () => {
  test("gives each member's outcome", async () => {
    const servers = [
      await replica(),
      await replica({ receiveAndReply: () => Promise.reject(new RangeError("Bad")) }),
      await replica(),
    ];
    await servers[2].env.shutdown();
    const group = (await createEnv()).groupRef("it", addressesOf(servers));
    expect(await group.askAll("flush")).toMatchObject([
      { member: servers[0].ref.uri, status: "fulfilled", value: servers[0].port },
      { member: servers[1].ref.uri, status: "rejected", reason: { name: "RangeError" } },
      { member: servers[2].ref.uri, status: "rejected", reason: { code: "NO_READY_MEMBER" } },
    ]);
    expect(servers[0].seen.items).toEqual(["flush"]);
  });

  test("waits for a source's whole first list", async () => {
    const servers = await replicas(3);
    const source = manualSource();
    const outcomes = (await createEnv()).groupRef("it", source).askAll(1);
    source.write(addressesOf(servers));
    expect((await outcomes).map(({ value }) => value)).toEqual([...portsOf(servers)]);
  });
});

describe("sends", () => {
  test("those made before any member is ready keep their values and order, even through a shutdown", async () => {
    const server = await replica();
    const client = await createEnv();
    const group = client.groupRef("it", [server.address]);
    for (const message = { n: 0 }; message.n < 50; message.n++) group.send(message);
    expect(() => group.send(() => {})).toThrow(expect.objectContaining({ code: "UNENCODABLE" }));
    await client.shutdown();
    expect((await server.seen.reach(50)).map(({ n }) => n)).toEqual([...Array(50).keys()]);
  });

  test("with no ready member a send is a dead letter, and drained() goes on", async () => {
    const letters = recorder();
    const group = (await createEnv({ onDeadLetter: letters.push })).groupRef("it", [
      (await createEnv({ port: 0 })).address,
    ]);
    expect(group.send("note")).toBe(false);
    await group.drained();
    expect(await letters.reach(1)).toMatchObject([
      { endpoint: "it", message: "note", error: { code: "NO_READY_MEMBER" } },
    ]);
  });

  test("what waits for a member is bounded", async () => {
    const letters = recorder();
    const client = await createEnv({
      maxOutboxMessages: 3,
      maxOutboxBytes: 1000,
      onDeadLetter: letters.push,
    });
    const [few, large] = [client.groupRef("it", manualSource()), client.groupRef("it", manualSource())];
    for (const n of [1, 2, 3, 4]) few.send(n);
    for (const message of ["x".repeat(1000), "next"]) large.send(message);
    const refused = (await letters.reach(2)).map(({ message, error }) => [message, error.code]);
    expect(refused.sort()).toEqual([
      [4, "OVERLOADED"],
      ["next", "OVERLOADED"],
    ]);
  });

  test("drained() waits for a member that is full", async () => {
    const stuck = deferred();
    const server = await replica({ receive: () => stuck.promise }, { maxInboxMessages: 100 });
    const { group } = await readyGroup([server]);
    let failure: { code: string } | undefined;
    for (let i = 0; i < 100_000 && !failure; i++) {
      if (!group.send(i)) failure = await group.drained({ timeoutMs: 100 }).catch((error) => error);
    }
    expect(failure?.code).toBe("TIMEOUT");
    stuck.resolve();
    await group.drained();
  });
});

describe("the end of a group", () => {
  test("close() waits for asks in progress, refuses new ones, and ends the watches", async () => {
    const late = deferred();
    const server = await replica({ receiveAndReply: () => late.promise });
    const { group, client } = await readyGroup([server]);
    const order = [];
    const asking = group.ask(1).then(() => order.push("answered"));
    const closing = group.close().then(() => order.push("closed"));
    expect((await failureOf(group.ask(2))).message).toBe('Group "it" has been closed (ask to "it")');
    await server.seen.reach(1);
    late.resolve();
    await Promise.all([asking, closing]);
    expect(order).toEqual(["answered", "closed"]);
    expect(client.stats()).toMatchObject({ groups: [], peers: [{ pendingAsks: 0 }] });
  });

  test("a member that never answers holds up neither close() nor a shutdown", async () => {
    const silent = `127.0.0.1:${(await mockServer(() => {})).port}`;
    const server = await replica();
    const client = await createEnv({ connectTimeoutMs: Infinity });
    const closing = client.groupRef("it", [silent, server.address]);
    const reply = closing.ask("made before the close");
    await closing.close();
    expect(await reply).toBe(server.port);

    client.groupRef("it", [silent, server.address]).send("made before the shutdown");
    const stuck = failureOf(client.groupRef("it", [silent]).ask(1));
    expect((await client.shutdown()).timedOut).toBe(false);
    expect(await stuck).toMatchObject({ code: "ENV_STOPPED", delivery: "not-handled" });
    expect(await server.seen.reach(2)).toContain("made before the shutdown");
  });

  test("a handler can still use a group while its env shuts down", async () => {
    const server = await replica();
    const { group, client } = await readyGroup([server]);
    const last = deferred();
    client.setupEndpoint("user", { onStop: () => group.ask("bye").then(last.resolve, last.reject) });
    expect(await client.shutdown()).toEqual({
      timedOut: false,
      unfinishedHandlers: 0,
      droppedMessages: 0,
      abandonedKeys: 0,
    });
    expect(await last.promise).toBe(server.port);
    expect((await failureOf(group.ask(1))).code).toBe("ENV_STOPPED");
  });

  test("a group holds its process open for a call, and no longer", async () => {
    const [server, gone] = await replicas(2);
    await gone.env.shutdown();
    const { messages, exited } = startChild(new URL("./fixtures/ask-once.js", import.meta.url), [
      server.address,
      gone.address,
    ]);
    expect(await messages.reach(1)).toEqual([{ reply: server.port, loadedDns: false }]);
    expect(await exited).toEqual([0, null]);
  });
});
