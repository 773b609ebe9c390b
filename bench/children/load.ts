import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "../contestants/contestant.js";
import { type Messages, PAYLOADS } from "../contestants/messages.js";
import { type Figures, latencyOf } from "../harness/figures.js";

export interface Load {
  readonly kind: keyof Messages | "send";
  /** Asks on each connection, or batches of sends that are not yet known to be handled. */
  readonly inFlight: number;
}

export interface Tally {
  readonly calls: number;
  readonly seconds: number;
  readonly latency?: Figures;
}

const SENDS_PER_BATCH = 1000;
/** Reading the clock for every call would slow the fastest. A prime does not keep step with their batches. */
const TIME_EVERY = 17;
/** Up to this rate, a paced load times every call. */
const MOST_TIMED_PER_SECOND = 50_000;
/** A paced load does not wait for replies. With this many missing, the contestant has fallen behind for good. */
const MOST_UNANSWERED = 20_000;

/** Keeps `inFlight` asks going on each connection for `seconds`, and checks every reply. */
export async function driveAsks<K extends keyof Messages>(
  connections: readonly Pick<Connection, "echo">[],
  kind: K,
  inFlight: number,
  seconds: number,
): Promise<Tally> {
  const { make, same } = PAYLOADS[kind];
  const messages = make();
  const timeEvery = connections.length * inFlight > 16 ? TIME_EVERY : 1;
  const latencies: number[] = [];
  const start = performance.now();
  let calls = 0;
  let isOver = false;

  async function lane(echo: Connection["echo"][K]): Promise<void> {
    while (!isOver) {
      const message = messages[calls % messages.length] as Messages[K];
      const sentAt = calls++ % timeEvery === 0 ? performance.now() : 0;
      const reply = await echo(message);
      if (sentAt > 0) {
        const now = performance.now();
        latencies.push(now - sentAt);
        isOver = now - start >= seconds * 1000;
      }
      if (!same(message, reply)) throw new Error("A reply differs from its message");
    }
  }

  await Promise.all(
    connections.flatMap(({ echo }) => Array.from({ length: inFlight }, () => lane(echo[kind]))),
  );
  return { calls, seconds: (performance.now() - start) / 1000, latency: latencyOf(latencies) };
}

/**
 * Makes the calls that are due each millisecond, whether or not replies have come, so that a server's stall delays
 * every call that is due in it. It gives their latency.
 */
export async function paceCalls(
  call: (index: number) => PromiseLike<unknown>,
  perSecond: number,
  seconds: number,
): Promise<Figures> {
  const total = Math.ceil(perSecond * seconds);
  const timeEvery = perSecond > MOST_TIMED_PER_SECOND ? TIME_EVERY : 1;
  const latencies: number[] = [];
  const failures: unknown[] = [];
  let [sent, answered] = [0, 0];
  const count = (): number => answered++;
  const fail = (error: unknown): number => failures.push(error);
  const timer = (sentAt: number) => (): void => {
    latencies.push(performance.now() - sentAt);
    count();
  };
  for (const start = performance.now(); answered < total; await sleep(1)) {
    if (failures.length > 0) throw failures[0];
    const due = Math.min(total, ((performance.now() - start) / 1000) * perSecond);
    while (sent < due && sent - answered < MOST_UNANSWERED) {
      const onReply = sent % timeEvery === 0 ? timer(performance.now()) : count;
      call(sent++).then(onReply, fail);
    }
  }
  return latencyOf(latencies);
}

/** Asks at an even rate, and checks every reply. */
export function paceAsks<K extends keyof Messages>(
  { echo }: Connection,
  kind: K,
  perSecond: number,
  seconds: number,
): Promise<Figures> {
  const { make, same } = PAYLOADS[kind];
  const messages = make();
  async function ask(index: number): Promise<void> {
    const message = messages[index % messages.length] as Messages[K];
    if (!same(message, await echo[kind](message))) throw new Error("A reply differs from its message");
  }
  return paceCalls(ask, perSecond, seconds);
}

/** Sends in batches, each followed by an ask, so that what counts is handled messages and not queued ones. */
export async function driveSends(connection: Connection, batches: number, seconds: number): Promise<Tally> {
  const texts = PAYLOADS.string.make().slice(0, SENDS_PER_BATCH);
  const before = await connection.received();
  const receipts: Promise<number>[] = [];
  const start = performance.now();
  let calls = 0;
  while (performance.now() - start < seconds * 1000) {
    for (const text of texts) {
      const full = connection.send(text);
      if (full) await full;
    }
    calls += texts.length;
    receipts.push(Promise.resolve(connection.received()));
    if (receipts.length === batches) await receipts.shift();
  }
  await Promise.all(receipts);
  const handled = (await connection.received()) - before;
  if (handled !== calls) throw new Error(`${handled} of ${calls} sends were handled`);
  return { calls, seconds: (performance.now() - start) / 1000 };
}

/** Times calls made one after another, for `seconds`. `between` runs outside the timing. */
export async function timeCalls(
  call: () => Promise<unknown>,
  seconds: number,
  between?: () => Promise<unknown>,
): Promise<Figures> {
  const latencies: number[] = [];
  for (const end = performance.now() + seconds * 1000; performance.now() < end; ) {
    const sentAt = performance.now();
    await call();
    latencies.push(performance.now() - sentAt);
    if (between) await between();
  }
  return latencyOf(latencies);
}
