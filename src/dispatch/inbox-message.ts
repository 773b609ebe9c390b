import { setMaxListeners } from "node:events";
import { frameArrivalMs } from "../common/arrival-clock.js";
import type { Slotted } from "../common/bag.js";
import type { ByteReader } from "../common/bytes.js";
import { type CallScope, inScope } from "../common/call-scope.js";
import { clockMs } from "../common/clock.js";
import { RpcError, withDelivery } from "../common/errors.js";
import type { Metadata, Peer } from "../common/ref.js";
import type { StreamGate } from "../common/reply-streams.js";
import { quote } from "../common/text.js";
import type { PeerIdentity } from "../transport/authenticator.js";

/** Where a message came from, and so how it is read and answered: a connection, or a local caller. */
export interface MessageSource {
  readonly peer: Peer;
  readonly identity: PeerIdentity | undefined;
  /** True while the sender is not reading this endpoint's replies. Its asks are then postponed until `whenClear`. */
  isCongested?(endpoint: string): boolean;
  whenClear?(endpoint: string, resume: () => void): void;
  /** Fills in `content` and `metadata`, or throws an RpcError. */
  read(message: InboxMessage): void;
  /** Throws if the value cannot travel. */
  reply(message: InboxMessage, value: unknown): void;
  replyThrown(message: InboxMessage, error: Error): void;
  /** Fails an ask with one of our own errors, or makes a dead letter of a send. */
  refuse(message: InboxMessage, error: RpcError): void;
  /** Called when the message's handler has thrown, and so will read no more of its streams. */
  handlerThrew?(message: InboxMessage): void;
  /** Called when the message's handler has returned detached(), and so will reply later. */
  detached?(message: InboxMessage): void;
  /** Called once the message is finished, whether it was answered, refused or dropped. */
  finished(message: InboxMessage): void;
}

/** The work that a message has been passed on to, such as a thread's. */
export interface Handover {
  /** Whether the work itself hears when the reader of its reply's streams leaves. */
  readonly hearsReader?: boolean;
  /** Makes sure that the work never starts. Returns false if it has started already. */
  recall(): boolean;
  abort(reason: RpcError): void;
}

/** A stream in a reply, as its connection sends it. */
export interface ReplyStream {
  /** Stops the stream's source, and fails its reader. */
  release(reason: RpcError): void;
}

/** Is told when the streams in an endpoint's replies open and close. */
export interface StreamKeeper {
  streamOpened(stream: ReplyStream): void;
  streamClosed(stream: ReplyStream): void;
  /** Called before each item is sent. It fails the streams if this process no longer owns their endpoint's key. */
  checkFence(): void;
}

/** A request on its way to a handler. It stays encoded while it waits, so its size is its real cost. */
export class InboxMessage implements Slotted {
  source: MessageSource;
  readonly endpoint: string;
  /** True for an ask, and false for a send. */
  readonly wantsReply: boolean;
  /** Holds the encoded content between `start` and `end`, until it is read. */
  body: ByteReader | undefined = undefined;
  start = 0;
  end = 0;
  content: unknown = undefined;
  metadata: Metadata | undefined = undefined;
  /** The refs and streams in the content. For an unread message from a thread: the objects sent beside its bytes. */
  attachments: readonly object[] | undefined = undefined;
  arrivedAt = 0;
  /** When the message's handler began. */
  startedAt = 0;
  isReportedSlow = false;
  streamKeeper: StreamKeeper | undefined = undefined;
  /** The caller's timeout, if it told us. */
  timeoutMs = 0;
  /** Set on a call of a peer's group or key. Calls that must keep their order share a number other than 0. */
  sequence: number | undefined = undefined;
  /** True for a group's or a key's send, until its sender has been told that it was handled or refused. */
  owesAnswer = false;
  idHigh = 0;
  idLow = 0;
  slot = 0;
  started = false;
  /** Whether the message's handler counts against the endpoint's `concurrency`. */
  holdsSlot = false;
  finished = false;
  abortReason: RpcError | undefined = undefined;
  handover: Handover | undefined = undefined;
  /** The async context that the interceptors gave the call. `declare` spares other messages the field's memory. */
  declare scope?: CallScope;
  /** Whether an interceptor has refused the message. */
  declare wasDeclined?: boolean;
  /** Whether the message is delivered again if its handler fails, as a durable key's stored timer is. */
  declare isRepeated?: boolean;
  /** The asker's name for this ask, which a durable endpoint uses to run it only once. */
  declare idempotencyKey?: string;
  /** Holds back each item of the reply's streams until the key's writes have committed. Only for durable endpoints. */
  declare gate?: StreamGate;
  /** The backlog that counts this message while its handler runs. It is set only for a send to a key. */
  declare countedIn?: { handlerEnded(message: InboxMessage): void } | undefined;
  #controller: AbortController | undefined = undefined;

  constructor(source: MessageSource, endpoint: string, kind: "ask" | "send") {
    this.source = source;
    this.endpoint = endpoint;
    this.wantsReply = kind === "ask";
  }

  get size(): number {
    return this.end - this.start;
  }

  get remainingMs(): number {
    return this.timeoutMs > 0 ? Math.max(0, this.arrivedAt + this.timeoutMs - clockMs()) : Infinity;
  }

  get isCongested(): boolean {
    return this.source.isCongested?.(this.endpoint) === true;
  }

  /** The handler's abort signal. It is made on first use, since it costs more than the rest of a call. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      setMaxListeners(0, this.#controller.signal);
      if (this.abortReason) this.#controller.abort(this.abortReason);
    }
    return this.#controller.signal;
  }

  /** Notes the time, and returns it. */
  arrive(): number {
    this.arrivedAt = this.body ? frameArrivalMs() : clockMs();
    return this.arrivedAt;
  }

  /** Refuses a waiting message that its caller has given up. True if it is not to run. */
  refuseIfStale(now: number): boolean {
    if (this.abortReason && this.recall()) {
      this.refuse(withDelivery(this.abortReason, "not-handled"));
    } else if (this.timeoutMs > 0 && now - this.arrivedAt > this.timeoutMs && this.recall()) {
      this.refuse(new RpcError("TIMEOUT", `The ask timed out in the inbox of ${quote(this.endpoint)}`));
    }
    return this.finished;
  }

  /** Takes the rest of `body` as the content. */
  hold(body: ByteReader): void {
    this.body = body;
    this.start = body.position;
    this.end = body.end;
  }

  /** Returns the encoded content and lets go of it, so that a second call returns undefined. */
  takeBody(): ByteReader | undefined {
    const { body } = this;
    if (!body) return undefined;
    this.body = undefined;
    body.position = this.start;
    body.end = this.end;
    return body;
  }

  /** Whether the handler has not started, and can be kept from starting. Follow it with `abort` or `refuse`. */
  recall(): boolean {
    return this.handover ? this.handover.recall() : !this.started;
  }

  abort(reason: RpcError): void {
    if (this.abortReason) return;
    this.abortReason = reason;
    this.handover?.abort(reason);
    inScope(this.scope, () => this.#controller?.abort(reason));
  }

  refuse(error: RpcError): void {
    if (this.finished) return;
    this.source.refuse(this, error);
    this.finish();
  }

  finish(): void {
    if (this.finished) return;
    this.finished = true;
    this.source.finished(this);
  }
}
