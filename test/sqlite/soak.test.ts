import { HOST_FAULTS } from "../durable/soak/faults.js";
import { sqliteDatabase } from "../durable/soak/sqlite.js";
import { shortSoak } from "../durable/soak/suite.js";

shortSoak(sqliteDatabase, HOST_FAULTS);
