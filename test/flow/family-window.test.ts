import { expect, test } from "vitest";
import { FamilyWindow, windowsFor } from "../../src/flow/family-window.js";
import { DrivenClock, KiB, MiB } from "./model.js";

const SIZE = 64 * KiB;
const KINDS = {
  send: windowsFor(SIZE, true, false),
  "send with a loan": windowsFor(SIZE, true, true),
  ask: windowsFor(SIZE, false, false),
  small: windowsFor(KiB, true, false),
};

/** A window that messages of one kind, each to a key of its own, have filled. The key "last" waits. */
function filledBy(kind) {
  const [clock, resumed] = [new DrivenClock(), []];
  const window = new FamilyWindow({ messages: 1000, bytes: MiB }, clock, (key) => resumed.push(key));
  for (let n = 0; n < 1000 && window.allowsFirst("last", KINDS[kind]); n++) {
    window.spend(`key-${n}`, { messages: 1, bytes: SIZE }, SIZE);
  }
  return { clock, resumed, window };
}

test.each([
  ["send", ["send with a loan", "ask", "small"]],
  ["send with a loan", ["ask", "small"]],
  ["ask", ["small"]],
  ["small", []],
])("stuck keys that each hold one %s let through %j", (kind, passing) => {
  const { window } = filledBy(kind);
  expect(Object.keys(KINDS).filter((other) => window.allowsFirst("quiet", KINDS[other]))).toEqual(passing);
});

test("a waiting ask is resumed by a payment that leaves no room for a send", () => {
  const { window, resumed } = filledBy("ask");
  window.allowsFirst("send", KINDS.send);
  window.paid(1, SIZE);
  expect(resumed).toEqual(["last"]);
});

test("a send that is overdue goes, and the next one to its key waits again", () => {
  const { clock, window, resumed } = filledBy("send");
  clock.run(1900);
  expect(resumed).toEqual([]);
  clock.run(200);
  expect(resumed).toEqual(["last"]);
  expect(window.allowsFirst("last", KINDS.send)).toBe(true);
  window.spend("last", { messages: 1, bytes: SIZE }, SIZE);
  window.paid(1, SIZE);
  expect(window.allowsFirst("last", KINDS.send)).toBe(false);
});
