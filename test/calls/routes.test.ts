import { Readable } from "node:stream";
import { expect, it } from "vitest";
import { createEnv, failureOf, proxyTo, uriOf } from "../support/envs.js";

/** A client-mode env with two sockets to one server, and the server's ref back to it. */
async function dialledTwice() {
  const server = await createEnv({ port: 0 });
  const refs = [];
  server.setupEndpoint("it", { receiveAndReply: (ref) => refs.push(ref) });
  const proxies = [await proxyTo(server.address), await proxyTo(server.address)];
  const client = await createEnv();
  const worker = client.setupEndpoint("worker", { receiveAndReply: () => "pong" });
  for (const proxy of proxies) await client.endpointRef(uriOf("it", proxy)).ask(worker);
  return { back: refs[0], proxies };
}

it("keeps calling a client-mode env over its first socket when it opens another", async () => {
  const { back, proxies } = await dialledTwice();
  proxies[1].stall();
  expect(await back.ask("ping")).toBe("pong");
});

it("calls a client-mode env over its other socket once the first is gone", async () => {
  const { back, proxies } = await dialledTwice();
  proxies[0].stall();
  const lost = failureOf(back.ask("ping"));
  proxies[0].cut();
  expect(await lost).toMatchObject({ code: "CONNECTION_CLOSED", delivery: "unknown" });
  expect(await back.ask("ping")).toBe("pong");
});

it.each([
  ["an ask", () => [1, 2]],
  ["a stream", () => Readable.from([1, 2])],
])("gives %s its turn on a socket that floods to other endpoints keep full", async (_, items) => {
  const server = await createEnv({ port: 0 });
  const client = await createEnv();
  let received = 0;
  const counter = server.setupEndpoint("counter", {
    async receiveAndReply(message) {
      for await (const _ of message);
      return received;
    },
  });
  const ref = await client.setupEndpointRef(counter.uri);
  const megabyte = new Uint8Array(2 ** 20);
  for (let i = 0; i < 8; i++) {
    const sink = server.setupEndpoint(`sink-${i}`, { receive: () => void received++ });
    for (let n = 0; n < 12; n++) client.endpointRef(sink.uri).send(megabyte);
  }
  expect(await ref.ask(items())).toBeLessThan(72);
});

it("sends an ask's metadata as it was at the call, though the ask waits for a dial", async () => {
  const server = await createEnv({ port: 0 });
  const { uri } = server.setupEndpoint("it", { receiveAndReply: (_, { metadata }) => metadata.user });
  const ref = (await createEnv()).endpointRef(uri);
  const metadata = { user: "first" };
  const reply = ref.ask("who?", { metadata });
  metadata.user = "second";
  expect(await reply).toBe("first");
});
