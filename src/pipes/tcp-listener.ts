import { type AddressInfo, createServer, isIP, type LookupFunction, type Server } from "node:net";
import { canonicalHost, isLoopback } from "../common/address.js";
import { failingByCallback } from "../common/callbacks.js";
import { ifPossible, messageOf, RpcError } from "../common/errors.js";
import type { SocketOptions } from "./dial.js";
import { listenerOf, listenFailed, tryListen } from "./listen.js";
import type { Listen } from "./pipe.js";
import { OpeningSocket, TCP_OPTIONS } from "./socket.js";
import { verifiesClients } from "./tls.js";
import { TlsSetup } from "./tls-setup.js";

export interface TcpListenOptions extends SocketOptions {
  readonly host?: string | undefined;
  readonly port: number;
  readonly portRetries?: number | undefined;
  readonly maxConnections: number;
  /** Keeps the port to this process. Workers of node:cluster otherwise share one, even port 0. */
  readonly exclusive?: boolean;
  /** One of these, or client certificates, is needed to listen beyond loopback. */
  readonly auth?: unknown;
  readonly allowUnauthenticated?: boolean | undefined;
}

const LAST_PORT = 65_535;

export function tcpListener(
  options: TcpListenOptions,
  tls = options.tls && new TlsSetup(options.tls),
): Listen {
  return async (accept) => {
    const host = canonicalHost(options.host ?? "127.0.0.1") as string;
    const startTls = tls?.server();
    const ip = await resolve(host, options.lookup).catch((cause) => {
      throw listenFailed({ host, port: options.port }, messageOf(cause), cause);
    });
    if (!isLoopback(ip) && !options.auth && !verifiesClients(options.tls) && !options.allowUnauthenticated) {
      throw new RpcError(
        "INVALID_OPTION",
        `Listening on ${ip} would let anyone on the network connect. Set \`auth\`, or \`tls\` with ` +
          "`requestCert` and `ca`, or else `allowUnauthenticated: true`",
      );
    }
    const server = createServer(TCP_OPTIONS, (socket) => {
      const { remoteAddress: from, remotePort: port } = socket;
      if (from === undefined || port === undefined) return void socket.destroy();
      const remoteAddress = Object.freeze({ host: from.replace(/^::ffff:(?=\d+\.)/, ""), port });
      accept(new OpeningSocket(socket, remoteAddress, false, startTls));
    });
    server.maxConnections = options.maxConnections;
    const port = await bind(server, ip, options);
    const socketId = (): string | undefined => (options.exclusive ? socketIdOf(ip, port) : undefined);
    return { ...listenerOf(server, Object.freeze({ host, port })), socketId };
  };
}

/** Two containers can bind one address, so the id has the boot and the network namespace. Only Linux gives those. */
function socketIdOf(ip: string, port: number): string | undefined {
  const { readFileSync, readlinkSync } = process.getBuiltinModule("node:fs");
  return ifPossible(() => {
    const boot = readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();
    return boot ? `${boot} ${readlinkSync("/proc/self/ns/net")} ${ip} ${port}` : undefined;
  });
}

async function bind(server: Server, host: string, options: TcpListenOptions): Promise<number> {
  const { port: firstPort, portRetries: retries = 0, exclusive } = options;
  const lastPort = firstPort === 0 ? 0 : Math.min(firstPort + retries, LAST_PORT);
  for (let port = firstPort; ; port++) {
    const error = await tryListen(server, { host, port, exclusive });
    if (!error) return (server.address() as AddressInfo).port;
    if (error.code === "EADDRINUSE" && port < lastPort) continue;
    const others = port > firstPort ? ` or any port up to ${port}` : "";
    const isWorker = exclusive && Reflect.get(process.getBuiltinModule("node:cluster"), "isWorker");
    const advice = ". Workers of a cluster cannot share an env's port: use port 0, or portRetries";
    const problem = error.message + (isWorker && error.code === "EADDRINUSE" ? advice : "");
    throw listenFailed({ host, port: firstPort }, problem, error, others);
  }
}

async function resolve(host: string, lookup: LookupFunction | undefined): Promise<string> {
  if (isIP(host)) return host;
  const find: LookupFunction = lookup
    ? failingByCallback("lookup", lookup)
    : process.getBuiltinModule("node:dns").lookup;
  return new Promise((found, reject) => {
    find(host, { all: true }, (error, addresses) => {
      const first = typeof addresses === "string" ? addresses : addresses?.[0]?.address;
      if (error || first === undefined || !isIP(first)) reject(error ?? new Error("the name has no address"));
      else found(first);
    });
  });
}
