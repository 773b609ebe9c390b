import { detached, RpcEnv } from "flintwire";
import { expect, it } from "vitest";
import { echo, heldDials, inBothDialects, never, resolvingTo, watcher } from "../dialects/both-dialects.js";
import { createEnv, deferred, failureOf, mockServer, recorder, uriOf } from "../support/envs.js";

const CLEAN = { timedOut: false, unfinishedHandlers: 0, droppedMessages: 0, abandonedKeys: 0 };

inBothDialects(({ env, pair }) => {
  it("tells a worker that only sends, once, under the address it dialled, that its coordinator closed", async () => {
    const seen = recorder();
    const coordinator = await env({ port: 0 });
    coordinator.setupEndpoint("it", { receive: seen.push });
    const worker = await env({ lookup: resolvingTo("127.0.0.1") });
    const { endpoint, events, names } = watcher();
    worker.setupEndpoint("watcher", endpoint);
    const dialled = { host: "coordinator.test", port: coordinator.address.port };
    worker.endpointRef(uriOf("it", dialled)).send("hello");
    await seen.reach(1);
    expect(await coordinator.shutdown()).toEqual(CLEAN);
    await events.reach(2);
    await worker.shutdown();
    expect(names()).toEqual(["connected", "disconnected", "stop"]);
    expect(events.items[1]).toMatchObject({
      peer: { address: dialled },
      reason: { code: "CONNECTION_CLOSED" },
    });
  });

  it("tells the peer of an env that shuts down, and that env's own endpoints only to stop", async () => {
    const [atServer, atWorker] = [watcher(), watcher()];
    const { server, client, ref } = await pair({ ...atServer.endpoint, receive() {} });
    client.setupEndpoint("watcher", atWorker.endpoint);
    ref.send("hello");
    await client.shutdown();
    await atServer.events.reach(2);
    await server.shutdown();
    expect(atServer.names()).toEqual(["connected", "disconnected", "stop"]);
    expect(atWorker.names()).toEqual(["stop"]);
  });

  it("answers what it has, detached or queued, and refuses what comes later", async () => {
    const gate = deferred();
    const { server, client, ref } = await pair({
      receiveAndReply(message) {
        const reply = gate.promise.then(() => message);
        return message === "detached" ? detached(reply) : reply;
      },
    });
    const replies = Promise.all(["detached", "running", "queued"].map((message) => ref.ask(message)));
    await client.setupEndpointRef(ref.uri);
    const report = server.shutdown();
    expect(await failureOf(ref.ask("late"))).toMatchObject({ code: "ENV_STOPPED", delivery: "not-handled" });
    gate.resolve();
    expect(await replies).toEqual(["detached", "running", "queued"]);
    expect(await report).toEqual(CLEAN);
  });

  it("gives up at the deadline, tells each asker how far it got, and reports what was left", async () => {
    const signals = recorder();
    const { server, client, ref } = await pair({
      receiveAndReply(_, { signal }) {
        signals.push(signal);
        return never();
      },
    });
    const errors = Promise.all([failureOf(ref.ask("running")), failureOf(ref.ask("queued"))]);
    await client.setupEndpointRef(ref.uri);
    await signals.reach(1);
    const report = await server.shutdown({ timeoutMs: 20 });
    expect(report).toEqual({ timedOut: true, unfinishedHandlers: 1, droppedMessages: 1, abandonedKeys: 0 });
    expect(await errors).toMatchObject([
      { code: "ENV_STOPPED", delivery: "unknown" },
      { code: "ENV_STOPPED", delivery: "not-handled" },
    ]);
    expect(signals.items[0].aborted).toBe(true);
  });

  it("delivers sends that were waiting for a dial, and those of onStop", async () => {
    const seen = recorder();
    const { local } = await pair({ receive: seen.push });
    const leaving = await env();
    const ref = leaving.endpointRef(local.uri);
    leaving.setupEndpoint("polite", { onStop: () => ref.send("goodbye") });
    ref.send("hello");
    expect(await leaving.shutdown()).toEqual(CLEAN);
    expect(await seen.reach(2)).toEqual(["hello", "goodbye"]);
  });

  it("lets one endpoint say goodbye although another is stuck", async () => {
    const seen = recorder();
    const { client, ref } = await pair({ receive: seen.push });
    client.setupEndpoint("stuck", { receive: never }).send("hi");
    client.setupEndpoint("polite", { onStop: () => ref.send("goodbye") });
    expect(await client.shutdown({ timeoutMs: 1000 })).toMatchObject({ timedOut: true });
    expect(await seen.reach(1)).toEqual(["goodbye"]);
  });

  it("lets onStop ask a peer", async () => {
    const { client, ref } = await pair(echo);
    const replies = [];
    client.setupEndpoint("polite", { onStop: async () => replies.push(await ref.ask("may I go")) });
    expect(await client.shutdown()).toEqual(CLEAN);
    expect(replies).toEqual(["may I go"]);
  });

  it("fails its own asks that are still unanswered, and every later call", async () => {
    const letters = recorder();
    const { client, ref } = await pair(
      { receiveAndReply: () => detached(never()) },
      { client: { onDeadLetter: letters.push } },
    );
    const mine = client.setupEndpoint("mine", echo);
    const unanswered = failureOf(ref.ask("hi"));
    await client.shutdown();
    expect(await unanswered).toMatchObject({ code: "ENV_STOPPED", delivery: "unknown" });

    const stopped = { code: "ENV_STOPPED", delivery: "not-handled" };
    const later = [ref.ask("hi"), mine.ask("hi"), client.setupEndpointRef(ref.uri, { waitForPeer: true })];
    expect(await Promise.all(later.map(failureOf))).toMatchObject([stopped, stopped, stopped]);
    expect(() => client.setupEndpoint("new", echo)).toThrow(expect.objectContaining(stopped));
    expect(ref.send("note")).toBe(false);
    expect(await letters.reach(1)).toMatchObject([{ message: "note", error: stopped }]);
  });
});

