import { expect, test } from "vitest";
import { chosenSeed } from "../../chaos/random.js";
import { soak } from "./run.js";

const SHORT = { seed: chosenSeed(1), overlap: 3, hosts: 3, keys: 500, leaseMs: 2500, perSecond: 200 };

const brokenOf = ({ broken }) =>
  Object.fromEntries(
    Object.entries(broken).flatMap(([name, all]) => (all.length ? [[name, all.slice(0, 3)]] : [])),
  );

export function shortSoak(startDatabase, faults) {
  const kinds = [...new Set(faults)];
  test("a short soak, with every kind of fault, breaks no promise", async () => {
    const result = await soak(startDatabase, { ...SHORT, kinds, faults: kinds.length });
    expect(brokenOf(result)).toEqual({});
    const { faults: struck, acknowledgedWrites, alarms, entriesFollowed, failures } = result.counts;
    expect(Object.keys(failures).filter((kind) => kind.startsWith("TIMEOUT"))).toEqual([]);
    expect(Object.keys(struck).length).toBeGreaterThanOrEqual(kinds.length);
    expect(acknowledgedWrites).toBeGreaterThan(SHORT.keys + 200);
    expect(Math.min(alarms, entriesFollowed)).toBeGreaterThan(50);
  });
}

/** Each variant has the fault and the calls that need its safeguard most. */
export function brokenSoaks(startDatabase) {
  test.each([
    ["gate", "kill", "lostWrites"],
    ["fence", "late commits", "lostWrites"],
    ["idempotency keys", "late answers", "tookEffectTwice"],
  ])("without the %s, the soak's %s give %s", async (without, kind, promise) => {
    const options = { ...SHORT, without, kinds: [kind], faults: 3, overlap: 1, types: ["note"] };
    expect(Object.keys(brokenOf(await soak(startDatabase, options)))).toContain(promise);
  });
}
