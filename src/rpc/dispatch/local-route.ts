import type { RpcAddress } from "../../common/address.js";
import type { Delivery, RpcError } from "../../common/errors.js";
import type { Metadata, Peer } from "../../common/ref.js";
import { nextTurn } from "../../common/waiting.js";
import { type CallServices, EndpointRef, type Route } from "../calls/endpoint-ref.js";
import type { AskCarrier, PendingAsk } from "../calls/pending-ask.js";
import type { Dispatcher } from "./dispatcher.js";
import { type InboxMessage, type MessageSource, OneWayMessage, RpcMessage } from "./inbox-message.js";
import { SelfRef } from "./self-ref.js";

class LocalAsk extends RpcMessage implements AskCarrier {
  readonly ask: PendingAsk;

  constructor(source: MessageSource, ask: PendingAsk) {
    super(source, ask.target.name);
    this.ask = ask;
  }

  get delivery(): Delivery {
    return this.started ? "unknown" : "not-handled";
  }

  abandon(_ask: PendingAsk, reason: RpcError): void {
    this.abort(reason);
  }
}

/** Calls to this env's own endpoints. Messages and replies are passed by reference. */
export class LocalRoute implements Route, MessageSource {
  readonly services: CallServices;
  readonly peer: Peer & { address: RpcAddress | undefined } = { id: "local", address: undefined };
  readonly identity = undefined;
  readonly isCongested = false;
  readonly #dispatcher: Dispatcher;

  constructor(services: CallServices, dispatcher: Dispatcher) {
    this.services = services;
    this.#dispatcher = dispatcher;
  }

  get address(): RpcAddress | undefined {
    return this.peer.address;
  }

  ref(name: string): EndpointRef {
    return this.#dispatcher.find(name)?.ref ?? new EndpointRef(this, name, this.address);
  }

  ask(ask: PendingAsk, content: unknown): void {
    const message = new LocalAsk(this, ask);
    ask.carrier = message;
    this.#post(message, content, ask.metadata);
  }

  send(target: EndpointRef, content: unknown, metadata: Metadata | undefined): boolean {
    return this.#post(new OneWayMessage(this, target.name), content, metadata);
  }

  drained(name: string): Promise<void> {
    const backlog = this.#dispatcher.find(name)?.inbox.backlog;
    return backlog?.holdsBack(this) ? new Promise((resolve) => backlog.whenRoom(this, resolve)) : nextTurn();
  }

  whenClear(resume: () => void): void {
    resume();
  }

  read(): void {}

  reply(message: InboxMessage, value: unknown): void {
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
    this.services.events.deadLetter({
      direction: "outgoing",
      peer: this.peer,
      endpoint,
      message: content,
      error,
    });
  }

  finished(): void {}

  #post(message: InboxMessage, content: unknown, metadata: Metadata | undefined): boolean {
    SelfRef.disarmWithin(content);
    message.content = content;
    message.metadata = metadata && { ...metadata };
    return this.#dispatcher.post(message)?.backlog.holdsBack(this) === false;
  }
}
