import { Random } from "../../chaos/random.js";
import { readSpelling, spelling } from "../../groups/soak/streams.js";

const CALL_TIMEOUT_MS = 30_000;
const MAX_IN_FLIGHT = 1000;
const TICK_MS = 10;
/** Half of a sender's calls go to one key for this long, so that a handoff finds several on their way. */
const TICKS_ON_A_KEY = 50;

/** Milliseconds on the system's monotonic clock, which all processes share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

const failureIn = ({ code, message, delivery }) => ({ failure: code ?? message, delivery, why: message });

const addition = (key, item, hasStream) => ({ type: "add", key, item, upload: hasStream && spelling(item) });

/** An `onDeadLetter` that adds this process's lost sends to the history. */
export function lostSendsTo(record) {
  return ({ direction, message, error }) => {
    if (direction !== "outgoing") return;
    record({ key: message?.key, item: message?.item, ...failureIn(error) });
  };
}

/** One ask, as the history has it. With an `item` it is a write, whose message may hold a stream. A read's reply may. */
export async function call(lists, key, item, hasStream = false) {
  const record = { key, item, hasStream, began: now() };
  try {
    const message = item === undefined ? { type: "read", hasStream } : addition(key, item, hasStream);
    const { owner, epoch, download } = await lists.forKey(key).ask(message, { timeoutMs: CALL_TIMEOUT_MS });
    if (message.hasStream) await readSpelling(download, key);
    return { ...record, ended: now(), owner, epoch };
  } catch (error) {
    return { ...record, ended: now(), ...failureIn(error) };
  }
}

/** Calls random keys at a steady rate. It returns a function that stops, and waits for the last answers. */
export function startTraffic(lists, { name, seed, keys, perSecond }, record) {
  const random = new Random(seed);
  const inFlight = new Set();
  let items = 0;
  let ticks = 0;
  let due = 0;
  let busyKey;
  const anyKey = () => `list/${random.below(keys)}`;

  function callOnce() {
    const key = random.oneIn(2) ? busyKey : anyKey();
    const kind = random.pick(["read", "write", "send"]);
    const item = kind === "read" ? undefined : `${name}:${items++}`;
    const hasStream = random.oneIn(3);
    if (kind === "send") {
      record({ key, item, isSend: true });
      lists.forKey(key).send(addition(key, item, hasStream));
      return;
    }
    const done = call(lists, key, item, hasStream).then((result) => {
      inFlight.delete(done);
      record(result);
    });
    inFlight.add(done);
  }

  const timer = setInterval(() => {
    if (ticks++ % TICKS_ON_A_KEY === 0) busyKey = anyKey();
    for (due += (perSecond * TICK_MS) / 1000; due >= 1; due--) if (inFlight.size < MAX_IN_FLIGHT) callOnce();
  }, TICK_MS);
  return async () => {
    clearInterval(timer);
    await Promise.all(inFlight);
  };
}
