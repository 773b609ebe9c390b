import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";
import { malformed } from "./format.js";
import { Shape } from "./shape.js";

const MAX_SHAPES = 0xffff;
const MAX_TABLE_BYTES = 128 * 1024;
const MAX_KEYS = 64;
const FIELD_NAME = /^(?!__proto__$)[A-Za-z_$][\w$-]{0,63}$/;
const MAX_CANDIDATES = 256;

// Inside for-in V8 compiles this check away, which it does not do for `Object.hasOwn`.
const isOwnKey = Object.prototype.hasOwnProperty;

/** A trie of key lists. Most nodes have one child, which is found without hashing. */
class KeyNode {
  shape: Shape | undefined;
  #firstKey: string | undefined;
  #first: KeyNode | undefined;
  #others: Map<string, KeyNode> | undefined;

  child(key: string): KeyNode | undefined {
    return key === this.#firstKey ? this.#first : this.#others?.get(key);
  }

  addChild(key: string): KeyNode {
    const node = new KeyNode();
    if (this.#first) {
      this.#others ??= new Map();
      this.#others.set(key, node);
    } else {
      this.#firstKey = key;
      this.#first = node;
    }
    return node;
  }
}

/**
 * The key lists that a sender has numbered, so that a record travels as a number and its values.
 * It only grows: a payload stays readable however late it is decoded, or whichever others were dropped.
 */
export class ShapeTable {
  readonly #maxShapes: number;
  readonly #shapes: Shape[] = [];
  #bytes = 0;
  #root: KeyNode | undefined;
  /** How often each key list without a shape was seen lately, by its hash. */
  #sightings: Map<number, number> | undefined;

  constructor(maxShapes: number) {
    this.#maxShapes = Math.min(maxShapes, MAX_SHAPES);
  }

  get count(): number {
    return this.#shapes.length;
  }

  get(id: number): Shape | undefined {
    return this.#shapes[id];
  }

  /** The shape that an object's keys have already. It makes no list of them, as `Object.keys` would. */
  find(object: object): Shape | undefined {
    let node = this.#root;
    for (const key in object) {
      if (node === undefined || !isOwnKey.call(object, key)) return undefined;
      node = node.child(key);
    }
    return node?.shape;
  }

  /** The shape for these keys, added if they have earned one. Without one, the object goes as a map. */
  shapeFor(keys: readonly string[]): Shape | undefined {
    let node = this.#root;
    for (let i = 0; node !== undefined && i < keys.length; i++) node = node.child(keys[i] as string);
    return node?.shape ?? this.#consider(keys);
  }

  /** Writes the shapes from `from` on, in at most 128 KiB and 2 bytes. */
  writeDefinitions(writer: ByteWriter, from: number): void {
    const shapes = this.#shapes.slice(from);
    writer.u16(shapes.length);
    for (const { keys } of shapes) {
      writer.u8(keys.length);
      for (const key of keys) {
        writer.u8(key.length);
        writer.raw(Buffer.from(key, "latin1"));
      }
    }
  }

  readDefinitions(reader: ByteReader): void {
    for (let left = reader.u16(); left > 0; left--) {
      const keys = Array.from({ length: reader.u8() }, () => reader.slice(reader.u8()).toString("latin1"));
      if (!isRecordLike(keys)) throw malformed(`a shape needs 1 to ${MAX_KEYS} field names`);
      if (!this.#hasRoomFor(keys)) {
        const limits = `${this.#maxShapes} shapes or ${MAX_TABLE_BYTES} bytes of them`;
        throw new RpcError("LIMIT_EXCEEDED", `The peer defined more than ${limits}`);
      }
      this.#append(keys);
    }
  }

  #consider(keys: readonly string[]): Shape | undefined {
    if (keys.length > MAX_KEYS || !this.#hasRoomFor(keys)) return undefined;
    if (this.#sight(keys) < this.#sightingsNeeded() || !isRecordLike(keys)) return undefined;
    this.#root ??= new KeyNode();
    let node = this.#root;
    for (const key of keys) node = node.child(key) ?? node.addChild(key);
    node.shape = this.#append(keys);
    return node.shape;
  }

  /** From 2 in an empty table to 256 in its last eighth, so dictionaries leave room for what is really hot. */
  #sightingsNeeded(): number {
    const fullness = Math.max(this.count / this.#maxShapes, this.#bytes / MAX_TABLE_BYTES);
    return 2 << Math.floor(fullness * 8);
  }

  #sight(keys: readonly string[]): number {
    if (this.#sightings?.size === MAX_CANDIDATES) this.#sightings = faded(this.#sightings);
    this.#sightings ??= new Map();
    const hash = hashOf(keys);
    const sightings = (this.#sightings.get(hash) ?? 0) + 1;
    this.#sightings.set(hash, sightings);
    return sightings;
  }

  #hasRoomFor(keys: readonly string[]): boolean {
    return this.count < this.#maxShapes && this.#bytes + definitionBytes(keys) <= MAX_TABLE_BYTES;
  }

  #append(keys: readonly string[]): Shape {
    const shape = new Shape(this.count, keys);
    this.#shapes.push(shape);
    this.#bytes += definitionBytes(keys);
    return shape;
  }
}

function isRecordLike(keys: readonly string[]): boolean {
  return keys.length > 0 && keys.length <= MAX_KEYS && keys.every((key) => FIELD_NAME.test(key));
}

function definitionBytes(keys: readonly string[]): number {
  return keys.reduce((bytes, key) => bytes + 1 + key.length, 1);
}

/** A collision only gives a key list its shape early. */
function hashOf(keys: readonly string[]): number {
  let hash = 0;
  for (const key of keys) {
    for (let i = 0; i < key.length; i++) hash = Math.imul(hash ^ key.charCodeAt(i), 0x01000193);
    hash = Math.imul(hash, 0x01000193);
  }
  return hash >> 2;
}

/** Halves every count and keeps at most half of the candidates, so that only frequent ones build up. */
function faded(sightings: ReadonlyMap<number, number>): Map<number, number> {
  const kept = new Map<number, number>();
  for (const [hash, count] of sightings) {
    if (count > 1 && kept.size < MAX_CANDIDATES / 2) kept.set(hash, count >> 1);
  }
  return kept;
}
