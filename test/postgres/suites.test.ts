import { describe } from "vitest";
import { storeSuite } from "../cluster/store-suite.js";
import { stateSuite } from "../durable/state-suite.js";
import { durableSuite } from "../durable/suite.js";
import { processSuite } from "../sql/process-suite.js";
import { tempSchema, urls } from "./support/stores.js";

describe.each(Object.entries(urls))("%s", (_name, url) => {
  const newStore = () => tempSchema(url).store();
  storeSuite(newStore, 1000);
  stateSuite(newStore);
  durableSuite(newStore);
  processSuite(() => tempSchema(url));
});
