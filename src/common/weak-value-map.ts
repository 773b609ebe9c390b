/** A map whose entries last only as long as something else holds their values. */
export class WeakValueMap<K, V extends object> {
  readonly #entries = new Map<K, WeakRef<V>>();
  readonly #cleanup = new FinalizationRegistry<K>((key) => {
    if (this.get(key) === undefined) this.#entries.delete(key);
  });

  get(key: K): V | undefined {
    return this.#entries.get(key)?.deref();
  }

  set(key: K, value: V): void {
    if (this.get(key) === value) return;
    this.delete(key);
    const entry = new WeakRef(value);
    this.#entries.set(key, entry);
    this.#cleanup.register(value, key, entry);
  }

  delete(key: K): void {
    const entry = this.#entries.get(key);
    if (entry) this.#cleanup.unregister(entry);
    this.#entries.delete(key);
  }
}
