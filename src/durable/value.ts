import type { KeyState } from "./key-state.js";
import { sizeOf } from "./limits.js";
import type { Stored, StoredValue } from "./storage.js";
import type { Encoded } from "./store.js";
import type { Writer } from "./writer.js";

export class KeyValue<T> implements StoredValue<T> {
  readonly #writer: Writer;
  readonly #state: KeyState;
  readonly #name: string;

  constructor(writer: Writer, name: string) {
    this.#writer = writer;
    this.#state = writer.state;
    this.#name = name;
  }

  get(): Stored<T> | undefined {
    const value = this.#state.snapshot.values.get(this.#name);
    if (!value) return undefined;
    // A number is read without JSON.parse, which is slow to start. The JSON of a key's values is always valid.
    if (value.note === undefined && startsWithDigit(value.json)) return Number(value.json) as Stored<T>;
    return this.#state.database.encoding.decode(value) as Stored<T>;
  }

  set(value: T | Stored<T>): void {
    this.#replace(this.#state.database.encoding.encode(value));
  }

  delete(): void {
    this.#replace(undefined);
  }

  #replace(value: Encoded | undefined): void {
    const name = this.#name;
    const { snapshot } = this.#state;
    const before = snapshot.values.get(name);
    const growth = (value ? sizeOf(name, value) : 0) - (before ? sizeOf(name, before) : 0);
    this.#writer.check(growth);
    if (value || before) this.#state.write().setValue(name, value, growth);
  }
}

function startsWithDigit(json: string): boolean {
  const code = json.charCodeAt(0);
  return code >= 0x30 && code <= 0x39;
}
