import { RpcError } from "../common/errors.js";
import { LARGEST_UNCUT_BYTES, TURN_BYTES } from "./scheduler.js";

/** A record's memory is never more than this many times what has arrived of it, whatever size it claims. */
const GROWTH = 16;

interface Unfinished {
  readonly size: number;
  bytes: Buffer;
  filled: number;
}

/** Puts one connection's fragments together again. */
export class Reassembly {
  readonly #maxBytes: number;
  readonly #unfinished = new Map<number, Unfinished>();
  #unfinishedBytes = 0;
  #fragments = 0;

  /** `maxBytes` is the most that the unfinished records may come to, together. */
  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** A counter that changes with each fragment. It is undefined while no record is unfinished. */
  get progress(): number | undefined {
    return this.#unfinished.size > 0 ? this.#fragments : undefined;
  }

  /** Takes the part of record `id` that starts at `offset`. Returns the record, if that was its last. */
  add(id: number, size: number, offset: number, fragment: Uint8Array): Buffer | undefined {
    const record = this.#unfinished.get(id);
    if (offset !== (record?.filled ?? 0) || size !== (record?.size ?? size)) {
      throw badFragment("does not start where the one before it ended");
    }
    if (fragment.length !== Math.min(TURN_BYTES, size - offset) || size <= LARGEST_UNCUT_BYTES) {
      throw badFragment("is not of the size that its place calls for");
    }
    this.#fragments++;
    return this.#append(id, record ?? this.#begin(id, size), fragment);
  }

  clear(): void {
    this.#unfinished.clear();
  }

  #begin(id: number, size: number): Unfinished {
    const total = this.#unfinishedBytes + size;
    if (total > this.#maxBytes) {
      const text = `The peer's fragments add up to ${total} bytes, more than maxMessageBytes (${this.#maxBytes})`;
      throw new RpcError("LIMIT_EXCEEDED", text);
    }
    this.#unfinishedBytes = total;
    const record = { size, bytes: Buffer.alloc(0), filled: 0 };
    this.#unfinished.set(id, record);
    return record;
  }

  #append(id: number, record: Unfinished, fragment: Uint8Array): Buffer | undefined {
    const filled = record.filled + fragment.length;
    if (filled > record.bytes.length) {
      // Buffer sizes are found by dividing the record's size, so that the last and largest copy is a small part of it.
      let capacity = record.size;
      while (capacity / GROWTH >= filled) capacity = Math.ceil(capacity / GROWTH);
      const bytes = Buffer.allocUnsafeSlow(capacity);
      record.bytes.copy(bytes, 0, 0, record.filled);
      record.bytes = bytes;
    }
    record.bytes.set(fragment, record.filled);
    record.filled = filled;
    if (filled < record.size) return undefined;
    this.#unfinished.delete(id);
    this.#unfinishedBytes -= record.size;
    return record.bytes;
  }
}

function badFragment(problem: string): RpcError {
  return new RpcError("PROTOCOL_ERROR", `The peer sent a fragment that ${problem}`);
}
