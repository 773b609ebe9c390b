import type { Ask, AskCarrier, Attempt } from "../calls/ask.js";
import type { Caller } from "../calls/caller.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { Route } from "../calls/route.js";
import type { EndpointAddress, RpcAddress } from "../common/address.js";
import type { Delivery, RpcError } from "../common/errors.js";
import type { DeadLetters } from "../common/events.js";
import type { Metadata, Peer } from "../common/ref.js";
import { stopStreamsIn, whenReaderLeaves } from "../common/reply-streams.js";
import type { Dispatcher } from "./dispatcher.js";
import { InboxMessage, type MessageSource } from "./inbox-message.js";

/** An ask to one of this env's endpoints. One object is both the inbox's message and the caller's handle on it. */
export class LocalAsk extends InboxMessage implements AskCarrier {
  readonly ask: Attempt;

  constructor(source: MessageSource, ask: Attempt) {
    super(source, ask.target.name, "ask");
    this.ask = ask;
    this.timeoutMs = ask.timeoutMs;
  }

  withdraw(): Delivery {
    return this.recall() ? "not-handled" : "unknown";
  }

  abandon(_ask: Ask, reason: RpcError): void {
    this.abort(reason);
  }
}

/** Calls to this env's own endpoints. Messages and replies are passed by reference. */
export class LocalRoute implements Route, MessageSource {
  readonly peer: Peer & { address: RpcAddress | undefined } = { id: "local", address: undefined };
  readonly identity = undefined;
  readonly #caller: Caller;
  readonly #dispatcher: Dispatcher;
  readonly #letters: DeadLetters;

  constructor(caller: Caller, dispatcher: Dispatcher, letters: DeadLetters) {
    this.#caller = caller;
    this.#letters = letters;
    this.#dispatcher = dispatcher;
  }

  get address(): RpcAddress | undefined {
    return this.peer.address;
  }

  ref(name: string): EndpointRef {
    return this.#dispatcher.find(name)?.ref ?? new EndpointRef(this.#caller, this, name, this.address);
  }

  /** Notes that a peer has been sent a ref to this endpoint, and may call it back. */
  markExported(name: string): void {
    this.#dispatcher.markExported(name);
  }

  ask(ask: Attempt, content: unknown): void {
    const message = new LocalAsk(this, ask);
    ask.carrier = message;
    this.#post(message, content, ask.metadata);
  }

  send(target: EndpointAddress, content: unknown, metadata: Metadata | undefined): boolean {
    return this.#post(new InboxMessage(this, target.name, "send"), content, metadata);
  }

  whenRoom({ name }: EndpointAddress, resume: () => void): (() => void) | undefined {
    const backlog = this.#dispatcher.find(name)?.inbox.backlog;
    return backlog?.holdsBack(this) ? backlog.whenRoom(this, resume) : undefined;
  }

  read(): void {}

  reply(message: InboxMessage, value: unknown): void {
    if (message.abortReason) stopStreamsIn(value, message.abortReason);
    else if (typeof value === "object" && !message.handover?.hearsReader) whenReaderLeaves(value, message);
    (message as LocalAsk).ask.resolve(value);
  }

  replyThrown(message: InboxMessage, error: Error): void {
    (message as LocalAsk).ask.reject(error);
  }

  refuse(message: InboxMessage, error: RpcError): void {
    if (message instanceof LocalAsk) {
      message.ask.reject(error);
      return;
    }
    const { endpoint, content } = message;
    this.#letters.deadLetter({
      direction: "outgoing",
      peer: this.peer,
      endpoint,
      message: content,
      error,
    });
  }

  finished(): void {}

  #post(message: InboxMessage, content: unknown, metadata: Metadata | undefined): boolean {
    message.content = content;
    message.metadata = metadata && { ...metadata };
    return this.#dispatcher.post(message)?.holdsBack(this) === false;
  }
}
