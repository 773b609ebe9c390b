import { setTimeout as sleep } from "node:timers/promises";
import { Random } from "../../chaos/random.js";
import { check } from "./checker.js";
import { FAULTS } from "./faults.js";
import { Fleet } from "./fleet.js";
import { CALL_TYPES, hotAmong } from "./traffic.js";

const DEFAULTS = { hosts: 5, keys: 10_000, leaseMs: 2000, perSecond: 300, types: CALL_TYPES, overlap: 4 };
const FAULTS_PER_LATE_FOLLOWER = 5;

/**
 * Puts a fleet under load through `faults` faults, up to `overlap` of them at once. The seed fixes the faults and
 * the calls, but not their timing. `signal` ends it after the faults in hand, with the history so far.
 */
export async function soak(startDatabase, { seed, ...given }) {
  const options = { ...DEFAULTS, ...given };
  const random = new Random(seed);
  const database = await startDatabase();
  const fleet = new Fleet(database, options);
  try {
    await fleet.start(random.seed());
    const faults = await strike(fleet, random, { kinds: database.faults, ...options });
    const history = await fleet.finish();
    return { broken: check(history), counts: { faults, ...countsOf(history) } };
  } finally {
    await fleet.close();
    await database.stop();
  }
}

/** Gives how many faults of each kind have struck. */
async function strike(fleet, random, { faults, kinds, overlap, onFault, signal }) {
  const [order, struck, errors] = [random.deal(kinds), {}, []];
  const [inHand, turns] = [new Set(), new Map()];
  const exclusively = (target, action) => {
    turns.set(target, Promise.resolve(turns.get(target)).then(action));
    return turns.get(target);
  };
  for (let count = 1; count <= faults && errors.length === 0 && !signal?.aborted; count++) {
    await sleep(random.between(200, 1600));
    while (inHand.size >= overlap) await Promise.race(inHand);
    const kind = order.next().value;
    onFault?.(count, kind);
    const fault = FAULTS[kind](fleet, new Random(random.seed()), exclusively)
      .then((outcome) => {
        if (outcome !== false) struck[kind] = (struck[kind] ?? 0) + 1;
      })
      .catch((error) => errors.push(error))
      .finally(() => inHand.delete(fault));
    inHand.add(fault);
    // A follower that starts late reads stored entries first, and must join the live ones with no gap.
    if (count % FAULTS_PER_LATE_FOLLOWER === 0) fleet.addFollower(random.pick(hotAmong(fleet.keys)));
  }
  await Promise.all(inHand);
  if (errors.length > 0) throw errors[0];
  return struck;
}

function countsOf({ calls, stored, followers }) {
  const failures = {};
  for (const { failure, delivery, idempotencyKey } of calls) {
    const kind = `${failure} (${delivery ?? "handled"})${idempotencyKey ? ", with an idempotency key" : ""}`;
    if (failure) failures[kind] = (failures[kind] ?? 0) + 1;
  }
  const entries = [...stored.values()].flatMap(({ ledger }) => ledger.map(({ value }) => value));
  return {
    calls: calls.length,
    acknowledgedWrites: calls.filter(({ type, reply }) => reply && type !== "read").length,
    alarms: entries.filter(({ kind }) => kind === "alarm").length,
    epochs: new Set(entries.map(({ epoch }) => epoch)).size,
    entriesFollowed: followers.reduce((sum, follower) => sum + follower.entries.length, 0),
    failures,
  };
}
