import { EventEmitter, once } from "node:events";
import { joinCluster, memoryStore } from "flintwire/cluster";
import { testNetwork } from "flintwire/testing";
import { expect, onTestFinished, test } from "vitest";
import { tempDatabase } from "../sqlite/support.js";
import { deferred } from "../support/envs.js";
import { acrossKeys, bidIn, fromGuide } from "./guide.js";
import { durableCluster, eventually } from "./support.js";

test("the query across keys works on SQLite", async () => {
  const { store, open } = tempDatabase();
  await bidIn(store());
  const rows = open().prepare(acrossKeys.replace("flintwire.keys", "flintwire_keys")).all();
  expect(rows).toEqual([{ key: "lot-7", cents: 500 }]);
});

test.each(["leaves", "is killed"])(
  "accounts that are paying each other as their host %s hold nothing up, and the money arrives once",
  async (fault) => {
    const { setupAccounts } = await fromGuide("accounts.ts");
    const [network, store, released] = [testNetwork(), memoryStore(), deferred()];
    onTestFinished(network.close);
    const [paying, errors] = [[], []];
    const join = (env) => joinCluster(env, { name: "bank", store, shards: 4, leaseMs: 3000 });
    const outgoing = (call, next) => (paying.push(call) > 2 ? next() : released.promise.then(next));
    const incoming = (_call, next) =>
      next().catch((error) => {
        errors.push(error.code);
        throw error;
      });
    const logger = { debug() {}, warn() {}, error() {} };
    const env = await network.env({ logger, interceptors: [{ outgoing, incoming }] });
    const first = await join(env);
    await setupAccounts(first);
    const accounts = (await join(await network.client())).keyedRef("account");
    const deposit = (key, cents) => accounts.forKey(key).ask({ type: "deposit", cents });
    await Promise.all([deposit("ada", 100), deposit("bo", 100)]);
    await accounts.forKey("ada").ask({ type: "transfer", id: "1", to: "bo", cents: 30 });
    await accounts.forKey("bo").ask({ type: "transfer", id: "2", to: "ada", cents: 5 });
    await eventually(() => expect(paying).toHaveLength(2));

    const ended = fault === "leaves" ? first.leave() : network.kill(env);
    await setupAccounts(await join(await network.env()));
    released.resolve();
    await ended;
    // A payment that waited for the other account's stop would have ended in a timeout.
    if (fault === "leaves") expect(errors).toEqual(["ABORTED", "ABORTED"]);
    const scope = { cluster: "bank", endpoint: "account" };
    await eventually(async () => expect(await store.state.listAlarms(scope, { limit: 1 })).toEqual([]));
    expect([await deposit("ada", 0), await deposit("bo", 0)]).toEqual([75, 125]);
  },
);

test.each(["leaves", "is killed"])("slow work goes on where it was when its host %s", async (fault) => {
  const { answer } = await fromGuide("answer.ts");
  const starts = [];
  async function* generate(skip, signal) {
    starts.push(skip);
    for (let n = skip; n < 4; n++) {
      if (n === 2 && skip === 0) await once(new EventEmitter(), "never", { signal });
      yield `word ${n}`;
    }
  }
  const store = memoryStore();
  const { network, scope, host, it } = await durableCluster(store, answer(generate), { leaseMs: 3000 });
  const words = async () =>
    (await store.state.readLog(scope, "k", "words", 0, 9)).map(({ value }) => JSON.parse(value.json));
  const alarms = () => store.state.listAlarms(scope, { limit: 1 });
  const first = await host();
  await it.forKey("k").ask({ type: "start" });
  await eventually(async () => expect(await words()).toHaveLength(2));
  await (fault === "leaves" ? first.cluster.leave() : network.kill(first.env));
  expect(await alarms()).toMatchObject([{ failures: 0 }]);
  if (fault === "leaves") expect(first.logged).toEqual([]);
  await host();
  await eventually(async () => expect(await alarms()).toEqual([]));
  expect(await words()).toEqual(["word 0", "word 1", "word 2", "word 3"]);
  expect(starts).toEqual([0, 2]);
});
