import { expect, test } from "vitest";
import { check } from "./soak/checker.js";

const entry = (position, value) => ({ position, value: { step: position, epoch: 1n, ...value } });
const dumpOf = (balance, ledger) => ({
  head: { step: ledger.length, id: ledger.at(-1).value.id },
  notes: [],
  balance,
  ledger,
  index: ledger.map(({ value }) => [String(value.step), value.id]),
});

/** Ten cents are paid into key a, which passes three of them on to key b. */
function soundHistory() {
  const a = dumpOf(7, [
    entry(1, { id: "d", kind: "deposit", cents: 10 }),
    entry(2, { id: "t", kind: "transfer", cents: -3, dueAt: 5 }),
    entry(3, { id: "t/alarm", kind: "alarm", cents: 0, firedAt: 5 }),
  ]);
  const b = dumpOf(3, [entry(1, { id: "t/credit", kind: "credit", cents: 3 })]);
  const reply = { step: 1, id: "d", epoch: 1n };
  const calls = [
    { key: "a", type: "deposit", id: "d", began: 0, ended: 1, reply },
    { key: "a", type: "read", began: 2, ended: 3, reply },
    { key: "a", id: "late", idempotencyKey: "late", began: 0, ended: 99, timeoutMs: 99, failure: "TIMEOUT" },
  ];
  const followers = [{ key: "a", entries: [...a.ledger] }];
  return { a, b, calls, stored: new Map(Object.entries({ a, b })), followers, crashes: [] };
}

/** Adds a step to key b, with all of its writes. */
const book = ({ b }, value) =>
  Object.assign(b, dumpOf(b.balance + value.cents, [...b.ledger, entry(2, value)]));

const brokenIn = (history) =>
  Object.entries(check(history)).flatMap(([name, found]) => (found.length ? [name] : []));

test("the soak's checker passes a sound history", () => {
  expect(brokenIn(soundHistory())).toEqual([]);
});

test.each([
  ["lostWrites", ({ calls }) => calls.push({ ...calls[0], id: "gone" })],
  ["uncommittedReads", ({ calls }) => calls.push({ ...calls[1], reply: { step: 4, id: "gone" } })],
  ["staleReads", ({ calls }) => calls.push({ ...calls[1], reply: { step: 0 } })],
  ["staleCommits", ({ calls }) => calls.push({ ...calls[1], reply: { step: 1, id: "d", epoch: 2n } })],
  ["partialWrites", ({ a }) => a.index.pop()],
  ["partialWrites", ({ a }) => a.head.step++],
  ["keptThoughThrown", (history) => book(history, { id: "f", kind: "fail", cents: 0 })],
  ["keptThoughNotHandled", ({ calls }) => calls.push({ id: "t", delivery: "not-handled" })],
  ["tookEffectTwice", (history) => book(history, { id: "d", kind: "deposit", cents: 10 })],
  ["failedEarly", ({ calls }) => calls.push({ ...calls[2], ended: 50 })],
  ["wrongAlarms", (history) => book(history, { id: "u", kind: "transfer", cents: 0 })],
  ["wrongAlarms", (history) => book(history, { id: "u/alarm", kind: "alarm", cents: 0 })],
  ["wrongAlarms", ({ a }) => a.ledger[2].value.firedAt--],
  ["wrongTotal", (history) => book(history, { id: "u/credit", kind: "credit", cents: 1 })],
  ["wrongFeeds", ({ followers }) => followers[0].entries.splice(1, 1)],
  ["wrongFeeds", ({ followers, a }) => followers[0].entries.push(a.ledger[2])],
  ["wrongFeeds", ({ followers }) => followers[0].entries.splice(2, 1, entry(3, { id: "undone" }))],
])("the soak's checker finds %s (%#)", (name, spoil) => {
  const history = soundHistory();
  spoil(history);
  expect(brokenIn(history)).toEqual([name]);
});
