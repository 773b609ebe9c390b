import { AsyncLocalStorage } from "node:async_hooks";
import { expect, it } from "vitest";
import { createEnv } from "../support/envs.js";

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
