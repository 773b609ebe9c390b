import type { Socket } from "node:net";
import type { TLSSocket } from "node:tls";
import { formatAddress, type RpcAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { printable } from "../common/text.js";
import type { Header } from "../wire/frames.js";
import type { PeerIdentity, StreamCipher } from "./authenticator.js";

/** A socket that has passed TLS and authentication. */
export interface Link {
  readonly socket: Socket;
  readonly remoteAddress: RpcAddress;
  readonly wasDialled: boolean;
  readonly identity?: PeerIdentity | undefined;
  readonly cipher?: StreamCipher | undefined;
}

const KEEPALIVE_DELAY_MS = 60_000;

export const SOCKET_OPTIONS = {
  noDelay: true,
  keepAlive: true,
  keepAliveInitialDelay: KEEPALIVE_DELAY_MS,
} as const;

export function isTls(socket: Socket): socket is TLSSocket {
  return "encrypted" in socket;
}

/** Adds the peer's certificate, if it was verified, to what the handshake proved. */
export function identityOf(socket: Socket, proved: PeerIdentity | undefined): PeerIdentity | undefined {
  return isTls(socket) && socket.authorized
    ? { ...proved, certificate: socket.getPeerCertificate() }
    : proved;
}

/** Why a socket ended: `cause` if it failed, or else the peer closed it. */
export function lostConnection(link: Link, cause: NodeJS.ErrnoException | undefined): RpcError {
  const { socket, remoteAddress, wasDialled } = link;
  const what = cause ? `failed: ${describeSocketError(cause)}` : "was closed by the peer";
  const message = `The connection with ${formatAddress(remoteAddress)} ${what}`;
  if (!wasDialled || socket.bytesRead > 0) return new RpcError("CONNECTION_CLOSED", message, { cause });
  // A server that objects to our TLS settings, or to their absence, may just hang up.
  const hint = isTls(socket)
    ? "it may demand a client certificate in the `tls` option"
    : "it may expect TLS (the `tls` option) or a secret (`auth`)";
  const code = cause?.code?.startsWith("ERR_SSL_") ? "TLS_FAILED" : "CONNECTION_CLOSED";
  return new RpcError(code, `${message}. It never sent a byte, so ${hint}`, { cause });
}

/**
 * A listener's answer to an opening in TLS or a cipher that it does not share. The dialler cannot read
 * this either, and so learns that the settings differ. A bare hang-up would look like a restart.
 */
export function objection({ message }: RpcError): Header {
  return { type: "RpcFailure", idHigh: -1, idLow: -1, error: message };
}

export function describeSocketError(error: Error): string {
  if (error instanceof AggregateError) return error.errors.map(describeSocketError).join("; ");
  // OpenSSL's own message is mostly source file names.
  return printable("library" in error && "reason" in error ? String(error.reason) : error.message);
}
