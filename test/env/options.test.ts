import { RpcEnv, RpcError } from "flintwire";
import { describe, expect, it } from "vitest";
import { echo } from "../dialects/both-dialects.js";
import { connectedPair, createEnv, failureOf } from "../support/envs.js";

async function expectRefusal(action, code, text) {
  const error = await failureOf(Promise.resolve().then(action));
  expect(error).toBeInstanceOf(RpcError);
  expect(error).toMatchObject({ code, message: expect.stringContaining(text) });
}

describe("a bad option is refused by name", () => {
  it.each([
    [null, "options for RpcEnv.create"],
    [{ prot: 0 }, '"prot"'],
    [{ port: "7077" }, "port"],
    [{ port: 65_536 }, "port"],
    [{ port: 0, host: "a host" }, "host"],
    [{ port: 0, advertisedHost: "host:1" }, "advertisedHost"],
    [{ port: 0, advertisedHost: "0.0.0.0" }, "advertisedHost"],
    [{ port: 0, advertisedPort: 0 }, "advertisedPort"],
    [{ host: "127.0.0.1" }, "host needs a port"],
    [{ askTimeoutMs: 0 }, "askTimeoutMs"],
    [{ askTimeoutMs: Number.NaN }, "askTimeoutMs"],
    [{ connectTimeoutMs: 2 ** 31 }, "connectTimeoutMs"],
    [{ maxMessageBytes: 10 }, "maxMessageBytes"],
    [{ maxInboxMessages: 1.5 }, "maxInboxMessages"],
    [{ dialect: "native" }, "dialect"],
    [{ scala: 2.13 }, "scala"],
    [{ classes: [{}] }, "classes[0]"],
    [{ errors: [Map] }, "errors"],
    [{ onDeadLetter: true }, "onDeadLetter"],
    [{ logger: {} }, "logger"],
  ])("by RpcEnv.create: %o", (options, name) =>
    expectRefusal(() => RpcEnv.create(options), "INVALID_OPTION", name),
  );

  it.each([
    [{ timeout: 5 }, '"timeout"'],
    [{ timeoutMs: -1 }, "timeoutMs"],
    [{ signal: new AbortController() }, "signal"],
    [{ waitForPeer: "yes" }, "waitForPeer"],
    [{ metadata: { n: 1 } }, "metadata"],
    [500, "options"],
  ])("by an ask and a lookup: %o", async (options, name) => {
    const { client, ref } = await connectedPair(echo);
    await expectRefusal(() => ref.ask("hi", options), "INVALID_OPTION", name);
    await expectRefusal(() => client.setupEndpointRef(ref.uri, options), "INVALID_OPTION", name);
  });

  it("by send, stop and shutdown, which leave the env running", async () => {
    const { client, ref } = await connectedPair(echo);
    await expectRefusal(() => ref.send("hi", { timeoutMs: 5 }), "INVALID_OPTION", '"timeoutMs"');
    await expectRefusal(() => client.stop(ref), "INVALID_OPTION", "own endpoints");
    await expectRefusal(() => client.stop(undefined), "INVALID_OPTION", "own endpoints");
    await expectRefusal(() => client.shutdown({ timeoutMs: -1 }), "INVALID_OPTION", "timeoutMs");
    expect(await ref.ask("hi")).toBe("hi");
  });

  it.each([
    ["", echo, "endpoint name"],
    ["x".repeat(1025), echo, "endpoint name"],
    [echo, "it", "endpoint name"],
    ["it", () => echo, 'endpoint "it"'],
    ["it", Promise.resolve(echo), "promise"],
    ["it", { receive: { add: 1 } }, "receive"],
    ["it", { receive: new Map([["add", () => {}]]) }, "receive"],
    ["it", { concurrency: 0 }, "concurrency"],
    ["it", { onStart: "now" }, "onStart"],
    ["it", { onDisconected() {} }, "onDisconected"],
    ["it", { recieve() {} }, "recieve"],
  ])("by setupEndpoint: case %#", async (name, endpoint, text) => {
    const env = await createEnv();
    await expectRefusal(() => env.setupEndpoint(name, endpoint), "INVALID_OPTION", text);
    expect(env.stats().endpoints).toEqual([]);
  });
});

it("takes an option that is undefined as absent", async () => {
  const { ref } = await connectedPair(echo, { client: { port: undefined, askTimeoutMs: undefined } });
  expect(await ref.ask("hi", { timeoutMs: undefined, signal: undefined })).toBe("hi");
});

it("lets an endpoint keep state under a name that only resembles a handler's", async () => {
  const ref = (await createEnv()).setupEndpoint("it", {
    received: 0,
    receiveAndReply() {
      return ++this.received;
    },
  });
  expect(await ref.ask("hi")).toBe(1);
});

it.each([
  ["http://it@127.0.0.1:1", "spark://"],
  ["spark-client://it", "spark://"],
  ["spark://127.0.0.1:1", "no endpoint name"],
  ["spark://it@127.0.0.1", "port"],
  ["spark://it@127.0.0.1:0", "port"],
  ["spark://it@127.0.0.1:65536", "port"],
  ["spark://it@::1:1", "host"],
  ["spark://it@127.0.0.1:1/path", "path"],
  ["spark://50%@127.0.0.1:1", "percent"],
  [undefined, "spark://"],
])("refuses the URI %s, and says what is wrong with it", async (uri, problem) => {
  const env = await createEnv();
  await expectRefusal(() => env.setupEndpointRef(uri), "INVALID_URI", String(uri));
  await expectRefusal(() => env.endpointRef(uri), "INVALID_URI", problem);
});

it("refuses a class instance as a handler table, whose methods would never be called", async () => {
  class Handlers {
    add() {}
  }
  const env = await createEnv();
  expect(() => env.setupEndpoint("it", { receiveAndReply: new Handlers() })).toThrow("plain object");
});

it("takes the options as they are at the call", async () => {
  const auth = { secret: "first", mode: "sasl" };
  const creating = createEnv({ port: 0, auth });
  auth.secret = "second";
  const { uri } = (await creating).setupEndpoint("it", {});
  const client = await createEnv({ auth: { ...auth, secret: "first" } });
  expect((await client.setupEndpointRef(uri)).name).toBe("it");
});
