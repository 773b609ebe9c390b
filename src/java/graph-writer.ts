import type { ByteWriter } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";
import {
  ArrayNode,
  type CustomData,
  type Descriptor,
  EnumNode,
  FIRST_HANDLE,
  type Item,
  isBlock,
  isPrimitive,
  NOTHING,
  type Node,
  ObjectNode,
  Tag,
} from "./graph.js";
import { DEEPEST_STREAM, DEEPEST_VALUE, tooDeep } from "./limits.js";
import { type JvmPeer, lineOf } from "./peer.js";
import { writePrimitive, writeString } from "./primitives.js";
import { writeUtf } from "./utf.js";

/** Writes one stream's grammar. Whatever it meets twice becomes a reference. */
export class GraphWriter {
  readonly #output: ByteWriter;
  readonly #peer: JvmPeer;
  readonly #handles = new Map<Node | Descriptor | string, number>();
  #nextHandle = FIRST_HANDLE;
  #depth = 0;

  constructor(output: ByteWriter, peer: JvmPeer) {
    this.#output = output;
    this.#peer = peer;
  }

  /** Writes null, a string or a node. A primitive has no form of its own outside a field or an array. */
  item(item: Item): void {
    if (item === null) {
      this.#output.u8(Tag.Null);
    } else if (typeof item === "string") {
      if (this.#refer(item)) return;
      this.#remember(item);
      writeString(this.#output, item);
    } else if (!this.#refer(item as Node)) {
      if (++this.#depth > DEEPEST_STREAM) throw tooDeep(DEEPEST_VALUE);
      this.#node(item as Node);
      this.#depth--;
    }
  }

  /** Writes all that comes before a node's data. */
  head(tag: number, descriptor: Descriptor): void {
    this.#output.u8(tag);
    this.#descriptor(descriptor);
  }

  #refer(target: Node | Descriptor | string): boolean {
    const handle = this.#handles.get(target);
    if (handle === undefined) return false;
    this.#output.u8(Tag.Reference);
    this.#output.i32(handle);
    return true;
  }

  #remember(target: Node | Descriptor | string): void {
    this.#handles.set(target, this.#nextHandle++);
  }

  #node(node: Node): void {
    this.head(tagOf(node), node.descriptor);
    this.#remember(node);
    if (node instanceof ObjectNode) this.#objectData(node);
    else if (node instanceof ArrayNode) this.#arrayData(node);
    else if (node instanceof EnumNode) this.#enumConstant(node.constant);
  }

  #value(signature: string, item: Item): void {
    if (isPrimitive(signature)) writePrimitive(this.#output, signature, item);
    else this.item(item);
  }

  #objectData({ descriptor, values, custom }: ObjectNode): void {
    let slot = 0;
    let part = 0;
    for (const owner of descriptor.lineage) {
      for (const field of owner.storedFields) this.#value(field.signature, values[slot++] as Item);
      if (owner.hasCustomData) this.#customData(custom[part++] ?? NOTHING);
    }
  }

  #customData(data: CustomData): void {
    for (const item of data) {
      if (isBlock(item)) this.#block(item);
      else this.item(item);
    }
    this.#output.u8(Tag.End);
  }

  #block(bytes: Uint8Array): void {
    if (bytes.length <= 0xff) {
      this.#output.u8(Tag.Block);
      this.#output.u8(bytes.length);
    } else {
      this.#output.u8(Tag.LongBlock);
      this.#output.i32(bytes.length);
    }
    this.#output.raw(bytes);
  }

  #arrayData({ descriptor, items }: ArrayNode): void {
    const signature = descriptor.name.slice(1);
    this.#output.i32(items.length);
    if (items instanceof Uint8Array) this.#output.raw(items);
    else for (const item of items) this.#value(signature, item);
  }

  /** A JVM refuses a reference here, so the string is always written anew. */
  #enumConstant(constant: string): void {
    this.#remember(constant);
    writeString(this.#output, constant);
  }

  #descriptor(descriptor: Descriptor | undefined): void {
    if (descriptor === undefined) {
      this.#output.u8(Tag.Null);
      return;
    }
    if (this.#refer(descriptor)) return;
    this.#checkLine(descriptor);
    this.#remember(descriptor);
    if (descriptor.interfaces) this.#proxyClass(descriptor.interfaces);
    else this.#namedClass(descriptor);
    this.#output.u8(Tag.End);
    this.#descriptor(descriptor.parent);
  }

  #checkLine({ name, onlyFor }: Descriptor): void {
    if (onlyFor === undefined || onlyFor === lineOf(this.#peer)) return;
    throw new RpcError(
      "UNENCODABLE",
      `A JavaObject holds a ${quote(name)} from Scala ${onlyFor}, which Scala ${this.#peer.scala} may not ` +
        "read. Declare its class with caseClass to pass it between the two",
    );
  }

  #namedClass({ name, uid, flags, fields }: Descriptor): void {
    const output = this.#output;
    output.u8(Tag.Descriptor);
    writeUtf(output, name);
    output.i64(uid);
    output.u8(flags);
    output.u16(fields.length);
    for (const field of fields) {
      output.u8(field.signature.charCodeAt(0));
      writeUtf(output, field.name);
      if (!isPrimitive(field.signature)) this.item(field.signature);
    }
  }

  #proxyClass(interfaces: readonly string[]): void {
    this.#output.u8(Tag.ProxyDescriptor);
    this.#output.i32(interfaces.length);
    for (const name of interfaces) writeUtf(this.#output, name);
  }
}

function tagOf(node: Node): number {
  if (node instanceof ObjectNode) return Tag.Object;
  if (node instanceof ArrayNode) return Tag.Array;
  return node instanceof EnumNode ? Tag.Enum : Tag.Class;
}
