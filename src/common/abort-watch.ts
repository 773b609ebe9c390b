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

/** Calls `abort` when the signal fires. Returns a function that stops listening. */
export function onAbort(signal: AbortSignal, abort: () => void): () => void {
  const call = { abort };
  watchAbort(signal, call);
  return () => unwatchAbort(signal, call);
}

/** Runs `work` with a signal that fires when any of these does. `AbortSignal.any` leaks on a signal that lives long. */
export function withAnySignal<T>(
  signals: readonly (AbortSignal | undefined)[],
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const any = new AbortController();
  const fired = signals.find((signal) => signal?.aborted);
  if (fired) any.abort(fired.reason);
  const stops = signals.map((signal) => signal && onAbort(signal, () => any.abort(signal.reason)));
  return work(any.signal).finally(() => {
    for (const stop of stops) stop?.();
  });
}
