import { expect, it } from "vitest";
import { BusyMap } from "../../src/common/busy-map.js";

it("a BusyMap keeps an entry while thousands of others come and go", () => {
  const map = new BusyMap();
  map.set("stays", 0);
  for (let i = 1; i <= 5000; i++) {
    map.set(i, i);
    map.delete(i - 1);
    expect([map.get("stays"), map.get(i - 1), map.get(i)]).toEqual([0, undefined, i]);
  }
});
