import { type Channel, type ChannelListener, channel } from "node:diagnostics_channel";
import { contain } from "./callbacks.js";
import { ifPossible, messageOf, RpcError } from "./errors.js";
import type { Peer } from "./ref.js";
import { printable, quote } from "./text.js";
import { UnheardErrors } from "./unheard-errors.js";
import { nextTurn } from "./waiting.js";

/** A one-way message that was not delivered, or may not have been: see `error.delivery`. */
export interface DeadLetter {
  /** "outgoing" if this env sent it, "incoming" if this env refused a peer's. */
  readonly direction: "outgoing" | "incoming";
  readonly peer: Peer;
  readonly endpoint: string;
  /** The message that was sent, or undefined if it could not be recovered. */
  readonly message: unknown;
  readonly error: RpcError;
}

/** Called as pino is: the fields, then the text. */
export interface Logger {
  debug(fields: object, text: string): void;
  warn(fields: object, text: string): void;
  error(fields: object, text: string): void;
}

export const MEMBER_STATES = [
  "connecting",
  "starting",
  "ready",
  "failed",
  "draining",
  "not-found",
  "unreachable",
  "ejected",
  "leaving",
] as const;
/** Only a member that is "ready" is given calls. */
export type MemberState = (typeof MEMBER_STATES)[number];

/** What goes out on each `flintwire:*` diagnostics channel, along with the `env`. */
export interface DiagnosticEvents {
  "flintwire:connected": { readonly peer: Peer; readonly dialect: "native" | "spark" };
  "flintwire:disconnected": { readonly peer: Peer; readonly reason: RpcError };
  "flintwire:dead-letter": DeadLetter;
  "flintwire:handler-error": { readonly endpoint: string; readonly error: unknown };
  "flintwire:slow-handler": { readonly endpoint: string; readonly durationMs: number };
  "flintwire:member": {
    readonly group: string;
    readonly member: string;
    readonly state: MemberState;
    readonly problem: string | undefined;
  };
  /** `member` is the one that failed with `error`. For a hedge there is no error, and it is the one asked second. */
  "flintwire:retry": {
    readonly group: string;
    readonly member: string;
    readonly error: RpcError | undefined;
  };
  "flintwire:warning": { readonly text: string };
}

export type DeadLetters = Pick<Events, "deadLetter">;

const MAX_STACK_LINES = 50;

// The diagnostics channels are held here, because Node keeps them only weakly.
const channels = new Map<keyof DiagnosticEvents, Channel>();

interface Listeners {
  readonly emitWarnings?: boolean | undefined;
  readonly logger?: Logger | undefined;
  readonly onDeadLetter?: ((letter: DeadLetter) => void) | undefined;
}

/** Tells the diagnostics channels, the logger and `onDeadLetter` what happens in one env. */
export class Events {
  deadLetters = 0;
  /** Resolves when `onDeadLetter` has been called for every letter so far. */
  lettersDelivered = Promise.resolve();
  readonly #env: object;
  readonly #letters: DeadLetter[] = [];
  readonly #unheard = new UnheardErrors();
  #listeners: Listeners;
  #nextDelivery = Promise.resolve();
  #isLogging = false;

  constructor(env: object, listeners: Listeners) {
    this.#env = env;
    this.#listeners = listeners;
  }

  /** From now on the logger and `onDeadLetter` are told nothing. */
  mute(): void {
    this.#listeners = { emitWarnings: false };
  }

  connected(peer: Peer, dialect: "native" | "spark"): void {
    this.#publish("flintwire:connected", { peer, dialect });
    this.#log("debug", { peer: peer.id, dialect }, `Connected to ${peer.id}`);
  }

  disconnected(peer: Peer, reason: RpcError): void {
    this.#publish("flintwire:disconnected", { peer, reason });
    this.#log("debug", { peer: peer.id, code: reason.code }, `Lost ${peer.id}: ${reason.message}`);
  }

