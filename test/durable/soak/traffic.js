import { follow } from "flintwire";
import { Random } from "../../chaos/random.js";
import { refOf } from "./account.js";

export const CALL_TYPES = [
  "read",
  "read",
  "note",
  "note",
  "deposit",
  "deposit",
  "transfer",
  "transfer",
  "fail",
];
const CALL_TIMEOUT_MS = 60_000;
const LONGEST_ALARM_DELAY_MS = 4000;
const MAX_IN_FLIGHT = 1000;
/** Without it a slow key would take all the room, and its calls would time out in its queue. */
const MAX_IN_FLIGHT_TO_A_KEY = 16;
const TICK_MS = 20;
const TILLS = 8;
const HOT_ACCOUNTS = 8;

/** The tills come last. Money moves only to a later key, so that two alarms never wait for each other. */
export const keysOf = (count) =>
  Array.from({ length: count }, (_, n) => `${n < count - TILLS ? "account" : "till"}/${n}`);

/** Nearly half of all calls go to these keys, so that a fault meets work in progress. */
export const hotAmong = (keys) => [...keys.slice(0, HOT_ACCOUNTS), ...keys.slice(-TILLS)];

/** One ask, as the history has it. */
export async function call(cluster, key, message, idempotencyKey) {
  const record = { key, ...message, idempotencyKey, timeoutMs: CALL_TIMEOUT_MS, began: performance.now() };
  try {
    const reply = await refOf(cluster, key).ask(message, { idempotencyKey, timeoutMs: CALL_TIMEOUT_MS });
    return { ...record, ended: performance.now(), reply };
  } catch ({ code, message: problem, delivery }) {
    return { ...record, ended: performance.now(), failure: code ?? problem, problem, delivery };
  }
}

/** Calls keys at a steady rate. It returns a function that stops, and waits for the last answers. */
export function startCalls(cluster, keys, { seed, perSecond, types }, record) {
  const random = new Random(seed);
  const hot = hotAmong(keys);
  const inFlight = new Set();
  const inFlightTo = new Map(keys.map((key) => [key, 0]));
  let count = 0;

  function draw() {
    const message = { type: random.pick(types), id: `call-${count++}`, cents: random.between(1, 999) };
    // A payment holds its key while the payee has no owner, so many from one key would only make a queue.
    const key = random.pick(random.oneIn(message.type === "transfer" ? 16 : 2) ? hot : keys);
    if (message.type === "transfer" && key.startsWith("till")) message.type = "deposit";
    if (message.type === "transfer") {
      const first = random.oneIn(8) ? keys.length - TILLS : Number(key.split("/")[1]) + 1;
      message.to = keys[random.between(first, keys.length - 1)];
      message.delayMs = random.below(LONGEST_ALARM_DELAY_MS);
    }
    const hasKey = message.type !== "read" && !random.oneIn(3);
    return [key, message, hasKey ? message.id : undefined];
  }

  function start(key, message, idempotencyKey) {
    if (inFlight.size >= MAX_IN_FLIGHT || inFlightTo.get(key) >= MAX_IN_FLIGHT_TO_A_KEY) return;
    const done = call(cluster, key, message, idempotencyKey).then((result) => {
      inFlight.delete(done);
      inFlightTo.set(key, inFlightTo.get(key) - 1);
      record(result);
    });
    inFlight.add(done);
    inFlightTo.set(key, inFlightTo.get(key) + 1);
  }

  const timer = setInterval(() => {
    for (let n = 0; n < (perSecond * TICK_MS) / 1000; n++) start(...draw());
  }, TICK_MS);
  return async () => {
    clearInterval(timer);
    await Promise.all(inFlight);
  };
}

/** Follows a key's ledger from its start until `signal` fires, and gives the record that it keeps adding to. */
export function startFollower(cluster, key, signal) {
  const follower = { key, entries: [], failure: undefined };
  const read = async () => {
    for await (const entry of follow(refOf(cluster, key), { type: "watch" }, { after: 0, signal })) {
      follower.entries.push(entry);
    }
    throw new Error("The feed ended");
  };
  read().catch((error) => {
    if (!signal.aborted) follower.failure = `${error.code}: ${error.message}`;
  });
  return follower;
}
