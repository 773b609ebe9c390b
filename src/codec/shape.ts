import type { Fields } from "./objects.js";

export interface ValueSource {
  read(depth: number): unknown;
}

type RecordReader = (source: ValueSource, depth: number) => Fields;

/** Compiling costs about as much as this many slow reads. */
const READS_BEFORE_COMPILING = 256;
const MAX_SHARED_READERS = 512;

/** Connections that see the same keys share one reader, and so its optimised code. */
const sharedReaders = new Map<string, RecordReader>();

/** The keys of a record, in order. `__proto__` is never among them. */
export class Shape {
  readonly id: number;
  readonly keys: readonly string[];
  #reads = 0;
  #compiled: RecordReader | undefined;

  constructor(id: number, keys: readonly string[]) {
    this.id = id;
    this.keys = keys;
  }

  read(source: ValueSource, depth: number): Fields {
    if (this.#compiled !== undefined) return this.#compiled(source, depth);
    if (++this.#reads === READS_BEFORE_COMPILING) this.#compiled = compileReader(this.keys);
    const record: Fields = {};
    for (const key of this.keys) record[key] = source.read(depth);
    return record;
  }
}

/** An object literal is built in one step, several times as fast as key by key. */
function compileReader(keys: readonly string[]): RecordReader | undefined {
  const fields = keys.map((key) => `${JSON.stringify(key)}: source.read(depth)`).join(", ");
  let reader = sharedReaders.get(fields);
  if (reader) return reader;
  try {
    reader = new Function("source", "depth", `return { ${fields} };`) as RecordReader;
  } catch {
    // Node was started with --disallow-code-generation-from-strings.
    return undefined;
  }
  if (sharedReaders.size === MAX_SHARED_READERS) sharedReaders.clear();
  sharedReaders.set(fields, reader);
  return reader;
}
