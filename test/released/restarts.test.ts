import { expect, test } from "vitest";
import { restartUnderLoad } from "../flow/restarts.js";
import { load, RELEASE, TODAY } from "./support/packages.js";

const [release, today] = [(await load(RELEASE)).RpcEnv, (await load(TODAY)).RpcEnv];

test("today's server leaves a released client in no doubt as it restarts", async () => {
  const counts = await restartUnderLoad({ Server: today, Client: release, restarts: 30 });
  expect(counts).toMatchObject({ unknown: 0, untrue: 0, timedOut: 0 });
  expect(counts["not-handled"]).toBeGreaterThan(0);
});

test("a released server leaves today's client in no doubt as it restarts", async () => {
  const counts = await restartUnderLoad({ Server: release, Client: today, restarts: 30 });
  expect(counts).toMatchObject({ unknown: 0, untrue: 0, timedOut: 0 });
  expect(counts["not-handled"]).toBeGreaterThan(0);
});
