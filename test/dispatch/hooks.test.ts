import { detached } from "flintwire";
import { expect, test } from "vitest";
import { connectedPair, createEnv, deferred, failureOf, recorder } from "../support/envs.js";

test("an endpoint whose onStart throws serves nothing, here or to a peer", async () => {
  const [ran, letters] = [[], recorder()];
  const handler = (message) => ran.push(message);
  const env = await createEnv({ port: 0, emitWarnings: false });
  const client = await createEnv({ onDeadLetter: letters.push });
  const onStart = () => Promise.reject(new Error("no database"));
  const local = env.setupEndpoint("e", { onStart, receive: handler, receiveAndReply: handler });
  const remote = client.endpointRef(local.uri);
  const failure = { code: "START_FAILED", delivery: "not-handled", cause: { message: "no database" } };
  expect(await failureOf(local.ask("waited"))).toMatchObject(failure);
  expect(await failureOf(remote.ask("later"))).toMatchObject(failure);
  remote.send("sent");
  expect(await letters.reach(1)).toMatchObject([{ message: "sent", error: { code: "START_FAILED" } }]);
  expect(ran).toEqual([]);
});

test("what a hook's detached work rejects with reaches onError, and the endpoint goes on", async () => {
  const [work, errors] = [deferred(), recorder()];
  const env = await createEnv();
  const onStart = () => detached(work.promise);
  const ref = env.setupEndpoint("e", {
    onStart,
    onError: (error) => errors.push(error),
    receiveAndReply: () => 1,
  });
  await env.started(ref);
  work.reject(new Error("late"));
  expect(await errors.reach(1)).toMatchObject([{ message: "late" }]);
  await env.started(ref);
  expect(await ref.ask(0)).toBe(1);
  expect((await env.shutdown()).timedOut).toBe(false);
});

test("any number may listen to a context's signals without a warning", async () => {
  const warnings = [];
  const warned = ({ name }) => warnings.push(name);
  process.on("warning", warned);
  const { ref } = await connectedPair({
    receiveAndReply(_message, { draining, signal }) {
      for (let n = 0; n < 50; n++)
        for (const each of [draining, signal]) each.addEventListener("abort", () => n);
    },
  });
  await ref.ask(0);
  process.off("warning", warned);
  expect(warnings).toEqual([]);
});
