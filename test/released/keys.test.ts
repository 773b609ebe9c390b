import { expect, test } from "vitest";
import { until } from "../support/endpoints.js";
import { deferred, recorder, uriOf } from "../support/envs.js";
import { createEnv, DIRECTIONS } from "./support/pairs.js";

const KEYS = 200;
/** Each key gets less than its own credit, so only a limit on the whole family can act. */
const SENDS = 30 * KEYS;
const OPEN = { check: () => undefined };

/** Floods stuck keys, asks a quiet one, and then frees them. */
async function flood({ calling, serving }) {
  const [gate, letters] = [deferred(), recorder()];
  const handled = Array.from({ length: KEYS }, () => []);
  const server = await createEnv(serving, { port: 0, maxInboxMessages: 1000, onDeadLetter() {} });
  server.extend().setupFamily("room", {
    fenceFor: () => OPEN,
    create: () => ({
      receive: (n) => gate.promise.then(() => handled[n % KEYS].push(n)),
      receiveAndReply: () => "quiet",
    }),
    idleMs: Infinity,
    maxEndpoints: Infinity,
  });
  const client = await createEnv(calling, { onDeadLetter: letters.push });
  const at = (key) => client.endpointRef(uriOf(encodeURIComponent(`#room#${key}`), server.address));
  const refs = handled.map((_, key) => at(key));
  await at("quiet").ask(0);
  for (let n = 0; n < SENDS; n++) if (!refs[n % KEYS].send(n)) await refs[n % KEYS].drained();
  expect(await at("quiet").ask(0)).toBe("quiet");
  const { queued } = server.stats().endpoints[0];
  gate.resolve();
  await until(() => handled.flat().length + letters.items.length === SENDS);
  for (const numbers of handled) expect(numbers).toEqual(numbers.toSorted((a, b) => a - b));
  return { queued, handled: handled.flat(), letters: letters.items };
}

test("the release's flood over stuck keys is bounded by today's host, which reports each send that it refuses", async () => {
  const { queued, handled, letters } = await flood(DIRECTIONS[0]);
  expect(queued).toBeLessThan(2500);
  expect(new Set(letters.map(({ error }) => `${error.code} ${error.delivery}`))).toEqual(
    new Set(["OVERLOADED not-handled"]),
  );
  expect(new Set([...handled, ...letters.map(({ message }) => message)]).size).toBe(SENDS);
});

test("today's flood over stuck keys loses nothing at the release's host", async () => {
  expect((await flood(DIRECTIONS[1])).letters).toEqual([]);
});
