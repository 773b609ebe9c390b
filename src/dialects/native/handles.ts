/** Objects that travel beside one frame's bytes, as only the pipe to a thread allows. */
export interface Handles {
  readonly values: readonly object[];
  /** The size of the binary data among them, which counts against credit. */
  readonly byteCount: number;
}

export interface HandleExchange {
  /** Sends the values ahead of the next frame, and returns their binary data's size. Throws if one cannot be sent. */
  send(values: readonly object[]): number;
  /** Returns the objects that were sent ahead of the frame that is being read, and forgets them. */
  take(): Handles | undefined;
}
