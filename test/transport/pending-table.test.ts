import fc from "fast-check";
import { expect, it } from "vitest";
import { PendingTable } from "../../src/transport/pending-table.js";

it("never gives a request id twice, however long another request stays", () => {
  const table = new PendingTable();
  const stuck = table.add("stuck");
  const ids = new Set([stuck]);
  for (let i = 0; i < 1000; i++) {
    const id = table.add(i);
    ids.add(id);
    expect(table.take(id + 4)).toBeUndefined();
    expect(table.take(id)).toBe(i);
  }
  expect([ids.size, table.take(stuck), table.size]).toEqual([1001, "stuck", 0]);
});

it("holds what a Map would, for ids that repeat, share a slot or are negative", () => {
  const id = fc.tuple(fc.integer({ min: -3, max: 3 }), fc.nat(9)).map(([high, low]) => high * 2 ** 20 + low);
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.boolean(), id), { size: "medium" }), (steps) => {
      const table = new PendingTable();
      const map = new Map();
      for (const [step, [sets, id]] of steps.entries()) {
        expect(sets ? table.set(id, step) : table.take(id)).toBe(map.get(id));
        if (sets) map.set(id, step);
        else map.delete(id);
        expect(table.size).toBe(map.size);
      }
      expect(table.ids().map((id) => [id, table.get(id)])).toEqual([...map].sort(([a], [b]) => a - b));
    }),
    { seed: 1 },
  );
});

it("gives back the room of a burst although some requests stay, and still finds those", () => {
  const table = new PendingTable();
  const ids = Array.from({ length: 40_000 }, (_, i) => table.add(i));
  // These come to share a slot as the table shrinks.
  const staying = ids.filter((_, i) => i % 4096 === 0);
  for (const id of ids) if (!staying.includes(id)) table.take(id);
  expect([table.capacity, table.ids()]).toEqual([1024, staying]);
  expect(staying.map((id) => table.take(id))).toEqual(staying.map((_, i) => i * 4096));
  expect(table.size).toBe(0);
});

it("lists ids oldest first where they wrap round", () => {
  const table = new PendingTable();
  const ids = [2 ** 31 - 2, 2 ** 31 - 1, -(2 ** 31), 1 - 2 ** 31];
  for (const id of ids) table.set(id, id);
  expect(table.ids()).toEqual(ids);
});

it("passes over a request that is taken while its values are gone through", () => {
  const table = new PendingTable();
  const [, second] = ["first", "second", "third"].map((value) => table.add(value));
  const seen = [];
  for (const value of table.values()) {
    seen.push(value);
    table.take(second);
  }
  expect(seen).toEqual(["first", "third"]);
});
