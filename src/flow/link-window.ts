import type { Clock } from "../common/clock.js";
import { Queue } from "../common/queue.js";

const SMALLEST_BYTES = 256 * 1024;
const LARGEST_BYTES = 64 * 1024 * 1024;
const MARKS_PER_WINDOW = 8;
/** Extra time added to the round trip, since a busy peer is slow to read its socket. */
const SLACK_MS = 10;
/** The best rate is trusted for this many round trips. */
const RATE_LIFETIME = 10;
/** The shortest round trip is trusted for this long, since a route can change. */
const ROUND_TRIP_LIFETIME_MS = 10_000;

interface Mark {
  readonly sentAt: number;
  /** How many bytes had been written before this mark, a record that the peer answers as soon as it reads it. */
  readonly position: number;
  /** How many bytes the peer was known to have read when this record was written, and since when. */
  readonly read: number;
  readonly readAt: number;
}

/**
 * How much may be on its way over one link: twice what the link carries in a round trip.
 *
 * That fills a long link, and keeps little in the kernel's buffers, where nothing can overtake it. We learn both
 * figures by writing a small record (a "mark") now and then, which the peer answers (a "receipt").
 */
export class LinkWindow {
  /** How many bytes may still be written. One write may take this below zero. */
  room = SMALLEST_BYTES;
  /** The link's round trip time. It is 0 until it has first been measured. */
  roundTripMs = 0;
  readonly #clock: Pick<Clock, "now">;
  readonly #writeMark: () => void;
  readonly #marks = new Queue<Mark>();
  #size = SMALLEST_BYTES;
  #marked = 0;
  #unmarked = 0;
  #read = 0;
  #readAt: number;
  #bytesPerMs = 0;
  #rateAt = 0;
  #roundTripAt = -Infinity;

  constructor(clock: Pick<Clock, "now">, writeMark: () => void) {
    this.#clock = clock;
    this.#writeMark = writeMark;
    this.#readAt = clock.now();
  }

  get bytesPerRoundTrip(): number {
    return this.#bytesPerMs * this.roundTripMs;
  }

  wrote(bytes: number): void {
    this.room -= bytes;
    this.#unmarked += bytes;
    if (this.#unmarked * MARKS_PER_WINDOW >= this.#size) this.#mark();
  }

  /** Times a round trip, unless one is being timed. */
  measure(): void {
    if (this.#marks.length === 0) this.#mark();
  }

  /** Takes the peer's answer to our oldest timing record, and resizes the window. False if no answer was due. */
  receipt(): boolean {
    const mark = this.#marks.shift();
    if (!mark) return false;
    const now = this.#clock.now();
    this.#learnRoundTrip(mark, now);
    this.#learnRate(mark, now);
    this.#read = mark.position;
    this.#readAt = now;
    const size = 2 * this.#bytesPerMs * (this.roundTripMs + SLACK_MS);
    this.#size = Math.round(Math.min(Math.max(size, SMALLEST_BYTES), LARGEST_BYTES));
    this.room = Math.round(this.#size - (this.#marked + this.#unmarked - this.#read));
    // Write a timing record if one is due. A shrunken window may be full of bytes that no pending answer frees.
    this.wrote(0);
    return true;
  }

  #mark(): void {
    this.#marked += this.#unmarked;
    this.#unmarked = 0;
    const sentAt = this.#clock.now();
    this.#marks.push({ sentAt, position: this.#marked, read: this.#read, readAt: this.#readAt });
    this.#writeMark();
  }

  #learnRoundTrip({ sentAt, position, read }: Mark, now: number): void {
    const tookMs = now - sentAt;
    // A timing record that queued behind much of our own data measures that queue, so it may not raise the estimate.
    const mayRaise = now - this.#roundTripAt > ROUND_TRIP_LIFETIME_MS && position - read <= SMALLEST_BYTES;
    if (this.roundTripMs > 0 && tookMs > this.roundTripMs && !mayRaise) return;
    this.roundTripMs = tookMs;
    this.#roundTripAt = now;
  }

  #learnRate({ position, read, readAt }: Mark, now: number): void {
    const bytesPerMs = (position - read) / Math.max(now - readAt, 1);
    const isStale = now - this.#rateAt > RATE_LIFETIME * (this.roundTripMs + SLACK_MS);
    if (bytesPerMs < this.#bytesPerMs && !isStale) return;
    this.#bytesPerMs = Math.max(bytesPerMs, this.#bytesPerMs / 2);
    this.#rateAt = now;
  }
}
