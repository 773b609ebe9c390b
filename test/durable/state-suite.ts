import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import { shardOf } from "../../src/cluster/placement.js";

const NO_CHANGES = {
  clear: false,
  entries: [],
  appends: [],
  trims: [],
  alarms: [],
  deletedAlarms: [],
  replies: [],
};
export const EVERYTHING = { from: "", to: undefined, limit: 1000, reverse: false };
/** In the order of their code points, which is neither a language's nor that of JavaScript's strings. */
const ODD_TEXTS = [
  "\0",
  "\0\0",
  "\0\x01",
  "\0\x02",
  "\x01",
  "\x01\x01",
  "\x01\x02",
  "\x02",
  " ",
  '"\\u0000',
  "$1?",
  "'); DROP TABLE keys; --",
  "10",
  "9",
  "B",
  "NULL",
  "a",
  "a\0",
  "a\0b",
  "a ",
  "{,}",
  "é",
  "\uffff",
  "😀",
  "\u{10ffff}".repeat(128),
];

export const encoded = (value, note?) => ({ json: JSON.stringify(value), note });
export const alarm = (name, at, more = {}) => ({
  ...{ name, at, dueAt: at, failures: 0, error: undefined, message: encoded({ type: name }) },
  ...more,
});
export const reply = (idempotencyKey, expiresAt) => ({
  idempotencyKey,
  fingerprint: "f",
  reply: encoded(idempotencyKey.length),
  expiresAt,
});

/** A scope of its own in `store`, with a grant. `write` makes one key's part of a commit. */
export async function owning(store, scope = { cluster: randomUUID(), endpoint: "it" }) {
  async function grantOf(shard, lease?) {
    const path = `/flintwire/${scope.cluster}/shards/${scope.endpoint}/${shard}`;
    const { key, revision } = await store.create(path, "{}", lease);
    return { shard, key, revision };
  }
  const grant = await grantOf(0);
  const write = (key, expected, version, changes?, more = {}) => ({
    ...{ key, grant, expected, version, values: encoded({ version }), logs: undefined },
    changes: changes && { ...NO_CHANGES, ...changes },
    ...more,
  });
  const commit = (...commits) => store.state.commit(scope, commits);
  return { store, state: store.state, scope, grant, grantOf, write, commit };
}

/** One row of each kind. */
export const oneOfEach = () => ({
  entries: [{ map: "m", key: "e", value: encoded(1) }],
  appends: [{ log: "l", position: 1, value: encoded(1) }],
  alarms: [alarm("a", 1)],
  replies: [reply("r", 1)],
});

/** How many rows of each kind in `oneOfEach` the key has. */
async function countRows({ state, scope }, key) {
  return {
    entries: (await state.listEntries(scope, key, "m", EVERYTHING)).length,
    appends: (await state.readLog(scope, key, "l", 0, 100)).length,
    alarms: (await state.listAlarms(scope, { limit: 100 })).filter((each) => each.key === key).length,
    replies: (await state.getReplies(scope, [{ key, idempotencyKey: "r" }])).filter(Boolean).length,
  };
}
const NONE = { entries: 0, appends: 0, alarms: 0, replies: 0 };
const ONE_EACH = { entries: 1, appends: 1, alarms: 1, replies: 1 };

