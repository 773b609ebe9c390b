import { getEventListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { detached, RemoteError, RpcError } from "flintwire";
import { describe, expect, it } from "vitest";
import { closedPort, echo, heldDials, inBothDialects, never, watcher } from "../dialects/both-dialects.js";
import { connectedPair, createEnv, deferred, failureOf, proxyTo, recorder, uriOf } from "../support/envs.js";

const upTo = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index);

class QuotaError extends Error {
  name = "QuotaError";
  code = "E_QUOTA";
  limit = 10;
}

const throwing = {
  receiveAndReply: function storeTheFile() {
    throw new QuotaError("The disk is full", { cause: new TypeError("no blocks") });
  },
};

inBothDialects(({ dialect, env, pair }) => {
  it("gives each of many asks its own reply, whatever order they are answered in", async () => {
    const held = recorder();
    const { ref } = await pair({
      receiveAndReply: (n) => detached(new Promise((resolve) => held.push(() => resolve(-n)))),
    });
    const replies = Promise.all(upTo(200, 1).map((n) => ref.ask(n)));
    for (const answer of (await held.reach(200)).reverse()) answer();
    expect(await replies).toEqual(upTo(200, 1).map((n) => -n));
  });

  // From 2,048 waiting asks, they are rejected in another way.
  it.each([50, 3000])("settles %i asks in the order of their replies, failures among them", async (count) => {
    const { ref } = await pair({
      receiveAndReply(n) {
        if (n % 2) throw new Error(`odd ${n}`);
        return n;
      },
    });
    const settled = recorder();
    for (const n of upTo(count)) ref.ask(n).then(settled.push, ({ message }) => settled.push(message));
    expect(await settled.reach(count)).toEqual(upTo(count).map((n) => (n % 2 ? `odd ${n}` : n)));
  });

  it("lets ask and send be taken off their ref", async () => {
    const sent = recorder();
    const { ref, local } = await pair({ receive: sent.push, receiveAndReply: (n) => n + 1 });
    for (const { ask, send } of [ref, local]) {
      send("note");
      expect(await ask(1)).toBe(2);
    }
    expect(sent.items).toEqual(["note", "note"]);
  });

  it("rejects an ask among thousands for each cause that fails a lone one", async () => {
    const { ref } = await pair({ receiveAndReply: () => detached(never()) });
    const crowd = new AbortController();
    const waiting = upTo(3000).map((n) => failureOf(ref.ask(n, { signal: crowd.signal })));
    const errors = await Promise.all(
      [
        ref.ask(0, { timeoutMs: "soon" }),
        ref.ask(() => {}),
        ref.ask(0, { signal: AbortSignal.abort() }),
        ref.ask(0, { timeoutMs: 1 }),
      ].map(failureOf),
    );
    expect(errors.map(({ code }) => code)).toEqual(["INVALID_OPTION", "UNENCODABLE", "ABORTED", "TIMEOUT"]);
    crowd.abort();
    expect(await Promise.all(waiting)).toMatchObject(Array(3000).fill({ code: "ABORTED" }));
  });

  it("times asks out in the order that they were made, with answered ones between them", async () => {
    const { ref } = await pair({ receiveAndReply: (n) => (n % 2 ? detached(never()) : n) });
    const expired = recorder();
    const asks = upTo(50).map((n) => ref.ask(n, { timeoutMs: 500 }).catch(() => expired.push(n)));
    await Promise.all(asks);
    expect(expired.items.filter((n) => n % 2)).toEqual(upTo(25).map((n) => 2 * n + 1));
  });

  it("forgets asks that timed out, drops their late replies and keeps the socket", async () => {
    const gate = deferred();
    const started = recorder();
    const server = await env({ port: 0 });
    server.setupEndpoint("it", {
      receiveAndReply(message) {
        started.push(message);
        return message === "now" ? "now" : detached(gate.promise);
      },
    });
    const proxy = await proxyTo(server.address);
    const client = await env({ connectionTimeoutMs: 1000 });
    const ref = await client.setupEndpointRef(uriOf("it", proxy));

    const errors = await Promise.all(upTo(1000).map((n) => failureOf(ref.ask(n, { timeoutMs: 20 }))));
    expect(new Set(errors.map(({ code }) => code))).toEqual(new Set(["TIMEOUT"]));
    expect(errors[0].message).toContain(`${ref.uri} within 20 ms`);
    expect(errors[0].delivery).toBe("unknown");
    expect(client.stats().peers).toMatchObject([{ pendingAsks: 0, queued: 0 }]);

    // A leaked request would make the idle rule close the socket in this time.
    await sleep(1500);
    await started.reach(1);
    gate.resolve("late");
    expect(await ref.ask("now")).toBe("now");
    expect(proxy.sockets.items).toHaveLength(1);
  });

  it("keeps order across a slow dial, on one socket, and never writes an ask that expired", async () => {
    const seen = recorder();
    const server = await env({ port: 0 });
    server.setupEndpoint("it", { receive: seen.push, receiveAndReply: seen.push });
    const proxy = await proxyTo(server.address);
    const { lookup, release } = heldDials();
    const ref = (await env({ lookup })).endpointRef(uriOf("it", { host: "slow.test", port: proxy.port }));
    const call = (n) => (n % 2 ? ref.ask(n) : ref.send(n));

    const before = upTo(500).map(call);
    const expired = await failureOf(ref.ask(-1, { timeoutMs: 5 }));
    before.push(...upTo(500, 500).map(call));
    release();
    await seen.reach(1);
    await Promise.all([...before, ...upTo(1000, 1000).map(call)]);

    expect(expired).toMatchObject({ code: "TIMEOUT", delivery: "not-handled" });
    expect(seen.items).toEqual(upTo(2000));
    expect(proxy.sockets.items).toHaveLength(1);
  });

  it("fails everything that waits for a stuck dial together, after one dial", async () => {
    const { lookup, dials } = heldDials();
    const ref = (await env({ lookup, connectTimeoutMs: 200 })).endpointRef("spark://it@stuck.test:1");
    const errors = upTo(100).map((n) => failureOf(ref.ask(n)));
    const first = await errors[0];
    const nextTurn = new Promise((resolve) => setImmediate(resolve, "still waiting"));
    expect(await Promise.race([Promise.all(errors), nextTurn])).toEqual(Array(100).fill(first));
    expect(first).toMatchObject({ code: "CONNECT_FAILED", delivery: "not-handled" });
    expect(first.message).toContain("stuck.test:1");
    expect(dials.items).toHaveLength(1);
  });

  it("does not repeat an ask whose link was cut, and says that it may have run", async () => {
    const seen = recorder();
    const server = await env({ port: 0 });
    server.setupEndpoint("it", {
      receiveAndReply(message) {
        seen.push(message);
        return message === "charge" ? detached(never()) : "ok";
      },
    });
    const proxy = await proxyTo(server.address);
    const ref = await (await env()).setupEndpointRef(uriOf("it", proxy));
    const cut = failureOf(ref.ask("charge"));
    await seen.reach(1);
    proxy.cut();
    expect(await cut).toMatchObject({ code: "CONNECTION_CLOSED", delivery: "unknown" });
    expect(await ref.ask("next")).toBe("ok");
    expect(seen.items).toEqual(["charge", "next"]);
  });

  it("says that an ask to a peer that is down was never sent", async () => {
    const port = await closedPort();
    const error = await failureOf((await env()).endpointRef(uriOf("it", { port })).ask("hi"));
    expect(error).toBeInstanceOf(RpcError);
    expect(error).toMatchObject({ code: "CONNECT_FAILED", delivery: "not-handled" });
    expect(error.message).toContain(`127.0.0.1:${port}`);
  });

  it("keeps the name, message, code, cause and stack of an error whose class is not listed", async () => {
    const { ref } = await pair(throwing);
    const error = await failureOf(ref.ask("put"));
    expect(error).toBeInstanceOf(RemoteError);
    expect(error).toMatchObject({ name: "QuotaError", message: "The disk is full", code: "E_QUOTA" });
    expect(error.delivery).toBe("handled");
    expect(error.cause).toMatchObject({ name: "TypeError", message: "no blocks" });
    expect(error.stack).toContain("storeTheFile");
  });

  it("does not let a handler's own failed call look safe to retry", async () => {
    const { ref } = await pair({
      receiveAndReply: (_, { env }) => env.endpointRef(uriOf("nobody", env.address)).ask("hi"),
    });
    const error = await failureOf(ref.ask("relay"));
    expect(error).toBeInstanceOf(RemoteError);
    expect(error).toMatchObject({ code: "ENDPOINT_NOT_FOUND", delivery: "handled" });
  });

  it("fails only the ask whose reply is too large or cannot travel", async () => {
    const replies = { large: "x".repeat(5000), function: [() => {}], fine: "fine" };
    const { ref } = await pair(
      { receiveAndReply: (key) => replies[key] },
      { server: { maxMessageBytes: 4096 } },
    );
    const [large, unencodable, fine] = await Promise.all([
      failureOf(ref.ask("large")),
      failureOf(ref.ask("function")),
      ref.ask("fine"),
    ]);
    expect(large).toMatchObject({ code: "LIMIT_EXCEEDED", delivery: "handled" });
    expect(large.message).toContain("4096");
    expect(unencodable).toMatchObject({ code: "UNENCODABLE", delivery: "handled" });
    expect(unencodable.message).toContain("function");
    expect(fine).toBe("fine");
  });

  it("refuses a message that cannot travel, before and after connecting", async () => {
    const { ref, local } = await pair(echo);
    for (const each of [ref, (await env()).endpointRef(local.uri)]) {
      const refusal = { code: "UNENCODABLE", delivery: "not-handled" };
      expect(() => each.send([() => {}])).toThrow(expect.objectContaining(refusal));
      expect(await failureOf(each.ask([() => {}]))).toMatchObject(refusal);
      expect(await each.ask("next")).toBe("next");
    }
  });

  it("gives a send that was never delivered to its sender's onDeadLetter", async () => {
    const letters = recorder();
    const client = await env({ onDeadLetter: letters.push });
    const ref = client.endpointRef(uriOf("it", { port: await closedPort() }));
    ref.send(["note"]);
    const [letter] = await letters.reach(1);
    expect(letter).toMatchObject({ direction: "outgoing", endpoint: "it", message: ["note"] });
    expect(letter.error).toMatchObject({ code: "CONNECT_FAILED", delivery: "not-handled" });
    expect(letter.peer).toBe(ref.peer);
  });

  it("reports a send to a missing endpoint to the receiver, and natively to the sender too", async () => {
    const [incoming, outgoing] = [recorder(), recorder()];
    const { server, client, ref } = await pair(echo, {
      server: { onDeadLetter: incoming.push },
      client: { onDeadLetter: outgoing.push },
    });
    client.endpointRef(uriOf("nobody", server.address)).send("note");
    await ref.ask("after it");
    const letter = { endpoint: "nobody", message: "note", error: { code: "ENDPOINT_NOT_FOUND" } };
    expect(incoming.items).toMatchObject([{ ...letter, direction: "incoming" }]);
    expect(outgoing.items).toMatchObject(dialect === "native" ? [{ ...letter, direction: "outgoing" }] : []);
  });

  it("sends a value as it was at the call, before and after connecting", async () => {
    const { ref, local } = await pair(echo);
    for (const each of [ref, (await env()).endpointRef(local.uri)]) {
      const message = [[1], Uint8Array.of(2)];
      const reply = each.ask(message);
      message[0].push("changed");
      message[1][0] = 9;
      expect(await reply).toEqual([[1], Uint8Array.of(2)]);
    }
  });

  it("aborts an ask with the signal's reason, and leaves no listener on the signal", async () => {
    const seen = recorder();
    const { ref } = await pair({
      receiveAndReply(message) {
        seen.push(message);
        return message === "slow" ? detached(never()) : message;
      },
    });
    const controller = new AbortController();
    const { signal } = controller;
    await ref.ask("quick", { signal });
    expect(getEventListeners(signal, "abort")).toEqual([]);

    const slow = failureOf(ref.ask("slow", { signal }));
    await seen.reach(2);
    controller.abort("enough");
    expect(await slow).toMatchObject({ code: "ABORTED", delivery: "unknown", cause: "enough" });
    expect(await failureOf(ref.ask("late", { signal }))).toMatchObject({ delivery: "not-handled" });
    await ref.ask("last");
    expect(seen.items).toEqual(["quick", "slow", "last"]);
  });

  it("times out by askTimeoutMs unless the call has a timeout of its own", async () => {
    const gate = deferred();
    const { ref } = await pair(
      { receiveAndReply: () => detached(gate.promise) },
      { client: { askTimeoutMs: 30, lookupTimeoutMs: 30_000 } },
    );
    const patient = ref.ask("patient", { timeoutMs: Infinity });
    expect((await failureOf(ref.ask("hasty"))).message).toContain("within 30 ms");
    gate.resolve("done");
    expect(await patient).toBe("done");
  });

  it("has send say when to slow down, and drained say when to go on", async () => {
    const seen = recorder();
    const { server } = await pair({ receive: seen.push });
    const { lookup, release } = heldDials();
    const ref = (await env({ lookup })).endpointRef(uriOf("it", { ...server.address, host: "slow.test" }));
    const accepted = upTo(2000).map((n) => ref.send(n));
    expect([accepted[0], accepted.at(-1)]).toEqual([true, false]);
    release();
    await ref.drained();
    expect(ref.send(2000)).toBe(true);
    expect(await seen.reach(2001)).toEqual(upTo(2001));
  });
});

