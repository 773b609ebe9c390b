import { createHash } from "node:crypto";
import { isRef } from "../calls/endpoint-ref.js";
import { isPlainData, refuseIfOpaque } from "../codec/encoder.js";
import { ErrorFactory, takeApart } from "../codec/errors.js";
import { explainFailure, type Step } from "../codec/failure.js";
import { type Fields, setField } from "../codec/objects.js";
import { BINARY_KINDS } from "../codec/scalars.js";
import { isError, messageOf, RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";
import type { ValueType } from "../common/value-type.js";
import type { PayloadClasses } from "../dialects/payloads.js";
import { MAX_VALUE_BYTES, MAX_VALUE_DEPTH, pastLimit } from "./limits.js";
import type { Encoded } from "./store.js";

// A value is stored as plain JSON, with a note of what JSON lacks. This is a stored format: it must keep opening.
//
// The note has the shape of the value, with only the parts that need one. It is one of:
//   { field: note }      for an object's fields or an array's indexes
//   "Date"               a kind, which says what to make of the JSON there
//   [kind, note, name?]  a kind whose JSON has a note of its own
// So { at: new Date(0), n: 1 } is {"at":"1970-01-01T00:00:00.000Z","n":1} with the note {"at":"Date"}.

const types = process.getBuiltinModule("node:util/types");

type Note =
  string | readonly [kind: string, inner: Note | null, name?: string] | { readonly [field: string]: Note };

/** Whether text can go in JSON as it is. Postgres cannot query JSON that holds U+0000 or a lone surrogate. */
function isPlainText(text: string): boolean {
  return !text.includes("\0") && text.isWellFormed();
}

/** Writes one value. Each method returns JSON, and leaves in `note` what that JSON lacks, such as a Date's type. */
class Writer {
  note: string | undefined;
  /** The path of fields to a value that could not be written, innermost first. */
  readonly trail: Step[] = [];
  readonly #types: readonly ValueType[];
  /** Whether the text is only for a hash: fields are then sorted, refs are allowed, and storage limits do not apply. */
  readonly #isForHash: boolean;
  #length = 0;

  constructor(valueTypes: readonly ValueType[], isForHash: boolean) {
    this.#types = valueTypes;
    this.#isForHash = isForHash;
  }

  write(value: unknown, depth: number): string {
    this.note = undefined;
    this.#charge(typeof value === "string" ? value.length : 1);
    if (typeof value === "string") {
      const json = JSON.stringify(value);
      return isPlainText(value) ? json : this.#as("escaped", JSON.stringify(json.slice(1, -1)));
    }
    if (typeof value === "number") {
      if (Object.is(value, -0)) return this.#as("-0", "0");
      return Number.isFinite(value) ? `${value}` : this.#as("number", `"${value}"`);
    }
    if (typeof value === "boolean" || value === null) return `${value}`;
    if (value === undefined) return this.#as("undefined", "null");
    if (typeof value === "bigint") return this.#as("bigint", `"${value}"`);
    if (typeof value !== "object") throw new TypeError(`a ${typeof value} cannot be stored`);
    if (depth >= (this.#isForHash ? 1000 : MAX_VALUE_DEPTH)) {
      throw new RpcError("LIMIT_EXCEEDED", `A stored value may be nested at most ${MAX_VALUE_DEPTH} deep`);
    }
    if (Array.isArray(value)) return this.#items(value, value, depth);
    return isPlainData(value) ? this.#fields(value as Fields, depth) : this.#instance(value, depth);
  }

  #instance(value: object, depth: number): string {
    const type = this.#types.find((each) => each.is(value));
    if (type) return this.#as("valueType", this.write(type.encode(value), depth + 1), type.name);
    if (ArrayBuffer.isView(value) || types.isArrayBuffer(value)) return this.#binary(value);
    if (types.isDate(value)) {
      return this.#as("Date", Number.isNaN(value.getTime()) ? "null" : `"${value.toISOString()}"`);
    }
    if (types.isMap(value)) return this.#as("Map", this.#items(value, [...value], depth));
    if (types.isSet(value)) return this.#as("Set", this.#items(value, [...value], depth));
    if (isError(value)) {
      const [classes, name, message, stack, cause, fields] = takeApart(value);
      const parts = { classes, name, message, stack: this.#isForHash ? "" : stack, cause, fields };
      return this.#as("Error", this.#fields(parts, depth));
    }
    if (isRef(value)) {
      if (this.#isForHash) return this.#as("ref", JSON.stringify(value.uri));
      throw new TypeError("a ref cannot be stored, since it ends with its process: store a key or a uri");
    }
    refuseIfOpaque(value);
    return this.#fields(value as Fields, depth);
  }

  #binary(value: ArrayBuffer | ArrayBufferView): string {
    const kind = Buffer.isBuffer(value) ? "Buffer" : (value as Uint8Array)[Symbol.toStringTag];
    if (kind !== "Buffer" && !BINARY_KINDS.some(({ name }) => name === kind)) {
      throw new TypeError(`an instance of ${kind} cannot be stored`);
    }
    this.#charge(value.byteLength);
    const bytes = ArrayBuffer.isView(value)
      ? Buffer.from(value.buffer, value.byteOffset, value.byteLength)
      : Buffer.from(value);
    return this.#as(kind, `"${bytes.toString("base64")}"`);
  }

  #items(container: object, items: readonly unknown[], depth: number): string {
    let json = "";
    let notes = "";
    for (let index = 0; index < items.length; index++) {
      json += (index > 0 ? "," : "") + this.#child(container, index, items[index], depth);
      if (this.note) notes += `${notes && ","}"${index}":${this.note}`;
    }
    this.note = notes ? `{${notes}}` : undefined;
    return `[${json}]`;
  }

  #fields(object: Fields, depth: number): string {
    const keys = this.#isForHash ? Object.keys(object).sort() : Object.keys(object);
    if (!keys.every(isPlainText)) {
      const pairs = keys.map((key) => [key, object[key]]);
      return this.#as("fields", this.#items(object, pairs, depth));
    }
    let json = "";
    let notes = "";
    for (const key of keys) {
      this.#charge(key.length);
      const name = JSON.stringify(key);
      json += `${json && ","}${name}:${this.#child(object, key, object[key], depth)}`;
      if (this.note) notes += `${notes && ","}${name}:${this.note}`;
    }
    this.note = notes ? `{${notes}}` : undefined;
    return `{${json}}`;
  }

  #child(container: object, key: string | number, value: unknown, depth: number): string {
    try {
      return this.write(value, depth + 1);
    } catch (thrown) {
      this.trail.push({ container, key });
      throw thrown;
    }
  }

  #as(kind: string, json: string, name?: string): string {
    if (name !== undefined) this.note = `["${kind}",${this.note ?? null},${JSON.stringify(name)}]`;
    else this.note = this.note ? `["${kind}",${this.note}]` : `"${kind}"`;
    return json;
  }

  /** Adds a lower bound of a part's size to the total, so that a huge value is refused before it is written. */
  #charge(length: number): void {
    this.#length += length;
    if (this.#length > MAX_VALUE_BYTES && !this.#isForHash) throw tooLarge();
  }
}

