// One listener per signal, however many calls share it: Node warns past ten, and adds each in linear time.

export interface Abortable {
  abort(reason: unknown): void;
}

const watchers = new WeakMap<AbortSignal, Set<Abortable>>();

function abortAll(this: AbortSignal): void {
  for (const call of watchers.get(this) ?? []) call.abort(this.reason);
}

export function watchAbort(signal: AbortSignal, call: Abortable): void {
  const calls = watchers.get(signal);
  if (calls) {
    calls.add(call);
    return;
  }
  watchers.set(signal, new Set([call]));
  signal.addEventListener("abort", abortAll);
}

export function unwatchAbort(signal: AbortSignal, call: Abortable): void {
  const calls = watchers.get(signal);
  if (!calls?.delete(call) || calls.size > 0) return;
  watchers.delete(signal);
  signal.removeEventListener("abort", abortAll);
}

/** Returns the way to stop listening. */
export function onAbort(signal: AbortSignal, abort: () => void): () => void {
  const call = { abort };
  watchAbort(signal, call);
  return () => unwatchAbort(signal, call);
}