describe("between flintwire envs", () => {
  it("rebuilds an error of a listed class with its fields and cause", async () => {
    const { ref } = await connectedPair(throwing, { client: { errors: [QuotaError] } });
    const error = await failureOf(ref.ask("put"));
    expect(error).toBeInstanceOf(QuotaError);
    expect(error).toMatchObject({ code: "E_QUOTA", limit: 10, cause: { message: "no blocks" } });
  });

  it("keeps the rest of an error that has a field which cannot travel", async () => {
    const { ref } = await connectedPair({
      receiveAndReply: () => Promise.reject(Object.assign(new Error("bad"), { retry() {}, status: 503 })),
    });
    const error = await failureOf(ref.ask("hi"));
    expect(error).toMatchObject({ message: "bad", status: 503 });
    expect(error).not.toHaveProperty("retry");
  });

  it("refuses a message that is over the receiver's limit without losing the connection", async () => {
    const { endpoint, names } = watcher();
    const { ref } = await connectedPair(endpoint, { server: { maxMessageBytes: 4096 } });
    const error = await failureOf(ref.ask("x".repeat(1 << 20)));
    expect(error).toMatchObject({ code: "LIMIT_EXCEEDED", delivery: "not-handled" });
    await ref.ask("next");
    expect(names()).toEqual(["connected"]);
  });
});

describe("a local call", () => {
  it("passes the message, the reply and a thrown error by reference", async () => {
    const ref = (await createEnv()).setupEndpoint("it", {
      receiveAndReply: (message) => (message instanceof Error ? Promise.reject(message) : message),
    });
    const message = { callback() {} };
    const error = new QuotaError("full");
    expect(await ref.ask(message)).toBe(message);
    expect(await failureOf(ref.ask(error))).toBe(error);
  });

  it("never runs the handler inside the call", async () => {
    const seen = recorder();
    (await createEnv()).setupEndpoint("it", { receive: seen.push }).send("note");
    expect(seen.items).toEqual([]);
    expect(await seen.reach(1)).toEqual(["note"]);
  });

  it("does not run an ask that timed out in the inbox", async () => {
    const gate = deferred();
    const seen = recorder();
    const ref = (await createEnv()).setupEndpoint("it", {
      onStart: () => gate.promise,
      receiveAndReply: seen.push,
    });
    const error = await failureOf(ref.ask("stale", { timeoutMs: 5 }));
    gate.resolve();
    await ref.ask("fresh");
    expect(error).toMatchObject({ code: "TIMEOUT", delivery: "not-handled" });
    expect(seen.items).toEqual(["fresh"]);
  });
});
