import { POSTGRES_FAULTS } from "../durable/soak/faults.js";
import { postgresDatabase } from "../durable/soak/postgres.js";
import { brokenSoaks, shortSoak } from "../durable/soak/suite.js";

shortSoak(postgresDatabase, POSTGRES_FAULTS);
brokenSoaks(postgresDatabase);
