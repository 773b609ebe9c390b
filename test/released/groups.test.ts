import { expect, test } from "vitest";
import { replica, statesBecome, times } from "../groups/support.js";
import { failureOf } from "../support/envs.js";
import { connect, DIRECTIONS } from "./support/pairs.js";

const [fromRelease, toRelease] = DIRECTIONS;

test("the release is a member beside today's code, while it has the endpoint", async () => {
  const { server, client, ref } = await connect(toRelease, { receiveAndReply: () => "release" });
  const current = await replica({ receiveAndReply: () => "today" });
  const group = client.groupRef("it", [ref, current.address]);
  const answering = async () => new Set(await times(100, () => group.ask("who")));
  await statesBecome(group, ["ready", "ready"]);
  expect(await answering()).toEqual(new Set(["release", "today"]));
  await server.stop(server.endpointRef(ref.uri));
  expect(await answering()).toEqual(new Set(["today"]));
  server.setupEndpoint("it", {});
  await statesBecome(group, ["ready", "ready"]);
});

test("a watch of the release sees a stop, and a shutdown", async () => {
  const { server, client, ref } = await connect(toRelease, {});
  const other = client.endpointRef(server.setupEndpoint("other", {}).uri);
  const first = client.watch(ref);
  await client.started(ref);
  await server.stop(server.endpointRef(ref.uri));
  expect(await first).toEqual({ reason: "stopped" });
  expect(await client.watch(ref)).toEqual({ reason: "not-found" });
  const second = client.watch(other);
  await client.started(other);
  await server.shutdown();
  expect(await second).toEqual({ reason: "stopped" });
});

test("the release's timeout is a deadline here, and it reads an interceptor's refusal as not-handled", async () => {
  const incoming = ({ message }, next) => {
    if (message === "denied") throw new fromRelease.serving.RpcError("PERMISSION_DENIED", "No entry");
    return next();
  };
  const endpoint = { receiveAndReply: (_, context) => context.remainingMs };
  const { ref } = await connect(fromRelease, endpoint, { server: { interceptors: [{ incoming }] } });
  expect(await ref.ask("left", { timeoutMs: 50_000 })).toSatisfy((ms) => ms > 40_000 && ms <= 50_000);
  expect(await failureOf(ref.ask("denied"))).toMatchObject({
    code: "PERMISSION_DENIED",
    delivery: "not-handled",
  });
});
