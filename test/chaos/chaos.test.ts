import { expect, test } from "vitest";
import { chosenSeed } from "./random.js";
import { deckOf, runChaos } from "./run.js";

test("through network faults, kills and restarts, nothing is lost silently, repeated, reordered or leaked", async () => {
  const deck = deckOf(2);
  const { events, faults } = await runChaos({
    seed: chosenSeed(1),
    messages: 50_000,
    faults: 2 * deck.length,
    deck,
  });

  expect(Object.keys(faults).sort()).toEqual([...new Set(deck)].sort());
  expect(events.handled).toBeGreaterThanOrEqual(50_000);
  for (const event of ["replied", "rejected", "deadLetter", "wholeStream", "brokenStream"]) {
    expect(events[event], event).toBeGreaterThan(0);
  }
}, 240_000);
