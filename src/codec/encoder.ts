import { ByteWriter } from "../common/bytes.js";
import { isError } from "../common/errors.js";
import { hasMethod } from "../common/options.js";
import type { ValueType } from "../common/value-type.js";
import { ERROR_PART_NAMES, takeApart } from "./errors.js";
import { explainFailure, type Step } from "./failure.js";
import {
  ARRAY16,
  ERROR_PARTS,
  Extension,
  FALSE,
  FIXARRAY,
  FIXEXT2,
  FIXMAP,
  type Limits,
  MAP16,
  NIL,
  Surcharge,
  Tag,
  TRUE,
  tooDeep,
  tooManyValues,
} from "./format.js";
import type { Fields } from "./objects.js";
import {
  writeBigInt,
  writeBinary,
  writeCount,
  writeDate,
  writeExtensionHead,
  writeNumber,
} from "./scalars.js";
import type { ShapeTable } from "./shape-table.js";
import { writeString } from "./strings.js";

const types = process.getBuiltinModule("node:util/types");

export interface EncoderSettings extends Limits {
  readonly types?: readonly ValueType[] | undefined;
  /** Whether an object, such as a ref or a stream, travels beside the payload instead of in it. */
  isAttachment(value: object): boolean;
  /** Whether some binary data is an attachment too. Default: none is. */
  readonly attachesBinary?: ((value: ArrayBuffer | ArrayBufferView) => boolean) | undefined;
}

/** Names the item at an index, for the path in an error. */
type KeyOf = (index: number) => Step["key"];

const byIndex: KeyOf = (index) => index;
const byEntry: KeyOf = (index) => index >> 1;
const byNothing: KeyOf = () => undefined;
const byErrorPart: KeyOf = (index) => ERROR_PART_NAMES[index];

const NO_WRITER = new ByteWriter(0);

/** Writes one payload at a time. `depth` is always the number of containers around the value. */
export class Encoder {
  readonly #settings: EncoderSettings;
  #writer = NO_WRITER;
  #shapes: ShapeTable | undefined;
  #values = 1;
  #attachments: Map<object, number> | undefined;
  /** The way to a value that failed, gathered innermost first as the stack unwinds. */
  #trail: Step[] | undefined;

  constructor(settings: EncoderSettings) {
    this.#settings = settings;
  }

  get isBusy(): boolean {
    return this.#writer !== NO_WRITER;
  }

  encode(writer: ByteWriter, value: unknown, shapes: ShapeTable | undefined): object[] | undefined {
    const start = writer.position;
    this.#writer = writer;
    this.#shapes = shapes;
    this.#values = 1;
    try {
      this.#write(value, 0);
      return this.#attachments && [...this.#attachments.keys()];
    } catch (thrown) {
      writer.position = start;
      throw explainFailure(thrown, this.#trail?.reverse() ?? []);
    } finally {
      this.#writer = NO_WRITER;
      this.#shapes = this.#attachments = this.#trail = undefined;
    }
  }

  #write(value: unknown, depth: number): void {
    const writer = this.#writer;
    if (typeof value === "string") writeString(writer, value);
    else if (typeof value === "number") writeNumber(writer, value);
    else if (typeof value === "boolean") writer.u8(value ? TRUE : FALSE);
    else if (value === null) writer.u8(NIL);
    else if (typeof value === "object") this.#writeObject(value, depth);
    else if (value === undefined) this.#writeUndefined();
    else if (typeof value === "bigint") writeBigInt(writer, value);
    else throw new TypeError(`a ${typeof value} cannot travel`);
  }

  #writeUndefined(): void {
    writeExtensionHead(this.#writer, Extension.UNDEFINED, 1);
    this.#writer.u8(0);
  }

  #writeObject(value: object, depth: number): void {
    if (Array.isArray(value)) {
      const { length } = value;
      this.#enter(depth, length);
      writeCount(this.#writer, FIXARRAY, ARRAY16, length);
      this.#writeItems(value, value, length, byIndex, depth + 1);
    } else if (isPlainData(value)) {
      this.#writeFields(value as Fields, depth);
    } else {
      this.#writeInstance(value, depth);
    }
  }

