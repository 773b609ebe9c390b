import { messageOf, RpcError } from "../common/errors.js";
import { printable, quote } from "../common/text.js";
import type { RunContext } from "../dispatch/context.js";
import { InboxMessage } from "../dispatch/inbox-message.js";
import { isAbortBy } from "../dispatch/outcomes.js";
import type { KeyState } from "./key-state.js";
import type { StoredAlarm } from "./store.js";
import type { Ending } from "./writer.js";

const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 600_000;

/** The pause before the next try of an alarm that has failed this many times. */
export function pauseAfter(failures: number): number {
  return Math.min(FIRST_PAUSE_MS * 2 ** (failures - 1), LONGEST_PAUSE_MS);
}

/**
 * Tells a key that one of its alarms may be due. Which one is decided only when the message is read, so an alarm that
 * is replaced or deleted while the message waits in the inbox does not fire.
 */
export class AlarmMessage extends InboxMessage {
  override isRepeated = true;
  key = "";
  /** Tells the AlarmClock that this message is finished, so that another alarm may fire. */
  done: (() => void) | undefined = undefined;
  refusal: RpcError | undefined = undefined;
  wasRead = false;
  /** The run of the alarm that was due when the message was read, if one was. */
  ringing: Ringing | undefined = undefined;
}

/** The alarms of one running key. */
export class KeyAlarms {
  readonly #state: KeyState;
  /** The alarms whose handlers have begun and not finished. */
  #ringing: Set<StoredAlarm> | undefined;
  #handlers: unknown;
  /** The message types of alarms that the factory set. They are checked and dropped once the handlers are known. */
  #unchecked: unknown[] | undefined = [];

  constructor(state: KeyState) {
    this.#state = state;
  }

  /** The alarm that is due first, among those whose handlers are not running. */
  get next(): StoredAlarm | undefined {
    let next: StoredAlarm | undefined;
    for (const alarm of this.#state.alarms?.values() ?? []) {
      if (alarm.dueAt < (next?.dueAt ?? Infinity) && !this.isRinging(alarm)) next = alarm;
    }
    return next;
  }

  isRinging(alarm: StoredAlarm): boolean {
    return this.#ringing?.has(alarm) === true;
  }

  ring(alarm: StoredAlarm): Ringing {
    this.#ringing ??= new Set();
    this.#ringing.add(alarm);
    return new Ringing(this.#state, alarm, this.#ringing);
  }

  /** Takes the endpoint's `receive`, and throws if the factory has set an alarm that it does not handle. */
  handledBy(handlers: unknown): void {
    const types = this.#unchecked ?? [];
    this.#handlers = handlers;
    this.#unchecked = undefined;
    for (const type of types) this.checkHandles({ type });
  }

  checkHandles(message: unknown): void {
    const type = (message as { type?: unknown } | null | undefined)?.type;
    if (this.#unchecked) return void this.#unchecked.push(type);
    const handlers = this.#handlers ?? {};
    if (typeof handlers === "function" || (typeof type === "string" && Object.hasOwn(handlers, type))) return;
    const what = typeof type === "string" ? `type ${quote(type)}` : "a message without a type";
    throw new RpcError(
      "UNSUPPORTED_MESSAGE",
      `An alarm is a send, and the key has no receive handler for ${what}`,
    );
  }
}

/** One run of an alarm. Its end deletes the alarm or sets a retry, unless a handler has replaced it meanwhile. */
export class Ringing implements Ending {
  readonly state: KeyState;
  readonly alarm: StoredAlarm;
  stage: "due" | "running" | "succeeded" | "failed" | "interrupted" = "due";
  readonly #ringing: Set<StoredAlarm>;
  #context: RunContext | undefined;

  constructor(state: KeyState, alarm: StoredAlarm, ringing: Set<StoredAlarm>) {
    this.state = state;
    this.alarm = alarm;
    this.#ringing = ringing;
  }

  /** Marks the run as begun. Throws if an interceptor passes the alarm on twice, or after the run was given up. */
  begin(context: RunContext): this {
    if (this.stage !== "due")
      throw new RpcError("ABORTED", `This try of alarm ${quote(this.alarm.name)} is over`);
    this.stage = "running";
    this.#context = context;
    return this;
  }

  succeeded(): void {
    this.#end("succeeded", undefined);
  }

  failed(thrown: unknown): void {
    if (this.#context && isAbortBy(this.#context.draining, thrown)) {
      // Work that ends on `draining` has not failed. Its alarm stays due, for the key's next endpoint.
      this.stage = "interrupted";
      return;
    }
    const failures = this.alarm.failures + 1;
    const error = printable(messageOf(thrown)).toWellFormed();
    this.#end("failed", { ...this.alarm, failures, error, dueAt: Date.now() + pauseAfter(failures) });
  }

  #end(stage: "succeeded" | "failed", next: StoredAlarm | undefined): void {
    const { state, alarm } = this;
    this.stage = stage;
    this.#ringing.delete(alarm);
    if (state.alarms?.get(alarm.name) === alarm) state.setAlarm(alarm.name, next);
  }
}
