import { Queue } from "../common/queue.js";
import type { LinkWindow } from "./link-window.js";

/** How many bytes one endpoint or stream may write in its turn on the link, and the size of a fragment. */
export const TURN_BYTES = 64 * 1024;
/** The largest record that is never cut into fragments: one turn's bytes, plus room for headers. */
export const LARGEST_UNCUT_BYTES = TURN_BYTES + 1024;
/** On a link that nothing else waits for, a record up to this size goes whole if the window has room. */
const LARGEST_WHOLE_BYTES = 2 * 1024 * 1024;

/** What a waiting record takes in memory beside its bytes, so that many tiny ones count too. */
const RECORD_OVERHEAD = 256;

/** Names a lane: the queue of one endpoint's or stream's records for the link. A lane's records stay in order. */
export type LaneKey = string | number;

export interface Sized {
  readonly size: number;
}

/** Where the scheduler writes. */
export interface Wire<R extends Sized> {
  readonly hasRoom: boolean;
  /** Asks for a call of the scheduler's `run` once there is room. */
  wantRoom(): void;
  write(record: R): void;
  writeFragment(record: R, id: number, start: number, end: number): void;
  /** Called when records start to wait for the link, and when none waits any more. */
  setBusy(isBusy: boolean): void;
}

/** The extra settings for a peer that accepts large records in fragments. */
export interface Fragmenting {
  readonly window: LinkWindow;
  /** The most bytes that all partly written records may come to. */
  readonly maxBytes: number;
}

class Lane<R extends Sized> {
  readonly key: LaneKey;
  readonly records = new Queue<R>();
  bytes = 0;
  /** Called when this queue has its turn on the link and is empty. */
  resume: (() => void) | undefined = undefined;
  /** The id and the progress of this queue's first record, once that has begun to go in fragments. */
  fragmentId = 0;
  offset = 0;

  constructor(key: LaneKey) {
    this.key = key;
  }
}

/**
 * Decides who writes next on one connection. Each endpoint or stream has its own queue, a "lane".
 *
 * While the link has room and nobody waits, everyone writes at once. Otherwise the lanes take turns of about 64 KiB,
 * and a larger record goes in fragments. Control records skip the scheduler, and so go first.
 */
export class Scheduler<R extends Sized> {
  /** The total size of the waiting records. */
  waitingBytes = 0;
  readonly #wire: Wire<R>;
  readonly #window: LinkWindow | undefined;
  readonly #maxUnfinishedBytes: number;
  readonly #lanes = new Map<LaneKey, Lane<R>>();
  readonly #turns = new Queue<Lane<R>>();
  /** The queues whose next record is large, and cannot begin until other large records have been finished. */
  readonly #notBegun = new Queue<Lane<R>>();
  #unfinishedBytes = 0;
  #lastFragmentId = 0;
  /** How many bytes are left of the turn in progress. */
  #turnBytes = 0;
  #isRunning = false;

  constructor(wire: Wire<R>, fragmenting?: Fragmenting) {
    this.#wire = wire;
    this.#window = fragmenting?.window;
    this.#maxUnfinishedBytes = fragmenting?.maxBytes ?? 0;
  }

  /** Whether anyone may write at once. Checking this first spares most messages from building a `LaneKey`. */
  get isClear(): boolean {
    return this.#lanes.size === 0 && this.#hasRoom;
  }

  /** Whether the endpoint or stream with this key may write at once. */
  isTurnOf(key: LaneKey): boolean {
    return !this.#lanes.has(key) && (this.#turns.length === 0 || this.#turnBytes > 0) && this.#hasRoom;
  }

