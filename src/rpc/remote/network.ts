import { AsyncResource } from "node:async_hooks";
import { formatAddress, type RpcAddress } from "../../common/address.js";
import type { ByteReader } from "../../common/bytes.js";
import { clockMs } from "../../common/clock.js";
import { messageOf, RpcError, withDelivery } from "../../common/errors.js";
import { setDeadline, Waiters } from "../../common/waiting.js";
import type { TransportClient } from "../../transport/client.js";
import { TransportClientFactory } from "../../transport/client-factory.js";
import type { TransportServer } from "../../transport/server.js";
import type { StreamManager } from "../../transport/stream-manager.js";
import type { CallServices } from "../calls/endpoint-ref.js";
import type { Dispatcher } from "../dispatch/dispatcher.js";
import type { LocalRoute } from "../dispatch/local-route.js";
import { LazyJava } from "../spark-dialect/lazy-java.js";
import { Channel, type ChannelOwner, type RequestId } from "./channel.js";
import { Greeter, refuseEarlyProbe } from "./greeter.js";
import type { Outbox, OutboxOwner } from "./outbox.js";
import { Payloads } from "./payloads.js";
import { Peers } from "./peers.js";
import type { RemoteServices } from "./services.js";
import { Watchdog } from "./watchdog.js";

/** How long a socket that has nothing left to deliver waits for the peer to close its side. */
const LINGER_MS = 500;
/** Failures of a dial that say nothing more than that the peer is not there. */
const PEER_ABSENT = new Set(["CONNECTION_CLOSED", "CONNECTION_IDLE", "ENV_STOPPED"]);
const BAD_OPENING = new Set(["PROTOCOL_ERROR", "TLS_FAILED", "AUTH_FAILED", "LIMIT_EXCEEDED"]);

