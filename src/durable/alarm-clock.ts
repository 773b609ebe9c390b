import { cancelTimer } from "../common/clock.js";

interface Setting {
  readonly key: string;
  readonly at: number;
}

const RINGS_AT_ONCE = 256;
/** How long a fired alarm counts against `RINGS_AT_ONCE`, so that slow handlers hold up no other alarm. */
const LONGEST_RING_MS = 1000;
/** The longest that one timer runs, since the wall clock may be changed meanwhile. */
const LONGEST_SLEEP_MS = 1000;

/** Calls `ring` once for each key, at the earliest time that it was set for. Overdue keys go at a bounded pace. */
export class AlarmClock {
  readonly #ring: (key: string, done: () => void) => void;
  readonly #settings = new Map<string, Setting>();
  /** A binary heap, earliest first. A setting that was replaced stays here until its time. */
  readonly #heap: Setting[] = [];
  #ringing = 0;
  #timer: NodeJS.Timeout | undefined;
  #wakesAt = Infinity;
  #isStopped = false;

  constructor(ring: (key: string, done: () => void) => void) {
    this.#ring = ring;
  }

  /** Whether the most alarms that may run at once are running. */
  get isBusy(): boolean {
    return this.#ringing >= RINGS_AT_ONCE;
  }

  /** Sets the key's time. Returns false, and changes nothing, if it was set for that time or an earlier one. */
  set(key: string, at: number): boolean {
    if (at >= (this.#settings.get(key)?.at ?? Infinity)) return false;
    const setting = { key, at };
    this.#settings.set(key, setting);
    this.#push(setting);
    this.#arm();
    return true;
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
  }

  #arm(): void {
    const at = this.#heap[0]?.at ?? Infinity;
    if (at >= this.#wakesAt || this.isBusy || this.#isStopped) return;
    if (this.#timer) cancelTimer(this.#timer);
    this.#wakesAt = at;
    const sleepMs = Math.min(Math.max(at - Date.now(), 0), LONGEST_SLEEP_MS);
    this.#timer = setTimeout(() => this.#ringDue(), sleepMs).unref();
  }

  #ringDue(): void {
    const now = Date.now();
    const due: string[] = [];
    while (this.#ringing + due.length < RINGS_AT_ONCE && (this.#heap[0]?.at ?? Infinity) <= now) {
      const setting = this.#pop();
      if (this.#settings.get(setting.key) !== setting) continue;
      this.#settings.delete(setting.key);
      due.push(setting.key);
    }
    for (const key of due) this.#start(key);
    this.#wakesAt = Infinity;
    this.#arm();
  }

  #start(key: string): void {
    let isDone = false;
    const done = (): void => {
      if (isDone) return;
      isDone = true;
      clearTimeout(timer);
      this.#ringing--;
      this.#arm();
    };
    const timer = setTimeout(done, LONGEST_RING_MS).unref();
    this.#ringing++;
    this.#ring(key, done);
  }

  #push(setting: Setting): void {
    const heap = this.#heap;
    let index = heap.length;
    for (; index > 0 && (heap[(index - 1) >> 1] as Setting).at > setting.at; index = (index - 1) >> 1) {
      heap[index] = heap[(index - 1) >> 1] as Setting;
    }
    heap[index] = setting;
  }

  #pop(): Setting {
    const heap = this.#heap;
    const timeAt = (index: number): number => heap[index]?.at ?? Infinity;
    const first = heap[0] as Setting;
    const last = heap.pop() as Setting;
    for (let index = 0; index < heap.length; ) {
      const child = 2 * index + (timeAt(2 * index + 2) < timeAt(2 * index + 1) ? 2 : 1);
      const isPlaced = last.at <= timeAt(child);
      heap[index] = isPlaced ? last : (heap[child] as Setting);
      if (isPlaced) break;
      index = child;
    }
    return first;
  }
}
