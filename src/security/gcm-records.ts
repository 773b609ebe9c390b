import { RpcError } from "../common/errors.js";
import { crypto, GCM_TAG_BYTES, gcmOpen, gcmSeal } from "./crypto.js";

// A record is: i64 length of it all, u8 length of the rest of the header, salt (as long as the
// key), nonce prefix, then segments that are sealed one by one under a key for this record.

const LENGTH_BYTES = 8;
const SALT_AT = LENGTH_BYTES + 1;
const PREFIX_BYTES = 7;
const SEGMENT_BYTES = 32 * 1024;
const SEGMENT_PLAIN_BYTES = SEGMENT_BYTES - GCM_TAG_BYTES;
/** The segment number is an i32. */
const MAX_RECORD_BYTES = 2 ** 31 * SEGMENT_BYTES;
/** Keeps the use of any one key far below GCM's limits. */
const SEGMENTS_PER_SALT = 2 ** 16;
const KEPT_KEYS = 16;
const FIRST_HKDF_BLOCK = Buffer.of(1);
const NO_BYTES = Buffer.alloc(0);

function headerBytes(sessionKey: Buffer): number {
  return SALT_AT + sessionKey.length + PREFIX_BYTES;
}

/**
 * The key and nonces of the current record. The key is HKDF(session key, salt, length). That costs
 * more than sealing a small record, so while the salt lasts, its first step and recent keys are kept.
 */
class RecordKeys {
  key: Buffer = NO_BYTES;
  readonly #sessionKey: Buffer;
  readonly #salt: Buffer;
  #extracted: Buffer = NO_BYTES;
  readonly #keysByLength = new Map<number, Buffer>();
  /** The prefix, the segment's number, and whether it is the last. */
  readonly #nonce = Buffer.alloc(PREFIX_BYTES + 4 + 1);
  #segment = 0;

  constructor(sessionKey: Buffer) {
    this.#sessionKey = sessionKey;
    this.#salt = Buffer.alloc(sessionKey.length);
  }

