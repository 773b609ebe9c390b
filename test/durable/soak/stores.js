import { setTimeout as sleep } from "node:timers/promises";
import { postgresStore } from "flintwire/postgres";
import { sqliteStore } from "flintwire/sqlite";
import { openDatabase } from "../../sqlite/drivers.js";

export const CLUSTER = "soak";
const STORE_METHODS = ["grantLease", "renewLease", "revokeLease", "create", "delete"];
const UNGATED_DELAY_MS = 200;

export function openStore({ connectionString, file }) {
  return file ? sqliteStore(openDatabase(file)) : postgresStore({ connectionString });
}

/** `object`, with `members` in place of its own. */
function overriding(object, members) {
  const get = (_, name) => members[name] ?? object[name]?.bind?.(object) ?? object[name];
  return new Proxy({}, { get });
}

const withState = (store, members) => overriding(store, { state: overriding(store.state, members) });

/** A store that `stall` holds up: its writes are late to reach the database, or their answers are late to return. */
export function stallable(store) {
  const stalls = { writes: undefined, answers: undefined };
  const held =
    (target, method) =>
    async (...parameters) => {
      // A renewal is never let through, so that the lease runs out in both kinds of stall.
      await (method === "renewLease" ? Promise.all(Object.values(stalls)) : stalls.writes);
      const answer = await target[method](...parameters);
      await stalls.answers;
      return answer;
    };
  const methods = Object.fromEntries(STORE_METHODS.map((method) => [method, held(store, method)]));
  return {
    store: withState(overriding(store, methods), { commit: held(store.state, "commit") }),
    stall(what, ms) {
      stalls[what] = sleep(ms);
    },
  };
}

/** Each takes one safeguard out of a store, to show that the checker would notice. */
export const WITHOUT = {
  /** Replies leave before their writes are committed. */
  gate(store) {
    let written = Promise.resolve();
    return withState(store, {
      async commit(scope, commits) {
        written = Promise.all([written, sleep(UNGATED_DELAY_MS)])
          .then(() => store.state.commit(scope, commits))
          .catch(() => {});
        return commits.map(() => "committed");
      },
    });
  },

  /** A commit is checked against a record that never goes, and against whichever version its key has. */
  fence: (store) =>
    withState(store, {
      async commit(scope, commits) {
        const { key, revision } = await store.create(`/flintwire/${CLUSTER}/config`, "");
        const versions = await store.state.versions(
          scope,
          commits.map((commit) => commit.key),
        );
        const unfenced = (commit, n) => ({
          ...commit,
          grant: { shard: commit.grant.shard, key, revision },
          expected: versions[n],
        });
        return store.state.commit(scope, commits.map(unfenced));
      },
    }),

  /** No stored reply is ever found. */
  "idempotency keys": (store) =>
    withState(store, { getReplies: async (_scope, wanted) => wanted.map(() => undefined) }),
};
