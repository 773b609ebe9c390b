import { AsyncLocalStorage } from "node:async_hooks";
import { describe, expect, it } from "vitest";
import { createEnv, failureOf, recorder } from "../support/envs.js";
import late from "../threads/fixtures/late.js";
import { fixture } from "../threads/fixtures/support.js";

const user = new AsyncLocalStorage();
const whoAmI = { receiveAndReply: () => user.getStore() ?? "nobody" };

it("a handler never sees the store of the caller that woke the loop", async () => {
  const ref = (await createEnv()).setupEndpoint("it", whoAmI);
  const replies = ["first", "second"].map((name) => user.run(name, () => ref.ask("who")));
  expect(await Promise.all(replies)).toEqual(["nobody", "nobody"]);
});

it("nor that of the call that dialled its socket", async () => {
  const server = await createEnv({ port: 0 });
  const { uri } = server.setupEndpoint("it", { receiveAndReply: (ref) => ref.ask("who") });
  const client = await createEnv();
  const mine = client.setupEndpoint("mine", whoAmI);
  const ref = client.endpointRef(uri);
  await user.run("dialler", async () => {
    expect(await ref.ask(mine)).toBe("nobody");
    expect(user.getStore()).toBe("dialler");
  });
  expect(await ref.ask(mine)).toBe("nobody");
});

it("but sees the one that an interceptor sets for its own call", async () => {
  const incoming = ({ metadata }, next) => (metadata.user ? user.run(metadata.user, next) : next());
  const ref = (await createEnv({ interceptors: [{ incoming }] })).setupEndpoint("it", whoAmI);
  const replies = [ref.ask("who", { metadata: { user: "first" } }), ref.ask("who")];
  expect(await Promise.all(replies)).toEqual(["first", "nobody"]);
});

describe.each([
  { caller: "a peer", place: "the main thread" },
  { caller: "a peer", place: "a worker thread" },
  { caller: "its own env", place: "the main thread" },
])("an interceptor's store holds for a call from $caller to $place", ({ caller, place }) => {
  async function setUp() {
    const told = recorder();
    const incoming = ({ metadata }, next) => (metadata.user ? user.run(metadata.user, next) : next());
    const outgoing = ({ endpoint, kind, message }, next) => {
      if (endpoint === "witness" && kind === "send") told.push([message, user.getStore()]);
      return next();
    };
    const env = await createEnv({ port: 0, interceptors: [{ incoming, outgoing }] });
    const witness = env.setupEndpoint("witness", {
      receive() {},
      receiveAndReply: () => "x".repeat(100_000),
    });
    const local =
      place === "a worker thread"
        ? env.setupIsolatedEndpoint("it", fixture("late.js"), { data: witness })
        : env.setupEndpoint("it", late(witness));
    const ref = caller === "a peer" ? (await createEnv()).endpointRef(local.uri) : local;
    return { told, ask: (type, options?) => ref.ask({ type }, { metadata: { user: "ada" }, ...options }) };
  }
  const readOne = async (stream) => {
    for await (const _ of stream) break;
  };

  it("in a timer, in onError and in the listeners of its signal", async () => {
    const { told, ask } = await setUp();
    await ask("timer");
    await told.reach(1);
    await failureOf(ask("onError"));
    const controller = new AbortController();
    const aborted = failureOf(ask("signal", { signal: controller.signal }));
    await told.reach(3);
    controller.abort();
    await aborted;
    expect(await told.reach(4)).toEqual(
      ["timer", "onError", "listening", "signal"].map((each) => [each, "ada"]),
    );
  });

  it("in the generators of its reply", async () => {
    const { told, ask } = await setUp();
    await readOne(await ask("generator"));
    await told.reach(1);
    await readOne((await ask("field")).stream);
    expect(await told.reach(2)).toEqual([
      ["generator", "ada"],
      ["field", "ada"],
    ]);
    if (caller !== "a peer") return;
    for await (const inner of await ask("item")) await readOne(inner);
    expect((await told.reach(3))[2]).toEqual(["item", "ada"]);
  });
});
