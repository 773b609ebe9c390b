import { once } from "node:events";
import { connect } from "node:net";
import { expect, test } from "vitest";
import { FrameType } from "../../src/wire/frames.js";
import { createEnv, deferred, failureOf, mockServer, recorder, uriOf } from "../support/envs.js";
import { Listener } from "./conversation.js";

// Faults that the fuzzer came upon, each made to happen every time.

/** Passes each of a client's chunks through `edit` on its way to `server`. */
function editingProxy(server, edit) {
  return mockServer((near) => {
    const far = connect({ host: "127.0.0.1", port: server.address.port }).on("error", () => {});
    far.pipe(near);
    near.on("data", (chunk) => far.write(edit(chunk)));
    near.on("close", () => far.destroy());
  });
}

test("asks that repeat a request id all have their signals fired when the caller is lost", async () => {
  const signals = recorder();
  const server = await createEnv({ port: 0 });
  server.setupEndpoint("it", {
    concurrency: 2,
    receiveAndReply(_, { signal }) {
      signals.push(signal);
      return once(signal, "abort");
    },
  });
  const proxy = await editingProxy(server, (chunk) =>
    chunk.includes("twice") ? Buffer.concat([chunk, chunk]) : chunk,
  );
  const client = await createEnv();
  const ref = await client.setupEndpointRef(uriOf("it", proxy));
  ref.ask("twice").catch(() => {});
  const [first, second] = await signals.reach(2);

  await Promise.all([once(second, "abort"), proxy.close()]);

  expect(first.aborted).toBe(true);
});

test("a stray reply ahead of the hello is dropped, and the conversation goes on", async () => {
  const listener = new Listener();
  await listener.start();
  const { samples, parse } = await listener.target("auto", 1);
  const reply = samples.flat().find((frame) => frame[8] === FrameType.RpcResponse);
  await expect(parse([reply, ...samples[0]])).resolves.toBeUndefined();
  await listener.close();
});

test("a waiting ask whose ref was damaged into a thread's handle is dropped when its caller aborts", async () => {
  const gate = deferred();
  const server = await createEnv({ port: 0 });
  server.setupEndpoint("it", { receiveAndReply: (message) => gate.promise.then(() => message) });
  const client = await createEnv();
  const back = client.setupEndpoint("back", { receive() {} });
  const damaged = deferred();
  const proxy = await editingProxy(server, (chunk) => {
    // A ref's kind comes before the two bytes of its name's length. Kind 4 is a handle.
    if (chunk.includes("back")) {
      chunk[chunk.indexOf("back") - 3] = 4;
      damaged.resolve();
    }
    return chunk;
  });
  const ref = await client.setupEndpointRef(uriOf("it", proxy));
  const controller = new AbortController();
  const first = ref.ask("first");
  const aborted = failureOf(ref.ask({ replyTo: back }, { signal: controller.signal }));
  await damaged.promise;
  controller.abort();
  const last = ref.ask("last");
  await client.setupEndpointRef(uriOf("it", proxy));

  gate.resolve();

  expect(await Promise.all([first, aborted, last])).toMatchObject(["first", { code: "ABORTED" }, "last"]);
});
