import type { RpcAddress } from "../common/address.js";
import type { RpcError } from "../common/errors.js";
import type { DeadLetters } from "../common/events.js";
import type { KeepAlive } from "../common/keep-alive.js";
import { Waiters } from "../common/waiting.js";
import type { Payloads } from "../dialects/payloads.js";
import type { Outbox, OutboxDelegate } from "./outbox.js";

/** Knows which of an env's outboxes have something queued, and holds the process open for them. */
export class Outboxes implements OutboxDelegate {
  readonly limits: OutboxDelegate["limits"];
  readonly payloads: Payloads;
  readonly letters: DeadLetters;
  readonly dial: (outbox: Outbox, address: RpcAddress) => Promise<void>;
  readonly busy = new Set<Outbox>();
  stopReason: RpcError | undefined;
  readonly #flushed = new Waiters();
  readonly #holdProcess: (held: boolean) => void;

  constructor(parts: Pick<OutboxDelegate, "limits" | "payloads" | "letters" | "dial">, keepAlive: KeepAlive) {
    this.limits = parts.limits;
    this.payloads = parts.payloads;
    this.letters = parts.letters;
    this.dial = parts.dial;
    this.#holdProcess = keepAlive.toggle();
  }

  setBusy(outbox: Outbox, isBusy: boolean): void {
    if (isBusy) this.busy.add(outbox);
    else this.busy.delete(outbox);
    this.#holdProcess(this.busy.size > 0);
    if (this.busy.size === 0) this.#flushed.wake();
  }

  failAsks(reason: RpcError): void {
    for (const outbox of this.busy) outbox.fail(reason, (message) => !message.isSend);
  }

  async flushed(): Promise<void> {
    while (this.busy.size > 0) await this.#flushed.wait();
  }

  /** Takes no more messages, fails those that are queued, and returns how many that was. */
  close(reason: RpcError): number {
    this.stopReason = reason;
    let dropped = 0;
    for (const outbox of this.busy) dropped += outbox.fail(reason);
    return dropped;
  }
}
