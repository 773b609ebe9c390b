import { expect, test } from "vitest";
import { EjectionHistory } from "../../src/groups/ejection.js";
import { lessLoadedOfTwo } from "../../src/groups/picking.js";
import { hashOf, ownerOf } from "../../src/groups/rendezvous.js";
import { RetryBudget } from "../../src/groups/retry-budget.js";

const membersAt = (hosts) =>
  hosts.map((host) => `spark://pricing@10.0.0.${host}:7077`).map((id) => ({ id, hash: hashOf(id) }));

function spendAll(budget, nowMs) {
  let count = 0;
  while (count < 10_000 && budget.withdraw(nowMs)) count++;
  return count;
}

test("the budget is 100 retries and a fifth of the calls, over the last ten seconds", () => {
  const budget = new RetryBudget();
  expect(spendAll(budget, 50_000)).toBe(100);
  for (let i = 0; i < 1000; i++) budget.deposit(52_000);
  expect(spendAll(budget, 59_999)).toBe(200);
  expect(spendAll(budget, 60_000)).toBe(100);
  for (let i = 0; i < 1000; i++) budget.deposit(100_000);
  expect(spendAll(budget, 110_000)).toBe(100);
});

test("ejections double from 5 s to 300 s, and start again after 300 s without one", () => {
  const record = new EjectionHistory();
  expect([1, 2, 3, 4, 5].map(() => record.failed())).toEqual([false, false, false, false, true]);
  let nowMs = 0;
  const next = (afterMs) => {
    const ms = record.eject(nowMs + afterMs);
    nowMs += afterMs + ms;
    return ms / 1000;
  };
  expect([0, 0, 0, 0, 0, 0, 0, 300_000, 300_001].map(next)).toEqual([5, 10, 20, 40, 80, 160, 300, 300, 5]);
  expect(record.failed()).toBe(false);
});

test("a pick looks at two members, however many there are, and never takes the most loaded", () => {
  let looks = 0;
  const member = (load) => ({
    load,
    get pendingAsks() {
      looks++;
      return load;
    },
  });
  lessLoadedOfTwo(Array.from({ length: 1000 }, () => member(0)));
  expect(looks).toBe(2);
  const three = [member(0), member(1), member(2)];
  expect(new Set(Array.from({ length: 200 }, () => lessLoadedOfTwo(three).load))).toEqual(new Set([0, 1]));
});

// These values are part of the contract between releases. They were worked out apart from this code.
test("keys land where every release has put them", () => {
  expect(["", "user-42", "租户"].map((key) => hashOf(key) >>> 0)).toEqual([
    2872998923, 2083131798, 1491881330,
  ]);
  const members = membersAt([1, 2, 3]);
  const hosts = [...Array(12).keys()].map((n) => members.indexOf(ownerOf(hashOf(`user-${n}`), members)) + 1);
  expect(hosts).toEqual([3, 3, 1, 2, 3, 1, 2, 2, 1, 1, 3, 3]);
});

test("keys spread evenly, and a tie does not depend on the order", () => {
  const members = membersAt([...Array(10).keys()]);
  const counts = new Map();
  for (let n = 0; n < 50_000; n++) {
    const owner = ownerOf(hashOf(`user-${n}`), members);
    counts.set(owner, (counts.get(owner) ?? 0) + 1);
  }
  expect([...counts.values()].map((count) => Math.round(count / 500))).toEqual(Array(10).fill(10));
  const tied = ["a", "b"].map((id) => ({ id, hash: 7 }));
  expect([ownerOf(1, tied).id, ownerOf(1, tied.toReversed()).id]).toEqual(["a", "a"]);
});
