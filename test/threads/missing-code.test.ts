import { expect, it, vi } from "vitest";
import { RpcEnv } from "../../src/index.js";
import { failureOf } from "../support/envs.js";

vi.mock("../../src/threads/endpoint-thread.js", () => {
  throw new Error("An upgrade has removed this file");
});

it("an isolated endpoint whose thread code cannot be loaded refuses its asks", async () => {
  const env = await RpcEnv.create();
  const ref = env.setupIsolatedEndpoint("it", new URL("fixtures/compiled.cjs", import.meta.url));
  expect(await failureOf(ref.ask(1))).toMatchObject({ code: "THREAD_CRASHED", delivery: "not-handled" });
  expect(await env.shutdown()).toMatchObject({ timedOut: false });
});