it("makes dead letters of sends that a stuck dial kept past the deadline", async () => {
  const letters = recorder();
  const env = await createEnv({ lookup: heldDials().lookup, onDeadLetter: letters.push });
  env.endpointRef("spark://it@stuck.test:1").send("note");
  expect(await env.shutdown({ timeoutMs: 20 })).toEqual({ ...CLEAN, timedOut: true, droppedMessages: 1 });
  expect(await letters.reach(1)).toMatchObject([{ message: "note", error: { code: "ENV_STOPPED" } }]);
});

it("lets endpoints finish calls to each other before any of them stops", async () => {
  const env = await createEnv();
  const gate = deferred();
  const store = env.setupEndpoint("store", echo);
  const front = env.setupEndpoint("front", { receiveAndReply: (m) => gate.promise.then(() => store.ask(m)) });
  const reply = front.ask("hi");
  const report = env.shutdown();
  gate.resolve();
  expect([await reply, await report]).toEqual(["hi", CLEAN]);
});

it("lets a detached handler finish its calls to other endpoints before they stop", async () => {
  const env = await createEnv();
  const gate = deferred();
  const store = env.setupEndpoint("store", echo);
  const front = env.setupEndpoint("front", {
    receiveAndReply: (message) =>
      message === "ping" ? "pong" : detached(gate.promise.then(() => store.ask(message))),
  });
  const reply = front.ask("hi");
  await front.ask("ping");
  const report = env.shutdown();
  setImmediate(() => setImmediate(gate.resolve));
  expect([await reply, await report]).toEqual(["hi", CLEAN]);
});

it("lets onStop end a detached handler, and stops the others even if one never ends", async () => {
  const env = await createEnv();
  const poll = deferred();
  const { endpoint, names } = watcher();
  env.setupEndpoint("bystander", endpoint);
  const polled = env.setupEndpoint("polled", {
    receiveAndReply: () => detached(poll.promise),
    onStop: () => poll.resolve("no news"),
  });
  const stuck = env.setupEndpoint("stuck", { receiveAndReply: () => detached(never()) });
  const outcomes = Promise.all([polled.ask("any news"), failureOf(stuck.ask("hi"))]);
  const namesAtEnd = outcomes.then(names);
  expect(await env.shutdown({ timeoutMs: 1000 })).toEqual({
    ...CLEAN,
    timedOut: true,
    unfinishedHandlers: 1,
  });
  expect(await outcomes).toMatchObject(["no news", { code: "ENV_STOPPED" }]);
  expect(await namesAtEnd).toEqual(["stop"]);
});

it("runs once however often it is called, and then resolves closed and frees the port", async () => {
  const env = await createEnv({ port: 0 });
  const { endpoint, names } = watcher();
  env.setupEndpoint("it", endpoint);
  const whenClosed = env.closed.then(names);
  const [first, second] = await Promise.all([env.shutdown(), env.shutdown()]);
  expect(second).toBe(first);
  expect(await whenClosed).toEqual(["stop"]);
  expect((await mockServer(() => {}, env.address.port)).port).toBe(env.address.port);
});

it("happens at the end of an `await using` block", async () => {
  const { endpoint, names } = watcher();
  {
    await using env = await RpcEnv.create();
    env.setupEndpoint("it", endpoint);
  }
  expect(names()).toEqual(["stop"]);
});
