import { alarm, EVERYTHING, encoded, oneOfEach } from "../durable/state-suite.js";

/** Makes each call about state that a host makes, on the key "k", which it leaves with no row. */
export async function makeEveryCall({ state, scope, write, commit }) {
  const few = { ...EVERYTHING, limit: 3 };
  const deletions = {
    entries: [{ map: "m", key: "e" }],
    trims: [{ log: "l", from: 1, to: 2 }],
    deletedAlarms: ["a"],
  };
  const outcomes = [
    await commit(write("k", 0, 1, oneOfEach())),
    await commit(write("k", 1, 2, deletions)),
    await commit(write("k", 2, 0)),
    await commit(write("k", 0, 0)),
    await commit(write("small", 0, 1, { alarms: [alarm("a", 1, { message: encoded(0) })] })),
    await commit(write("small", 1, 0, { clear: true })),
  ];
  await state.load(scope, ["k", "small"]);
  await state.versions(scope, ["k"]);
  await state.getEntries(scope, [{ key: "k", map: "m", entryKey: "e" }]);
  await state.getReplies(scope, [{ key: "k", idempotencyKey: "r" }]);
  await state.readLog(scope, "k", "l", 500, 3);
  await state.expireReplies(scope, 10, 100);
  for (const failing of [false, true])
    await state.listAlarms(scope, { shards: { count: 4, wanted: [0, 1] }, dueBy: 10, failing, limit: 9 });
  for (const reverse of [false, true]) {
    await state.listEntries(scope, "k", "m", { ...few, reverse });
    await state.listKeys(scope, { ...few, reverse });
  }
  return outcomes.flat();
}
