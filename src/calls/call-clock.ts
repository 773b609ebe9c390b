import { type Abortable, unwatchAbort, watchAbort } from "../common/abort-watch.js";
import type { KeepAlive } from "../common/keep-alive.js";
import type { AskOptions } from "../common/ref.js";
import { Deadlines, type Timed } from "./deadlines.js";

/** Ends an env's calls at their deadlines or their signals, and holds the process open until then. */
export class CallClock {
  readonly defaultTimeoutMs: number;
  readonly deadlines = new Deadlines();
  readonly keepAlive: Pick<KeepAlive, "hold" | "release">;
  /** How many calls have begun and not ended. */
  pending = 0;

  constructor(defaultTimeoutMs: number, keepAlive: CallClock["keepAlive"]) {
    this.defaultTimeoutMs = defaultTimeoutMs;
    this.keepAlive = keepAlive;
  }

  start(call: Timed, timeoutMs: number, now?: number): void {
    // `add` goes first, so that a stack overflow in it cannot leave the process held open.
    this.deadlines.add(call, timeoutMs, now);
    this.keepAlive.hold();
    this.pending++;
  }

  /** Aborts the call when its signal or its parent's fires. `AbortSignal.any` would leak memory at each call. */
  watch(call: Abortable, options: AskOptions): void {
    const fired = firedSignal(options);
    if (fired) call.abort(fired.reason);
    if (!fired && options.signal) watchAbort(options.signal, call);
    if (!fired && options.parent) watchAbort(options.parent.signal, call);
  }

  stop(call: Timed & Abortable, options: AskOptions | undefined): void {
    this.deadlines.remove(call);
    this.keepAlive.release();
    this.pending--;
    if (options?.signal) unwatchAbort(options.signal, call);
    if (options?.parent) unwatchAbort(options.parent.signal, call);
  }
}

export function firedSignal({ signal, parent }: AskOptions): AbortSignal | undefined {
  if (signal?.aborted) return signal;
  return parent?.signal.aborted ? parent.signal : undefined;
}
