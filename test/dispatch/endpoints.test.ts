import { setImmediate as nextTurn } from "node:timers/promises";
import { caseClass, defineEndpoint, detached, implementEndpoint, jvm, RemoteError } from "flintwire";
import { describe, expect, it } from "vitest";
import { echo, inBothDialects } from "../dialects/both-dialects.js";
import { createEnv, deferred, failureOf, recorder, uriOf } from "../support/envs.js";

const classes = [
  caseClass("add", { className: "demo.Add", uid: 1n, fields: { n: jvm.int } }),
  caseClass("reset", { className: "demo.Reset$", uid: 2n }),
  caseClass("constructor", { className: "demo.Constructor$", uid: 3n }),
];

function counter(total = 0) {
  return defineEndpoint({
    receiveAndReply: { add: ({ n }) => (total += n) },
    receive: { reset: () => (total = 0) },
  });
}

/** Its handlers stay in progress until the test lets each go. */
function gated(rest = {}) {
  const runs = recorder();
  const handle = (message) => new Promise((finish) => runs.push({ message, finish }));
  return { runs, endpoint: { receive: handle, receiveAndReply: handle, ...rest } };
}

inBothDialects(({ dialect, pair }) => {
  const declared = { server: { classes }, client: { classes } };

  it("picks a handler by the message's type", async () => {
    const { ref } = await pair(counter(10), declared);
    expect(await ref.ask({ type: "add", n: 2 })).toBe(12);
    ref.send({ type: "reset" });
    expect(await ref.ask({ type: "add", n: 3 })).toBe(3);
  });

  it.each([
    [{ type: "reset" }, 'type "reset"'],
    [{ type: "constructor" }, 'type "constructor"'],
    ["add", "without a type"],
    [null, "without a type"],
  ])("refuses %j, for which the table has no handler of its own", async (message, text) => {
    const { ref } = await pair(counter(), declared);
    const error = await failureOf(ref.ask(message));
    expect(error).toMatchObject({ name: "RpcError", code: "UNSUPPORTED_MESSAGE", delivery: "not-handled" });
    expect(error.message).toContain(text);
  });

  it("makes a dead letter of a send that no handler takes", async () => {
    const letters = recorder();
    const options = { classes, onDeadLetter: letters.push };
    const { ref } = await pair(counter(), { server: options, client: options });
    const message = { type: "add", n: 1 };
    ref.send(message);
    expect(await ref.ask(message)).toBe(1);
    const directions = dialect === "native" ? ["incoming", "outgoing"] : ["incoming"];
    expect(letters.items).toMatchObject(
      directions.map((direction) => ({ direction, message, error: { code: "UNSUPPORTED_MESSAGE" } })),
    );
  });

  it("gives every message to a handler that is one function", async () => {
    const { ref } = await pair(echo);
    const messages = ["text", 1, null, undefined, [true]];
    expect(await Promise.all(messages.map((message) => ref.ask(message)))).toEqual(messages);
  });

  it("fails only the ask whose handler throws, and tells onError before the next message", async () => {
    const log = [];
    const { ref } = await pair({
      receiveAndReply(message) {
        log.push(message);
        if (message === "throw") throw new Error("thrown");
        if (message === "reject") return Promise.reject(new Error("rejected"));
        if (message === "text") throw "a string";
        return "fine";
      },
      onError: (error) => log.push(`onError: ${error.message ?? error}`),
    });
    const failures = ["throw", "reject", "text"].map((message) => failureOf(ref.ask(message)));
    expect(await ref.ask("next")).toBe("fine");
    const errors = await Promise.all(failures);
    expect(errors.map(({ message }) => message)).toEqual([
      "thrown",
      "rejected",
      "The handler threw a string",
    ]);
    for (const error of errors) expect(error).toBeInstanceOf(RemoteError);
    expect(log.join(", ")).toBe(
      "throw, onError: thrown, reject, onError: rejected, text, onError: a string, next",
    );
  });

  it("runs one handler at a time, in order, across awaits", async () => {
    const log = [];
    const handle = async (n) => {
      log.push(`start ${n}`);
      await nextTurn();
      log.push(`end ${n}`);
    };
    const { ref } = await pair({ receive: handle, receiveAndReply: handle });
    ref.send(1);
    ref.send(2);
    await ref.ask(3);
    expect(log.join(", ")).toBe("start 1, end 1, start 2, end 2, start 3, end 3");
  });

  it("runs as many handlers at once as concurrency allows", async () => {
    const { endpoint, runs } = gated({ concurrency: 2 });
    const { server, client, ref } = await pair(endpoint);
    const replies = [1, 2, 3].map((n) => ref.ask(n));
    await client.setupEndpointRef(ref.uri);
    await runs.reach(2);
    expect(server.stats().endpoints).toMatchObject([{ running: 2, queued: 1 }]);
    runs.items[1].finish("second");
    expect(await replies[1]).toBe("second");
    for (const { finish } of await runs.reach(3)) finish("other");
    expect(await Promise.all(replies)).toEqual(["other", "second", "other"]);
  });

  it("frees the inbox for a detached reply, which may fail later", async () => {
    const [good, bad] = [deferred(), deferred()];
    const errors = recorder();
    const { ref } = await pair({
      receiveAndReply(message) {
        if (message === "good") return detached(good.promise);
        return message === "bad" ? nextTurn(detached(bad.promise)) : "now";
      },
      onError: errors.push,
    });
    const late = Promise.all([ref.ask("good"), failureOf(ref.ask("bad"))]);
    expect(await ref.ask("other")).toBe("now");
    good.resolve("later");
    bad.reject(new Error("too late"));
    expect(await late).toMatchObject(["later", { message: "too late" }]);
    expect(await errors.reach(1)).toMatchObject([{ message: "too late" }]);
  });

  it("finds no endpoint once it has stopped, and a new one of the same name through the old ref", async () => {
    const { server, client, local, ref } = await pair(echo);
    await server.stop(local);
    const notFound = { code: "ENDPOINT_NOT_FOUND", delivery: "not-handled" };
    expect(await failureOf(ref.ask("hi"))).toMatchObject(notFound);
    expect(await failureOf(client.setupEndpointRef(ref.uri))).toMatchObject(notFound);
    server.setupEndpoint("it", { receiveAndReply: () => "the new one" });
    expect(await ref.ask("hi")).toBe("the new one");
  });

  it("reaches the new endpoint of a name at once, while the old one is still stopping", async () => {
    const gate = deferred();
    const { server, local, ref } = await pair({ receiveAndReply: () => "old", onStop: () => gate.promise });
    expect(await ref.ask("hi")).toBe("old");
    const stopped = server.stop(local);
    server.setupEndpoint("it", { receiveAndReply: () => "new" });
    expect(await ref.ask("hi")).toBe("new");
    gate.resolve();
    await stopped;
  });

  it("lets a lookup wait for an endpoint that is not set up yet", async () => {
    const { server, client, ref } = await pair(echo);
    const found = client.setupEndpointRef(uriOf("late", server.address), { waitForPeer: true });
    await ref.ask("after the first try");
    server.setupEndpoint("late", echo);
    expect(await (await found).ask("hi")).toBe("hi");
  });
});

