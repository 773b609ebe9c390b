import { tempDatabase } from "../sqlite/support.js";
import { durableSuite } from "./suite.js";

durableSuite(() => tempDatabase().store());
