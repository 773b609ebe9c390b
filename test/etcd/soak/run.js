import { Random } from "../../chaos/random.js";
import { check, checkClean } from "./checker.js";
import { FAULTS } from "./faults.js";
import { Fleet, SHARDS } from "./fleet.js";

/**
 * Puts a fleet under load through `faults` faults. The seed fixes them and the calls, but not their timing.
 * If the only kind is a rolling restart, no call may fail, be lost or be overtaken.
 * `signal` ends it after the fault in hand, with the history so far.
 */
export async function soak({ faults, kinds = Object.keys(FAULTS), onFault = () => {}, signal, ...options }) {
  const fleet = new Fleet(options);
  const random = new Random(fleet.random.seed());
  const isClean = kinds.every((kind) => kind === "rolling restart");
  const order = random.deal(kinds);
  try {
    await fleet.start();
    await fleet.fill();
    fleet.startCaller();
    let count = 0;
    while (count < faults && !signal?.aborted) {
      const kind = order.next().value;
      onFault(++count, kind);
      await FAULTS[kind](fleet, random);
      // The others strike a cluster that is still recovering.
      if (random.oneIn(2)) await fleet.settle();
    }
    await fleet.settle();
    const history = await fleet.finish();
    return {
      broken: { ...check(history, SHARDS), ...(isClean && checkClean(history)) },
      counts: { faults: count, ...countsOf(history, fleet.database) },
    };
  } finally {
    await fleet.close();
  }
}

function countsOf({ calls, loads, rows }, { refused }) {
  const failures = {};
  for (const { failure, delivery } of calls) {
    if (failure) failures[`${failure} (${delivery})`] = (failures[`${failure} (${delivery})`] ?? 0) + 1;
  }
  return {
    calls: calls.length,
    sends: calls.filter(({ isSend }) => isSend).length,
    acknowledgedWrites: calls.filter(({ item, epoch }) => item && epoch).length,
    keys: [...rows.keys()].filter((key) => key.startsWith("list/")).length,
    epochs: new Set(loads.map(({ epoch }) => epoch)).size,
    fencedByTheDatabase: refused,
    failures,
  };
}
