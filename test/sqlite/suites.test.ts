import { describe } from "vitest";
import { storeSuite } from "../cluster/store-suite.js";
import { stateSuite } from "../durable/state-suite.js";
import { processSuite } from "../sql/process-suite.js";
import { drivers, tempDatabase } from "./support.js";

describe.each(drivers)("%s", (driver) => {
  const newStore = () => tempDatabase(driver).store();
  storeSuite(newStore, 1000);
  stateSuite(newStore);
  processSuite(() => tempDatabase(driver));
});
