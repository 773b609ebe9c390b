import { inspect } from "node:util";
import { expect, it } from "vitest";
import { echo, inBothDialects, watcher } from "../dialects/both-dialects.js";
import { createEnv, failureOf, proxyTo, uriOf } from "../support/envs.js";

const callingBack = { receiveAndReply: (ref) => ref.ask("ping") };
const answering = (reply) => ({ receiveAndReply: () => reply });

inBothDialects(({ env, pair }) => {
  it("calls a client-mode env back over the connection that its ref came on", async () => {
    const server = await env({ port: 0 });
    server.setupEndpoint("it", callingBack);
    const proxy = await proxyTo(server.address);
    const client = await env();
    const mine = client.setupEndpoint("mine", answering("pong"));
    expect(mine.uri).toBe("spark-client://mine");
    expect(await client.endpointRef(uriOf("it", proxy)).ask(mine)).toBe("pong");
    expect(proxy.sockets.items).toHaveLength(1);
  });

  it("keeps apart the endpoints of two client-mode envs that have the same name", async () => {
    const { client, ref } = await pair(callingBack);
    const other = await env();
    const replies = await Promise.all([
      ref.ask(client.setupEndpoint("worker", answering("first"))),
      other.endpointRef(ref.uri).ask(other.setupEndpoint("worker", answering("second"))),
    ]);
    expect(replies).toEqual(["first", "second"]);
  });

  it("carries refs deep in a message and in a reply", async () => {
    const { client, ref } = await pair({
      receiveAndReply: (message, { env }) => [
        env.setupEndpoint("room", answering(message.get("guests")[0].name)),
      ],
    });
    const [room] = await ref.ask(new Map([["guests", [client.setupEndpoint("guest", echo)]]]));
    expect(await room.ask("who")).toBe("guest");
    expect(room.peer).toBe(ref.peer);
  });

  it.each([
    ["listens", { port: 0 }],
    ["is in client mode", {}],
  ])("makes a ref local again when it comes home to an env that %s", async (_, options) => {
    const { client, ref } = await pair(echo, { client: options });
    const mine = client.setupEndpoint("mine", echo);
    const returned = await ref.ask(mine);
    const message = { by: "reference" };
    expect(returned.peer).toBe(mine.peer);
    expect(await returned.ask(message)).toBe(message);
  });

  it("does not take a client-mode ref that comes home after its endpoint stopped for the peer's", async () => {
    const { client, ref } = await pair(echo);
    const mine = client.setupEndpoint("it", answering("mine"));
    await client.stop(mine);
    const returned = await ref.ask(mine);
    expect(await failureOf(returned.ask("hi"))).toMatchObject({ code: "ENDPOINT_NOT_FOUND" });
  });

  it("lets a third env dial a ref that has an address", async () => {
    const { client, ref } = await pair(answering("from the owner"));
    const third = (await env({ port: 0 })).setupEndpoint("third", callingBack);
    expect(await client.endpointRef(third.uri).ask(ref)).toBe("from the owner");
  });

  it("refuses to pass a client-mode env's ref to a third peer", async () => {
    const third = (await env({ port: 0 })).setupEndpoint("third", callingBack);
    const { client, ref } = await pair({
      receiveAndReply: (ref, { env }) => env.endpointRef(third.uri).ask(ref),
    });
    const error = await failureOf(ref.ask(client.setupEndpoint("mine", echo)));
    expect(error.code).toBe("UNENCODABLE");
    expect(error.message).toMatch(/"mine" cannot be passed to a third peer.*client mode/);
  });

  it("fails a ref to a client-mode env that has gone, without dialling", async () => {
    const { endpoint, events } = watcher();
    const workers = [];
    const { client, ref } = await pair({ ...endpoint, receiveAndReply: (sent) => workers.push(sent) });
    await ref.ask(client.setupEndpoint("worker", echo));
    await client.shutdown();
    await events.reach(2);
    const error = await failureOf(workers[0].ask("hi"));
    expect(error).toMatchObject({ code: "CONNECTION_CLOSED", delivery: "not-handled" });
    expect(error.message).toContain("no address");
  });

  it("dials again after its peer restarts", async () => {
    const { server, client, ref } = await pair(answering("old"));
    const { endpoint, events } = watcher();
    client.setupEndpoint("watcher", endpoint);
    await server.shutdown();
    await events.reach(1);
    expect(await failureOf(ref.ask("hi"))).toMatchObject({ code: "CONNECT_FAILED" });
    (await env({ port: server.address.port })).setupEndpoint("it", answering("new"));
    expect(await ref.ask("hi")).toBe("new");
  });

  it.each(["a b", "50%", "user@host:1/x?y#z", "名前😀", "__proto__"])(
    "reaches an endpoint named %s",
    async (name) => {
      const { server, client, ref } = await pair(echo);
      const { uri } = server.setupEndpoint(name, answering(name));
      const found = await client.setupEndpointRef(uri);
      expect(await found.ask("name")).toBe(name);
      expect((await ref.ask(found)).uri).toBe(uri);
    },
  );
});

it("prints a ref as its URI", async () => {
  const env = await createEnv({ port: 0 });
  const ref = env.setupEndpoint("it", echo);
  const uri = uriOf("it", env.address);
  expect([ref.uri, String(ref), JSON.stringify(ref), inspect(ref)]).toEqual([
    uri,
    uri,
    `"${uri}"`,
    `Ref(${uri})`,
  ]);
});

it("finds an env's own endpoint without a socket", async () => {
  const env = await createEnv({ port: 0 });
  const local = env.setupEndpoint("it", echo);
  expect((await env.setupEndpointRef(local.uri)).peer).toBe(local.peer);
  expect(env.stats().peers).toEqual([]);
});