/** What every store that holds state must do. */
export function stateSuite(getStore) {
  const fresh = () => owning(getStore());

  test("a key's row comes back unchanged, and a key that never wrote has none", async () => {
    const { state, scope, write, commit } = await fresh();
    const values = {
      json: '{"z":1.0, "10":[1e400,12345678901234567890],"a":"\\\\u0000é😀"}',
      note: '{"z":"Date"}',
    };
    const row = { version: Number.MAX_SAFE_INTEGER, values, logs: '{"l":{"first":1,"last":7}}' };
    expect(await commit(write("k", 0, 1, undefined, row))).toEqual(["committed"]);
    expect(await state.load(scope, ["none", "k"])).toEqual([undefined, { ...row, alarms: [] }]);
    expect(await state.versions(scope, ["k", "none"])).toEqual([row.version, 0]);
    expect(await commit(write("k", row.version, 2))).toEqual(["committed"]);
    expect(await state.load(scope, ["k"])).toEqual([
      { version: 2, values: encoded({ version: 2 }), alarms: [] },
    ]);
    expect(await state.listKeys(scope, EVERYTHING)).toEqual(["k"]);
  });

  test("a key with another version writes nothing, and fails no other key", async () => {
    const own = await fresh();
    const { state, scope, write, commit } = own;
    const stored = ["exists", "moved on", "not cleared", "not absent", "fine"];
    await commit(...stored.map((key) => write(key, 0, 1)));
    const outcomes = await commit(
      write("exists", 0, 2, oneOfEach()),
      write("moved on", 7, 2, oneOfEach()),
      write("not cleared", 7, 0, { replies: [reply("r", 1)] }),
      write("not absent", 0, 0, { replies: [reply("r", 1)] }),
      write("fine", 1, 2, oneOfEach()),
      write("gone", 1, 2, oneOfEach()),
    );
    expect(outcomes).toEqual(["conflict", "conflict", "conflict", "conflict", "committed", "conflict"]);
    expect(await state.versions(scope, [...stored, "gone"])).toEqual([1, 1, 1, 1, 2, 0]);
    for (const key of [...stored, "gone"]) {
      expect(await countRows(own, key)).toEqual(key === "fine" ? ONE_EACH : NONE);
    }
  });

  test("a grant that was deleted, given again or ended with its lease commits nothing", async () => {
    const own = await fresh();
    const { store, state, scope, grantOf, write, commit } = own;
    const lease = await store.grantLease(60_000);
    const stale = [await grantOf(1), await grantOf(2), await grantOf(3, lease)];
    for (const { key, revision } of stale.slice(0, 2)) await store.delete(key, revision);
    await store.revokeLease(lease);
    const grants = [...stale, await grantOf(2)];
    const outcomes = await commit(...grants.map((grant, i) => write(`k${i}`, 0, 1, oneOfEach(), { grant })));
    expect(outcomes).toEqual(["fenced", "fenced", "fenced", "committed"]);
    expect(await state.listKeys(scope, EVERYTHING)).toEqual(["k3"]);
    expect(await countRows(own, "k1")).toEqual(NONE);
    expect(await commit(write("k3", 1, 0, { clear: true }, { grant: stale[1] }))).toEqual(["fenced"]);
    expect(await countRows(own, "k3")).toEqual(ONE_EACH);
  });

  test("of copies of one commit that run at once, one lands", async () => {
    const { write, commit } = await fresh();
    for (const version of [1, 2]) {
      const appends = [{ log: "l", position: version, value: encoded(1) }];
      const copies = Array.from({ length: 6 }, () => commit(write("k", version - 1, version, { appends })));
      expect((await Promise.all(copies)).flat().sort()).toEqual(["committed", ...Array(5).fill("conflict")]);
    }
  });

  test("the next owner loads all that the last one committed", async () => {
    const { store, state, scope, grantOf, write, commit } = await fresh();
    for (let round = 1; round <= 20; round++) {
      const grant = await grantOf(1);
      const next = store.delete(grant.key, grant.revision).then(() => state.versions(scope, [`k${round}`]));
      const [outcome] = await commit(write(`k${round}`, 0, round, undefined, { grant }));
      expect(await next).toEqual([outcome === "committed" ? round : 0]);
    }
  });

  test("a map's entries are set, replaced and deleted, and listed within bounds", async () => {
    const { state, scope, write, commit } = await fresh();
    const entry = (key, value, map = "m") => ({ map, key, value });
    const first = [..."abcde"].map((key) => entry(key, encoded(key, "{}")));
    await commit(write("k", 0, 1, { entries: [...first, entry("a", encoded(null), "other")] }));
    await commit(write("k", 1, 2, { entries: [entry("b", encoded("B")), entry("c"), entry("never")] }));
    const wanted = [
      ["m", "c"],
      ["m", "b"],
      ["other", "a"],
      ["m", "a"],
    ];
    expect(
      await state.getEntries(
        scope,
        wanted.map(([map, entryKey]) => ({ key: "k", map, entryKey })),
      ),
    ).toEqual([undefined, encoded("B"), encoded(null), encoded("a", "{}")]);
    const list = async (range) =>
      (await state.listEntries(scope, "k", "m", { ...EVERYTHING, ...range })).map(({ key }) => key).join("");
    expect(await list({})).toBe("abde");
    expect(await list({ from: "b", to: "e" })).toBe("bd");
    expect(await list({ limit: 2 })).toBe("ab");
    expect(await list({ to: "e", limit: 2, reverse: true })).toBe("db");
    expect(await state.listMaps(scope, "k")).toEqual(["m", "other"]);
  });

  test("every text is a key or a name, and texts sort by code point", async () => {
    const { state, scope, write, commit } = await fresh();
    const shuffled = ODD_TEXTS.map((_, i) => ODD_TEXTS[(i * 7) % ODD_TEXTS.length]);
    const name = "\0'";
    const changes = (text) => ({
      entries: shuffled.map((key) => ({ map: name, key, value: encoded(1) })),
      appends: [{ log: name, position: 1, value: encoded(2) }],
      alarms: [alarm(text, 5, { message: encoded(3) })],
      replies: [reply(text, 5)],
    });
    await commit(...shuffled.map((key) => write(key, 0, 1, changes(key))));
    expect(await state.listKeys(scope, EVERYTHING)).toEqual(ODD_TEXTS);
    expect(await state.listKeys(scope, { ...EVERYTHING, reverse: true })).toEqual(ODD_TEXTS.toReversed());
    expect(await state.listKeys(scope, { ...EVERYTHING, from: "\0\0", to: "\x01\x01" })).toEqual(
      ODD_TEXTS.slice(1, 5),
    );
    const due = await state.listAlarms(scope, { limit: 100 });
    expect(due.map((each) => [each.key, each.name]).sort()).toEqual(
      ODD_TEXTS.map((text) => [text, text]).sort(),
    );
    for (const key of ODD_TEXTS) {
      expect((await state.listEntries(scope, key, name, EVERYTHING)).map((each) => each.key)).toEqual(
        ODD_TEXTS,
      );
      expect(await state.getEntries(scope, [{ key, map: name, entryKey: key }])).toEqual([encoded(1)]);
      expect(await state.readLog(scope, key, name, 0, 5)).toEqual([{ position: 1, value: encoded(2) }]);
      expect(await state.getReplies(scope, [{ key, idempotencyKey: key }])).toEqual([reply(key, 5)]);
      expect((await state.load(scope, [key]))[0].alarms).toEqual(changes(key).alarms);
      expect(await state.listMaps(scope, key)).toEqual([name]);
    }
  });

  test("the longest keys and names fit together, with the largest value", async () => {
    // Text that grows when it is escaped, and that compresses as little as such text can.
    const longest = (bytes) =>
      Array.from({ length: bytes }, () => (Math.random() < 0.5 ? "\0" : "\x01")).join("");
    const long = { cluster: randomUUID().padEnd(64, "c"), endpoint: randomUUID().padEnd(64, "e") };
    const { state, scope, write, commit } = await owning(getStore(), long);
    const [key, map, entryKey] = [longest(512), longest(128), longest(512)];
    const value = encoded("é".repeat(512 * 1024 - 1));
    await commit(write(key, 0, 1, { entries: [{ map, key: entryKey, value }] }));
    expect(await state.getEntries(scope, [{ key, map, entryKey }])).toEqual([value]);
  });

  test("a log is read from a position, and trimmed from its start", async () => {
    const { state, scope, write, commit } = await fresh();
    const entries = (log, ...positions) =>
      positions.map((position) => ({ log, position, value: encoded(position) }));
    const read = async (log, after, limit) =>
      (await state.readLog(scope, "k", log, after, limit)).map(({ position }) => position);
    await commit(
      write("k", 0, 1, { appends: [...entries("l", 8, 9, 10, 11), ...entries("other", 2 ** 40)] }),
    );
    expect(await read("l", 8, 2)).toEqual([9, 10]);
    await commit(write("k", 1, 2, { appends: entries("l", 12), trims: [{ log: "l", from: 8, to: 10 }] }));
    expect(await read("l", 0, 100)).toEqual([10, 11, 12]);
    expect(await read("other", 2 ** 40 - 1, 100)).toEqual([2 ** 40]);
  });

  test("alarms are replaced and deleted by name, and listed by time, shard and failure", async () => {
    const { state, scope, write, commit } = await fresh();
    const failed = alarm("retry", 10, { dueAt: 40, failures: 2, error: "It broke" });
    await commit(
      write("a", 0, 1, { alarms: [alarm("retry", 10), alarm("gone", 1), alarm("far", 8.64e15)] }),
      write("b", 0, 1, { alarms: [alarm("past", -5), alarm("soon", 30)] }),
    );
    await commit(write("a", 1, 2, { alarms: [failed], deletedAlarms: ["gone", "never"] }));
    const list = async (query) =>
      (await state.listAlarms(scope, { limit: 9, ...query })).map(({ name }) => name);
    expect(await list({})).toEqual(["past", "soon", "retry", "far"]);
    expect(await list({ dueBy: 30 })).toEqual(["past", "soon"]);
    for (const count of [7, 16_384]) {
      expect(await list({ shards: { count, wanted: [shardOf("a", count)] }, limit: 1 })).toEqual(["retry"]);
    }
    expect(await list({ shards: { count: 7, wanted: [] } })).toEqual([]);
    expect(await state.listAlarms(scope, { failing: true, limit: 9 })).toMatchObject([
      { key: "a", name: "retry", at: 10, dueAt: 40, failures: 2, error: "It broke" },
    ]);
    const [{ alarms }] = await state.load(scope, ["a"]);
    expect(alarms.toSorted((x, y) => x.at - y.at)).toEqual([failed, alarm("far", 8.64e15)]);
  });

  test("a clear keeps the replies and what is written with it, and can leave no row", async () => {
    const own = await fresh();
    const { state, scope, write, commit } = own;
    await commit(write("k", 0, 1, oneOfEach()), write("other", 0, 1, oneOfEach()));
    await commit(write("k", 1, 2, { clear: true, entries: [{ map: "m", key: "new", value: encoded(2) }] }));
    expect(await countRows(own, "k")).toEqual({ ...NONE, entries: 1, replies: 1 });
    expect(await commit(write("k", 2, 0, { clear: true }))).toEqual(["committed"]);
    expect(await countRows(own, "k")).toEqual({ ...NONE, replies: 1 });
    expect(await state.listKeys(scope, EVERYTHING)).toEqual(["other"]);
    expect(await countRows(own, "other")).toEqual(ONE_EACH);
  });

  test("replies need no row, are replaced, and expire a few at a time", async () => {
    const { state, scope, write, commit } = await fresh();
    const replies = ["a", "b", "c", "d", "e"].map((name) => reply(name, 10));
    expect(await commit(write("k", 0, 0, { replies }))).toEqual(["committed"]);
    await commit(write("k", 0, 0, { replies: [reply("e", 11)] }));
    expect(await state.load(scope, ["k"])).toEqual([undefined]);
    expect(await state.expireReplies(scope, 9, 3)).toBe(0);
    expect(await state.expireReplies(scope, 10, 3)).toBe(3);
    expect(await state.expireReplies(scope, 10, 3)).toBe(1);
    const wanted = ["a", "e"].map((idempotencyKey) => ({ key: "k", idempotencyKey }));
    expect(await state.getReplies(scope, wanted)).toEqual([undefined, reply("e", 11)]);
  });

  test("another cluster or endpoint has keys of its own", async () => {
    const own = await fresh();
    await own.commit(own.write("k", 0, 1, oneOfEach()));
    for (const other of [{ cluster: randomUUID() }, { endpoint: "other" }]) {
      const next = await owning(own.store, { ...own.scope, ...other });
      expect(await countRows(next, "k")).toEqual(NONE);
      expect(await next.commit(next.write("k", 0, 5, { clear: true }))).toEqual(["committed"]);
      expect(await next.state.expireReplies(next.scope, 99, 9)).toBe(0);
    }
    expect(await countRows(own, "k")).toEqual(ONE_EACH);
  });
}
