import { clockMs } from "./clock.js";

// Reading the clock costs a twentieth of a send. So the time at which a handler ended also serves as the arrival of a
// peer's next message, if that is in the very next frame of the same chunk. After any other frame the clock is read.

/** NaN stands for no time. These are fields, since V8 would allocate for each number stored in a variable. */
const times = { handlerEndedAt: Number.NaN, frameArrivedAt: Number.NaN };

/** Reads the clock as a handler ends. */
export function handlerEndMs(): number {
  times.handlerEndedAt = clockMs();
  return times.handlerEndedAt;
}

/** Call this where time may have passed since the last handler ended: at a new chunk, or after a user's logger. */
export function forgetHandlerEnd(): void {
  times.handlerEndedAt = Number.NaN;
}

export function noteFrame(): void {
  times.frameArrivedAt = times.handlerEndedAt;
  forgetHandlerEnd();
}

/** When the frame that is being read arrived, by `clockMs`. */
export function frameArrivalMs(): number {
  return Number.isNaN(times.frameArrivedAt) ? clockMs() : times.frameArrivedAt;
}
