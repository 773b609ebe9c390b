import { VERIFIER_NAME } from "../calls/failed-ask.js";
import { ifPossible, messageOf, RemoteError } from "../common/errors.js";
import { quote } from "../common/text.js";
import type { Endpoint } from "./endpoint.js";
import type { InboxMessage } from "./inbox-message.js";
import { ENDPOINT_STATES, type EndpointState, type Lifecycle } from "./lifecycle.js";
import { ANSWERS_ITSELF, Refusal } from "./outcomes.js";

export { VERIFIER_NAME };

/** The most watch questions that may wait. Further questions are answered at once, and asked again later. */
const MAX_WAITING_QUESTIONS = 250_000;
const LIVING_STATES = ENDPOINT_STATES.filter((state) => state !== "stopped");

/** A request for an endpoint's state. It is answered once the state is not one of those listed in `past`. */
export interface WatchQuestion {
  readonly name: string;
  /** The endpoint's id from an earlier answer. Without it, the question is about whichever endpoint has the name. */
  readonly id?: string | undefined;
  readonly past: readonly EndpointState[];
}

export interface WatchAnswer {
  readonly id: string;
  readonly state: EndpointState;
  readonly error?: Error | undefined;
}

/** The endpoint name in a lookup, which is `{ name }` in the native dialect and a CheckExistence in Spark's. */
export function nameAskedOf(question: unknown): string | undefined {
  const name = (question as { name?: unknown } | null | undefined)?.name;
  return typeof name === "string" ? name : undefined;
}

/** The built-in endpoint that says whether a name exists, and answers the questions of a watch. */
export class RpcEndpointVerifier implements Endpoint {
  readonly concurrency = 1;
  readonly #find: (name: string) => Lifecycle | undefined;
  /** The watched endpoints by id. One gives up its name when it begins to stop, so a watch finds it again by id. */
  readonly #watched = new Map<unknown, Lifecycle>();
  readonly #ids = new WeakMap<Lifecycle, string>();
  /** Sets this env's ids apart from those of the env that had its address before. */
  readonly #idPrefix = Math.random().toString(36).slice(2);
  #lastId = 0;
  #waiting = 0;

  constructor(find: (name: string) => Lifecycle | undefined) {
    this.#find = find;
  }

  has(): boolean {
    return false;
  }

  runHook(): void {}

  handle(kind: "ask" | "send", question: unknown, _context: unknown, message: InboxMessage): unknown {
    const name = nameAskedOf(question);
    if (kind === "send" || name === undefined) {
      const text = `Endpoint ${quote(VERIFIER_NAME)} answers only CheckExistence`;
      throw new Refusal("UNSUPPORTED_MESSAGE", text);
    }
    const { id, past } = question as WatchQuestion;
    const lifecycle = id === undefined ? this.#find(name) : this.#watched.get(id);
    if (!lifecycle || !Array.isArray(past)) return lifecycle !== undefined;
    const hasRoom = this.#waiting < MAX_WAITING_QUESTIONS;
    this.#answerWhenPast(
      hasRoom ? LIVING_STATES.filter((state) => past.includes(state)) : [],
      lifecycle,
      message,
    );
    return ANSWERS_ITSELF;
  }

  /** Answers a watch when the state changes. It waits outside the inbox, so that no shutdown waits for it. */
  #answerWhenPast(states: readonly EndpointState[], lifecycle: Lifecycle, message: InboxMessage): void {
    const id = this.#idOf(lifecycle);
    this.#waiting++;
    // Drop the question's content, so that a large message is not kept in memory while it waits.
    message.content = message.metadata = undefined;
    const stopWaiting = lifecycle.whenPast(states, () => {
      this.#waiting--;
      message.handover = undefined;
      answer(message, { id, state: lifecycle.state, error: lifecycle.error });
    });
    if (message.finished) return;
    message.handover = {
      recall: () => false,
      abort: (reason) => {
        this.#waiting--;
        stopWaiting();
        message.refuse(reason);
      },
    };
  }

  #idOf(lifecycle: Lifecycle): string {
    const known = this.#ids.get(lifecycle);
    if (known) return known;
    const id = `${this.#idPrefix}-${++this.#lastId}`;
    this.#ids.set(lifecycle, id);
    this.#watched.set(id, lifecycle);
    lifecycle.whenPast(LIVING_STATES, () => this.#watched.delete(id));
    return id;
  }
}

function answer(message: InboxMessage, status: WatchAnswer): void {
  try {
    message.source.reply(message, status);
  } catch {
    // What onStart threw holds something that cannot travel, or is too large.
    const text = messageOf(status.error).slice(0, 200);
    const error = new RemoteError({ name: "Error", message: text, stack: "" });
    ifPossible(() => message.source.reply(message, { ...status, error }));
  }
  message.finish();
}
