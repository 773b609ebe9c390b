import { memoryStore } from "flintwire/cluster";
import { durableSuite } from "./suite.js";

durableSuite(memoryStore);
