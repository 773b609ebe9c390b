/** An error that a thread has kept, so that its onError can be given the very object. */
export interface KeptError {
  /** Queues that onError. False if the thread is gone. */
  report(): boolean;
  forget(): void;
}

/**
 * Leads from the host's copy of a handler's error back to the original. An interceptor may swallow or
 * replace the copy, at any later time, so only its collection shows that no onError will come.
 */
export class KeptErrors {
  readonly #byCopy = new WeakMap<object, KeptError>();
  readonly #unreported = new FinalizationRegistry<KeptError>((kept) => kept.forget());

  add(copy: unknown, kept: KeptError): void {
    if (!(copy instanceof Error)) {
      kept.forget();
      return;
    }
    this.#byCopy.set(copy, kept);
    this.#unreported.register(copy, kept, kept);
  }

  /** False if no thread has the original. */
  report(copy: unknown): boolean {
    const kept = this.#byCopy.get(copy as object);
    if (!kept) return false;
    this.#byCopy.delete(copy as object);
    this.#unreported.unregister(kept);
    return kept.report();
  }
}