describe("hooks", () => {
  it("finish onStart before any message, and run onStop last and alone, whatever the concurrency", async () => {
    const env = await createEnv();
    const log = [];
    const step = (name) => async () => {
      log.push(name);
      await nextTurn();
      log.push(`/${name}`);
    };
    const hooks = { onStart: step("start"), onStop: step("stop") };
    const ref = env.setupEndpoint("it", { ...hooks, concurrency: 4, receive: (name) => step(name)() });
    ref.send("a");
    ref.send("b");
    await env.stop(ref);
    expect(log.join(" ")).toBe("start /start a b /a /b stop /stop");
  });

  it("run after setupEndpoint has returned", async () => {
    const started = deferred();
    const ref = (await createEnv()).setupEndpoint("it", { onStart: () => started.resolve(ref.name) });
    expect(await started.promise).toBe("it");
  });

  it("get a context that lacks what only a message has", async () => {
    const started = deferred();
    (await createEnv()).setupEndpoint("it", { onStart: (context) => started.resolve(context) });
    const context = await started.promise;
    const names = ["self", "signal", "sender", "identity", "metadata", "remainingMs"];
    expect(names.filter((name) => name in context)).toEqual(["self", "signal"]);
  });

  it("pass what they throw to onError", async () => {
    const env = await createEnv();
    const errors = [];
    const ref = env.setupEndpoint("it", {
      ...echo,
      onStart: () => Promise.reject(new Error("in onStart")),
      onStop() {
        throw new Error("in onStop");
      },
      onError: ({ message }) => errors.push(message),
    });
    await expect(ref.ask("hi")).rejects.toMatchObject({ code: "START_FAILED" });
    await env.stop(ref);
    expect(errors).toEqual(["in onStart", "in onStop"]);
  });

  it("may detach, and their signal fires when the endpoint stops", async () => {
    const env = await createEnv();
    const aborted = deferred();
    const ref = env.setupEndpoint("it", {
      ...echo,
      onStart({ signal }) {
        signal.addEventListener("abort", () => aborted.resolve(signal.reason));
        return detached(aborted.promise);
      },
    });
    expect(await ref.ask("hi")).toBe("hi");
    await env.stop(ref);
    expect(await aborted.promise).toMatchObject({ code: "ABORTED" });
  });
});

