import { defineEndpoint } from "flintwire";

/** A fixed amount of work. Spinning on the clock would let two threads on one core look twice as fast. */
export function burn(steps: number): number {
  let state = 1;
  for (let i = 0; i < steps; i++) state = Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) ^ i;
  return state;
}

export default function burner() {
  return defineEndpoint({ receiveAndReply: { burn: ({ steps }: { steps: number }) => burn(steps) } });
}
