import { isDeepStrictEqual } from "node:util";
import { ON_PURPOSE } from "./account.js";

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function groupBy(items, nameOf) {
  const groups = new Map();
  for (const item of items) groups.get(nameOf(item))?.push(item) ?? groups.set(nameOf(item), [item]);
  return groups;
}

/**
 * Reads a whole history, and gives each broken promise with the records that show it.
 * `stored` has each key's dump, from a process that was started after all the others had been killed.
 */
export function check({ calls, stored, followers, crashes }) {
  const steps = new Map([...stored].map(([key, dump]) => [key, stepsOf(key, dump)]));
  const effects = [...steps.values()].flat();
  const byId = groupBy(effects, ({ id }) => id);
  const answered = calls.filter(({ reply }) => reply);
  const isStored = (key, { step, id }) =>
    step === 0 || byId.get(id)?.some((it) => it.key === key && it.step === step);

  return {
    lostWrites: answered.filter(
      ({ key, type, id, reply }) => type !== "read" && !isStored(key, { ...reply, id }),
    ),
    uncommittedReads: answered.filter(({ key, type, reply }) => type === "read" && !isStored(key, reply)),
    staleReads: [...groupBy(answered, ({ key }) => key).values()].flatMap(staleReads),
    staleCommits: staleCommits(answered, steps),
    partialWrites: [...stored.keys()].filter((key) => !isWhole(stored.get(key), steps.get(key))),
    keptThoughThrown: effects.filter(({ kind }) => kind === "fail"),
    keptThoughNotHandled: calls.filter(({ id, delivery }) => delivery === "not-handled" && byId.has(id)),
    tookEffectTwice: [...byId.values()].filter((same) => same.length > 1),
    failedEarly: calls.filter(failedEarly),
    wrongAlarms: wrongAlarms(effects, byId),
    wrongTotal: wrongTotal(stored, effects),
    wrongFeeds: followers.flatMap((follower) => wrongFeed(follower, stored.get(follower.key).ledger)),
    crashes,
  };
}

function stepsOf(key, { notes, ledger }) {
  const steps = [...notes, ...ledger.map(({ value }) => value)];
  return steps.map((step) => ({ key, ...step })).sort((a, b) => a.step - b.step);
}

/** Whether a key's values, log and map tell of the same steps, with none missing. */
function isWhole({ head, balance, ledger, index }, steps) {
  return (
    head.step === steps.length &&
    head.id === steps.at(-1)?.id &&
    steps.every(({ step }, n) => step === n + 1) &&
    ledger.every(({ position }, n) => position === n + 1) &&
    balance === sum(ledger.map(({ value }) => value.cents)) &&
    isDeepStrictEqual(
      index.map(([step, id]) => [Number(step), id]),
      ledger.map(({ value }) => [value.step, value.id]),
    )
  );
}

/** Among one key's calls, the reads that missed a step which had been answered before they began. */
function staleReads(calls) {
  const events = calls.flatMap((call) => [
    { at: call.began, call, isEnd: false },
    { at: call.ended, call, isEnd: true },
  ]);
  let latest = 0;
  const stale = [];
  for (const { call, isEnd } of events.sort((a, b) => a.at - b.at)) {
    if (isEnd) latest = Math.max(latest, call.reply.step);
    else if (call.type === "read" && call.reply.step < latest) stale.push(call);
  }
  return stale;
}

/** Replies whose key's next step was made by an earlier owner than the one that replied. */
function staleCommits(answered, steps) {
  return answered.filter(({ key, reply }) => steps.get(key)[reply.step]?.epoch < reply.epoch);
}

function failedEarly({ idempotencyKey, failure, began, ended, timeoutMs }) {
  // A timer may fire a little before the clock says that it is due.
  return idempotencyKey && failure && failure !== ON_PURPOSE && ended - began < timeoutMs - 5;
}

/** Transfers whose alarm did not take effect once and on time, and alarms that no transfer set. */
function wrongAlarms(effects, byId) {
  return effects.filter(({ kind, id, dueAt }) => {
    if (kind === "alarm") return !byId.has(id.split("/")[0]);
    const alarms = byId.get(`${id}/alarm`) ?? [];
    return kind === "transfer" && (alarms.length !== 1 || alarms[0].firedAt < dueAt);
  });
}

function wrongTotal(stored, effects) {
  const held = sum([...stored.values()].map(({ balance }) => balance));
  const deposited = sum(effects.filter(({ kind }) => kind === "deposit").map(({ cents }) => cents));
  return held === deposited ? [] : [{ held, deposited }];
}

/** A follower must have seen the stored ledger and nothing else, which rules out gaps and repeats too. */
function wrongFeed({ key, entries, failure }, ledger) {
  if (!failure && isDeepStrictEqual(entries, ledger)) return [];
  const differs = entries.findIndex((entry, n) => !isDeepStrictEqual(entry, ledger[n]));
  const at = differs < 0 ? entries.length : differs;
  return [{ key, failure, seen: entries[at], stored: ledger[at] }];
}
