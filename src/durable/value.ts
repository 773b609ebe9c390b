import { sizeOf } from "./limits.js";
import type { Stored, StoredValue } from "./storage.js";
import type { Encoded } from "./store.js";
import type { Writer } from "./writer.js";

export class KeyValue<T> implements StoredValue<T> {
  readonly #writer: Writer;
  readonly #name: string;

  constructor(writer: Writer, name: string) {
    this.#writer = writer;
    this.#name = name;
  }

  get(): Stored<T> | undefined {
    const { snapshot, database } = this.#writer.state;
    const value = snapshot.values.get(this.#name);
    return value && (database.encoding.decode(value) as Stored<T>);
  }

  set(value: T | Stored<T>): void {
    this.#replace(this.#writer.state.database.encoding.encode(value));
  }

  delete(): void {
    this.#replace(undefined);
  }

  #replace(value: Encoded | undefined): void {
    const name = this.#name;
    const { snapshot } = this.#writer.state;
    const before = snapshot.values.get(name);
    const growth = (value ? sizeOf(name, value) : 0) - (before ? sizeOf(name, before) : 0);
    this.#writer.check(growth);
    if (value || before) this.#writer.state.write().setValue(name, value, growth);
  }
}
