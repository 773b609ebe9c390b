import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect, onTestFinished, test, vi } from "vitest";
import { connectedPair, deferred, uriOf } from "../support/envs.js";

const HOUR_MS = 3_600_000;

/** A server whose clock jumps by an hour at `stall()`, and the messages whose handlers it has called slow. */
async function stallingPair(serverOptions = (_stall) => ({})) {
  vi.useFakeTimers({ toFake: ["hrtime"] });
  onTestFinished(() => void vi.useRealTimers());
  const stall = () => void vi.advanceTimersByTime(HOUR_MS);
  const { server, client, ref } = await connectedPair(
    { receive: () => {}, receiveAndReply: () => "done" },
    { server: { slowHandlerMs: 1000, ...serverOptions(stall) }, client: { askTimeoutMs: Infinity } },
  );
  const slow = [];
  const listener = ({ env, endpoint }) => env === server && slow.push(endpoint);
  subscribe("flintwire:slow-handler", listener);
  onTestFinished(() => void unsubscribe("flintwire:slow-handler", listener));
  const other = (endpoint) => client.setupEndpointRef(server.setupEndpoint("other", endpoint).uri);
  return { server, client, ref, stall, slow, other };
}

const ignore = () => {};

test("a handler is not charged the time since the last one, of an earlier read", async () => {
  const { ref, stall, slow, other } = await stallingPair();
  const handled = deferred();
  (await other({ receive: () => handled.resolve() })).send("first");
  await handled.promise;
  stall();
  await ref.ask("second");
  expect(slow).toEqual([]);
});

test("a handler is not charged the start of an async handler that came just before it", async () => {
  const { ref, stall, slow, other } = await stallingPair(() => ({ logger: loggerThat(ignore) }));
  const blocker = await other({ receive: async () => stall() });
  ref.send("first");
  blocker.send("stall");
  await ref.ask("second");
  expect(slow).toEqual(["other"]);
});

test("a handler is not charged the logging of a dead letter that came just before it", async () => {
  const { server, client, ref, slow } = await stallingPair((stall) => ({ logger: loggerThat(stall) }));
  ref.send("first");
  client.endpointRef(uriOf("nobody", server.address)).send("lost");
  await ref.ask("second");
  expect(slow).toEqual([]);
});

test("a handler is not charged the logging of an error that came just before it", async () => {
  const { ref, slow, other } = await stallingPair((stall) => ({
    logger: { ...loggerThat(ignore), error: stall },
  }));
  const faulty = await other({
    receive() {
      throw new Error("boom");
    },
  });
  faulty.send("first");
  await ref.ask("second");
  expect(slow).toEqual([]);
});

test("a handler is not charged the report of a slow one that came just before it", async () => {
  const { ref, stall, slow, other } = await stallingPair((stall) => ({ logger: loggerThat(stall) }));
  (await other({ receive: stall })).send("first");
  await ref.ask("second");
  expect(slow).toEqual(["other"]);
});

function loggerThat(write) {
  return { debug: ignore, warn: write, error: write };
}
