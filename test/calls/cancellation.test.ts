import { once } from "node:events";
import { describe, expect, it } from "vitest";
import { disconnectsOf, fakeClocks, gatedEndpoint, inboxOf, until } from "../support/endpoints.js";
import { connectedPair, createEnv, failureOf, proxyTo, recorder, uriOf } from "../support/envs.js";

/** Each handler runs until its signal fires. */
function cancellable() {
  const started = recorder();
  const reasons = recorder();
  const receiveAndReply = async (message, { signal }) => {
    if (message === "quick") return message;
    started.push(message);
    await once(signal, "abort");
    reasons.push(signal.reason);
  };
  return { endpoint: { receiveAndReply }, started, reasons };
}

describe.each([
  ["a native peer", "ref"],
  ["a local caller", "local"],
])("when the ask of %s", (_name, route) => {
  it("is aborted, the handler's signal fires", async () => {
    const { endpoint, started, reasons } = cancellable();
    const ref = (await connectedPair(endpoint))[route];
    const controller = new AbortController();
    const failure = failureOf(ref.ask("work", { signal: controller.signal }));
    await started.reach(1);
    controller.abort("enough");
    expect(await failure).toMatchObject({ code: "ABORTED", delivery: "unknown", cause: "enough" });
    expect(await reasons.reach(1)).toMatchObject([{ code: "ABORTED" }]);
    expect(await ref.ask("quick")).toBe("quick");
  });

  it("times out, the handler's signal fires", async () => {
    const { endpoint, reasons } = cancellable();
    const ref = (await connectedPair(endpoint))[route];
    expect((await failureOf(ref.ask("work", { timeoutMs: 500 }))).code).toBe("TIMEOUT");
    expect(await reasons.reach(1)).toMatchObject([{ code: "TIMEOUT" }]);
  });

  it("is aborted or times out in the inbox, it is never run", async () => {
    const { endpoint, seen, open } = gatedEndpoint();
    const pair = await connectedPair(endpoint);
    const ref = pair[route];
    const first = ref.ask("first");
    const controller = new AbortController();
    const aborted = failureOf(ref.ask("aborted", { signal: controller.signal }));
    const expired = failureOf(ref.ask("expired", { timeoutMs: 50 }));
    await until(() => inboxOf(pair.server).queued === 2);
    controller.abort();
    await Promise.all([aborted, expired]);
    // A lookup follows the cancellations on the same socket.
    await pair.client.setupEndpointRef(ref.uri);

    open();
    await Promise.all([first, ref.ask("last")]);
    expect(seen.items).toEqual(["first", "last"]);
  });
});

it.each([
  ["is reset", "CONNECTION_CLOSED", (proxy) => proxy.cut()],
  ["falls silent", "PEER_UNRESPONSIVE", (proxy) => proxy.stall()],
])(
  "when a caller's link %s, its running ask is signalled and its queued one never runs",
  async (_how, code, lose) => {
    const elapse = fakeClocks();
    const { endpoint, started, reasons } = cancellable();
    const server = await createEnv({ port: 0 });
    const local = server.setupEndpoint("it", endpoint);
    const proxy = await proxyTo(server.address);
    const ref = await (await createEnv()).setupEndpointRef(uriOf("it", proxy));
    const failures = [failureOf(ref.ask("running")), failureOf(ref.ask("queued"))];
    await until(() => inboxOf(server).queued === 1);
    lose(proxy);
    if (code === "PEER_UNRESPONSIVE") await elapse(30_000);

    expect(await reasons.reach(1)).toMatchObject([{ code }]);
    await Promise.all([...failures, local.ask("quick")]);
    expect(started.items).toEqual(["running"]);
  },
);

it("an ask that outlives its timeout in the inbox is not run, though no cancellation arrives", async () => {
  const { endpoint, seen, open } = gatedEndpoint();
  const server = await createEnv({ port: 0 });
  const local = server.setupEndpoint("it", endpoint);
  const proxy = await proxyTo(server.address);
  const ref = await (await createEnv()).setupEndpointRef(uriOf("it", proxy));
  local.send("first");
  const failure = failureOf(ref.ask("expired", { timeoutMs: 300 }));
  await until(() => seen.items.length === 1 && inboxOf(server).queued === 1);
  proxy.stall();
  await Promise.all([failure, failureOf(local.ask("as long again", { timeoutMs: 350 }))]);

  open();
  await local.ask("last");
  expect(seen.items).toEqual(["first", "last"]);
});

it("in the Spark dialect an abort is local, and a lost caller's ask still runs", async () => {
  const { endpoint, seen, open } = gatedEndpoint();
  const { server, client, ref } = await connectedPair(endpoint, { client: { dialect: "spark" } });
  const disconnects = disconnectsOf(server);
  const controller = new AbortController();
  const failures = ["first", "second"].map((name) => failureOf(ref.ask(name, { signal: controller.signal })));
  await until(() => inboxOf(server).queued === 1);
  controller.abort();
  for (const error of await Promise.all(failures)) {
    expect(error).toMatchObject({ code: "ABORTED", delivery: "unknown" });
  }
  await client.shutdown();
  await disconnects.reach(1);
  open();
  expect(await seen.reach(2)).toEqual(["first", "second"]);
});
