import { ByteReader } from "../common/bytes.js";
import { messageOf, RpcError } from "../common/errors.js";
import { KeyGuard, LONGEST_HASHED_STRING, type Table } from "../common/key-guard.js";
import { printable, quote } from "../common/text.js";
import type { ValueType } from "../common/value-type.js";
import type { ErrorFactory } from "./errors.js";
import {
  ARRAY16,
  ARRAY32,
  BIN8,
  BIN16,
  BIN32,
  ERROR_PARTS,
  EXT8,
  EXT16,
  EXT32,
  Extension,
  FALSE,
  FIXARRAY,
  FIXEXT1,
  FIXEXT2,
  FIXEXT16,
  FIXMAP,
  FIXSTR,
  FLOAT32,
  FLOAT64,
  INT8,
  INT16,
  INT32,
  INT64,
  type Limits,
  MAP16,
  MAP32,
  malformed,
  NEGATIVE_FIXINT,
  NIL,
  STR8,
  STR16,
  STR32,
  Surcharge,
  Tag,
  TRUE,
  tooDeep,
  tooManyValues,
  UINT8,
  UINT16,
  UINT32,
  UINT64,
} from "./format.js";
import { type Fields, keepSparse, setField, startsWithDigit } from "./objects.js";
import { readBigInt, readBinary } from "./scalars.js";
import type { ValueSource } from "./shape.js";
import type { ShapeTable } from "./shape-table.js";
import { readShortString, readString, readUtf16 } from "./strings.js";

export interface DecoderSettings extends Limits {
  readonly errors: ErrorFactory;
  readonly types?: readonly ValueType[] | undefined;
}

const NO_READER = new ByteReader();

/** Reads one payload at a time. `depth` is always the number of containers around the value. */
export class Decoder implements ValueSource {
  readonly #settings: DecoderSettings;
  #reader = NO_READER;
  #shapes: ShapeTable | undefined;
  #attachments: readonly object[] | undefined;
  #values = 1;
  /** Each item takes a byte or more, so all containers together can claim no more items than this. */
  #unclaimedBytes = 0;
  #keyGuard: KeyGuard | undefined;

  constructor(settings: DecoderSettings) {
    this.#settings = settings;
  }

  get isBusy(): boolean {
    return this.#reader !== NO_READER;
  }

  decode(
    reader: ByteReader,
    shapes: ShapeTable | undefined,
    attachments: readonly object[] | undefined,
  ): unknown {
    this.#unclaimedBytes = reader.remaining;
    this.#reader = reader;
    this.#shapes = shapes;
    this.#attachments = attachments;
    this.#values = 1;
    try {
      return this.read(0);
    } catch (thrown) {
      // The engine has limits of its own: the longest string, the largest bigint, the stack.
      throw thrown instanceof RpcError ? thrown : malformed(messageOf(thrown), thrown);
    } finally {
      this.#reader = NO_READER;
      this.#shapes = this.#attachments = this.#keyGuard = undefined;
    }
  }

  read(depth: number): unknown {
    const reader = this.#reader;
    const first = reader.u8();
    if (first < FIXMAP) return first;
    if (first < FIXARRAY) return this.#readObject(first - FIXMAP, depth);
    if (first < FIXSTR) return this.#readArray(first - FIXARRAY, depth);
    if (first < NIL) return readShortString(reader, first - FIXSTR);
    if (first >= NEGATIVE_FIXINT) return first - 0x100;
    switch (first) {
      case STR8:
        return readString(reader, reader.u8());
      case FLOAT64:
        return reader.view.getFloat64(reader.skip(8));
      case INT32:
        return reader.i32();
      case INT16:
        return reader.view.getInt16(reader.skip(2));
      case UINT8:
        return reader.u8();
      case TRUE:
        return true;
      case FALSE:
        return false;
      case NIL:
        return null;
      default:
        return this.#readRarer(first, depth);
    }
  }

