// The long run: `SEED=1 RESTARTS=20 FAULTS=200 npm run soak:cluster`. One fleet has only rolling restarts, and
// then another has every kind of fault. VERBOSE=1 shows the hosts' warnings.
// On a machine too busy to renew a lease of 3 s in time, raise LEASE_MS, and lower each host's calls PER_SECOND.
// SIGTERM ends it early, and still checks the history.
import { chosenSeed } from "../../chaos/random.js";
import { soak } from "./run.js";

const seed = chosenSeed(Math.floor(Math.random() * 2 ** 32));
const DEFAULTS = { RESTARTS: 20, FAULTS: 200, LEASE_MS: 3000, PER_SECOND: 100 };
const [restarts, faults, leaseMs, perSecond] = Object.entries(DEFAULTS).map(([name, fallback]) => {
  const value = Number(process.env[name] || fallback);
  if (Number.isSafeInteger(value) && value > 0) return value;
  throw new Error(`${name} must be a whole number above 0`);
});
const stop = new AbortController();
process.once("SIGTERM", () => stop.abort());
process.once("SIGINT", () => process.exit(130));

console.log(`SEED=${seed}`);
const onFault = (count, kind) => console.log(`${Math.round(process.uptime())} s: fault ${count}, ${kind}`);
// A clean restart waits for no lease, so a long one keeps a busy machine from failing calls.
const clean = { faults: restarts, kinds: ["rolling restart"], leaseMs: 10 * leaseMs };
for (const plan of [clean, { faults }]) {
  if (stop.signal.aborted) break;
  const { broken, counts } = await soak({ seed, leaseMs, perSecond, onFault, signal: stop.signal, ...plan });
  console.log(counts);
  for (const [promise, records] of Object.entries(broken)) {
    console.log(`${promise}: ${records.length}`, ...records.slice(0, 3));
    if (records.length > 0) process.exitCode = 1;
  }
}
