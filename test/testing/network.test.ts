import { AsyncLocalStorage } from "node:async_hooks";
import { detached } from "flintwire";
import { recordingEndpoint, testContext, testNetwork } from "flintwire/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { deferred, failureOf } from "../support/envs.js";

function createNetwork(defaults) {
  const network = testNetwork(defaults);
  onTestFinished(network.close);
  return network;
}

async function pair(endpoint, defaults) {
  const network = createNetwork(defaults);
  const [server, client] = [await network.env(), await network.env()];
  const ref = await client.setupEndpointRef(server.setupEndpoint("it", endpoint).uri);
  return { network, server, client, ref };
}

function fakeTimers() {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
}

const echo = () => recordingEndpoint((message) => message);
const never = () => detached(new Promise(() => {}));

describe.each(["real", "fake"])("with %s timers", (timers) => {
  const it = (name, body) =>
    test(name, () => {
      if (timers === "fake") fakeTimers();
      return body();
    });

  it("a message is encoded, and no socket is opened", async () => {
    const { ref } = await pair(echo(), { auth: { mode: "aes-gcm", secret: "a secret of the test's own" } });
    const sent = { at: new Date(5), bytes: new Uint8Array(3_000_000).fill(7) };
    const { at, bytes } = await ref.ask(sent);
    expect(at).toEqual(sent.at);
    expect(at).not.toBe(sent.at);
    expect(Buffer.compare(bytes, sent.bytes)).toBe(0);
    expect(await failureOf(ref.ask({ f() {} }))).toMatchObject({ code: "UNENCODABLE" });
    expect(ref.uri).toBe("spark://it@env-1:7077");
    expect(process.getActiveResourcesInfo().filter((name) => name.startsWith("TCP"))).toEqual([]);
  });

  it("a cut fails the ask in flight and the next dial, until it is healed", async () => {
    const endpoint = recordingEndpoint((message) => (message === "wait" ? never() : message));
    const { network, server, client, ref } = await pair(endpoint);
    const bystander = (await network.client()).endpointRef(ref.uri);
    const inFlight = failureOf(ref.ask("wait"));
    await endpoint.received(1);
    network.cut(server, client);
    expect(await inFlight).toMatchObject({ code: "CONNECTION_CLOSED", delivery: "unknown" });
    expect(await failureOf(ref.ask(1))).toMatchObject({ code: "CONNECT_FAILED", delivery: "not-handled" });
    expect(await bystander.ask(2)).toBe(2);
    network.heal(client, server);
    expect(await ref.ask(3)).toBe(3);
    network.cut(server, client);
    expect(await failureOf(ref.ask(4))).toMatchObject({ code: "CONNECT_FAILED" });
  });

  it("a freeze holds messages, and a heal delivers them in order", async () => {
    const endpoint = echo();
    const { network, server, client, ref } = await pair(endpoint);
    const other = client.endpointRef((await network.env()).setupEndpoint("other", echo()).uri);
    network.freeze(server);
    for (const n of [1, 2, 3]) ref.send(n);
    await other.ask(0);
    expect(endpoint.messages).toEqual([]);
    network.heal(server);
    expect(await endpoint.received(3)).toEqual([1, 2, 3]);
  });

  it("a killed env says no goodbye, and another can take its address", async () => {
    const endpoint = recordingEndpoint(never);
    const { network, server, client, ref } = await pair(endpoint);
    const [inFlight, watched] = [failureOf(ref.ask(1)), client.watch(ref)];
    await endpoint.received(1);
    await network.kill(server);
    expect(await inFlight).toMatchObject({ code: "CONNECTION_CLOSED", delivery: "unknown" });
    expect(await watched).toMatchObject({ reason: "unreachable" });
    (await network.env(server.address)).setupEndpoint("it", echo());
    expect(await ref.ask(2)).toBe(2);
  });

  it("a client is called back through its ref, and reads a stream", async () => {
    const network = createNetwork();
    const [server, client] = [await network.env(), await network.client()];
    const { uri } = server.setupEndpoint("it", {
      async *receiveAndReply(caller) {
        for (const n of [1, 2]) yield await caller.ask(n);
      },
    });
    const items = [];
    for await (const n of await client.endpointRef(uri).ask(client.setupEndpoint("me", echo())))
      items.push(n);
    expect([client.address, items]).toEqual([undefined, [1, 2]]);
  });

  it("a group moves off a member that is killed", async () => {
    const network = createNetwork();
    const [client, ...replicas] = [await network.client(), await network.env(), await network.env()];
    for (const [n, env] of replicas.entries()) env.setupEndpoint("it", { receiveAndReply: () => n });
    const group = client.groupRef("it", ["env-2:7077", "env-3:7077"]);
    expect((await group.askAll(0)).map(({ value }) => value)).toEqual([0, 1]);
    await network.kill(replicas[0]);
    expect(await Promise.all([1, 2, 3, 4].map(() => group.ask(0)))).toEqual([1, 1, 1, 1]);
  });
});

