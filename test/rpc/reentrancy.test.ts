import { describe, expect, it } from "vitest";
import { connectedPair, createEnv, deferred, failureOf, proxyTo, uriOf } from "../support/envs.js";

const WITH_BAD_NAME = () =>
  Object.defineProperty(new Error("boom"), "name", {
    get() {
      throw new Error("no name");
    },
  });

const REVOKED = () => {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
};

describe.each([
  ["native", {}],
  ["spark", { dialect: "spark" }],
])("in the %s dialect", (_, options) => {
  it.each([
    ["an error whose name throws", WITH_BAD_NAME],
    ["a revoked proxy", REVOKED],
  ])("a handler that throws %s fails only its own ask", async (_, make) => {
    const receiveAndReply = (how) => {
      if (how === "throws") throw make();
      return how === "rejects" ? Promise.reject(make()) : "pong";
    };
    const { ref } = await connectedPair({ receiveAndReply }, { client: options });
    for (const how of ["throws", "rejects"]) {
      expect(await failureOf(ref.ask(how))).toMatchObject({ code: "UNENCODABLE", delivery: "handled" });
    }
    expect(await ref.ask("ping")).toBe("pong");
  });

  it("an ask made by a logger as it hears of a lost peer goes on a new connection", async () => {
    const server = await createEnv({ port: 0 });
    server.setupEndpoint("it", { receiveAndReply: () => "pong" });
    const proxy = await proxyTo(server.address);
    const reply = deferred();
    let onLost = () => reply.resolve(ref.ask("ping"));
    const debug = (_, text) => {
      if (!text.startsWith("Lost")) return;
      onLost();
      onLost = () => {};
    };
    const client = await createEnv({ ...options, logger: { debug, warn() {}, error() {} } });
    const ref = await client.setupEndpointRef(uriOf("it", proxy));
    proxy.cut();
    expect(await reply.promise).toBe("pong");
  });
});

it("a shutdown called by a signal's listener joins the one that fired the signal", async () => {
  const env = await createEnv();
  const inner = deferred();
  const ref = env.setupEndpoint("it", {
    onStart: ({ signal }) => signal.addEventListener("abort", () => inner.resolve(env.shutdown())),
    receiveAndReply: () => "started",
  });
  await ref.ask("ping");
  expect(await env.shutdown()).toBe(await inner.promise);
});
