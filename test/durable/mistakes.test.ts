import { setTimeout as sleep } from "node:timers/promises";
import { detached } from "flintwire";
import { memoryStore } from "flintwire/cluster";
import { expect, test } from "vitest";
import { Idempotency } from "../../src/durable/idempotency.js";
import { Reader } from "../../src/durable/reader.js";
import { failureOf } from "../support/envs.js";
import { eventually, scripted } from "./support.js";

const writeAndThrow = (storage) => {
  storage.value("v").set(1);
  throw new Error("No");
};

test.each([
  ["returns that ask fails", (ask) => ask(), /threw: .* would wait for ever. The handler wrote to storage/],
  ["awaits that ask is warned", async (ask) => void (await ask()), /deadlock. The handler wrote to storage/],
])(
  "an alarm that writes, detaches an ask to itself and %s, with the write as the cause",
  async (_how, work, text) => {
    const { run, message, first } = await scripted(memoryStore());
    const ring = (storage, { self }) => {
      storage.log("l").append("started");
      return detached(work(() => self.ask(message(Date.now), { timeoutMs: 2000 })));
    };
    await run((storage) => storage.setAlarm("a", 0, message(ring)));
    await eventually(() => expect(first.logged).toContainEqual(expect.stringMatching(text)));
  },
);

test("a handler is slow only for the time in which it holds its key, and the warning names its type", async () => {
  const { run, first } = await scripted(memoryStore(), { env: { slowHandlerMs: 200 } });
  await run(() => detached(sleep(600)));
  expect(first.logged).toEqual([]);
  await run(() => sleep(250).then(() => detached(sleep(1))));
  expect(first.logged).toEqual([expect.stringMatching(/^The "run" handler of .* over slowHandlerMs$/)]);
});

test("an endpoint that keeps failing over its own message is made again after a growing pause", async () => {
  const starts = [];
  const endpoint = (storage) => ({
    onStart: ({ self }) => void (starts.push(performance.now()) < 8 && self.send({ type: "bad" })),
    receive: { bad: () => writeAndThrow(storage) },
  });
  const { run } = await scripted(memoryStore(), { endpoint });
  await run(Date.now);
  await eventually(() => expect(starts).toHaveLength(8));
  expect(starts[7] - starts[6]).toBeGreaterThan(400);
});

test("a caller's bad messages do not make a key pause, even from its own env", async () => {
  const { first, message } = await scripted(memoryStore());
  // With pauses, these would outlast the test.
  for (let i = 0; i < 300; i++) {
    expect((await failureOf(first.it.forKey("k").ask(message(writeAndThrow)))).message).toBe("No");
  }
});

test("a list or a read of too many bytes is refused, before all of it is fetched", async () => {
  const { run, first } = await scripted(memoryStore());
  await run((storage) => {
    for (let i = 0; i < 1000; i++) {
      storage.log("l").append(0);
      storage.map("m").set(`${i}`, 0);
    }
  });
  const value = { json: `"${"x".repeat(1_000_000)}"` };
  const swollen = async (real) => (await real()).map((row) => ({ ...row, value }));
  Object.assign(first.way.around, { readLog: swollen, listEntries: swollen });
  for (const read of [(storage) => storage.log("l").read(), (storage) => storage.map("m").list()]) {
    expect((await failureOf(run(read))).message).toMatch(/more than 64 MiB/);
  }
  expect([first.way.count("readLog"), first.way.count("listEntries")]).toEqual([2, 2]);
});

test("a follower that catches up on large entries gets one page at a time", async () => {
  const value = { json: "x".repeat(100_000) };
  const readLog = async (_scope, _key, _log, after, count) =>
    Array.from({ length: count }, (_, i) => ({ position: after + 1 + i, value }));
  expect(await new Reader({ readLog }, {}).log({}, "k", "l", 0, 512)).toHaveLength(64);
});

test.each(["", "x".repeat(513), "\ud800"])(
  "a host refuses a bad idempotency key, and never looks it up: %#",
  async (bad) => {
    const lookedUp = [];
    const reply = async (_shard, _key, idempotencyKey) => void lookedUp.push(idempotencyKey);
    const state = { database: { encoding: { fingerprint: () => "f" }, reader: { reply } } };
    const idempotency = new Idempotency(state, { waitingAt: (index) => [{ idempotencyKey: bad }][index] });
    expect(await idempotency.once({ idempotencyKey: "good" }, 0, () => "ran")).toBe("ran");
    const refused = idempotency.once({ idempotencyKey: bad }, 0, () => "ran");
    expect(await failureOf(refused)).toMatchObject({ code: "INVALID_OPTION" });
    expect(lookedUp).toEqual(["good"]);
  },
);