  deadLetter(letter: DeadLetter): void {
    this.deadLetters++;
    this.#publish("flintwire:dead-letter", letter);
    const { direction, peer, endpoint, error } = letter;
    const fields = { direction, peer: peer.id, endpoint: printable(endpoint), code: error.code };
    this.#log("warn", fields, `A message to ${quote(endpoint)} was not delivered: ${error.message}`);
    if (!this.#listeners.onDeadLetter || this.#letters.push(letter) > 1) return;
    // `onDeadLetter` is called later, so that it can send again without re-entering the queue that lost the message.
    this.lettersDelivered = this.#nextDelivery.then(() => this.#deliverLetters());
  }

  handlerError(endpoint: string, error: unknown, hasListener: boolean): void {
    this.#publish("flintwire:handler-error", { endpoint, error });
    const { logger, emitWarnings = true } = this.#listeners;
    const isHeard = hasListener || channels.get("flintwire:handler-error")?.hasSubscribers;
    if (!logger && (isHeard || !emitWarnings || !this.#unheard.isNews(endpoint, error))) return;
    const text = `Endpoint ${quote(endpoint)} threw: ${messageOf(error)}`;
    if (!logger) this.#unheard.warn(endpoint, text, stackOf(error));
    this.#log(
      hasListener ? "debug" : "error",
      { endpoint: printable(endpoint), stack: stackOf(error) },
      text,
    );
  }

  slowHandler(endpoint: string, durationMs: number, content: unknown, isRunning = false): void {
    this.#publish("flintwire:slow-handler", { endpoint, durationMs });
    const type = ifPossible(() => (content as { type?: unknown } | undefined)?.type);
    const handler = typeof type === "string" ? `The ${quote(type)} handler` : "A handler";
    const time = `${isRunning ? "is still running after" : "took"} ${Math.round(durationMs)} ms`;
    const text = `${handler} of ${quote(endpoint)} ${time}, which is over slowHandlerMs`;
    this.#log("warn", { endpoint: printable(endpoint), durationMs }, text);
  }

  memberChanged(event: DiagnosticEvents["flintwire:member"]): void {
    this.#publish("flintwire:member", event);
    const { group, member, state, problem } = event;
    const level = state === "ejected" || state === "failed" || state === "unreachable" ? "warn" : "debug";
    const text = `Member ${member} of group ${quote(group)} is ${state}${problem ? `: ${problem}` : ""}`;
    this.#log(level, { group: printable(group), member, state }, text);
  }

  retry(event: DiagnosticEvents["flintwire:retry"]): void {
    this.#publish("flintwire:retry", event);
  }

  /** Logs a fault that puts data at risk. With no logger, Node prints it as a warning, unless `isRepeat`. */
  error(text: string, isRepeat = false): void {
    this.#publish("flintwire:warning", { text });
    this.#log("error", {}, text);
    const { logger, emitWarnings = true } = this.#listeners;
    if (!logger && emitWarnings && !isRepeat) process.emitWarning(printable(text), "FlintwireWarning");
  }

  debug(fields: object, text: string): void {
    this.#log("debug", fields, text);
  }

  warning(text: string): void {
    this.#publish("flintwire:warning", { text });
    this.#log("warn", {}, text);
  }

  #deliverLetters(): void {
    // Deliver one batch in each turn, or a listener that resends would starve the I/O that makes room for it.
    this.#nextDelivery = nextTurn();
    const { onDeadLetter } = this.#listeners;
    for (const letter of this.#letters.splice(0)) {
      contain(
        () => onDeadLetter?.(letter),
        (thrown) => this.warning(`onDeadLetter threw: ${messageOf(thrown)}`),
      );
    }
  }

  #publish<Name extends keyof DiagnosticEvents>(name: Name, event: DiagnosticEvents[Name]): void {
    const target = channels.get(name) ?? channel(name);
    channels.set(name, target);
    if (!target.hasSubscribers) return;
    const message = { env: this.#env, ...event };
    for (const subscriber of subscribersOf(target)) {
      contain(
        () => subscriber(message, name),
        (thrown) => this.#log("warn", {}, `A subscriber of ${name} threw: ${messageOf(thrown)}`),
      );
    }
  }

  #log(level: keyof Logger, fields: object, text: string): void {
    // A logger that sends its lines through this env would otherwise log its own dead letters without end.
    if (this.#isLogging) return;
    this.#isLogging = true;
    // There is nowhere to report a broken logger.
    contain(() => this.#listeners.logger?.[level](fields, printable(text)));
    this.#isLogging = false;
  }
}

/** `publish` turns what a subscriber throws into an uncaught exception, so we call each one ourselves. */
function subscribersOf(target: Channel): readonly ChannelListener[] {
  return Reflect.get(target, "_subscribers") ?? [(message: unknown) => target.publish(message)];
}

/** An error's stack as lines, so that each can be escaped. For a thread's crash, it is the uncaught error's stack. */
function stackOf(error: unknown): string[] | undefined {
  // Anything can be thrown, with any `stack`.
  return ifPossible(() => {
    const origin = error instanceof RpcError && error.code === "THREAD_CRASHED" ? error.cause : error;
    return (origin as Error | undefined)?.stack
      ?.split("\n", MAX_STACK_LINES)
      .map((line) => printable(line.trim()));
  });
}
