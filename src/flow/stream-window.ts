import type { Clock } from "../common/clock.js";
import type { LinkWindow } from "./link-window.js";

/** How many parts a window's credit is returned in, so that the producer need not stop while credit travels. */
const GRANTS_PER_WINDOW = 4;
/** A window grows if it is read within this many round trips, since it is then what limits the stream. */
const GROW_WITHIN = 2;
const SHRINK_AFTER = 8;

/** What all the streams that an env reads may add to their windows, together. */
export const STREAM_GROWTH_BYTES = 64 * 1024 * 1024;

/** How many of a connection's streams may have a full-sized window at a time. Further streams start small. */
const FULL_WINDOWS = 1024;
/** The size of a narrow window: about a dozen small items. */
const NARROW_WINDOW_BYTES = 4 * 1024;

/** What a stream's window needs in order to grow and shrink with the speed of its link. */
export interface Growth {
  readonly clock: Pick<Clock, "now">;
  readonly link: Pick<LinkWindow, "roundTripMs" | "measure">;
  /** The bytes that windows may still grow by, shared by all of the env's streams. */
  readonly budget: { freeBytes: number };
}

/** The windows of the streams that one connection reads, which together bound what it buffers. */
export class StreamWindows {
  readonly #fullBytes: number;
  readonly #isFixed: boolean;
  readonly #growth: Growth | undefined;
  #fullWindows = 0;
  readonly #fullClosed = (): void => void this.#fullWindows--;

  /** With `isFixed`, every window has the full size. */
  constructor(fullBytes: number, isFixed: boolean, growth?: Growth) {
    this.#fullBytes = fullBytes;
    this.#isFixed = isFixed;
    this.#growth = growth;
  }

  /** Makes a stream's window. Call this at the stream's first read. */
  open(staysNarrow: boolean): StreamWindow {
    if (this.#isFixed) return new StreamWindow(this.#fullBytes, undefined);
    // Credit cannot be taken back, so a window that once grew would fill when its reader stopped.
    if (staysNarrow) return new StreamWindow(NARROW_WINDOW_BYTES, undefined);
    if (this.#fullWindows === FULL_WINDOWS) return new StreamWindow(NARROW_WINDOW_BYTES, this.#growth);
    this.#fullWindows++;
    return new StreamWindow(this.#fullBytes, this.#growth, this.#fullClosed);
  }
}

/** How far one stream's producer may run ahead. It doubles for as long as the reader keeps up with the link. */
export class StreamWindow {
  size: number;
  readonly #smallest: number;
  readonly #growth: Growth | undefined;
  readonly #onClosed: (() => void) | undefined;
  /** The bytes read since credit was last granted, and since the window's size was last reviewed. */
  #owed = 0;
  #readSinceReview = 0;
  #reviewedAt = 0;

  /** Without `growth`, the window keeps its size. */
  constructor(size: number, growth: Growth | undefined, onClosed?: () => void) {
    this.size = this.#smallest = size;
    this.#onClosed = onClosed;
    this.#growth = growth;
    if (growth) this.#reviewedAt = growth.clock.now();
    if (growth?.link.roundTripMs === 0) growth.link.measure();
  }

  /** Counts an item that the reader has taken. Returns the credit to grant now, which is often none. */
  read(cost: number): number {
    this.#owed += cost;
    const owed = this.#owed;
    if (owed * GRANTS_PER_WINDOW < this.size) return 0;
    this.#owed = 0;
    this.#readSinceReview += owed;
    if (!this.#growth || this.#readSinceReview < this.size) return owed;
    const change = this.#change(this.#growth, owed);
    this.#growth.budget.freeBytes -= change;
    this.size += change;
    this.#readSinceReview = 0;
    return owed + change;
  }

  close(): void {
    if (this.#growth) this.#growth.budget.freeBytes += this.size - this.#smallest;
    this.size = this.#smallest;
    this.#onClosed?.();
  }

  /** Returns the change in the window's size. To shrink, it keeps back owed credit, since none can be taken away. */
  #change({ clock, link, budget }: Growth, owed: number): number {
    const now = clock.now();
    const tookMs = now - this.#reviewedAt;
    this.#reviewedAt = now;
    if (tookMs > SHRINK_AFTER * link.roundTripMs) return -Math.min(owed, this.size - this.#smallest);
    if (tookMs > GROW_WITHIN * link.roundTripMs) return 0;
    // Measure the round trip again, so that one slow measurement cannot make a near peer seem far for good.
    link.measure();
    return Math.min(this.size, Math.floor(budget.freeBytes / 2));
  }
}
