import { type Abortable, unwatchAbort, watchAbort } from "../../common/abort-watch.js";
import type { ByteReader } from "../../common/bytes.js";
import { type Delivery, RpcError, type RpcErrorCode, withDelivery } from "../../common/errors.js";
import type { AskOptions, Metadata } from "../../common/ref.js";
import { printable } from "../../common/text.js";
import type { RpcResponseCallback } from "../../transport/frame-handler.js";
import type { Bucket, Timed } from "./deadlines.js";
import type { EndpointRef } from "./endpoint-ref.js";

/** Wherever an ask is at the moment: an outbox, a connection or a local inbox. */
export interface AskCarrier {
  /** How far an ask that is here can have got. */
  readonly delivery: Delivery;
  /** Nobody awaits the reply any more. */
  abandon(ask: PendingAsk, reason: RpcError): void;
}

/** The connection that an ask was written to. */
export interface ReplyReader extends AskCarrier {
  readReply(ask: PendingAsk, body: ByteReader): void;
  readFailure(ask: PendingAsk, text: string): void;
  /** The ask has left this connection, by whatever way. */
  askEnded(): void;
}

/** The options that a caller gave, as they were at the call. */
interface Terms {
  /** The caller's own object, until the ask has to wait and gets a copy. */
  metadata: Metadata | undefined;
  readonly waitForPeer: boolean;
  readonly timeoutMs: number | undefined;
  readonly signal: AbortSignal | undefined;
}

function termsOf({ metadata, waitForPeer, timeoutMs, signal }: AskOptions): Terms {
  return { metadata, waitForPeer: waitForPeer === true, timeoutMs, signal };
}

type Settle = (outcome: unknown) => void;

/** From this many waiting asks, a new one does without its promise's `reject`: one object less to copy. */
const CROWD_OF_ASKS = 2048;

/**
 * Resolving a promise with this rejects it at once, because `resolve` reads `then` there and then.
 * It is for crowds only, since on Node 24 a debugger takes the throw for an uncaught exception.
 */
function rejection(error: unknown): unknown {
  return {
    // biome-ignore lint/suspicious/noThenProperty: it is meant for a promise to read
    get then(): never {
      throw error;
    },
  };
}

/**
 * An ask from the call until it settles, which it does once.
 *
 * Each young collection copies every ask that waits, so it keeps as few fields and objects as it can.
 */
export class PendingAsk implements RpcResponseCallback, Timed, Abortable {
  readonly target: EndpointRef;
  carrier: AskCarrier | undefined = undefined;
  requestId = 0;
  bucket: Bucket | undefined = undefined;
  turn = 0;
  slot = 0;
  readonly #terms: Terms | undefined;
  /** Dropped as it settles. */
  #resolve: Settle | undefined;
  #reject: Settle | undefined;

  constructor(target: EndpointRef, options: AskOptions | undefined) {
    this.target = target;
    this.#terms = options && termsOf(options);
  }

  get metadata(): Metadata | undefined {
    return this.#terms?.metadata;
  }

  get waitForPeer(): boolean {
    return this.#terms?.waitForPeer === true;
  }

  get timeoutMs(): number {
    return this.#terms?.timeoutMs ?? this.target.route.services.settings.askTimeoutMs;
  }

  get settled(): boolean {
    return this.#resolve === undefined;
  }

  /** Call once, before anything else. These executors do so little that V8 never allocates them. */
  promise(): Promise<unknown> {
    if (this.target.route.services.deadlines.size >= CROWD_OF_ASKS) {
      return new Promise((resolve) => {
        this.#resolve = resolve;
      });
    }
    return new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  startClock(): void {
    const { keepAlive, deadlines } = this.target.route.services;
    // The deeper call goes first, so that a stack overflow leaves no hold behind.
    deadlines.add(this, this.timeoutMs);
    keepAlive.hold();
  }

  /** Only once it is posted: a getter in its message may fire the signal, and the ask is then on its way. */
  watchSignal(): void {
    const signal = this.#terms?.signal;
    if (!signal || this.settled) return;
    if (signal.aborted) this.abort(signal.reason);
    else watchAbort(signal, this);
  }

  /** For an ask that has to wait, while its caller may change the original. */
  useMetadata(copy: Metadata | undefined): void {
    if (this.#terms) this.#terms.metadata = copy;
  }

  resolve(reply: unknown): void {
    this.#settle()?.(reply);
  }

  reject(error: unknown): void {
    const resolve = this.#settle();
    if (!resolve) return;
    if (this.#reject) this.#reject(error);
    else resolve(rejection(error));
  }

  onResponse(body: ByteReader): void {
    this.#leaveConnection().readReply(this, body);
  }

  onFailure(text: string): void {
    this.#leaveConnection().readFailure(this, text);
  }

  onClosed(reason: RpcError): void {
    this.#leaveConnection();
    this.reject(withDelivery(reason, "unknown"));
  }

  expire(): void {
    const waited = `${printable(this.target.uri)} within ${Math.round(this.timeoutMs)} ms`;
    const cause = this.carrier?.delivery === "not-handled" ? this.target.route.lastFailure : undefined;
    this.giveUp("TIMEOUT", `No reply from ${waited}${cause ? `: ${cause.message}` : ""}`, cause);
  }

  abort(reason: unknown): void {
    this.giveUp("ABORTED", `The ask to ${printable(this.target.uri)} was aborted`, reason);
  }

  /** Fails the ask from this side, and withdraws it from wherever it is. */
  giveUp(code: RpcErrorCode, message: string, cause?: unknown): void {
    if (this.settled) return;
    const { carrier } = this;
    const error = new RpcError(code, message, { delivery: carrier?.delivery, cause });
    this.reject(error);
    carrier?.abandon(this, error);
  }

  #leaveConnection(): ReplyReader {
    const connection = this.carrier as ReplyReader;
    connection.askEnded();
    return connection;
  }

  /** Returns the promise's `resolve`, the first time. */
  #settle(): Settle | undefined {
    const resolve = this.#resolve;
    if (!resolve) return undefined;
    this.#resolve = undefined;
    const { keepAlive, deadlines } = this.target.route.services;
    deadlines.remove(this);
    keepAlive.release();
    if (this.#terms?.signal) unwatchAbort(this.#terms.signal, this);
    return resolve;
  }
}
