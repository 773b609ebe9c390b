import { expect, test } from "vitest";
import { chosenSeed } from "../chaos/random.js";
import { runFuzzer } from "./run.js";

test("every mutated input gives a value or a typed error, at a cost in proportion to its size", async () => {
  const { targets, blowUps } = await runFuzzer({
    seed: chosenSeed(1),
    inputs: 15_000,
    floodSizes: 1,
    timeoutMs: 200_000,
  });

  for (const [name, { accepted, refused }] of Object.entries(targets)) {
    expect(accepted + refused, name).toBeGreaterThan(50);
  }
  // Both outcomes must be common, or the mutations would be testing only a parser's first check.
  for (const name of ["frames", "envelope", "Java stream", "native payload", "native conversation"]) {
    const { accepted, refused } = targets[name];
    expect(Math.min(accepted, refused) / (accepted + refused), name).toBeGreaterThan(0.05);
  }
  expect(blowUps).toBeGreaterThan(0);
}, 240_000);
