import { describe, expect, it, onTestFinished, vi } from "vitest";
import {
  DIALECTS,
  disconnectsOf,
  gatedEndpoint,
  inboxOf,
  peerOf,
  range,
  until,
} from "../support/endpoints.js";
import {
  connectedPair,
  createEnv,
  failureOf,
  mockServer,
  proxyTo,
  recorder,
  uriOf,
} from "../support/envs.js";

const echo = { receiveAndReply: (message) => message };

/** A proxy that hangs up on every dial until `target.port` is set. */
async function absentPeer() {
  const target = { port: (await mockServer((socket) => socket.destroy())).port };
  return { target, proxy: await proxyTo(target) };
}

describe.each(DIALECTS)("in the %s dialect", (_name, dialect) => {
  it("a ref works again after its peer restarts, and keeps its Peer", async () => {
    const { server, client, ref } = await connectedPair(echo, { client: dialect });
    const { peer } = ref;
    const events = recorder();
    client.setupEndpoint("watcher", {
      onConnected: (who) => events.push(["connected", who === peer]),
      onDisconnected: (who) => events.push(["disconnected", who === peer]),
    });
    await server.shutdown();
    await events.reach(1);
    expect(await failureOf(ref.ask("down"))).toMatchObject({
      code: "CONNECT_FAILED",
      delivery: "not-handled",
    });

    (await createEnv({ port: server.address.port })).setupEndpoint("it", echo);
    expect(await ref.ask("up")).toBe("up");
    expect(await events.reach(2)).toEqual([
      ["disconnected", true],
      ["connected", true],
    ]);
  });

  it("with waitForPeer, asks wait in order for a peer that is not up, while others fail", async () => {
    const { target, proxy } = await absentPeer();
    const client = await createEnv({ ...dialect, maxRedialDelayMs: 20 });
    const ref = client.endpointRef(uriOf("it", proxy));
    const patient = range(3).map((n) => ref.ask(n, { waitForPeer: true }));
    expect((await failureOf(ref.ask("impatient"))).code).toBe("CONNECT_FAILED");
    await proxy.sockets.reach(3);

    const { endpoint, seen, open } = gatedEndpoint();
    open();
    const server = await createEnv({ port: 0 });
    server.setupEndpoint("it", endpoint);
    target.port = server.address.port;
    expect(await Promise.all(patient)).toEqual([0, 1, 2]);
    expect(seen.items).toEqual([0, 1, 2]);
  });

  it("with waitForPeer, a lookup waits for the peer and then for its endpoint", async () => {
    const { target, proxy } = await absentPeer();
    const client = await createEnv({ ...dialect, maxRedialDelayMs: 20 });
    const lookup = client.setupEndpointRef(uriOf("it", proxy), { waitForPeer: true });
    await proxy.sockets.reach(2);
    const server = await createEnv({ port: 0 });
    target.port = server.address.port;
    await until(() => peerOf(client)?.dialect !== undefined);
    expect((await failureOf(client.setupEndpointRef(uriOf("it", proxy)))).code).toBe("ENDPOINT_NOT_FOUND");

    server.setupEndpoint("it", echo);
    expect(await (await lookup).ask("found")).toBe("found");
  });

  it("an ask that waits in vain times out with the last dial's failure as its cause", async () => {
    const { proxy } = await absentPeer();
    const client = await createEnv(dialect);
    const ref = client.endpointRef(uriOf("it", proxy));
    await failureOf(ref.ask("first"));
    const error = await failureOf(ref.ask("never", { waitForPeer: true, timeoutMs: 200 }));
    expect(error).toMatchObject({
      code: "TIMEOUT",
      delivery: "not-handled",
      cause: { code: "CONNECT_FAILED" },
    });
    expect(client.stats().peers).toEqual([]);
  });

  it("sends to a peer that is down are dead letters, in order", async () => {
    const { proxy } = await absentPeer();
    const letters = recorder();
    const client = await createEnv({ ...dialect, onDeadLetter: letters.push });
    const ref = client.endpointRef(uriOf("it", proxy));
    for (const n of range(3)) ref.send(n);
    const error = { code: "CONNECT_FAILED", delivery: "not-handled" };
    expect(await letters.reach(3)).toMatchObject(
      range(3).map((message) => ({ direction: "outgoing", endpoint: "it", message, error })),
    );
  });
});

