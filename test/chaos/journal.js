import { openSync, readFileSync, writeSync } from "node:fs";

export const Event = {
  asked: 0,
  sent: 1,
  handled: 2,
  replied: 3,
  rejected: 4,
  deadLetter: 5,
  wholeStream: 6,
  brokenStream: 7,
};

export const DELIVERIES = ["not-handled", "unknown", "handled"];

/** Event and detail, a byte each; the message's life in two, and its number in four; then its link. */
const RECORD_BYTES = 12;

/** What one life did. */
export class Journal {
  #file;
  #buffer = Buffer.alloc(1024 * RECORD_BYTES);
  #used = 0;
  #isDurable = false;

  constructor(path) {
    this.#file = openSync(path, "a");
  }

  add(event, life, number, detail = 0, link = 0) {
    const buffer = this.#buffer;
    const at = this.#used;
    buffer[at] = event;
    buffer[at + 1] = detail;
    buffer.writeUInt16LE(life, at + 2);
    buffer.writeUInt32LE(number, at + 4);
    buffer.writeInt32LE(link, at + 8);
    this.#used += RECORD_BYTES;
    if (this.#isDurable || this.#used === buffer.length) this.commit();
  }

  /** From now on each record outlives a SIGKILL. That costs a system call each, so only the doomed pay it. */
  makeDurable() {
    this.#isDurable = true;
    this.commit();
  }

  commit() {
    for (let at = 0; at < this.#used; ) at += writeSync(this.#file, this.#buffer, at, this.#used - at);
    this.#used = 0;
  }
}

/** Calls `visit` with the arguments of each `add`. */
export function readJournal(path, visit) {
  const bytes = readFileSync(path);
  for (let at = 0; at + RECORD_BYTES <= bytes.length; at += RECORD_BYTES) {
    const life = bytes.readUInt16LE(at + 2);
    visit(bytes[at], life, bytes.readUInt32LE(at + 4), bytes[at + 1], bytes.readInt32LE(at + 8));
  }
}