function tooLarge(): RpcError {
  return pastLimit("The value", MAX_VALUE_BYTES, "Divide it among the entries of a map");
}

/** Turns values into what a store keeps, and back. A value comes back as it would from a message. */
export class Encoding {
  readonly #types: readonly ValueType[];
  readonly #errors: ErrorFactory;

  constructor({ types = [], errors = [] }: PayloadClasses) {
    this.#types = types;
    this.#errors = new ErrorFactory(errors);
  }

  /** @throws UNENCODABLE or LIMIT_EXCEEDED. */
  encode(value: unknown): Encoded {
    const encoded = this.#write(value, false);
    const { json, note = "" } = encoded;
    if (Buffer.byteLength(json) + Buffer.byteLength(note) > MAX_VALUE_BYTES) throw tooLarge();
    return encoded;
  }

  /** A hash of a message. It is the same for equal messages, whatever the order of their fields. */
  fingerprint(message: unknown): string {
    const { json, note = "" } = this.#write(message, true);
    return createHash("sha256").update(`${json}\n${note}`).digest("base64url");
  }

  /** @throws UNDECODABLE. */
  decode({ json, note }: Encoded): unknown {
    try {
      return note === undefined ? JSON.parse(json) : this.#restore(JSON.parse(json), JSON.parse(note));
    } catch (cause) {
      throw new RpcError("UNDECODABLE", `A stored value cannot be read: ${messageOf(cause)}`, { cause });
    }
  }

