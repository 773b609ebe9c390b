import { expect, test } from "vitest";
import { buildCommit } from "../../scripts/build-commit.js";
import { recordingLogger } from "../support/endpoints.js";
import { failureOf } from "../support/envs.js";
import { load, TODAY } from "./support/packages.js";
import { createEnv } from "./support/pairs.js";

const RELEASE_0_1 = "20c3019a81812768ca123655cebea5f48cfb5530";
const advice = expect.stringContaining("Upgrade every process to 0.2 first");

const [outdated, today] = [await load(buildCommit(RELEASE_0_1)), await load(TODAY)];

async function askAcross(calling, serving) {
  const { logger, warnings } = recordingLogger();
  const handled = [];
  const server = await createEnv(serving, { port: 0, logger });
  const { uri } = server.setupEndpoint("it", { receiveAndReply: (message) => handled.push(message) });
  const error = await failureOf((await createEnv(calling, {})).endpointRef(uri).ask("hello"));
  return { error, handled, warnings };
}

test("a call to release 0.1 fails, and says how to upgrade", async () => {
  const { error, handled } = await askAcross(today, outdated);
  expect(error).toMatchObject({ code: "PROTOCOL_ERROR", delivery: "not-handled", message: advice });
  expect(handled).toEqual([]);
});

test("a call from release 0.1 fails, and both sides say how to upgrade", async () => {
  const { error, handled, warnings } = await askAcross(outdated, today);
  expect(error).toMatchObject({ delivery: "not-handled", message: advice });
  expect(await warnings.reach(1)).toEqual([advice]);
  expect(handled).toEqual([]);
});
