import fc from "fast-check";
import { expect, it } from "vitest";
import { Bag } from "../../src/common/bag.js";

it("a Bag holds what a Set would, whatever is added and deleted", () => {
  const steps = fc.array(fc.tuple(fc.boolean(), fc.nat(5)), { size: "medium" });
  fc.assert(
    fc.property(steps, (steps) => {
      const items = Array.from({ length: 6 }, (_, id) => ({ id, slot: 0 }));
      const bag = new Bag();
      const set = new Set();
      for (const [adds, id] of steps) {
        if (adds && set.has(items[id])) continue;
        for (const each of [bag, set]) each[adds ? "add" : "delete"](items[id]);
        expect(new Set(bag.toArray())).toEqual(set);
        expect(bag.size).toBe(set.size);
      }
    }),
    { seed: 1 },
  );
});