  #write(value: unknown, isForHash: boolean): Encoded {
    const writer = new Writer(this.#types, isForHash);
    try {
      return { json: writer.write(value, 0), note: writer.note };
    } catch (thrown) {
      throw explainFailure(thrown, writer.trail.reverse(), isForHash ? "message" : "value");
    }
  }

  #restore(json: unknown, note: Note | null): unknown {
    if (note === null) return json;
    if (typeof note === "string") return this.#make(note, json);
    if (Array.isArray(note)) return this.#make(note[0], this.#restore(json, note[1] ?? null), note[2]);
    const fields = json as Fields;
    for (const [key, inner] of Object.entries(note)) {
      // Only own fields are followed, so that no note can reach a prototype.
      if (Object.hasOwn(fields, key)) setField(fields, key, this.#restore(fields[key], inner ?? null));
    }
    return fields;
  }

  #make(kind: string, json: unknown, name?: string): unknown {
    switch (kind) {
      case "undefined":
        return undefined;
      case "-0":
        return -0;
      case "number":
        return Number(json);
      case "bigint":
        return BigInt(json as string);
      case "escaped":
        return JSON.parse(`"${json}"`);
      case "Date":
        return new Date((json as string | null) ?? Number.NaN);
      case "Map":
        return new Map(json as [unknown, unknown][]);
      case "Set":
        return new Set(json as unknown[]);
      case "fields":
        return Object.fromEntries(json as [string, unknown][]);
      case "Error": {
        const { classes, name, message, stack, cause, fields } = json as Fields;
        return this.#errors.rebuild([classes, name, message, stack, cause, fields]);
      }
      case "valueType": {
        const type = this.#types.find((each) => each.name === name);
        if (!type) throw new TypeError(`the env's \`types\` do not list ${quote(String(name))}`);
        return type.decode(json);
      }
      default:
        return binaryOf(kind, json as string);
    }
  }
}

function binaryOf(kind: string, base64: string): ArrayBuffer | ArrayBufferView {
  const Kind = BINARY_KINDS.find(({ name }) => name === kind);
  if (!Kind && kind !== "Buffer") throw new TypeError(`its note has the unknown kind ${quote(kind)}`);
  const { buffer } = new Uint8Array(Buffer.from(base64, "base64"));
  if (!Kind) return Buffer.from(buffer);
  return Kind === ArrayBuffer ? buffer : new (Kind as new (buffer: ArrayBuffer) => ArrayBufferView)(buffer);
}

/** Named values as one object, which is how a key's row holds them. */
export function joinValues(values: ReadonlyMap<string, Encoded>): Encoded {
  let json = "";
  let notes = "";
  for (const [key, value] of values) {
    const name = JSON.stringify(key);
    json += `${json && ","}${name}:${value.json}`;
    if (value.note) notes += `${notes && ","}${name}:${value.note}`;
  }
  return { json: `{${json}}`, note: notes ? `{${notes}}` : undefined };
}

export function splitValues({ json, note = "{}" }: Encoded): Map<string, Encoded> {
  const notes = new Map(Object.entries(JSON.parse(note)));
  return new Map(
    Object.entries(JSON.parse(json)).map(([name, value]) => [
      name,
      { json: JSON.stringify(value), note: JSON.stringify(notes.get(name)) },
    ]),
  );
}
