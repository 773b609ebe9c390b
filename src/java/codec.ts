import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";
import { checkOption, rules } from "../common/options.js";
import { FlatReader, FlatWriter } from "./flat.js";
import { type Descriptor, ObjectNode, STREAM_HEADER, Tag } from "./graph.js";
import { GraphReader } from "./graph-reader.js";
import { GraphWriter } from "./graph-writer.js";
import { lineOfClasses } from "./known-classes.js";
import { DEEPEST_VALUE, type Limits } from "./limits.js";
import type { JvmPeer, ScalaLine } from "./peer.js";
import { writeString } from "./primitives.js";
import { ClassRegistry } from "./registry.js";
import type { CaseClass } from "./schema.js";
import { readUtf } from "./utf.js";
import { ValueReader } from "./value-reader.js";
import { isPlain, ValueWriter } from "./value-writer.js";

export interface JavaCodecOptions {
  /** The declared case classes. Those that their fields hold need not be listed. Default: none. */
  readonly classes?: readonly CaseClass[] | undefined;
  /** How deep a value may nest, up to 200. Default: 64. */
  readonly maxDepth?: number | undefined;
  /** How many items and fields one stream may hold. Default: 1,000,000. */
  readonly maxValues?: number | undefined;
}

/** Classes whose UID or form may differ between the Scala lines. */
const LINE_BOUND = /^(?:\[+L)?(?:scala|org\.apache\.spark)\./;

/** Reads and writes whole Java object streams. It keeps no state of a call, so one call may start another. */
export class JavaCodec {
  readonly #classes: ClassRegistry;
  readonly #limits: Limits;
  readonly #flatReader = new FlatReader();
  readonly #flatWriter: FlatWriter;

  constructor({ classes = [], maxDepth = 64, maxValues = 1_000_000 }: JavaCodecOptions = {}) {
    checkOption("option maxDepth", maxDepth, rules.integer(1, DEEPEST_VALUE));
    checkOption("option maxValues", maxValues, rules.limit);
    this.#classes = new ClassRegistry(classes);
    this.#limits = { maxDepth, maxValues };
    this.#flatWriter = new FlatWriter(this.#classes.byType);
  }

  /** Reads the stream's first value, and leaves the reader just past it. */
  decode(reader: ByteReader, peer: JvmPeer): unknown {
    if (reader.remaining < 5 || reader.u32() !== STREAM_HEADER) {
      throw new RpcError("UNDECODABLE", "The data is not a Java object stream: aced0005 and then a value");
    }
    if (reader.bytes[reader.position] !== Tag.String) {
      return this.#flatReader.read(reader) ?? this.#decodeGraph(reader, peer);
    }
    reader.position++;
    return readUtf(reader);
  }

  /** Appends a stream that holds `value`. If it throws, the writer is back where it was. */
  encode(writer: ByteWriter, value: unknown, peer: JvmPeer): void {
    const start = writer.position;
    try {
      writer.i32(STREAM_HEADER);
      if (typeof value === "string") writeString(writer, value);
      else if (!(isRecord(value) && this.#flatWriter.write(writer, value, peer)))
        this.#encodeGraph(writer, value, peer);
    } catch (error) {
      writer.position = start;
      throw error;
    }
  }

  #decodeGraph(reader: ByteReader, peer: JvmPeer): unknown {
    const start = reader.position;
    const graph = new GraphReader(reader, this.#limits);
    const root = graph.root();
    const line = lineOfClasses(graph.descriptors) ?? peer.scala;
    peer.scala ??= line;
    if (line) bindToLine(graph.descriptors, line);
    if (root instanceof ObjectNode) {
      const declared = this.#classes.byClassName.get(root.descriptor.name);
      if (declared) this.#flatReader.learn(reader, start, graph.rootDataStart, declared, root.descriptor);
    }
    return new ValueReader(this.#classes, peer, this.#limits, reader.position - start).read(root);
  }

  #encodeGraph(writer: ByteWriter, value: unknown, peer: JvmPeer): void {
    const root = new ValueWriter(this.#classes, peer, this.#limits).build(value);
    new GraphWriter(writer, peer).item(root);
  }
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && isPlain(value);
}

function bindToLine(descriptors: readonly Descriptor[], line: ScalaLine): void {
  for (const descriptor of descriptors) if (LINE_BOUND.test(descriptor.name)) descriptor.onlyFor = line;
}
