import { shardOf } from "../../../build/modules/cluster/placement.js";

/** Reads a whole history, and gives each broken promise with the records that show it. */
export function check({ calls, loads, rows }, shards) {
  const answered = calls.filter(({ epoch }) => epoch !== undefined);
  return {
    twoOwners: twoOwners([...answered, ...loads]),
    staleAnswers: staleAnswers(answered, shards),
    lostWrites: answered.filter(
      ({ key, item }) => item !== undefined && !rows.get(key)?.items.includes(item),
    ),
    ranTwice: [...rows].filter(([, { items }]) => new Set(items).size < items.length),
    ranThoughNotHandled: calls.filter(
      ({ key, item, delivery }) => delivery === "not-handled" && rows.get(key)?.items.includes(item),
    ),
  };
}

/** What holds beyond that if hosts only stop and start cleanly. */
export function checkClean({ calls, rows }) {
  return {
    failedCalls: calls.filter(({ failure }) => failure),
    lostSends: calls.filter(({ isSend, key, item }) => isSend && !rows.get(key)?.items.includes(item)),
    outOfOrder: [...rows].flatMap(([key, { items }]) => overtaken(items).map((pair) => ({ key, ...pair }))),
  };
}

/** An item is `sender:n`, and each sender counts upwards. */
function overtaken(items) {
  const latest = new Map();
  return items.flatMap((item) => {
    const [sender, n] = item.split(":");
    if (latest.get(sender) > Number(n)) return { item, ranAfter: `${sender}:${latest.get(sender)}` };
    latest.set(sender, Number(n));
    return [];
  });
}

/** The store gives each grant a revision of its own, so an epoch belongs to one process over all shards. */
function twoOwners(records) {
  const first = new Map();
  for (const record of records) if (!first.has(record.epoch)) first.set(record.epoch, record);
  return records.filter(({ epoch, owner }) => first.get(epoch).owner !== owner);
}

/** Calls that began after a newer owner of their shard had answered, and were answered by an older one. */
function staleAnswers(answered, shards) {
  const events = answered.flatMap((call) => [
    { at: call.began, call, isEnd: false },
    { at: call.ended, call, isEnd: true },
  ]);
  const newest = new Map();
  const stale = [];
  for (const { call, isEnd } of events.sort((a, b) => a.at - b.at)) {
    const shard = shardOf(call.key, shards);
    const newer = newest.get(shard);
    if (isEnd && !(newer?.epoch >= call.epoch)) newest.set(shard, call);
    if (!isEnd && newer?.epoch > call.epoch) stale.push({ call, newer });
  }
  return stale;
}
