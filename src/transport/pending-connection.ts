import type { Socket } from "node:net";
import { formatAddress, type RpcAddress } from "../common/address.js";
import { messageOf, RpcError } from "../common/errors.js";
import { describeSocketError, type Link, lostConnection } from "./link.js";

export type Stage = "TCP connect" | "TLS handshake" | "authentication";

/** A socket on its way through TCP, TLS and authentication, under one deadline. */
export class PendingConnection implements Link {
  readonly remoteAddress: RpcAddress;
  readonly wasDialled: boolean;
  stage: Stage = "TCP connect";
  socket: Socket;
  /** Set if it was stopped from this side: by the deadline, a signal or a shutdown. */
  cancelReason: RpcError | undefined;
  readonly #timer: NodeJS.Timeout | undefined;
  #lostReason: RpcError | undefined;
  /** Each is told of a cancellation, and of a lost socket. */
  readonly #waiters = new Set<() => void>();

  constructor(socket: Socket, remoteAddress: RpcAddress, wasDialled: boolean, timeoutMs: number) {
    this.remoteAddress = remoteAddress;
    this.wasDialled = wasDialled;
    this.socket = socket;
    this.#watch();
    if (timeoutMs === Number.POSITIVE_INFINITY) return;
    this.#timer = setTimeout(() => {
      const problem = `the ${this.stage} did not finish within connectTimeoutMs (${timeoutMs})`;
      const hint = this.stage === "TLS handshake" ? ". Check that both sides set the `tls` option" : "";
      this.cancel(this.failure("CONNECT_FAILED", problem + hint));
    }, timeoutMs);
  }

  failure(code: RpcError["code"], problem: string, cause?: unknown): RpcError {
    const attempt = this.wasDialled ? "connect to" : "accept";
    return new RpcError(code, `Could not ${attempt} ${formatAddress(this.remoteAddress)}: ${problem}`, {
      cause,
    });
  }

  /**
   * What was thrown on the way, as a failure that names the address and the likely cause. A peer that
   * only hangs up may be restarting, so that is CONNECT_FAILED at every stage, which is worth a retry.
   */
  explain(error: unknown): RpcError {
    if (this.cancelReason) return this.cancelReason;
    const cause = error instanceof RpcError ? error.cause : error;
    if (this.stage === "authentication") {
      const code = error instanceof RpcError ? error.code : undefined;
      if (code === "CONNECTION_CLOSED") return this.failure("CONNECT_FAILED", messageOf(error), cause);
      const isSpecific = code === "TLS_FAILED" || code === "PROTOCOL_ERROR";
      return this.failure(isSpecific ? code : "AUTH_FAILED", messageOf(error), cause);
    }
    const problem = cause instanceof Error ? describeSocketError(cause) : "the connection closed";
    if (this.stage === "TCP connect") return this.failure("CONNECT_FAILED", problem, cause);
    const advice = "Check that both sides set the `tls` option, and its certificates";
    // A listener is not told why Node gave a handshake up, so it goes by whether one was begun.
    const peerLeft = this.wasDialled ? isHangUp(cause) : this.socket.bytesRead === 0;
    const code = peerLeft ? "CONNECT_FAILED" : "TLS_FAILED";
    return this.failure(code, `the TLS handshake failed: ${problem}. ${advice}`, cause);
  }

  /** Goes on with the TLS socket that wraps the present one. */
  upgrade(socket: Socket): void {
    this.#unwatch();
    this.socket = socket;
    this.#watch();
  }

  cancel(reason: RpcError): void {
    this.cancelReason ??= reason;
    this.abandon();
    for (const waiter of this.#waiters) waiter();
  }

  /** Waits for an event of the socket, and fails if the socket is lost first. */
  async event<T>(name: string): Promise<T> {
    const happened = new Promise<T>((resolve) => this.socket.once(name, resolve));
    return this.#race(happened, () => this.cancelReason ?? this.#lostReason);
  }

  /** Waits for work that may never settle, such as a handshake's, and fails at a cancellation. */
  unlessCancelled<T>(work: Promise<T>): Promise<T> {
    return this.#race(work, () => this.cancelReason);
  }

  /** Closing with bytes unread would reset the socket, and the peer could lose these. */
  async endWith(lastBytes: Uint8Array): Promise<void> {
    this.socket.end(lastBytes).resume();
    await this.event("close").catch(ignore);
  }

  /** Hands the socket over, or throws if it is already gone. */
  finish(): Socket {
    if (this.socket.destroyed || this.socket.readableEnded) {
      throw this.cancelReason ?? this.#lostReason ?? lostConnection(this, undefined);
    }
    clearTimeout(this.#timer);
    this.#unwatch();
    return this.socket;
  }

  abandon(): void {
    clearTimeout(this.#timer);
    this.socket.destroy();
  }

  #race<T>(work: Promise<T>, failure: () => RpcError | undefined): Promise<T> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        const reason = failure();
        if (reason) reject(reason);
      };
      this.#waiters.add(check);
      work.then(resolve, reject).finally(() => this.#waiters.delete(check));
      check();
    });
  }

  readonly #onError = (cause?: Error): void => {
    this.#lostReason ??= lostConnection(this, cause);
    for (const waiter of this.#waiters) waiter();
  };

  readonly #onClose = (): void => this.#onError();

  #watch(): void {
    // The first listener stays for good: an error with none would end the process.
    this.socket.on("error", ignore).on("error", this.#onError).on("close", this.#onClose);
  }

  #unwatch(): void {
    this.socket.off("error", this.#onError).off("close", this.#onClose);
  }
}

function isHangUp(cause: unknown): boolean {
  const code = (cause as NodeJS.ErrnoException | undefined)?.code;
  return cause === undefined || code === "ECONNRESET" || code === "EPIPE";
}

function ignore(): void {}
