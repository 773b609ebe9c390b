import { describe, expect, onTestFinished, test, vi } from "vitest";
import { nextTurn } from "../../src/common/waiting.js";
import { AlarmClock } from "../../src/durable/alarm-clock.js";
import { Batcher } from "../../src/durable/batcher.js";
import { Committer } from "../../src/durable/committer.js";
import { Gate } from "../../src/durable/gate.js";
import { CommitBlocked, CommitRefused } from "../../src/durable/store.js";
import { deferred } from "../support/envs.js";

describe("the gate", () => {
  test("holds each output for the writes ahead of it, and for no later ones", async () => {
    const [gate, left] = [new Gate(), []];
    expect(gate.wait()).toBeUndefined();
    const tickets = ["a", "b"].map((output) => {
      const ticket = gate.lock();
      void gate.wait().then(() => left.push(output));
      return ticket;
    });
    gate.release(tickets[0]);
    await nextTurn();
    expect(left).toEqual(["a"]);
    gate.release(tickets[1]);
    await nextTurn();
    expect([left, gate.wait()]).toEqual([["a", "b"], undefined]);
  });

  test("fails what is behind lost writes, passes what is ahead of them, and stays broken", async () => {
    const gate = new Gate();
    const [first, ahead, second, behind] = [gate.lock(), gate.wait(), gate.lock(), gate.wait()];
    gate.break(new Error("lost"), second);
    gate.release(first);
    await expect(behind).rejects.toThrow("lost");
    await expect(ahead).resolves.toBeUndefined();
    gate.release(gate.lock());
    await expect(gate.wait()).rejects.toThrow("lost");
  });
});

test("a batch starts without waiting for company, and grows while others run, up to its limits", async () => {
  const [batches, done] = [[], deferred()];
  const run = (batch) => done.promise.then(batches.push(batch));
  const batcher = new Batcher({ atOnce: 1, maxItems: 3, maxBytes: 10, bytesOf: (item) => item, run });
  for (const item of [1, 1, 1, 1, 1, 9, 2]) {
    batcher.add(item);
    await nextTurn();
  }
  expect(batches).toEqual([[1]]);
  done.resolve();
  await vi.waitFor(() => expect(batches).toEqual([[1], [1, 1, 1], [1, 9], [2]]));
});

test("a key whose writes the database refuses fails alone", async () => {
  const store = {
    async commit(_scope, commits) {
      if (commits.some(({ key }) => key === "c")) throw new CommitRefused("violates check constraint");
      return commits.map(() => "committed");
    },
  };
  const committer = new Committer({ store, closed: new AbortController().signal, totals: {} });
  const results = [..."abcde"].map(
    (key) =>
      new Promise((resolve) =>
        committer.add({
          shard: { check() {} },
          queuedBytes: 1,
          takeCommit: (version) => ({ key, version }),
          committed: () => resolve("committed"),
          commitFailed: ({ code, message }) => resolve(`${code}: ${message}`),
        }),
      ),
  );
  const refused = expect.stringMatching(/^STORE_FAILED: .*check constraint$/);
  expect(await Promise.all(results)).toEqual(["committed", "committed", refused, "committed", "committed"]);
});

test("a key whose row is locked waits alone, and commits once the lock has gone", async () => {
  let isLocked = true;
  const store = {
    async commit(_scope, commits) {
      if (isLocked && commits.some(({ key }) => key === "a")) throw new CommitBlocked("lock timeout");
      return commits.map(() => "committed");
    },
  };
  const warn = vi.fn();
  const committer = new Committer({ store, closed: new AbortController().signal, totals: {}, warn });
  const committed = [];
  for (const key of "abc") {
    const takeCommit = (version) => ({ key, version });
    committer.add({
      shard: { check() {} },
      queuedBytes: 1,
      takeCommit,
      committed: () => committed.push(key),
    });
  }
  await vi.waitFor(() => expect(committed).toEqual(["b", "c"]));
  expect(warn).toHaveBeenCalledWith(expect.stringContaining('key "a" waited'));
  isLocked = false;
  await vi.waitFor(() => expect(committed).toEqual(["b", "c", "a"]));
});

describe("the alarm clock", () => {
  function clockThat(ends) {
    vi.useFakeTimers({ now: 0 });
    onTestFinished(() => vi.useRealTimers());
    const rings = [];
    const clock = new AlarmClock((key, done) => {
      rings.push({ key, at: Date.now(), done });
      if (ends) done();
    });
    return { clock, rings };
  }

  test("rings each key once, at the earliest of its times", () => {
    const { clock, rings } = clockThat(true);
    const times = Array.from({ length: 200 }, (_, i) => 10 * (1 + ((i * 77) % 200)));
    for (const at of times) for (const offset of [500, 0, 900]) clock.set(`key-${at}`, at + offset);
    vi.advanceTimersByTime(10_000);
    expect(rings).toMatchObject(times.toSorted((a, b) => a - b).map((at) => ({ key: `key-${at}`, at })));
  });

  test("catches up at a bounded pace, which rings that never end do not stop", () => {
    const { clock, rings } = clockThat(false);
    for (let i = 0; i < 1000; i++) clock.set(`key-${i}`, -i);
    vi.advanceTimersByTime(10);
    expect([rings.length, rings[0].key]).toEqual([256, "key-999"]);
    rings[0].done();
    vi.advanceTimersByTime(10);
    expect(rings).toHaveLength(257);
    vi.advanceTimersByTime(5000);
    expect(rings).toHaveLength(1000);
  });

  test("follows a wall clock that is set forward", () => {
    const { clock, rings } = clockThat(true);
    clock.set("k", 20_000);
    vi.setSystemTime(20_000);
    vi.advanceTimersByTime(1000);
    expect(rings).toHaveLength(1);
  });
});
