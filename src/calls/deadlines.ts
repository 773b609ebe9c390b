import { Bag, type Slotted } from "../common/bag.js";
import { cancelTimer, clockMs } from "../common/clock.js";
import { LONGEST_TIMER_MS } from "../common/options.js";

export interface Timed extends Slotted {
  /** The set of timeouts, under one timer, that the item is in. Only {@link Deadlines} sets it. */
  bucket: Bucket | undefined;
  /** The item's order among those that expire together. It is a counter, since V8 would allocate for a time. */
  turn: number;
  expire(): void;
}

/** Everything that falls due at about the same time, under one timer. */
export interface Bucket {
  readonly dueAt: number;
  readonly timer: NodeJS.Timeout;
  /** The items that fall due. A Bag is quicker than a linked list for the garbage collector to walk. */
  readonly items: Bag<Timed>;
}

/** How late a timeout may fire: a 32nd of it, and 100 ms at most. */
function slackMs(timeoutMs: number): number {
  return Math.min(Math.ceil(timeoutMs / 32), 100);
}

/** Orders items by when they were added, even after the 32-bit counter wraps round. */
function byTurn(a: Timed, b: Timed): number {
  return (a.turn - b.turn) | 0;
}

/** Timeouts without a timer each: adding and removing one only moves a few pointers. */
export class Deadlines {
  readonly #buckets = new Map<number, Bucket>();
  /** The set of timeouts that was last added to. It is kept even while empty, as the next call most likely joins it. */
  #newest: Bucket | undefined;
  #lastTurn = 0;

  add(item: Timed, timeoutMs: number, now: number = clockMs()): void {
    if (timeoutMs === Infinity) return;
    const slack = slackMs(timeoutMs);
    const dueAt = Math.ceil((now + timeoutMs) / slack) * slack;
    const bucket = this.#newest?.dueAt === dueAt ? this.#newest : this.#switchTo(dueAt, now);
    item.bucket = bucket;
    item.turn = this.#lastTurn = (this.#lastTurn + 1) | 0;
    bucket.items.add(item);
  }

  remove(item: Timed): void {
    const { bucket } = item;
    if (!bucket) return;
    item.bucket = undefined;
    bucket.items.delete(item);
    if (bucket.items.size === 0 && bucket !== this.#newest) this.#drop(bucket);
  }

  close(): void {
    for (const bucket of this.#buckets.values()) this.#drop(bucket);
  }

  #switchTo(dueAt: number, now: number): Bucket {
    if (this.#newest?.items.size === 0) this.#drop(this.#newest);
    const bucket: Bucket = this.#buckets.get(dueAt) ?? {
      dueAt,
      // One millisecond is added, because Node's timers can fire that much early by `clockMs`.
      timer: setTimeout(() => this.#expire(bucket), Math.min(dueAt - now + 1, LONGEST_TIMER_MS)).unref(),
      items: new Bag(),
    };
    this.#buckets.set(dueAt, bucket);
    this.#newest = bucket;
    return bucket;
  }

  #expire(bucket: Bucket): void {
    this.#drop(bucket);
    for (const item of bucket.items.toArray().sort(byTurn)) item.expire();
  }

  #drop(bucket: Bucket): void {
    cancelTimer(bucket.timer);
    if (this.#buckets.get(bucket.dueAt) === bucket) this.#buckets.delete(bucket.dueAt);
    if (this.#newest === bucket) this.#newest = undefined;
  }
}
