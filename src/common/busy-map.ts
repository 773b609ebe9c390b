const DELETES_PER_COPY = 1024;

/**
 * A Map whose entries come and go with each call. Once a Map has grown old, V8 makes all of its later tables in old
 * space, where a discarded one keeps its values alive until the next full collection. So this moves to a new Map
 * now and then. For ids that count up, a PendingTable is faster.
 */
export class BusyMap<K, V> {
  #map = new Map<K, V>();
  #deletes = 0;

  get(key: K): V | undefined {
    return this.#map.get(key);
  }

  set(key: K, value: V): void {
    this.#map.set(key, value);
  }

  delete(key: K): void {
    this.#map.delete(key);
    if (++this.#deletes < DELETES_PER_COPY + this.#map.size) return;
    this.#map = new Map(this.#map);
    this.#deletes = 0;
  }
}
