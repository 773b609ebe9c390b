import { memoryStore } from "flintwire/cluster";
import { stateSuite } from "./state-suite.js";

stateSuite(memoryStore);