describe("a context", () => {
  it("has the endpoint's ref, its env and the sender", async () => {
    const env = await createEnv({ port: 0 });
    const ref = env.setupEndpoint("it", implementEndpoint({ receiveAndReply: (_, context) => context }));
    const context = await ref.ask("hi");
    expect(context.self.uri).toBe(ref.uri);
    expect(context.env).toBe(env);
    expect(context.sender).toBe(ref.peer);
    expect(context.signal.aborted).toBe(false);
  });

  it("stops the endpoint after the messages that it already has", async () => {
    const letters = recorder();
    const env = await createEnv({ onDeadLetter: letters.push });
    const log = recorder();
    const ref = env.setupEndpoint("it", {
      receive(message, { stop }) {
        log.push(message);
        stop();
      },
      onStop: () => log.push("onStop"),
    });
    ref.send("first");
    ref.send("second");
    expect(await log.reach(3)).toEqual(["first", "second", "onStop"]);
    ref.send("third");
    expect(await letters.reach(1)).toMatchObject([
      { message: "third", error: { code: "ENDPOINT_NOT_FOUND" } },
    ]);
  });
});

describe("stop", () => {
  it("frees the name at once, and resolves after the queue and onStop", async () => {
    const env = await createEnv();
    let stops = 0;
    const { endpoint, runs } = gated({ onStop: () => stops++ });
    const ref = env.setupEndpoint("it", endpoint);
    const reply = ref.ask("queued");
    const stopped = env.stop(ref);
    env.setupEndpoint("it", echo);
    expect(await ref.ask("to the new one")).toBe("to the new one");
    (await runs.reach(1))[0].finish("done");
    await stopped;
    expect([await reply, stops]).toEqual(["done", 1]);
  });

  it("waits for onStop even if the endpoint was already stopping", async () => {
    const env = await createEnv();
    const log = [];
    const ref = env.setupEndpoint("it", { onStop: () => nextTurn().then(() => log.push("onStop")) });
    void env.stop(ref);
    await env.stop(ref);
    expect(log).toEqual(["onStop"]);
  });

  it("still delivers a detached reply", async () => {
    const env = await createEnv();
    const gate = deferred();
    const ref = env.setupEndpoint("it", { receiveAndReply: () => detached(gate.promise) });
    const reply = ref.ask("hi");
    await env.stop(ref);
    gate.resolve("late");
    expect(await reply).toBe("late");
  });
});

describe("setupEndpoint", () => {
  it.each(["taken", "endpoint-verifier", "flintwire-hello"])("refuses the name %s", async (name) => {
    const env = await createEnv();
    env.setupEndpoint("taken", echo);
    expect(() => env.setupEndpoint(name, echo)).toThrow(
      expect.objectContaining({ code: "ENDPOINT_EXISTS", message: expect.stringContaining(name) }),
    );
  });

  it("calls an endpoint's methods on the endpoint", async () => {
    class Tally {
      #total = 0;
      onStart() {
        this.#total = 10;
      }
      receiveAndReply(n) {
        return this.#total + n;
      }
    }
    expect(await (await createEnv()).setupEndpoint("it", new Tally()).ask(1)).toBe(11);
  });
});
