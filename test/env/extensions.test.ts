import { detached, RpcError } from "flintwire";
import { describe, expect, test, vi } from "vitest";
import { createEnv, deferred, failureOf, recorder, uriOf } from "../support/envs.js";

const OPEN = { check: () => undefined };

/** A server with the family "room", and a client. `at(key)` is the client's ref. */
async function rooms(create, options = {}, envOptions = {}) {
  const server = await createEnv({ port: 0, ...envOptions });
  const client = await createEnv();
  const all = { create, fenceFor: () => OPEN, idleMs: Infinity, maxEndpoints: Infinity, ...options };
  const family = server.extend().setupFamily("room", all);
  const at = (key) => client.endpointRef(uriOf(encodeURIComponent(`#room#${key}`), server.address));
  return { server, client, family, at };
}

describe("a family", () => {
  test("makes one endpoint for each key, at its first message", async () => {
    const { family, at } = await rooms(async (key) => {
      let count = 0;
      return { receiveAndReply: () => `${key}:${++count}` };
    });
    expect(family.size).toBe(0);
    const replies = await Promise.all(["a", "a#b", "a"].map((key) => at(key).ask(0)));
    expect(replies).toEqual(["a:1", "a#b:1", "a:2"]);
    expect(family.size).toBe(2);
    family.close();
    expect((await failureOf(at("c").ask(0))).code).toBe("ENDPOINT_NOT_FOUND");
  });

  test("starts a successor only after the onStop of the endpoint before it", async () => {
    const log = recorder();
    const saved = deferred();
    const { server, at } = await rooms(() => {
      log.push("create");
      return {
        receiveAndReply: (message, { stop }) => (message === "stop" ? stop() : message),
        onStop: () => {
          log.push("stopping");
          return saved.promise.then(() => log.push("stopped"));
        },
      };
    });
    await at("a").ask("stop");
    await log.reach(2);
    const reply = at("a").ask("next");
    await vi.waitFor(() => expect(server.stats().endpoints[0].queued).toBe(1));
    saved.resolve();
    expect(await reply).toBe("next");
    expect(log.items).toEqual(["create", "stopping", "stopped", "create"]);
  });

  test("stops an endpoint that is idle, and not one that owes a reply", async () => {
    const stopped = recorder();
    const later = deferred();
    const { at } = await rooms(
      (key) => ({
        receiveAndReply: () => (key === "busy" ? detached(later.promise) : 0),
        onStop: () => stopped.push(key),
      }),
      { idleMs: 20 },
    );
    const busy = at("busy").ask(0);
    await at("idle").ask(0);
    expect(await stopped.reach(1)).toEqual(["idle"]);
    later.resolve(1);
    expect(await busy).toBe(1);
    expect(await stopped.reach(2)).toEqual(["idle", "busy"]);
  });

  test("stops the longest idle to make room, and refuses a new key when all are busy", async () => {
    const stopped = [];
    const waiting = recorder();
    const later = deferred();
    const { family, at } = await rooms(
      (key) => ({
        receiveAndReply: (message) => (message === "wait" ? (waiting.push(key) ?? later.promise) : 0),
        onStop: () => stopped.push(key),
      }),
      { maxEndpoints: 2 },
    );
    for (const key of ["a", "b", "a", "c"]) await at(key).ask(0);
    expect([stopped, family.size]).toEqual([["b"], 2]);
    const busy = [at("a").ask("wait"), at("c").ask("wait")];
    await waiting.reach(2);
    expect(await failureOf(at("d").ask(0))).toMatchObject({ code: "OVERLOADED", delivery: "not-handled" });
    later.resolve();
    await Promise.all(busy);
    expect(await at("d").ask(0)).toBe(0);
  });

  test("withholds a reply, an error and a detached reply once the fence is lost", async () => {
    let lost: RpcError | undefined;
    const begun = recorder();
    const later = deferred();
    const handlers = {
      reply: () => later.promise,
      error: () => later.promise.then(() => Promise.reject(new Error("stale"))),
      detached: () => detached(later.promise),
    };
    const { at } = await rooms((key) => ({ receiveAndReply: () => begun.push(key) ?? handlers[key]() }), {
      fenceFor: () => ({ check: () => lost }),
    });
    const running = Object.keys(handlers).map((key) => failureOf(at(key).ask(0)));
    const queued = failureOf(at("reply").ask(0));
    await begun.reach(3);
    lost = new RpcError("NOT_OWNER", "Lost");
    later.resolve("stale");
    for (const error of await Promise.all(running)) {
      expect(error).toMatchObject({ code: "NOT_OWNER", delivery: "unknown" });
    }
    expect(await queued).toMatchObject({ code: "NOT_OWNER", delivery: "not-handled" });
    expect(begun.items).toHaveLength(3);
  });

  test("gives its endpoints the network hooks and the interceptors", async () => {
    const seen = recorder();
    const interceptors = [{ incoming: (call, next) => seen.push(call.endpoint) ?? next() }];
    const create = () => ({ receiveAndReply: () => 0, onDisconnected: () => seen.push("disconnected") });
    const { client, at } = await rooms(create, {}, { interceptors });
    await at("a").ask(0);
    await client.shutdown();
    expect(await seen.reach(2)).toEqual(["#room#a", "disconnected"]);
  });

  test("is one row of the stats, which counts the endpoints that are gone", async () => {
    const { server, family, at } = await rooms(() => ({ receiveAndReply: () => 0 }));
    for (const key of ["a", "b"]) await at(key).ask(0);
    await family.stop(OPEN);
    await at("a").ask(0);
    expect(server.stats().endpoints).toMatchObject([{ name: "#room#*", handled: 3 }]);
  });

  test("refuses a bad name, a missing option and a second of one name", async () => {
    const { server } = await rooms(() => ({}));
    const options = { create: () => ({}), fenceFor: () => OPEN, idleMs: 1, maxEndpoints: 1 };
    const { setupFamily } = server.extend();
    expect(() => setupFamily("a#b", options)).toThrow(/family name/);
    expect(() => setupFamily("hall", { ...options, idleMs: undefined })).toThrow(/idleMs/);
    expect(() => setupFamily("room", options)).toThrow(/already/);
  });
});

describe("onShutdown", () => {
  test("runs while the env still serves its peers", async () => {
    const { server, at } = await rooms(() => ({ receiveAndReply: () => "served" }));
    const seen = [];
    server.extend({ onShutdown: async (timeoutMs) => seen.push(timeoutMs, await at("a").ask(0)) });
    server.extend({ onShutdown: () => seen.push("closed") }).close();
    await server.shutdown({ timeoutMs: 20_000 });
    expect(seen).toEqual([10_000, "served"]);
    expect(() => server.extend()).toThrow(/shut down/);
  });

  test("cannot keep the env open by throwing or by never ending", async () => {
    const warnings = [];
    const env = await createEnv({
      logger: { debug() {}, error() {}, warn: (_, text) => warnings.push(text) },
    });
    env.extend({ onShutdown: () => new Promise(() => {}) });
    env.extend({ onShutdown: () => Promise.reject(new Error("broken")) });
    await env.shutdown({ timeoutMs: 50 });
    expect(warnings).toEqual(["An extension's onShutdown threw: broken"]);
  });
});
