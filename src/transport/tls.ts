import { isIP, type Socket } from "node:net";
import type { Server, TLSSocket } from "node:tls";
import { RpcError } from "../common/errors.js";
import { describeSocketError } from "./link.js";
import type { TlsOptions } from "./options.js";
import type { PendingConnection } from "./pending-connection.js";

const TLS_HANDSHAKE = 0x16;
/** A fatal "unexpected message". */
const TLS_ALERT = Uint8Array.of(0x15, 3, 3, 0, 2, 2, 10);

export type TlsDialler = (socket: Socket, host: string) => TLSSocket;

/** Reads the keys once, so that a bad one is refused now and not at each dial. */
export function createTlsDialler(options: TlsOptions): TlsDialler {
  const tls = process.getBuiltinModule("node:tls");
  const secureContext = options.secureContext ?? orInvalidOption(() => tls.createSecureContext(options));
  return (socket, host) =>
    tls.connect({
      ...options,
      secureContext,
      socket,
      host,
      servername: options.servername ?? (isIP(host) ? undefined : host),
      checkServerIdentity: options.checkServerIdentity ?? tls.checkServerIdentity,
      rejectUnauthorized: options.rejectUnauthorized ?? true,
    });
}

/** It never listens: it is handed sockets, once `expectTls` has seen how they open. */
export function createTlsServer(options: TlsOptions): Server {
  if (!(options.key && options.cert) && !options.pfx && !options.SNICallback) {
    throw new RpcError("INVALID_OPTION", "Invalid option tls: to listen it needs `key` and `cert`, or `pfx`");
  }
  const tls = process.getBuiltinModule("node:tls");
  const server = orInvalidOption(() => tls.createServer({ ...options }));
  return server.on("tlsClientError", (_error, socket) => socket.destroy());
}

/** Node hangs up on plain text without a word, which its sender could not tell from a restart. */
export async function expectTls(connection: PendingConnection): Promise<void> {
  const { socket } = connection;
  await connection.event("readable");
  const opening: Buffer | null = socket.read();
  if (opening?.[0] === TLS_HANDSHAKE) return socket.unshift(opening);
  await connection.endWith(TLS_ALERT);
  throw new Error(opening ? "the peer speaks plain text" : "the connection closed");
}

/** Without `ca`, a certificate that any public authority issued to anyone would pass. */
export function verifiesClients(options: TlsOptions | undefined): boolean {
  return options?.requestCert === true && options.rejectUnauthorized !== false && Boolean(options.ca);
}

function orInvalidOption<T>(create: () => T): T {
  try {
    return create();
  } catch (error) {
    // Node quotes a value of the wrong type, and that may be a key or its passphrase.
    const problem =
      error instanceof TypeError ? error.message.split(" Received")[0] : describeSocketError(error as Error);
    throw new RpcError("INVALID_OPTION", `Invalid option tls: ${problem}`);
  }
}
