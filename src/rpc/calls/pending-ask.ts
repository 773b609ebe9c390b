import { type Abortable, unwatchAbort, watchAbort } from "../../common/abort-watch.js";
import type { ByteReader } from "../../common/bytes.js";
import { clockMs } from "../../common/clock.js";
import { type Delivery, RpcError, type RpcErrorCode, withDelivery } from "../../common/errors.js";
import type { AskOptions, Metadata } from "../../common/ref.js";
import { printable } from "../../common/text.js";
import type { RpcResponseCallback } from "../../transport/frame-handler.js";
import type { Bucket, Timed } from "./deadlines.js";
import type { CallServices, EndpointRef } from "./endpoint-ref.js";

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

/** An ask from the call until it settles, which it does once. */
export class PendingAsk implements RpcResponseCallback, Timed, Abortable {
  readonly target: EndpointRef;
  /** The caller's own object, until the ask has to wait and gets a copy. */
  metadata: Metadata | undefined;
  readonly waitForPeer: boolean;
  readonly timeoutMs: number;
  readonly startedAt = clockMs();
  carrier: AskCarrier | undefined = undefined;
  requestId = 0;
  bucket: Bucket | undefined = undefined;
  slot = 0;
  readonly #services: CallServices;
  readonly #signal: AbortSignal | undefined;
  readonly #resolve: (reply: unknown) => void;
  readonly #reject: (error: unknown) => void;
  #settled = false;

  constructor(
    services: CallServices,
    target: EndpointRef,
    options: AskOptions | undefined,
    resolve: (reply: unknown) => void,
    reject: (error: unknown) => void,
  ) {
    this.target = target;
    this.metadata = options?.metadata;
    this.waitForPeer = options?.waitForPeer === true;
    this.timeoutMs = options?.timeoutMs ?? services.settings.askTimeoutMs;
    this.#services = services;
    this.#signal = options?.signal;
    this.#resolve = resolve;
    this.#reject = reject;
    services.keepAlive.hold();
    services.deadlines.add(this, this.startedAt, this.timeoutMs);
  }

  /** Only once it is posted: a getter in its message may fire the signal, and the ask is then on its way. */
  watchSignal(): void {
    if (!this.#signal || this.#settled) return;
    if (this.#signal.aborted) this.abort(this.#signal.reason);
    else watchAbort(this.#signal, this);
  }

  get settled(): boolean {
    return this.#settled;
  }

  resolve(reply: unknown): void {
    if (this.#settle()) this.#resolve(reply);
  }

  reject(error: unknown): void {
    if (this.#settle()) this.#reject(error);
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
    if (this.#settled) return;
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

  #settle(): boolean {
    if (this.#settled) return false;
    this.#settled = true;
    this.#services.deadlines.remove(this);
    this.#services.keepAlive.release();
    if (this.#signal) unwatchAbort(this.#signal, this);
    return true;
  }
}
