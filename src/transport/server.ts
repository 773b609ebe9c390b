import {
  type AddressInfo,
  createServer,
  isIP,
  type LookupFunction,
  type Server,
  type Socket,
} from "node:net";
import { canonicalHost, formatAddress, isLoopback, type RpcAddress } from "../common/address.js";
import { messageOf, RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import type { Authenticator } from "./authenticator.js";
import { TransportClient } from "./client.js";
import { TransportContext } from "./context.js";
import type { FrameHandler } from "./frame-handler.js";
import { authenticateAsServer } from "./handshake.js";
import { identityOf, SOCKET_OPTIONS } from "./link.js";
import { hostRule, type TransportOptions, transportOptionRules } from "./options.js";
import { PendingConnection } from "./pending-connection.js";
import type { RpcHandler } from "./rpc-handler.js";
import { createTlsServer, expectTls, verifiesClients } from "./tls.js";

export interface TransportServerOptions extends TransportOptions {
  /** Where to bind. Default: "127.0.0.1". */
  readonly host?: string | undefined;
  /** 0 picks a free one. */
  readonly port: number;
  /** How many following ports to try if `port` is in use. Default: 0. `spark.port.maxRetries`. */
  readonly portRetries?: number | undefined;
  readonly handler: RpcHandler;
}

type AnyServerOptions = Omit<TransportServerOptions, "handler"> & {
  readonly handler: RpcHandler | FrameHandler;
};

const LAST_PORT = 65_535;
const BACKLOG = 4096;

const serverOptionRules = {
  host: hostRule,
  port: rules.integer(0, LAST_PORT),
  portRetries: rules.integer(0, LAST_PORT),
  handler: rules.object,
  ...transportOptionRules,
};

/** Accepts connections, takes each through TLS and authentication, and gives it to a handler. */
export class TransportServer {
  readonly #server = createServer(SOCKET_OPTIONS);
  readonly #context: TransportContext;
  readonly #auth: Authenticator | undefined;
  readonly #tls: Server | undefined;
  /** By the socket's two ends, which is all that ties a TLS socket to the TCP socket beneath it. */
  readonly #arriving = new Map<string, PendingConnection>();
  #address!: RpcAddress;
  #stopped: Promise<void> | undefined;

  private constructor(options: AnyServerOptions) {
    this.#context = new TransportContext(options, options.handler);
    this.#auth = options.auth;
    this.#tls = options.tls && createTlsServer(options.tls);
    this.#server.maxConnections = this.#context.limits.maxConnections;
    this.#server.on("connection", (socket) => void this.#accept(socket));
    this.#tls?.on("secureConnection", (socket: Socket) => this.#secured(socket));
    // A failed accept, as when descriptors run out, costs only that one connection.
    this.#server.on("error", () => {});
  }

  static listen(options: TransportServerOptions): Promise<TransportServer>;
  /** @internal */
  static listen(options: AnyServerOptions): Promise<TransportServer>;
  static async listen(options: AnyServerOptions): Promise<TransportServer> {
    checkOptions("TransportServer.listen", options, serverOptionRules);
    checkOption("option port", options.port, serverOptionRules.port);
    checkOption("option handler", options.handler, rules.object);
    const host = canonicalHost(options.host ?? "127.0.0.1") as string;
    const server = new TransportServer(options);
    const ip = await resolve(host, options.lookup).catch((cause) => {
      throw listenFailed({ host, port: options.port }, cause);
    });
    if (!isLoopback(ip) && !options.auth && !verifiesClients(options.tls) && !options.allowUnauthenticated) {
      throw new RpcError(
        "INVALID_OPTION",
        `Listening on ${ip} would let anyone on the network connect. Set \`auth\`, or \`tls\` with ` +
          "`requestCert` and `ca`, or else `allowUnauthenticated: true`",
      );
    }
    const port = await server.#bind(ip, options.port, options.portRetries ?? 0);
    server.#address = Object.freeze({ host, port });
    return server;
  }

  /** The host as it was given, and the port that was bound. */
  get address(): RpcAddress {
    return this.#address;
  }

  /** Accepts no more connections, and keeps those that are open. */
  stopListening(): void {
    this.#stopped ??= new Promise((resolve) => this.#server.close(() => resolve()));
    for (const connection of this.#arriving.values()) {
      connection.cancel(connection.failure("CONNECTION_CLOSED", "the server stopped listening"));
    }
  }

  /** Closes every connection at once, and frees the port. */
  async close(): Promise<void> {
    this.stopListening();
    const reason = new RpcError(
      "CONNECTION_CLOSED",
      `The server at ${formatAddress(this.#address)} was closed`,
    );
    await Promise.all([this.#context.closeAll(reason), this.#stopped]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #bind(host: string, firstPort: number, retries: number): Promise<number> {
    const lastPort = firstPort === 0 ? 0 : Math.min(firstPort + retries, LAST_PORT);
    for (let port = firstPort; ; port++) {
      const error = await new Promise<NodeJS.ErrnoException | undefined>((settle) => {
        const done = (failure?: Error): void => {
          this.#server.off("error", done).off("listening", done);
          settle(failure);
        };
        this.#server.on("error", done).on("listening", done).listen({ host, port, backlog: BACKLOG });
      });
      if (!error) return (this.#server.address() as AddressInfo).port;
      if (error.code !== "EADDRINUSE" || port >= lastPort) {
        throw listenFailed(
          { host, port: firstPort },
          error,
          port > firstPort ? ` or any port up to ${port}` : "",
        );
      }
    }
  }

  async #accept(socket: Socket): Promise<void> {
    const { remoteAddress: host, remotePort: port } = socket;
    if (host === undefined || port === undefined) return void socket.destroy();
    const remoteAddress = Object.freeze({ host: host.replace(/^::ffff:(?=\d+\.)/, ""), port });
    const connection = new PendingConnection(
      socket,
      remoteAddress,
      false,
      this.#context.limits.connectTimeoutMs,
    );
    const key = endsOf(socket);
    this.#arriving.set(key, connection);
    try {
      if (this.#tls) {
        connection.stage = "TLS handshake";
        await expectTls(connection);
        this.#tls.emit("connection", socket);
        await connection.event(SECURED);
      }
      connection.stage = "authentication";
      const result = this.#auth && (await authenticateAsServer(connection, this.#auth));
      const ready = connection.finish();
      const identity = identityOf(ready, result?.identity);
      this.#arriving.delete(key);
      const link = { socket: ready, remoteAddress, wasDialled: false, identity, cipher: result?.cipher };
      TransportClient.start(link, this.#context);
    } catch (error) {
      this.#arriving.delete(key);
      connection.abandon();
      this.#context.handler.handshakeFailed?.(connection.explain(error));
    }
  }

  #secured(socket: Socket): void {
    const connection = this.#arriving.get(endsOf(socket));
    if (!connection) return void socket.destroy();
    const tcp = connection.socket;
    connection.upgrade(socket);
    tcp.emit(SECURED);
  }
}

/** Emitted on a TCP socket when the TLS above it is ready. */
const SECURED = "flintwire:secured";

function endsOf(socket: Socket): string {
  return `${socket.localAddress} ${socket.remoteAddress} ${socket.remotePort}`;
}

async function resolve(host: string, lookup: LookupFunction | undefined): Promise<string> {
  if (isIP(host)) return host;
  const find: LookupFunction = lookup ?? process.getBuiltinModule("node:dns").lookup;
  return new Promise((found, reject) => {
    find(host, { all: true }, (error, addresses) => {
      const first = typeof addresses === "string" ? addresses : addresses?.[0]?.address;
      if (error || first === undefined || !isIP(first)) reject(error ?? new Error("the name has no address"));
      else found(first);
    });
  });
}

function listenFailed(address: RpcAddress, cause: unknown, alternatives = ""): RpcError {
  const message = `Could not listen on ${formatAddress(address)}${alternatives}: ${messageOf(cause)}`;
  return new RpcError("LISTEN_FAILED", message, { cause });
}
