import { Server } from "node:net";
import { networkInterfaces } from "node:os";
import { caseClass, RpcEnv } from "flintwire";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { closedPort, echo, inBothDialects, resolvingTo } from "../dialects/both-dialects.js";
import { mockSpark, recorded } from "../dialects/raw-peer.js";
import { createEnv, failureOf, mockServer, proxyTo, recorder, uriOf } from "../support/envs.js";

const hasIpv6 = Object.values(networkInterfaces()).some((each) =>
  each.some(({ address }) => address === "::1"),
);

inBothDialects(({ env, pair }) => {
  it("connects to a host name with an underscore, and warns the env that advertises one", async () => {
    const warnings = [];
    const logger = { debug() {}, error() {}, warn: (_, text) => warnings.push(text) };
    const lookup = resolvingTo("127.0.0.1");
    const { server, ref } = await pair(echo, {
      server: { host: "My_Worker", lookup, logger },
      client: { lookup },
    });
    expect(ref.uri).toBe(`spark://it@my_worker:${server.address.port}`);
    expect(await ref.ask("hi")).toBe("hi");
    expect(warnings).toEqual([expect.stringMatching(/"my_worker".*JVM peers may refuse it/)]);
  });

  it("tries each address of a name, and lists them all if none answers", async () => {
    const { server, client } = await pair(echo, { client: { lookup: resolvingTo("::1", "127.0.0.1") } });
    const at = (port) => client.endpointRef(uriOf("it", { host: "both.test", port }));
    expect(await at(server.address.port).ask("hi")).toBe("hi");
    const port = await closedPort();
    const { code, message } = await failureOf(at(port).ask("hi"));
    expect(code).toBe("CONNECT_FAILED");
    expect(message).toContain(`::1:${port}`);
    expect(message).toContain(`127.0.0.1:${port}`);
  });

  it("hands on a ref with the advertised address, not the bound one", async () => {
    const bound = { port: 0 };
    const proxy = await proxyTo(bound);
    bound.port = await closedPort();
    const owner = await env({ port: bound.port, advertisedPort: proxy.port });
    const mine = owner.setupEndpoint("mine", echo);
    expect(owner.address).toEqual({ host: "127.0.0.1", port: proxy.port });

    const third = (await env({ port: 0 })).setupEndpoint("third", {
      receiveAndReply: (ref) => ref.ask(ref.uri),
    });
    const { local: relay } = await pair({
      receiveAndReply: (ref, { env }) => env.endpointRef(third.uri).ask(ref),
    });
    expect(await owner.endpointRef(relay.uri).ask(mine)).toBe(uriOf("mine", proxy));
    expect(proxy.sockets.items).toHaveLength(1);
  });

  it.runIf(hasIpv6)("listens, dials and calls back over IPv6", async () => {
    const options = { port: 0, host: "[0:0:0:0:0:0:0:1]" };
    const { client, ref } = await pair(
      { receiveAndReply: (ref) => ref.ask(ref.uri) },
      { server: options, client: options },
    );
    expect(await ref.ask(client.setupEndpoint("mine", echo))).toBe(
      `spark://mine@[::1]:${client.address.port}`,
    );
  });
});

describe("an address", () => {
  it.each([
    ["[2001:db8::a]", "[2001:0db8:0000:0000:0000:0000:0000:000a]", "[2001:DB8:0:0::A]"],
    ["worker.example", "WORKER.Example"],
  ])("is the same as %s however it is spelled, and survives a URL", async (canonical, ...spellings) => {
    const env = await createEnv();
    const { uri, peer } = env.endpointRef(`spark://it@${canonical}:7077`);
    expect(uri).toBe(`spark://it@${canonical}:7077`);
    for (const host of spellings) {
      const ref = env.endpointRef(new URL(`spark://it@${host}:7077`).href);
      expect([ref.uri, env.endpointRef(`spark://it@${host}:7077`).uri]).toEqual([uri, uri]);
      expect(ref.peer).toBe(peer);
    }
  });

  it("is loopback by default, and absent in client mode", async () => {
    expect((await createEnv({ port: 0 })).address).toEqual({ host: "127.0.0.1", port: expect.any(Number) });
    expect((await createEnv()).address).toBeUndefined();
  });

  it("is named when its host cannot be resolved", async () => {
    const lookup = (host, _, done) => setImmediate(done, new Error(`getaddrinfo ENOTFOUND ${host}`));
    const error = await failureOf(
      (await createEnv({ lookup })).setupEndpointRef("spark://it@missing.test:1"),
    );
    expect(error.code).toBe("CONNECT_FAILED");
    expect(error.message).toMatch(/missing\.test:1.*ENOTFOUND/);
  });
});

describe("listening", () => {
  it("moves on from a port that is taken only if asked to, and reports the real port", async () => {
    const { port } = await mockServer(() => {});
    const error = await failureOf(RpcEnv.create({ port }));
    expect(error.code).toBe("LISTEN_FAILED");
    expect(error.message).toContain(`127.0.0.1:${port}`);

    const env = await createEnv({ port, portRetries: 50 });
    expect(env.address.port).toBeGreaterThan(port);
    expect(await (await createEnv()).endpointRef(env.setupEndpoint("it", echo).uri).ask("hi")).toBe("hi");
  });

  it("fails at once, naming the address, when another port would not help", async () => {
    const listen = vi.spyOn(Server.prototype, "listen").mockImplementation(function () {
      const error = Object.assign(new Error("address not available"), { code: "EADDRNOTAVAIL" });
      setImmediate(() => this.emit("error", error));
      return this;
    });
    onTestFinished(() => listen.mockRestore());
    const error = await failureOf(RpcEnv.create({ port: 7077, portRetries: 16 }));
    expect(error.message).toBe("Could not listen on 127.0.0.1:7077: address not available");
    expect(listen).toHaveBeenCalledOnce();
  });
});

describe("a JVM whose class has another UID", () => {
  async function skewed() {
    const error =
      "java.io.InvalidClassException: demo.Stop$; local class incompatible: " +
      "stream classdesc serialVersionUID = 1, local class serialVersionUID = -2\n\tat java.io.ObjectStreamClass";
    const jvm = await mockSpark("4.1.2", ({ name }) =>
      name === "it" ? { header: { type: "RpcFailure", error } } : recorded("4.1.2", "rpc.null.reply"),
    );
    const letters = recorder();
    const classes = [caseClass("Stop", { className: "demo.Stop$", uid: 1n })];
    const env = await createEnv({ classes, onDeadLetter: letters.push });
    return { env, jvm, letters, ref: await env.setupEndpointRef(uriOf("it", jvm)) };
  }

  it("fails an ask with the class and both UIDs", async () => {
    const { ref } = await skewed();
    expect(await failureOf(ref.ask({ type: "Stop" }))).toMatchObject({
      code: "UID_MISMATCH",
      delivery: "not-handled",
      message: `Class demo.Stop$ was sent with UID 1, but the peer's has UID -2 (ask "Stop" to "it")`,
    });
  });

  it("drops a send without a word, and the connection goes on", async () => {
    const { env, jvm, letters, ref } = await skewed();
    ref.send({ type: "Stop" });
    expect(await env.endpointRef(uriOf("other", jvm)).ask("hi")).toBeNull();
    expect(jvm.requests.items.at(-2)).toMatchObject({ type: "OneWayMessage", name: "it" });
    expect([letters.items.length, jvm.sockets.items.length]).toEqual([0, 1]);
  });
});
