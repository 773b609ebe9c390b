import { isIP, type Socket } from "node:net";
import type { Server, TLSSocket } from "node:tls";
import { RpcError } from "../common/errors.js";
import { describeSocketError, SOCKET_OPTIONS } from "./link.js";
import type { TlsOptions } from "./options.js";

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

export function createTlsServer(options: TlsOptions): Server {
  if (!(options.key && options.cert) && !options.pfx && !options.SNICallback) {
    throw new RpcError("INVALID_OPTION", "Invalid option tls: to listen it needs `key` and `cert`, or `pfx`");
  }
  const tls = process.getBuiltinModule("node:tls");
  const server = orInvalidOption(() => tls.createServer({ ...SOCKET_OPTIONS, ...options }));
  return server.on("tlsClientError", (_error, socket) => socket.destroy());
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
