// The long run: `SEED=1 FAULTS=300 npm run soak:durable`. STORE=sqlite needs no server, and VERBOSE=1 shows warnings.
// WITHOUT=gate, WITHOUT=fence or WITHOUT="idempotency keys" takes that safeguard out, and the run must then fail.
// On a busy machine, raise LEASE_MS and lower the calls PER_SECOND. SIGTERM ends it early, and still checks.
import { chosenSeed } from "../../chaos/random.js";
import { postgresDatabase } from "./postgres.js";
import { soak } from "./run.js";
import { sqliteDatabase } from "./sqlite.js";
import { WITHOUT } from "./stores.js";

const DATABASES = { postgres: postgresDatabase, sqlite: sqliteDatabase };

function count(name, fallback, least = 1) {
  const value = Number(process.env[name] || fallback);
  if (Number.isSafeInteger(value) && value >= least) return value;
  throw new Error(`${name} must be a whole number of at least ${least}`);
}

function choice(name, choices) {
  const value = process.env[name] || undefined;
  if (value === undefined || Object.hasOwn(choices, value)) return value;
  throw new Error(`${name} must be one of: ${Object.keys(choices).join(", ")}`);
}

const seed = chosenSeed(Math.floor(Math.random() * 2 ** 32));
const stop = new AbortController();
process.once("SIGTERM", () => stop.abort());
process.once("SIGINT", () => process.exit(130));

console.log(`SEED=${seed}`);
const { broken, counts } = await soak(DATABASES[choice("STORE", DATABASES) ?? "postgres"], {
  seed,
  faults: count("FAULTS", 300),
  keys: count("KEYS", 10_000, 16),
  leaseMs: count("LEASE_MS", 2000, 100),
  perSecond: count("PER_SECOND", 300),
  without: choice("WITHOUT", WITHOUT),
  onFault: (number, kind) => console.log(`${Math.round(process.uptime())} s: fault ${number}, ${kind}`),
  signal: stop.signal,
});
console.log(counts);
for (const [promise, records] of Object.entries(broken)) {
  console.log(`${promise}: ${records.length}`, ...records.slice(0, 3));
  if (records.length > 0) process.exitCode = 1;
}