  /** Kept apart so that `read` stays small enough to optimise well. */
  #readRarer(first: number, depth: number): unknown {
    const reader = this.#reader;
    if (first >= FIXEXT1 && first <= FIXEXT16) return this.#readExtension(1 << (first - FIXEXT1));
    switch (first) {
      case STR16:
        return readString(reader, reader.u16());
      case STR32:
        return readString(reader, reader.u32());
      case ARRAY16:
        return this.#readArray(reader.u16(), depth);
      case ARRAY32:
        return this.#readArray(reader.u32(), depth);
      case MAP16:
        return this.#readObject(reader.u16(), depth);
      case MAP32:
        return this.#readObject(reader.u32(), depth);
      case BIN8:
        return this.#readBuffer(reader.u8());
      case BIN16:
        return this.#readBuffer(reader.u16());
      case BIN32:
        return this.#readBuffer(reader.u32());
      case EXT8:
        return this.#readExtension(reader.u8());
      case EXT16:
        return this.#readExtension(reader.u16());
      case EXT32:
        return this.#readExtension(reader.u32());
      case INT64:
        return reader.i64();
      case UINT64:
        return BigInt.asUintN(64, reader.i64());
      case INT8:
        return reader.view.getInt8(reader.skip(1));
      case UINT16:
        return reader.u16();
      case UINT32:
        return reader.u32();
      case FLOAT32:
        return reader.view.getFloat32(reader.skip(4));
      default:
        throw malformed(`no value starts with 0x${first.toString(16)}`);
    }
  }

  #readObject(count: number, depth: number): Fields {
    this.#enter(depth, count, Surcharge.OBJECT);
    const object: Fields = {};
    let isSparse = false;
    for (let i = 0; i < count; i++) {
      const key = this.read(depth + 1);
      if (typeof key !== "string") throw malformed("an object's key is not a string");
      if (key.length > LONGEST_HASHED_STRING) this.#keys().admitText(key);
      if (!isSparse && startsWithDigit(key)) {
        keepSparse(object);
        isSparse = true;
      }
      setField(object, key, this.read(depth + 1));
    }
    return object;
  }

  #readArray(count: number, depth: number): unknown {
    const { bytes, position } = this.#reader;
    const isTagged =
      count > 0 && bytes[position] === FIXEXT2 && (bytes[position + 1] as number) >= Tag.RECORD;
    if (!isTagged) return this.#readItems(count, depth, 0);
    const head = this.#reader.i32();
    const tag = (head >> 16) & 0xff;
    return tag === Tag.RECORD
      ? this.#readRecord(head & 0xffff, count - 1, depth)
      : this.#readTagged(tag, count - 1, depth);
  }

  #readItems(count: number, depth: number, surcharge: number): unknown[] {
    this.#enter(depth, count, surcharge);
    const items = new Array(count);
    for (let i = 0; i < count; i++) items[i] = this.read(depth + 1);
    return items;
  }

  #readRecord(id: number, count: number, depth: number): Fields {
    const shape = this.#shapes?.get(id);
    if (shape?.keys.length !== count) throw malformed(`no shape ${id} with ${count} fields was defined`);
    this.#enter(depth, count, Surcharge.OBJECT);
    return shape.read(this, depth + 1);
  }

  #readTagged(tag: number, count: number, depth: number): unknown {
    if (tag === Tag.SET) return this.#readTable(new Set(), count, count, depth);
    if (tag === Tag.MAP && count % 2 === 0) return this.#readTable(new Map(), count / 2, count, depth);
    if (tag === Tag.ERROR && count === ERROR_PARTS) {
      return this.#settings.errors.rebuild(this.#readItems(count, depth, Surcharge.ERROR));
    }
    if (tag === Tag.TYPED && count === 2)
      return this.#rebuild(this.#readItems(count, depth, Surcharge.OBJECT));
    throw malformed(`tag ${tag} cannot head ${count} items`);
  }

  #rebuild([name, encoded]: readonly unknown[]): unknown {
    if (typeof name !== "string") throw malformed("a type's name is not a string");
    const failure = (problem: string, cause?: unknown): RpcError =>
      new RpcError("UNDECODABLE", `Cannot decode a value of type ${quote(name)}: ${problem}`, { cause });
    const type = this.#settings.types?.find((each) => each.name === name);
    if (!type) throw failure("the receiver's `types` do not list it");
    try {
      return type.decode(encoded);
    } catch (cause) {
      throw failure(printable(messageOf(cause)), cause);
    }
  }

  #readTable(table: Table, size: number, count: number, depth: number): Table {
    this.#keys().fill(table, this.#readItems(count, depth, Surcharge.COLLECTION));
    if (table.size < size) throw malformed("a Map or Set repeats a key");
    return table;
  }

  #keys(): KeyGuard {
    this.#keyGuard ??= new KeyGuard();
    return this.#keyGuard;
  }

  #readBuffer(length: number): Buffer {
    this.#charge(Surcharge.BINARY);
    return this.#reader.copy(length);
  }

  #readExtension(length: number): unknown {
    const reader = this.#reader;
    const type = reader.u8();
    if (type === Extension.UNDEFINED && length === 1 && reader.u8() === 0) return undefined;
    if (type === Extension.ATTACHMENT && length === 4) return this.#attachment(reader.u32());
    if (type === Extension.BIGINT) return readBigInt(reader, length);
    if (type === Extension.UTF16) return readUtf16(reader, length);
    if (type === Extension.DATE && length === 8) {
      this.#charge(Surcharge.DATE);
      return new Date(reader.view.getFloat64(reader.skip(8)));
    }
    if (type === Extension.BINARY && length > 0) {
      this.#charge(Surcharge.BINARY);
      return readBinary(reader, length);
    }
    throw malformed(`unknown extension of type ${type} and length ${length}`);
  }

  #attachment(index: number): unknown {
    if (!this.#attachments || index >= this.#attachments.length) throw malformed(`no attachment ${index}`);
    return this.#attachments[index];
  }

  /** Admits a container's claim, before any memory is spent on it. */
  #enter(depth: number, count: number, surcharge: number): void {
    if (depth >= this.#settings.maxDepth) throw tooDeep(this.#settings);
    this.#unclaimedBytes -= count;
    if (this.#unclaimedBytes < 0) throw malformed("it claims more items than it has bytes");
    this.#charge(count + surcharge);
  }

  #charge(values: number): void {
    this.#values += values;
    if (this.#values > this.#settings.maxValues) throw tooManyValues(this.#settings);
  }
}
