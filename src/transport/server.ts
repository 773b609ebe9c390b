import { formatAddress, type RpcAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import type { Listener } from "../pipes/pipe.js";
import { tcpListener } from "../pipes/tcp-listener.js";
import { TransportContext } from "./context.js";
import { hostRule, type TransportOptions, transportOptionRules } from "./options.js";
import { channelsFor, type RpcHandler } from "./rpc-handler.js";

export interface TransportServerOptions extends TransportOptions {
  /** Where to bind. Default: "127.0.0.1". */
  readonly host?: string | undefined;
  /** The port to bind. 0 picks a free port. */
  readonly port: number;
  /** How many following ports to try if `port` is in use. Default: 0. `spark.port.maxRetries`. */
  readonly portRetries?: number | undefined;
  readonly handler: RpcHandler;
}

const LAST_PORT = 65_535;

const serverOptionRules = {
  host: hostRule,
  port: rules.integer(0, LAST_PORT),
  portRetries: rules.integer(0, LAST_PORT),
  handler: rules.object,
  ...transportOptionRules,
};

/** Accepts connections, takes each through TLS and authentication, and gives it to a handler. */
export class TransportServer {
  readonly #context: TransportContext;
  readonly #listener: Listener;

  private constructor(context: TransportContext, listener: Listener) {
    this.#context = context;
    this.#listener = listener;
  }

  /**
   * Starts a server.
   *
   * @throws LISTEN_FAILED or INVALID_OPTION.
   */
  static async listen(options: TransportServerOptions): Promise<TransportServer> {
    checkOptions("TransportServer.listen", options, serverOptionRules);
    checkOption("option port", options.port, serverOptionRules.port);
    checkOption("option handler", options.handler, rules.object);
    const { handler } = options;
    const context = new TransportContext(options);
    const openChannel = channelsFor(handler, context.limits);
    const listen = tcpListener({ ...options, maxConnections: context.limits.maxConnections });
    const listener = await listen((opening) => {
      const { client } = context.open(opening, false, openChannel);
      client.catch((reason: RpcError) => handler.handshakeFailed?.(reason)).catch(() => {});
    });
    return new TransportServer(context, listener);
  }

  /** The host as it was given, and the port that was bound. */
  get address(): RpcAddress {
    return this.#listener.address;
  }

  /** Accepts no more connections, and keeps those that are open. */
  stopListening(): void {
    void this.#listener.close();
    this.#context.cancelPending("CONNECTION_CLOSED", "the server stopped listening");
  }

  /** Closes every connection at once, and frees the port. */
  async close(): Promise<void> {
    this.stopListening();
    const reason = new RpcError(
      "CONNECTION_CLOSED",
      `The server at ${formatAddress(this.address)} was closed`,
    );
    await Promise.all([this.#context.closeAll(reason), this.#listener.close()]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
