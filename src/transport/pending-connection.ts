import { messageOf, RpcError, type RpcErrorCode } from "../common/errors.js";
import type { OpeningPipe } from "../pipes/pipe.js";
import type { Authenticator } from "./authenticator.js";
import { authenticate, type ReadyPipe } from "./handshake.js";

/** A pipe on its way through opening and authentication, under one deadline. */
export class PendingConnection {
  /** Rejects with an RpcError that names the peer and the likely cause. */
  readonly ready: Promise<ReadyPipe>;
  /** Why this side gave up on the pipe, if it did: the deadline, a signal or a shutdown. */
  cancelReason: RpcError | undefined;
  readonly #opening: OpeningPipe;
  readonly #wasDialled: boolean;
  #isAuthenticating = false;
  #reject!: (reason: RpcError) => void;

  constructor(opening: OpeningPipe, wasDialled: boolean, auth: Authenticator | undefined, timeoutMs: number) {
    this.#opening = opening;
    this.#wasDialled = wasDialled;
    const timer = timeoutMs === Infinity ? undefined : setTimeout(() => this.#expire(timeoutMs), timeoutMs);
    this.ready = new Promise<ReadyPipe>((resolve, reject) => {
      this.#reject = reject;
      this.#open(auth).then(resolve, (error: unknown) => this.#fail(this.#explain(error)));
    }).finally(() => clearTimeout(timer));
  }

  failure(code: RpcErrorCode, problem: string, cause?: unknown): RpcError {
    const attempt = this.#wasDialled ? "connect to" : "accept";
    return new RpcError(code, `Could not ${attempt} ${this.#opening.label}: ${problem}`, { cause });
  }

  cancel(reason: RpcError): void {
    this.cancelReason ??= reason;
    this.#fail(reason);
  }

  async #open(auth: Authenticator | undefined): Promise<ReadyPipe> {
    const pipe = await this.#opening.pipe;
    this.#isAuthenticating = true;
    return authenticate(pipe, this.#wasDialled, auth);
  }

  #fail(reason: RpcError): void {
    this.#opening.cancel();
    this.#reject(reason);
  }

  #expire(timeoutMs: number): void {
    const stage = this.#isAuthenticating ? "authentication" : this.#opening.stage;
    const problem = `the ${stage} did not finish within connectTimeoutMs (${timeoutMs})`;
    const hint = stage === "TLS handshake" ? ". Check that both sides set the `tls` option" : "";
    this.cancel(this.failure("CONNECT_FAILED", problem + hint));
  }

  /** Makes the error for a failed opening. A peer that only hangs up may be restarting, so that is CONNECT_FAILED. */
  #explain(error: unknown): RpcError {
    if (!(error instanceof RpcError)) return this.failure("AUTH_FAILED", messageOf(error), error);
    const { code, message, cause } = error;
    if (code === "CONNECTION_CLOSED") return this.failure("CONNECT_FAILED", message, cause);
    const isSpecific = !this.#isAuthenticating || code === "TLS_FAILED" || code === "PROTOCOL_ERROR";
    return this.failure(isSpecific ? code : "AUTH_FAILED", message, cause);
  }
}
