import { expect, test } from "vitest";
import { socketPath } from "../pipes/support.js";
import { createEnv } from "../support/envs.js";
import { connect, DIRECTIONS, PAIRINGS } from "./support/pairs.js";

const relay = { receiveAndReply: (ref) => ref.ask("ping") };
const pong = { receiveAndReply: () => "pong" };

test.each(PAIRINGS)(
  "a caller on a Unix socket is called back when $direction, in $dialect",
  async (pairing) => {
    const { client, ref } = await connect(pairing, relay, { client: { path: socketPath() } });
    expect(await ref.ask(client.setupEndpoint("mine", pong))).toBe("pong");
  },
);

test.each(DIRECTIONS)("a ref to a third env's Unix socket is passed on when $direction", async (pairing) => {
  const { client, ref } = await connect(pairing, relay);
  const third = (await createEnv({ path: socketPath() })).setupEndpoint("third", pong);
  expect(await ref.ask(client.endpointRef(third.uri))).toBe("pong");
});