it("200 dropped clients spread their dials, back off to the cap, and stop at shutdown", async () => {
  const server = await createEnv({ port: 0 });
  server.setupEndpoint("it", echo);
  let isDown = false;
  const clients = [];
  for (const _ of range(200)) {
    const dials = [];
    const lookup = (_host, _options, done) => {
      if (!isDown) return done(null, [{ address: "127.0.0.1", family: 4 }]);
      dials.push(Date.now());
      done(new Error("down"));
    };
    const env = await createEnv({ lookup, maxRedialDelayMs: 800 });
    const ref = await env.setupEndpointRef(uriOf("it", { host: "localhost", port: server.address.port }));
    clients.push({ env, ref, dials, disconnects: disconnectsOf(env) });
  }
  isDown = true;
  await server.shutdown();
  for (const { disconnects } of clients) await disconnects.reach(1);

  let seed = 7;
  const random = vi.spyOn(Math, "random").mockImplementation(() => {
    seed = (seed * 48_271) % 0x7fff_ffff;
    return seed / 0x7fff_ffff;
  });
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date"] });
  onTestFinished(() => {
    vi.useRealTimers();
    random.mockRestore();
  });
  const failures = clients.map(({ ref }) => failureOf(ref.ask("waiting", { waitForPeer: true })));
  await new Promise(setImmediate);
  await vi.advanceTimersByTimeAsync(3200);

  for (const [attempt, longest] of [100, 200, 400, 800, 800, 800].entries()) {
    const pauses = clients.map(({ dials }) => dials[attempt + 1] - dials[attempt]);
    expect(Math.min(...pauses)).toBeGreaterThanOrEqual(longest / 2 - 1);
    expect(Math.max(...pauses)).toBeLessThanOrEqual(longest);
    expect(new Set(pauses).size).toBeGreaterThan(40);
  }

  await Promise.all(clients.map(({ env }) => env.shutdown()));
  for (const error of await Promise.all(failures)) expect(error.code).toBe("ENV_STOPPED");
  expect(vi.getTimerCount()).toBe(0);
});

it("calls that keep coming for a peer that is down share dials that are 20 ms apart", async () => {
  const server = await createEnv({ port: 0 });
  server.setupEndpoint("it", echo);
  const failedDials = [];
  let isDown = false;
  const lookup = (_host, _options, done) => {
    if (!isDown) return done(null, [{ address: "127.0.0.1", family: 4 }]);
    failedDials.push(performance.now());
    done(new Error("down"));
  };
  const letters = recorder();
  const env = await createEnv({ lookup, onDeadLetter: letters.push });
  const ref = await env.setupEndpointRef(uriOf("it", { host: "localhost", port: server.address.port }));
  const disconnects = disconnectsOf(env);
  isDown = true;
  await server.shutdown();
  await disconnects.reach(1);

  let sent = 0;
  while (failedDials.length < 6) {
    ref.send(sent++);
    await new Promise(setImmediate);
  }
  // Node's timers count whole milliseconds, and may be early by up to two.
  for (const n of range(5)) expect(failedDials[n + 1] - failedDials[n]).toBeGreaterThan(18);
  await letters.reach(sent);
  expect(letters.items.map(({ message }) => message)).toEqual(range(sent));
});

describe("across a break in the native dialect", () => {
  async function throughProxy(endpoint, serverOptions) {
    const server = await createEnv({ port: 0, ...serverOptions });
    server.setupEndpoint("it", endpoint);
    const proxy = await proxyTo(server.address);
    const letters = recorder();
    const client = await createEnv({ onDeadLetter: letters.push });
    return { server, client, proxy, letters, ref: await client.setupEndpointRef(uriOf("it", proxy)) };
  }

  it("only the sends that were not confirmed are dead letters", async () => {
    const { endpoint, seen, open } = gatedEndpoint();
    open();
    // A window of two messages is confirmed one message at a time, ahead of any later reply.
    const { ref, proxy, letters } = await throughProxy(endpoint, { maxInboxMessages: 8 });
    ref.send("confirmed");
    await ref.ask("after it");
    proxy.stall();
    ref.send("lost");
    proxy.cut();

    await letters.reach(1);
    await ref.ask("on the next connection");
    expect(letters.items).toMatchObject([
      { direction: "outgoing", message: "lost", error: { code: "CONNECTION_CLOSED", delivery: "unknown" } },
    ]);
    expect(seen.items).toEqual(["confirmed", "after it", "on the next connection"]);
  });

  it("what was never written goes on the next connection, in order", async () => {
    const { endpoint, seen, open } = gatedEndpoint();
    const { server, client, ref, proxy, letters } = await throughProxy(endpoint, { maxInboxMessages: 40 });
    for (const n of range(200)) ref.send(n);
    await until(() => inboxOf(server).queued >= 20);
    expect(peerOf(client).queued).toBeGreaterThan(100);
    proxy.cut();
    await proxy.sockets.reach(2);
    open();

    await until(() => seen.items.includes(199));
    expect(seen.items).toEqual([...new Set(seen.items)].sort((a, b) => a - b));
    const accountedFor = new Set([...seen.items, ...letters.items.map(({ message }) => message)]);
    expect(accountedFor).toEqual(new Set(range(200)));
    // A share of a tenth of the limit, and a loan of half the budget.
    expect(letters.items.length).toBeLessThanOrEqual(4 + 10);
  });

  it("a message held up on the old socket cannot overtake those on the new one", async () => {
    const { endpoint, seen, open } = gatedEndpoint();
    open();
    const { client, ref, proxy } = await throughProxy(endpoint);
    const disconnects = disconnectsOf(client);
    const [{ near, far }] = proxy.links;
    const held = recorder();
    near.unpipe(far).removeAllListeners("close").on("data", held.push).resume();
    far.unpipe(near).resume();
    ref.send("old");
    await held.reach(1);
    near.destroy();
    await disconnects.reach(1);

    await ref.ask("new");
    far.write(Buffer.concat(held.items));
    await until(() => far.closed);
    await ref.ask("newer");
    expect(seen.items).toEqual(["new", "newer"]);
  });
});