  #writeInstance(value: object, depth: number): void {
    const type = this.#settings.types && typeFor(value, this.#settings.types);
    if (type) {
      this.#enter(depth, Surcharge.OBJECT + 2);
      this.#writeTagged(Tag.TYPED, value, [type.name, type.encode(value)], byNothing, depth + 1);
    } else if (ArrayBuffer.isView(value) || types.isArrayBuffer(value)) {
      this.#charge(Surcharge.BINARY);
      if (this.#settings.attachesBinary?.(value)) this.#writeAttachment(value);
      else writeBinary(this.#writer, value);
    } else if (types.isDate(value)) {
      this.#charge(Surcharge.DATE);
      writeDate(this.#writer, value);
    } else if (types.isMap(value)) {
      this.#enter(depth, Surcharge.COLLECTION + value.size * 2);
      const items: unknown[] = [];
      for (const [key, item] of value) items.push(key, item);
      this.#writeTagged(Tag.MAP, value, items, byEntry, depth + 1);
    } else if (types.isSet(value)) {
      this.#enter(depth, Surcharge.COLLECTION + value.size);
      this.#writeTagged(Tag.SET, value, [...value], byIndex, depth + 1);
    } else if (isError(value)) {
      this.#enter(depth, Surcharge.ERROR + ERROR_PARTS);
      this.#writeTagged(Tag.ERROR, value, takeApart(value), byErrorPart, depth + 1);
    } else if (this.#settings.isAttachment(value)) {
      this.#writeAttachment(value);
    } else {
      refuseIfOpaque(value);
      this.#writeFields(value as Fields, depth);
    }
  }

  #writeFields(object: Fields, depth: number): void {
    const writer = this.#writer;
    const known = this.#shapes?.find(object);
    const keys = known?.keys ?? Object.keys(object);
    this.#enter(depth, Surcharge.OBJECT + keys.length);
    const shape = known ?? this.#shapes?.shapeFor(keys);
    if (shape === undefined) writeCount(writer, FIXMAP, MAP16, keys.length);
    else this.#writeTag(Tag.RECORD, shape.id, keys.length);
    let index = 0;
    try {
      // V8 reads a field by its place inside for-in, where `object[keys[index]]` would search for it.
      if (shape !== undefined) {
        for (const key in object) {
          if (key !== keys[index]) break;
          this.#write(object[key], depth + 1);
          index++;
        }
      }
      for (; index < keys.length; index++) {
        const key = keys[index] as string;
        if (shape === undefined) writeString(writer, key);
        this.#write(object[key], depth + 1);
      }
    } catch (thrown) {
      this.#leaveTrail(object, keys[index]);
      throw thrown;
    }
  }

  #writeTagged(tag: number, container: object, items: readonly unknown[], keyOf: KeyOf, depth: number): void {
    this.#writeTag(tag, 0, items.length);
    this.#writeItems(container, items, items.length, keyOf, depth);
  }

  #writeTag(tag: number, argument: number, count: number): void {
    writeCount(this.#writer, FIXARRAY, ARRAY16, 1 + count);
    this.#writer.i32((FIXEXT2 << 24) | (tag << 16) | argument);
  }

  /** Writes exactly `count` items, as the head promised, even if a getter resizes the array meanwhile. */
  #writeItems(
    container: object,
    items: readonly unknown[],
    count: number,
    keyOf: KeyOf,
    depth: number,
  ): void {
    let index = 0;
    try {
      for (; index < count; index++) this.#write(items[index], depth);
    } catch (thrown) {
      this.#leaveTrail(container, keyOf(index));
      throw thrown;
    }
  }

  #writeAttachment(value: object): void {
    this.#attachments ??= new Map();
    const index = this.#attachments.get(value) ?? this.#attachments.size;
    this.#attachments.set(value, index);
    writeExtensionHead(this.#writer, Extension.ATTACHMENT, 4);
    this.#writer.i32(index);
  }

  #enter(depth: number, values: number): void {
    if (depth >= this.#settings.maxDepth) throw tooDeep(this.#settings);
    this.#charge(values);
  }

  #charge(values: number): void {
    this.#values += values;
    if (this.#values > this.#settings.maxValues) throw tooManyValues(this.#settings);
  }

  #leaveTrail(container: object, key: Step["key"]): void {
    this.#trail ??= [];
    this.#trail.push({ container, key });
  }
}

function typeFor(value: object, listed: readonly ValueType[]): ValueType | undefined {
  return listed.find((type) => type.is(value));
}

export function isPlainData(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return (prototype === Object.prototype || prototype === null) && !isAsyncIterable(value);
}

function isAsyncIterable(value: object): boolean {
  return (value as Partial<AsyncIterable<unknown>>)[Symbol.asyncIterator] !== undefined;
}

/** Refuses an object whose fields are not its content, and which would so arrive as an empty shell. */
export function refuseIfOpaque(value: object): void {
  if (isAsyncIterable(value)) throw new TypeError("a stream cannot travel here");
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  // An ordinary class may have no content at all. One with a toJSON has, and keeps it private.
  if (kind === "Object" && !hasMethod(value, "toJSON")) return;
  if (types.isPromise(value)) throw new TypeError(`an instance of ${kind} cannot travel`);
  if (types.isRegExp(value) || types.isBoxedPrimitive(value) || Object.keys(value).length === 0) {
    const name = kind === "Object" ? (value.constructor?.name ?? "its class") : kind;
    throw new TypeError(
      `an instance of ${name} cannot travel, unless the types option has a valueType for it`,
    );
  }
}