test("a delay holds bytes for that long, each way", async () => {
  fakeTimers();
  const endpoint = echo();
  const { network, server, client, ref } = await pair(endpoint);
  const other = client.endpointRef((await network.env()).setupEndpoint("other", echo()).uri);
  const advance = async (ms) => {
    await other.ask(0);
    vi.advanceTimersByTime(ms);
    for (const n of [1, 2]) await other.ask(n);
  };
  network.delay(client, server, 100);
  const replied = vi.fn();
  void ref.ask(1).then(replied);
  await advance(99);
  expect(endpoint.messages).toEqual([]);
  await advance(1);
  expect(endpoint.messages).toEqual([1]);
  await advance(99);
  expect(replied).not.toHaveBeenCalled();
  await advance(1);
  expect(replied).toHaveBeenCalledWith(1);
});

test("a frozen peer is given up when the fake clock passes the liveness limit", async () => {
  fakeTimers();
  const { network, server, ref } = await pair(echo());
  await vi.advanceTimersByTimeAsync(60_000);
  expect(await ref.ask(1)).toBe(1);
  network.freeze(server);
  const failure = failureOf(ref.ask(2));
  await vi.advanceTimersByTimeAsync(30_000);
  expect(await failure).toMatchObject({ code: "PEER_UNRESPONSIVE" });
});

test("a handler does not see its caller's AsyncLocalStorage", async () => {
  const storage = new AsyncLocalStorage();
  const network = createNetwork();
  const { uri } = (await network.env()).setupEndpoint("it", { receiveAndReply: () => storage.getStore() });
  const ref = (await network.env()).endpointRef(uri);
  for (const n of [1, 2]) expect(await storage.run("caller", () => ref.ask(n))).toBeUndefined();
});

test("closing the network runs each onStop, even in a frozen env", async () => {
  const onStop = vi.fn();
  const { network, server } = await pair({ onStop });
  network.freeze(server);
  await network[Symbol.asyncDispose]();
  expect(onStop).toHaveBeenCalledOnce();
  expect(await server.shutdown()).toMatchObject({ timedOut: false });
});

test("what a test network cannot do is refused by name", async () => {
  const { network, server, client } = await pair(echo());
  await expect(network.env({ tls: {} })).rejects.toThrow("Option tls does not apply");
  await expect(network.client({ port: 0 })).rejects.toThrow("Option port does not apply");
  await expect(network.env(server.address)).rejects.toMatchObject({ code: "LISTEN_FAILED" });
  await expect(client.endpointRef("spark://it@absent:1").ask(1)).rejects.toThrow(
    "no env of the test network",
  );
  expect(() => createNetwork().freeze(server)).toThrow("one that this test network has made");
  expect(() => network.delay(server, client, -1)).toThrow("Invalid delay");
});

test("a test context has defaults, takes fields, and names the ones that it lacks", async () => {
  const context = testContext({ metadata: { user: "ada" } });
  expect(context).toMatchObject({ metadata: { user: "ada" }, remainingMs: Infinity });
  expect(() => context.self).toThrow("context.self: pass one to testContext");
  const drained = deferred();
  context.draining.addEventListener("abort", drained.resolve);
  context.stop();
  await drained.promise;
  expect(context.signal.aborted).toBe(false);

  const { ref, client } = await pair(echo());
  expect(await ref.ask(1, { parent: context })).toBe(1);
  expect(testContext({ env: client }).env).toBe(client);
});
