import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import {
  DIALECTS,
  disconnectsOf,
  fakeClocks,
  gatedEndpoint,
  never,
  peerOf,
  range,
  rawPeer,
  recordingLogger,
  until,
} from "../support/endpoints.js";
import {
  connectedPair,
  createEnv,
  failureOf,
  mockServer,
  proxyTo,
  recorder,
  startChild,
  uriOf,
} from "../support/envs.js";

const echo = { receiveAndReply: (message) => message };

async function childServer(options) {
  const { child, messages } = startChild(new URL("../support/server.js", import.meta.url));
  const [address] = await messages.reach(1);
  const client = await createEnv(options);
  const disconnects = disconnectsOf(client);
  return { child, client, disconnects, ref: await client.setupEndpointRef(uriOf("it", address)) };
}

describe.each(DIALECTS)("in the %s dialect", (_name, dialect) => {
  it.skipIf(process.platform === "win32")(
    "a frozen process is given up within 30 s by default, and reached again once it thaws",
    async () => {
      const elapse = fakeClocks();
      const { child, ref, disconnects } = await childServer(dialect);
      const failure = failureOf(ref.ask("hang"));
      await ref.ask("the first ask has arrived");
      child.kill("SIGSTOP");

      await elapse(20_000);
      expect(disconnects.items).toEqual([]);
      await elapse(10_000);
      expect(disconnects.items).toMatchObject([{ code: "PEER_UNRESPONSIVE" }]);
      expect(await failure).toMatchObject({ code: "PEER_UNRESPONSIVE", delivery: "unknown" });

      child.kill("SIGCONT");
      expect(await ref.ask("back")).toBe("back");
    },
  );

  it.skipIf(process.platform === "win32")("asks still queued for a frozen process fail with it", async () => {
    const elapse = fakeClocks();
    const { child, client, ref } = await childServer(dialect);
    child.kill("SIGSTOP");
    const failures = range(40).map((n) => failureOf(ref.ask(Buffer.alloc(n === 0 ? 1 : 1 << 20))));
    expect(peerOf(client).queued).toBeGreaterThan(0);

    await elapse(30_000);
    const errors = await Promise.all(failures);
    expect(new Set(errors.map((error) => error.code))).toEqual(new Set(["PEER_UNRESPONSIVE"]));
    expect([errors[0].delivery, errors.at(-1).delivery]).toEqual(["unknown", "not-handled"]);
  });

  it("our own writes do not keep a half-open connection, and the next ask redials", async () => {
    const elapse = fakeClocks();
    const server = await createEnv({ port: 0 });
    server.setupEndpoint("it", echo);
    const proxy = await proxyTo(server.address);
    const client = await createEnv(dialect);
    const ref = await client.setupEndpointRef(uriOf("it", proxy));
    const [near, far] = [disconnectsOf(client), disconnectsOf(server)];
    proxy.stall();

    const failures = [];
    for (let second = 0; second < 30 && near.items.length === 0; second++) {
      failures.push(failureOf(ref.ask(second)));
      await elapse(1000);
    }
    expect(near.items).toMatchObject([{ code: "PEER_UNRESPONSIVE" }]);
    for (const error of await Promise.all(failures)) expect(error.code).toBe("PEER_UNRESPONSIVE");
    expect(await far.reach(1)).toMatchObject([{ code: "PEER_UNRESPONSIVE" }]);
    expect(await ref.ask("again")).toBe("again");
    expect(proxy.links).toHaveLength(2);
  });

  it("a stall of our own event loop is not taken for the peer's death", async () => {
    const limits = { livenessTimeoutMs: 1500, connectionTimeoutMs: 1500 };
    const { ref, disconnects } = await childServer({ ...dialect, ...limits });
    const reply = ref.ask("waits in the socket");
    await new Promise(setImmediate);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000);

    expect(await reply).toBe("waits in the socket");
    expect(await ref.ask("the same link")).toBe("the same link");
    expect(disconnects.items).toEqual([]);
  });

  it("an ask made just before the idle period ends gets its reply", async () => {
    const elapse = fakeClocks();
    const { endpoint, seen, open } = gatedEndpoint();
    const noProbes = { livenessTimeoutMs: Infinity };
    const { client, ref } = await connectedPair(endpoint, {
      server: noProbes,
      client: { ...dialect, ...noProbes },
    });
    const disconnects = disconnectsOf(client);

    await elapse(119_999);
    const reply = ref.ask("late");
    await seen.reach(1);
    await elapse(50);
    open();
    expect(await reply).toBe("late");
    expect(disconnects.items).toEqual([]);
  });

  it("without liveness, Spark's idle rule closes a connection that awaits a reply", async () => {
    const elapse = fakeClocks();
    const noProbes = { livenessTimeoutMs: Infinity };
    const { ref } = await connectedPair(
      { receiveAndReply: never },
      { server: noProbes, client: { ...dialect, ...noProbes } },
    );
    const failure = failureOf(ref.ask("hang"));
    await elapse(200_000);
    expect(await failure).toMatchObject({ code: "CONNECTION_IDLE", delivery: "unknown" });
  });

  it("a handler that awaits for three idle periods keeps its connection, and nothing is logged", async () => {
    const elapse = fakeClocks();
    const { endpoint, open } = gatedEndpoint();
    const { logger, warnings } = recordingLogger();
    const { ref } = await connectedPair(endpoint, {
      server: { logger, slowHandlerMs: Infinity },
      client: { ...dialect, logger },
    });
    const reply = ref.ask("slow");
    await elapse(360_000);
    open();
    expect(await reply).toBe("slow");
    expect(warnings.items).toEqual([]);
  });

  async function registeredWorker(serverOptions) {
    const registered = recorder();
    const coordinator = { receiveAndReply: registered.push };
    const pair = await connectedPair(coordinator, { server: serverOptions, client: dialect });
    await pair.ref.ask(pair.client.setupEndpoint("worker", echo));
    return { ...pair, worker: registered.items[0], disconnects: disconnectsOf(pair.server) };
  }

  it("a worker that is silent for three idle periods stays reachable", async () => {
    const elapse = fakeClocks();
    const { worker, disconnects } = await registeredWorker({});
    await elapse(360_000);
    expect(await worker.ask("there?")).toBe("there?");
    expect(disconnects.items).toEqual([]);
  });

  it("unusedTimeoutMs closes a connection that carries only probes, and says why", async () => {
    const elapse = fakeClocks();
    const { client, ref, worker, disconnects } = await registeredWorker({ unusedTimeoutMs: 60_000 });
    const told = disconnectsOf(client);
    await elapse(59_000);
    expect(disconnects.items).toEqual([]);
    await elapse(7000);

    expect(await disconnects.reach(1)).toMatchObject([{ code: "CONNECTION_IDLE" }]);
    expect(await told.reach(1)).toMatchObject([
      { code: dialect.dialect ? "CONNECTION_CLOSED" : "CONNECTION_IDLE" },
    ]);
    expect(await failureOf(worker.ask("gone"))).toMatchObject({ delivery: "not-handled" });
    await expect(ref.ask("dials again")).resolves.toBeUndefined();
  });

  it("unusedTimeoutMs spares a connection whose ask is being handled", async () => {
    const elapse = fakeClocks();
    const { endpoint, open } = gatedEndpoint();
    const unused = { unusedTimeoutMs: 10_000 };
    const { ref } = await connectedPair(endpoint, { server: unused, client: { ...dialect, ...unused } });
    const reply = ref.ask("slow");
    await elapse(40_000);
    open();
    expect(await reply).toBe("slow");
  });

  it("a hello that is never answered fails at the deadline, and the ref works with a real server", async () => {
    const mock = await mockServer((socket) => socket.resume());
    const client = await createEnv({ ...dialect, connectTimeoutMs: 500 });
    const ref = client.endpointRef(uriOf("it", mock));
    for (const error of await Promise.all(range(3).map((n) => failureOf(ref.ask(n))))) {
      expect(error).toMatchObject({ code: "CONNECT_FAILED", delivery: "not-handled" });
      expect(error.message).toContain("connectTimeoutMs");
    }
    expect(mock.sockets.items).toHaveLength(1);
    await until(() => mock.sockets.items[0].closed);

    await mock.close();
    (await createEnv({ port: mock.port })).setupEndpoint("it", echo);
    expect(await ref.ask("real", { waitForPeer: true })).toBe("real");
  });
});

it("a stream that its reader has paused keeps its connection", async () => {
  const elapse = fakeClocks();
  async function* numbers() {
    yield* range(5000);
  }
  const { ref } = await connectedPair({ receiveAndReply: numbers }, { client: { streamWindowBytes: 1024 } });
  const received = [];
  for await (const n of await ref.ask("numbers")) {
    if (received.push(n) === 1) await elapse(150_000);
  }
  expect(received).toEqual(range(5000));
});

it("a socket that never says anything is closed at the deadline", async () => {
  const server = await createEnv({ port: 0, connectTimeoutMs: 100 });
  const peer = await rawPeer(server);
  await peer.closed;
  expect(peer.frames.items).toEqual([]);
});

it("a silent link stays up for several liveness periods of real time", async () => {
  const quick = { livenessTimeoutMs: 300 };
  const { client, ref } = await connectedPair(echo, { server: quick, client: quick });
  const disconnects = disconnectsOf(client);
  await sleep(1000);
  expect(await ref.ask("up")).toBe("up");
  expect(disconnects.items).toEqual([]);
});