  start(header: Buffer): void {
    const prefixAt = SALT_AT + this.#salt.length;
    if (this.#extracted === NO_BYTES || this.#salt.compare(header, SALT_AT, prefixAt) !== 0) {
      header.copy(this.#salt, 0, SALT_AT, prefixAt);
      this.#extracted = hmac(this.#salt, this.#sessionKey);
      this.#keysByLength.clear();
    }
    this.key = this.#keysByLength.get(recordBytesIn(header)) ?? this.#expand(header);
    header.copy(this.#nonce, 0, prefixAt, prefixAt + PREFIX_BYTES);
    this.#segment = 0;
  }

  /** Valid until the next call. */
  nextNonce(isLast: boolean): Buffer {
    this.#nonce.writeInt32BE(this.#segment++, PREFIX_BYTES);
    this.#nonce[PREFIX_BYTES + 4] = isLast ? 1 : 0;
    return this.#nonce;
  }

  #expand(header: Buffer): Buffer {
    const block = hmac(this.#extracted, Buffer.concat([header.subarray(0, LENGTH_BYTES), FIRST_HKDF_BLOCK]));
    const key = block.subarray(0, this.#sessionKey.length);
    if (this.#keysByLength.size === KEPT_KEYS) this.#keysByLength.clear();
    this.#keysByLength.set(recordBytesIn(header), key);
    return key;
  }
}

function recordBytesIn(header: Buffer): number {
  return header.readUInt32BE(0) * 2 ** 32 + header.readUInt32BE(4);
}

function hmac(key: Buffer, data: Buffer): Buffer {
  return crypto().createHmac("sha256", key).update(data).digest();
}

/** Writes records. Those that share a salt count up their prefix, so no key meets a nonce twice. */
export class RecordWriter {
  records = 0;
  readonly #keys: RecordKeys;
  readonly #header: Buffer;
  #segmentsLeftForSalt = 0;

  constructor(sessionKey: Buffer) {
    this.#keys = new RecordKeys(sessionKey);
    this.#header = Buffer.alloc(headerBytes(sessionKey));
    this.#header[LENGTH_BYTES] = this.#header.length - LENGTH_BYTES;
  }

  write(plain: Buffer): Buffer {
    if (plain.length === 0) return NO_BYTES;
    const segments = Math.ceil(plain.length / SEGMENT_PLAIN_BYTES);
    const record = Buffer.allocUnsafe(this.#header.length + plain.length + segments * GCM_TAG_BYTES);
    this.#nextHeader(record.length, segments);
    this.#keys.start(this.#header);
    let at = this.#header.copy(record);
    for (let start = 0; start < plain.length; start += SEGMENT_PLAIN_BYTES) {
      const end = start + SEGMENT_PLAIN_BYTES;
      const nonce = this.#keys.nextNonce(end >= plain.length);
      for (const part of gcmSeal(this.#keys.key, nonce, plain.subarray(start, end)))
        at += part.copy(record, at);
    }
    this.records++;
    return record;
  }

  #nextHeader(recordBytes: number, segments: number): void {
    const header = this.#header;
    header.writeUIntBE(recordBytes, 2, 6);
    if (this.#segmentsLeftForSalt > 0) {
      const counterAt = header.length - 4;
      header.writeUInt32BE((header.readUInt32BE(counterAt) + 1) >>> 0, counterAt);
    } else {
      header.set(crypto().randomBytes(header.length - SALT_AT), SALT_AT);
      this.#segmentsLeftForSalt = SEGMENTS_PER_SALT;
    }
    this.#segmentsLeftForSalt -= segments;
  }
}

/** Reads records split anywhere. It holds one segment at most, and emits only what it has verified. */
export class RecordReader {
  /** How many segments have been verified. */
  segments = 0;
  readonly #keys: RecordKeys;
  readonly #headerBytes: number;
  /** What is left of the current record. At zero, a header comes next. */
  #remaining = 0;
  /** A header or segment that has come in part. */
  #partial: Buffer | undefined;
  #partialBytes = 0;

  constructor(sessionKey: Buffer) {
    this.#keys = new RecordKeys(sessionKey);
    this.#headerBytes = headerBytes(sessionKey);
  }

  read(data: Buffer, emit: (plain: Buffer) => void): void {
    for (let at = 0; at < data.length; ) {
      const wanted = this.#remaining === 0 ? this.#headerBytes : Math.min(this.#remaining, SEGMENT_BYTES);
      const available = data.subarray(at, at + wanted - this.#partialBytes);
      at += available.length;
      const whole = available.length === wanted ? available : this.#gather(available, wanted);
      if (!whole) break;
      if (this.#remaining === 0) this.#startRecord(whole);
      else emit(this.#open(whole));
    }
    // A short request under another cipher never fills a header, so one is judged by its start.
    if (this.#remaining === 0 && this.#partial && this.#partialBytes >= SALT_AT)
      this.#bodyBytesIn(this.#partial);
  }

  /** Keeps a part, and returns the whole once all `wanted` bytes have come. */
  #gather(part: Buffer, wanted: number): Buffer | undefined {
    const whole = this.#partial ?? Buffer.allocUnsafe(wanted);
    this.#partialBytes = (this.#partialBytes + part.copy(whole, this.#partialBytes)) % wanted;
    this.#partial = this.#partialBytes === 0 ? undefined : whole;
    return this.#partial ? undefined : whole;
  }

  #startRecord(header: Buffer): void {
    this.#remaining = this.#bodyBytesIn(header);
    this.#keys.start(header);
  }

  #bodyBytesIn(header: Buffer): number {
    const body = recordBytesIn(header) - header.length;
    const lastSegment = body % SEGMENT_BYTES || SEGMENT_BYTES;
    const fits = body > 0 && body <= MAX_RECORD_BYTES && lastSegment > GCM_TAG_BYTES;
    if (!fits || header[LENGTH_BYTES] !== header.length - LENGTH_BYTES)
      throw damaged("has an impossible header");
    return body;
  }

  #open(segment: Buffer): Buffer {
    this.#remaining -= segment.length;
    const plain = gcmOpen(this.#keys.key, this.#keys.nextNonce(this.#remaining === 0), segment);
    if (!plain) throw damaged("failed its integrity check");
    this.segments++;
    return plain;
  }
}

function damaged(problem: string): RpcError {
  return new RpcError("PROTOCOL_ERROR", `An AES-GCM record ${problem}: it was damaged or altered on its way`);
}