  /** Whether a record of this size need not be cut, if it is written at once. */
  goesWhole(size: number): boolean {
    if (size <= LARGEST_UNCUT_BYTES || !this.#window) return true;
    return this.#turns.length === 0 && size <= Math.min(this.#window.room, LARGEST_WHOLE_BYTES);
  }

  /** Counts a record that was written at once, without a `push`. */
  wrote(size: number): void {
    if (this.#isRunning) this.#turnBytes -= size;
    this.#window?.wrote(size);
  }

  /** The bytes queued under `key`, or undefined if that queue is not waiting for a turn. */
  waitingIn(key: LaneKey): number | undefined {
    return this.#lanes.get(key)?.bytes;
  }

  /** Takes a record that cannot be written at once. */
  push(key: LaneKey, record: R): void {
    const isFirst = this.#turns.length === 0;
    const lane = this.#laneFor(key);
    lane.records.push(record);
    this.#count(lane, record.size + RECORD_OVERHEAD);
    // If other queues wait, a run is due anyway, and their callbacks must not be called from inside this write.
    if (isFirst) this.run();
  }

  /** Calls `resume` when the queue under `key` is empty and has its turn. It replaces any earlier callback there. */
  awaitTurn(key: LaneKey, resume: () => void): void {
    this.#laneFor(key).resume = resume;
  }

  /** Writes the waiting records in turn. Call this when the pipe or the window may have room again. */
  run(): void {
    if (this.#isRunning) return;
    this.#isRunning = true;
    try {
      while (this.#turns.length > 0 && this.#hasRoom) this.#giveTurn(this.#turns.shift() as Lane<R>);
    } finally {
      this.#turnBytes = 0;
      this.#isRunning = false;
    }
    if (this.#lanes.size === 0) this.#wire.setBusy(false);
    else if (!this.#wire.hasRoom) this.#wire.wantRoom();
  }

  /** The records that wait, or have been written only in part. */
  get waiting(): R[] {
    return [...this.#lanes.values()].flatMap(({ records }) =>
      Array.from({ length: records.length }, (_, index) => records.at(index) as R),
    );
  }

  /** Drops all records, and lets everyone who waits go on. */
  clear(): void {
    const lanes = [...this.#lanes.values()];
    this.#lanes.clear();
    this.#turns.takeAll();
    this.#notBegun.takeAll();
    this.waitingBytes = 0;
    this.#wire.setBusy(false);
    for (const lane of lanes) lane.resume?.();
  }

  get #hasRoom(): boolean {
    return (this.#window === undefined || this.#window.room > 0) && this.#wire.hasRoom;
  }

  #laneFor(key: LaneKey): Lane<R> {
    let lane = this.#lanes.get(key);
    if (!lane) {
      lane = new Lane(key);
      this.#lanes.set(key, lane);
      this.#turns.push(lane);
      this.#wire.setBusy(true);
      if (!this.#wire.hasRoom) this.#wire.wantRoom();
    }
    return lane;
  }

  #giveTurn(lane: Lane<R>): void {
    this.#turnBytes = TURN_BYTES;
    for (let record = lane.records.peek(); record; record = lane.records.peek()) {
      if (this.#turnBytes <= 0) {
        this.#turns.push(lane);
        return;
      }
      if (lane.fragmentId !== 0) this.#writeFragment(lane, record);
      else if (this.goesWhole(record.size)) {
        this.#wire.write(record);
        this.wrote(record.size);
        this.#count(lane, -record.size - RECORD_OVERHEAD);
        lane.records.shift();
      } else {
        this.#notBegun.push(lane);
        this.#beginFragments();
        return;
      }
    }
    this.#lanes.delete(lane.key);
    lane.resume?.();
  }

  /** Starts the large records in the order that they came, so that smaller records cannot starve a larger one. */
  #beginFragments(): void {
    for (let lane = this.#notBegun.peek(); lane; lane = this.#notBegun.peek()) {
      const { size } = lane.records.peek() as R;
      if (this.#unfinishedBytes > 0 && this.#unfinishedBytes + size > this.#maxUnfinishedBytes) return;
      this.#unfinishedBytes += size;
      this.#lastFragmentId = (this.#lastFragmentId % 0x7fff_ffff) + 1;
      lane.fragmentId = this.#lastFragmentId;
      this.#turns.push(this.#notBegun.shift() as Lane<R>);
    }
  }

  #writeFragment(lane: Lane<R>, record: R): void {
    const start = lane.offset;
    lane.offset = Math.min(start + TURN_BYTES, record.size);
    this.#wire.writeFragment(record, lane.fragmentId, start, lane.offset);
    this.wrote(lane.offset - start);
    this.#count(lane, start - lane.offset);
    if (lane.offset < record.size) return;
    this.#count(lane, -RECORD_OVERHEAD);
    lane.records.shift();
    lane.fragmentId = lane.offset = 0;
    this.#unfinishedBytes -= record.size;
    this.#beginFragments();
  }

  #count(lane: Lane<R>, bytes: number): void {
    lane.bytes += bytes;
    this.waitingBytes += bytes;
  }
}
