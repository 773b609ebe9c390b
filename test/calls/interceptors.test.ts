import { detached, RpcError } from "flintwire";
import { expect, test } from "vitest";
import { connectedPair, deferred, failureOf, recorder } from "../support/envs.js";

const echo = { receiveAndReply: (message, { metadata }) => ({ message, metadata }) };

test("metadata reaches the handler, with asks and sends, locally too", async () => {
  const seen = recorder();
  const { ref, local } = await connectedPair({ ...echo, receive: (_, c) => seen.push(c.metadata) });
  const metadata = { tenant: "租户", ["__proto__"]: "x" };
  for (const target of [ref, local]) {
    expect(Object.entries((await target.ask(1, { metadata })).metadata)).toEqual(Object.entries(metadata));
    expect((await target.ask(1)).metadata).toEqual({});
    target.send(1, { metadata: { a: "b" } });
  }
  expect(await seen.reach(2)).toEqual([{ a: "b" }, { a: "b" }]);
});

test("metadata that is not text is refused", async () => {
  const { ref } = await connectedPair(echo);
  expect((await failureOf(ref.ask(1, { metadata: { n: 1 } }))).message).toContain("metadata");
  expect(() => ref.send(1, { metadata: new Map() })).toThrow(/metadata/);
});

test("interceptors nest in order on both sides, and can change the call and the reply", async () => {
  const steps = [];
  const named = (name, side) => ({
    async [side](call, next) {
      steps.push(`${name} ${call.kind} ${call.endpoint}`);
      call.metadata[name] = "was here";
      call.message += name;
      const reply = await next();
      steps.push(`${name} done`);
      return { ...reply, last: name };
    },
  });
  const { ref } = await connectedPair(echo, {
    client: { interceptors: [named("a", "outgoing"), named("b", "outgoing")] },
    server: { interceptors: [named("c", "incoming")] },
  });
  expect(await ref.ask("")).toEqual({
    message: "abc",
    metadata: { a: "was here", b: "was here", c: "was here" },
    last: "a",
  });
  expect(steps).toEqual(["a ask it", "b ask it", "c ask it", "c done", "b done", "a done"]);
});

test("an incoming interceptor can turn a call away", async () => {
  let runs = 0;
  const guard = {
    incoming(call, next) {
      if (call.metadata.token === "open") return next();
      throw Object.assign(new Error("No entry"), { code: "DENIED" });
    },
  };
  const { ref } = await connectedPair(
    { receiveAndReply: () => ++runs },
    { server: { interceptors: [guard] } },
  );
  expect(await failureOf(ref.ask(1))).toMatchObject({ message: "No entry", code: "DENIED" });
  expect(await ref.ask(1, { metadata: { token: "open" } })).toBe(1);
});

test("an interceptor sees a detached handler's real reply, and the inbox moves on meanwhile", async () => {
  const replies = [];
  const late = deferred();
  const watcher = {
    async incoming(_, next) {
      replies.push(await next());
      return replies.at(-1);
    },
  };
  const { ref } = await connectedPair(
    { receiveAndReply: (message) => (message === "slow" ? detached(late.promise) : "quick") },
    { server: { interceptors: [watcher] } },
  );
  const slow = ref.ask("slow");
  expect(await ref.ask("quick")).toBe("quick");
  late.resolve("late");
  expect(await slow).toBe("late");
  expect(replies).toEqual(["quick", "late"]);
});

test("intercepted calls keep their order, and their values as they were", async () => {
  const seen = recorder();
  const passing = { outgoing: async (_, next) => await next() };
  const { ref } = await connectedPair(
    { receive: (m) => seen.push(m.n), receiveAndReply: (m) => seen.push(m.n) },
    { client: { interceptors: [passing] } },
  );
  const message = { n: 0 };
  for (; message.n < 100; message.n++) message.n % 2 ? ref.send(message) : void ref.ask(message);
  expect(await seen.reach(100)).toEqual([...Array(100).keys()]);
});

test.each([
  ["before next", () => {}, "not-handled"],
  ["after an attempt that was refused", (next) => next().catch(() => {}), "not-handled", "nobody"],
  ["after an attempt that was answered", (next) => next(), "unknown"],
  ["while an attempt is under way", (next) => void next(), "unknown"],
])("an outgoing interceptor's error %s tells whether the ask ran", async (_, attempt, delivery, name) => {
  const outgoing = async (_call, next) => {
    await attempt(next);
    throw new RpcError("CONNECT_FAILED", "No luck");
  };
  const { ref, client } = await connectedPair(echo, { client: { interceptors: [{ outgoing }] } });
  const target = name ? client.endpointRef(ref.uri.replace(`${ref.name}@`, `${name}@`)) : ref;
  expect(await failureOf(target.ask(1))).toMatchObject({ code: "CONNECT_FAILED", delivery });
});

test("a send that an interceptor stops is a dead letter", async () => {
  const letters = recorder();
  const cause = new Error("Not today");
  const { ref } = await connectedPair(echo, {
    client: { onDeadLetter: letters.push, interceptors: [{ outgoing: () => Promise.reject(cause) }] },
  });
  ref.send("note");
  expect(await letters.reach(1)).toMatchObject([
    { message: "note", error: { cause, delivery: "not-handled" } },
  ]);
});
