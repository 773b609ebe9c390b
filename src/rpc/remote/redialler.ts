import type { RpcError } from "../../common/errors.js";
import { backoffMs } from "../../common/waiting.js";

/** Runs one dial at a time for an Outbox, and backs off between those that fail. */
export class Redialler {
  readonly #dial: () => Promise<void>;
  readonly #failed: (error: RpcError) => boolean;
  readonly #maxDelayMs: number;
  #attempt: Promise<void> | undefined;
  #pause: NodeJS.Timeout | undefined;
  #failures = 0;

  /** `failed` says whether anything still waits for the peer. */
  constructor(dial: () => Promise<void>, failed: (error: RpcError) => boolean, maxDelayMs: number) {
    this.#dial = dial;
    this.#failed = failed;
    this.#maxDelayMs = maxDelayMs;
  }

  /** A message that will not wait for its peer is `urgent`: it cuts a pause short. */
  start(urgent: boolean): void {
    if (this.#attempt || (this.#pause && !urgent)) return;
    this.#endPause();
    const attempt = this.#dial();
    this.#attempt = attempt;
    attempt.catch((error: RpcError) => {
      if (this.#attempt !== attempt) return;
      this.#attempt = undefined;
      if (!this.#failed(error) || this.#attempt) return;
      this.#pause = setTimeout(() => this.start(true), backoffMs(this.#failures++, this.#maxDelayMs));
    });
  }

  succeeded(): void {
    this.#attempt = undefined;
    this.cancel();
  }

  /** Nothing is left to send. A dial in progress goes on, or short timeouts could keep it from ever ending. */
  cancel(): void {
    this.#failures = 0;
    this.#endPause();
  }

  #endPause(): void {
    clearTimeout(this.#pause);
    this.#pause = undefined;
  }
}
