import type { PeerCertificate } from "node:tls";
import type { RpcError } from "../common/errors.js";

/** Who a peer proved to be. */
export interface PeerIdentity {
  /** The app id that the handshake was made under. */
  readonly appId?: string | undefined;
  /** The handshake that proved the shared secret, such as "sasl". */
  readonly mode?: string | undefined;
  /** The peer's TLS certificate, if it sent one and it was verified. */
  readonly certificate?: PeerCertificate | undefined;
}

/** Encrypts and decrypts every byte of one connection, from the end of its handshake. */
export interface StreamCipher {
  /** Encrypts one socket write. `plain` is reused afterwards, so the result must not share its memory. */
  encrypt(plain: Buffer): Buffer;
  /**
   * Decrypts what has arrived. Emitted buffers may be kept, so their memory must not be reused. May throw an
   * RpcError.
   */
  decrypt(data: Buffer, emit: (plain: Buffer) => void): void;
  /** Called with every reason for closing, so that the cipher can add a likely cause. */
  explain(reason: RpcError): RpcError;
}

export interface AuthResult {
  readonly identity: PeerIdentity;
  readonly cipher?: StreamCipher | undefined;
}

/** Answers one handshake message. The handshake is over when it gives a `result`. */
export type AuthStep = (request: Buffer) => Promise<{ reply: Buffer; result?: AuthResult | undefined }>;

/** A handshake made of plain RPCs, which runs before any other frame is let through. */
export interface Authenticator {
  /**
   * The dialling side. `exchange` rejects with REQUEST_FAILED, whose message holds the peer's
   * text, or with the reason that the connection closed.
   */
  connect(exchange: (request: Buffer) => Promise<Buffer>): Promise<AuthResult>;
  /**
   * The listening side, once per connection. A rejected step is sent to the peer as a failure with
   * the error's message, and closes the connection unless the error has `retryable: true`.
   */
  accept(): AuthStep;
}
