import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { currentFormat, dumpOf, expectContents, formats } from "../sql/dumps.js";
import { drivers, tempDatabase } from "./support.js";

describe.each(drivers)("%s", (driver) => {
  function restored(format) {
    const place = tempDatabase(driver);
    place.open().exec(`BEGIN; ${readFileSync(dumpOf(format, "sqlite"), "utf8")} COMMIT`);
    return place;
  }

  test.each(formats)("a dump in %s opens", (format) => expectContents(restored(format).store()));

  test("a new store has the tables of its format's dump", async () => {
    const fresh = tempDatabase(driver);
    await fresh.store().grantLease(1);
    const tablesOf = ({ open }) => open().prepare("SELECT sql FROM sqlite_master ORDER BY name").all();
    expect(tablesOf(fresh)).toEqual(tablesOf(restored(currentFormat)));
  });
});