/** An env's sockets: it listens, dials, and closes them. */
export class Network implements OutboxOwner, ChannelOwner {
  readonly peers: Peers;
  /** The outboxes that have something queued. */
  readonly busyOutboxes = new Set<Outbox>();
  stopReason: RpcError | undefined;
  readonly #services: RemoteServices;
  readonly #greeter: Greeter;
  readonly #watchdog: Watchdog;
  readonly #factory: TransportClientFactory;
  readonly #channels = new Map<TransportClient, Channel>();
  readonly #dialled = new WeakSet<TransportClient>();
  readonly #flushed = new Waiters();
  readonly #holdForOutboxes: (held: boolean) => void;
  readonly #holdForCallbacks: (held: boolean) => void;
  /** Bound, or what a socket brings would be handled in the AsyncLocalStorage of the call that dialled it. */
  readonly #connect = AsyncResource.bind((address: RpcAddress) =>
    this.#factory.createUnmanagedClient(address),
  );
  #server: TransportServer | undefined;

  constructor(calls: CallServices, dispatcher: Dispatcher, local: LocalRoute) {
    const { settings, keepAlive } = calls;
    const java = new LazyJava(settings);
    const services = { ...calls, dispatcher, local, java, payloads: new Payloads(settings) } as {
      -readonly [K in keyof RemoteServices]: RemoteServices[K];
    };
    this.peers = new Peers(services, this, () => this.update());
    services.peers = this.peers;
    this.#services = services;
    this.#greeter = new Greeter(services);
    this.#watchdog = new Watchdog(settings, this.peers.connections);
    this.#holdForOutboxes = keepAlive.toggle();
    this.#holdForCallbacks = keepAlive.toggle();
    const open = (client: TransportClient): Channel => {
      this.#dialled.add(client);
      return this.#open(client);
    };
    this.#factory = new TransportClientFactory({ ...settings.transport, handler: { open } });
  }

  /** Rejects if a declared class is malformed. */
  loadJava(): Promise<void> {
    return this.#services.java.load();
  }

  async listen(port: number, streamManager: StreamManager): Promise<RpcAddress> {
    const [{ TransportServer }] = await Promise.all([import("../../transport/server.js"), this.loadJava()]);
    const { host, portRetries, transport, connectTimeoutMs } = this.#services.settings;
    const open = (client: TransportClient): Channel => {
      const channel = this.#open(client);
      channel.cancelDeadline = setDeadline(connectTimeoutMs, () => {
        // A socket for files never introduces itself.
        if (client.streamsServed === 0 && client.transfersInProgress === 0)
          client.close(new RpcError("CONNECT_FAILED", "The peer sent no message"));
      });
      return channel;
    };
    const handshakeFailed = (reason: RpcError): void => {
      if (BAD_OPENING.has(reason.code)) this.#services.events.warning(reason.message);
    };
    this.#server = await TransportServer.listen({
      ...transport,
      host,
      port,
      portRetries,
      handler: { open, handshakeFailed, streamManager },
    });
    return this.#server.address;
  }

  async dial(outbox: Outbox, address: RpcAddress): Promise<void> {
    const { connectTimeoutMs } = this.#services.settings;
    const failed = (why: string, cause?: unknown): RpcError =>
      new RpcError("CONNECT_FAILED", `Cannot connect to ${formatAddress(address)}: ${why}`, { cause });
    const dueAt = clockMs() + connectTimeoutMs;
    let client: TransportClient | undefined;
    try {
      client = await this.#connect(address);
      const channel = this.#channels.get(client);
      if (!channel) throw failed("it closed the connection");
      channel.cancelDeadline = setDeadline(dueAt - clockMs(), () =>
        channel.client.close(failed(`no answer to the hello within connectTimeoutMs (${connectTimeoutMs})`)),
      );
      await this.#greeter.greet(channel, outbox, address);
    } catch (cause) {
      const isSpecific = cause instanceof RpcError && !PEER_ABSENT.has(cause.code);
      const error = isSpecific ? withDelivery(cause, "not-handled") : failed(messageOf(cause), cause);
      client?.close(error);
      throw error;
    }
  }

  identify(channel: Channel, body: ByteReader, ask?: RequestId): boolean {
    if (!this.#dialled.has(channel.client)) return this.#greeter.welcome(channel, body, ask);
    refuseEarlyProbe(channel, body, ask);
    return false;
  }

  forget({ client, connection }: Channel, reason: RpcError): void {
    this.#channels.delete(client);
    // No call fails and no peer is lost, so nothing else would say why.
    if (!connection && !this.#dialled.has(client) && BAD_OPENING.has(reason.code)) {
      this.#services.events.warning(`Turned away ${formatAddress(client.remoteAddress)}: ${reason.message}`);
    }
  }

  setBusy(outbox: Outbox, isBusy: boolean): void {
    if (isBusy) this.busyOutboxes.add(outbox);
    else this.busyOutboxes.delete(outbox);
    this.#holdForOutboxes(this.busyOutboxes.size > 0);
    if (this.busyOutboxes.size === 0) this.#flushed.wake();
  }

  /** Call when a connection, or an endpoint that a peer has a ref to, comes or goes. */
  update(): void {
    this.#watchdog.update();
    this.#holdForCallbacks(this.peers.connections.size > 0 && this.#services.dispatcher.hasExports);
  }

  stopListening(): void {
    this.#server?.stopListening();
  }

  /** Sends what is queued, lets running transfers end, and closes each socket in good order. */
  async drain(reason: RpcError): Promise<void> {
    for (const outbox of this.busyOutboxes) outbox.fail(reason, (message) => message.ask !== undefined);
    while (this.busyOutboxes.size > 0) await this.#flushed.wait();
    await Promise.all([...this.peers.connections].map((connection) => connection.whenQuiet()));
    while (this.busyOutboxes.size > 0) await this.#flushed.wait();
    this.stopReason = reason;
    await Promise.all([...this.#channels.values()].map((channel) => this.#end(channel, reason)));
  }

  /** Closes everything at once. Returns how many queued messages that dropped. */
  async close(reason: RpcError): Promise<number> {
    this.stopReason = reason;
    let dropped = 0;
    for (const outbox of this.busyOutboxes) dropped += outbox.fail(reason);
    for (const { client, connection } of this.#channels.values()) {
      // The last refusals still go out, if the socket takes them at once.
      void connection?.end(reason);
      client.close(reason);
    }
    await Promise.all([this.#factory.close(), this.#server?.close()]);
    return dropped;
  }

  #open(client: TransportClient): Channel {
    const channel = new Channel(client, this);
    this.#channels.set(client, channel);
    client.unref();
    return channel;
  }

  async #end({ client, connection }: Channel, reason: RpcError): Promise<void> {
    const hasUndelivered = connection?.hasUndelivered || client.transfersInProgress > 0;
    const cancel = setDeadline(hasUndelivered ? Infinity : LINGER_MS, () => client.close(reason));
    await (connection ?? client).end(reason);
    cancel();
  }
}
