import { ByteReader } from "../common/bytes.js";

/**
 * Caches the parse of a message's first bytes (its envelope, or its endpoint's name), which most often repeat.
 * Comparing those bytes is far cheaper than decoding them again.
 */
export class RepeatedPrefix<T> {
  readonly #parse: (reader: ByteReader) => T;
  #lastBytes: ByteReader | undefined;
  #lastValue: T | undefined;
  /** The last value parsed. Its bytes are cached only if it comes twice running, since caching costs a copy. */
  #candidate: T | undefined;

  constructor(parse: (reader: ByteReader) => T) {
    this.#parse = parse;
  }

  read(reader: ByteReader): T {
    if (this.#lastBytes && skipIfNext(reader, this.#lastBytes)) return this.#lastValue as T;
    const start = reader.position;
    const value = this.#parse(reader);
    if (value === this.#candidate) {
      const bytes = new Uint8Array(reader.bytes.subarray(start, reader.position));
      this.#lastBytes = new ByteReader(bytes);
      this.#lastValue = value;
    }
    this.#candidate = value;
    return value;
  }
}

function skipIfNext(reader: ByteReader, { view: expected, end: length }: ByteReader): boolean {
  const { view, position } = reader;
  if (length > reader.end - position) return false;
  let i = 0;
  for (; i + 4 <= length; i += 4)
    if (view.getInt32(position + i, true) !== expected.getInt32(i, true)) return false;
  for (; i < length; i++) if (view.getUint8(position + i) !== expected.getUint8(i)) return false;
  reader.position = position + length;
  return true;
}
