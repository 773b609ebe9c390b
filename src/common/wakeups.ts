/** Callbacks that wait their turn under a key. One that gives up leaves nothing behind. */
export class Wakeups<Key> {
  #waiting: Map<Key, Set<() => void>> | undefined;

  keys(): Iterable<Key> {
    return this.#waiting?.keys() ?? [];
  }

  /** Queues `resume` under the key. Returns a function that takes it out again. */
  add(key: Key, resume: () => void): () => void {
    this.#waiting ??= new Map();
    const callbacks = this.#waiting.get(key) ?? new Set();
    this.#waiting.set(key, callbacks.add(resume));
    return () => {
      if (callbacks.delete(resume) && callbacks.size === 0) this.#waiting?.delete(key);
    };
  }

  wake(key: Key): void {
    const callbacks = this.#waiting?.get(key);
    if (!callbacks) return;
    this.#waiting?.delete(key);
    const all = [...callbacks];
    callbacks.clear();
    for (const resume of all) resume();
  }
}
