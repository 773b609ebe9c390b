import { AsyncResource } from "node:async_hooks";
import type { RpcAddress } from "../common/address.js";
import type { ByteReader } from "../common/bytes.js";
import { clockMs } from "../common/clock.js";
import { messageOf, RpcError, withDelivery } from "../common/errors.js";
import type { Peer } from "../common/ref.js";
import { setDeadline } from "../common/waiting.js";
import type { Dial, Listen, Listener, OpeningPipe } from "../pipes/pipe.js";
import type { TransportClient } from "../transport/client.js";
import type { TransportContext } from "../transport/context.js";
import type { ManagedBuffer } from "../transport/managed-buffer.js";
import type { PendingConnection } from "../transport/pending-connection.js";
import type { RequestId } from "../wire/frames.js";
import { Channel, type ChannelDelegate } from "./channel.js";
import { type HelloExchange, refuseEarlyProbe } from "./hello-exchange.js";
import type { Outbox } from "./outbox.js";

/** How long a pipe that has carried nothing waits for the peer to close its side. */
const LINGER_MS = 500;
/** Failures of a dial that say nothing more than that the peer is not there. */
const PEER_ABSENT = new Set(["CONNECTION_CLOSED", "CONNECTION_IDLE", "ENV_STOPPED"]);
const BAD_OPENING = new Set(["PROTOCOL_ERROR", "TLS_FAILED", "AUTH_FAILED", "LIMIT_EXCEEDED"]);

export interface NetworkParts {
  readonly transport: TransportContext;
  readonly hellos: HelloExchange;
  readonly dial: Dial;
  openFile(streamId: string): Promise<ManagedBuffer | undefined>;
  warn(text: string): void;
}

/** An env's pipes: it takes each through the handshakes and the hello, and closes them at the end. */
export class Network implements ChannelDelegate {
  readonly #parts: NetworkParts;
  readonly #channels = new Set<Channel>();
  /** The accepted pipes that have yet to pass TLS and authentication. */
  readonly #arriving = new Set<PendingConnection>();
  /** The env's async context. Without it, handlers would see the AsyncLocalStorage of the call that dialled. */
  readonly #scope = new AsyncResource("flintwire.Network");
  #listener: Listener | undefined;

  constructor(parts: NetworkParts) {
    this.#parts = parts;
  }

  get socketId(): string | undefined {
    return this.#listener?.socketId?.();
  }

  async listen(listen: Listen): Promise<RpcAddress> {
    // A failed accept is ignored here: `accept` logs those worth knowing, and no call waits for this peer.
    this.#listener = await listen((opening) => void this.accept(opening).catch(() => {}));
    return this.#listener.address;
  }

  dial(outbox: Outbox, address: RpcAddress): Promise<void> {
    return this.inScope(async () => this.connect(this.#parts.dial(address), outbox));
  }

  /** Opens a pipe as the side that speaks first, and attaches its connection to the outbox. */
  async connect(opening: OpeningPipe, outbox: Outbox): Promise<void> {
    const { transport, hellos } = this.#parts;
    const { connectTimeoutMs } = transport.limits;
    const failed = (why: string, cause?: unknown): RpcError =>
      new RpcError("CONNECT_FAILED", `Cannot connect to ${opening.label}: ${why}`, { cause });
    const dueAt = clockMs() + connectTimeoutMs;
    let channel: Channel | undefined;
    try {
      const client = await transport.open(opening, true, (it) => (channel = this.#open(it, true))).client;
      if (!channel || !client.isOpen) throw client.closeReason;
      channel.onIdentified = setDeadline(dueAt - clockMs(), () =>
        client.close(failed(`no answer to the hello within connectTimeoutMs (${connectTimeoutMs})`)),
      );
      await hellos.begin(channel, outbox);
    } catch (cause) {
      const isSpecific = cause instanceof RpcError && !PEER_ABSENT.has(cause.code);
      const error = isSpecific ? withDelivery(cause, "not-handled") : failed(messageOf(cause), cause);
      channel?.client.close(error);
      throw error;
    }
  }

  /** Opens a pipe as the side that listens. Resolves when its peer has introduced itself. */
  accept(opening: OpeningPipe): Promise<Peer> {
    const { transport, warn } = this.#parts;
    return new Promise((resolve, reject) => {
      const { pending, client } = transport.open(opening, false, (client) => {
        const channel = this.#open(client, false);
        const cancelDeadline = setDeadline(transport.limits.connectTimeoutMs, () => closeIfSilent(client));
        channel.onIdentified = (outcome) => {
          cancelDeadline();
          if (outcome instanceof RpcError) reject(outcome);
          else resolve(outcome.peer);
        };
        return channel;
      });
      this.#arriving.add(pending);
      const failed = (reason: RpcError): void => {
        if (BAD_OPENING.has(reason.code)) warn(reason.message);
        reject(reason);
      };
      void client.catch(failed).finally(() => this.#arriving.delete(pending));
    });
  }

  /** Runs `action` in the async context that the env was created in. */
  inScope<T>(action: () => T): T {
    return this.#scope.runInAsyncScope(action);
  }

  identify(channel: Channel, body: ByteReader, ask?: RequestId): boolean {
    if (!channel.wasDialled) return this.#parts.hellos.receive(channel, body, ask);
    refuseEarlyProbe(channel, body, ask);
    return false;
  }

  openFile(streamId: string): Promise<ManagedBuffer | undefined> {
    return this.#parts.openFile(streamId);
  }

  forget(channel: Channel, reason: RpcError): void {
    this.#channels.delete(channel);
    // Log a pipe that was refused before its hello: no call fails and no peer is lost, so nothing else would say why.
    if (!channel.connection && !channel.wasDialled && BAD_OPENING.has(reason.code)) {
      this.#parts.warn(`Turned away ${channel.client.pipe.label}: ${reason.message}`);
    }
  }

  stopListening(): void {
    void this.#listener?.close();
    for (const pending of this.#arriving) {
      pending.cancel(pending.failure("CONNECTION_CLOSED", "the env stopped listening"));
    }
  }

  /** Closes each pipe in good order. */
  async end(reason: RpcError): Promise<void> {
    await Promise.all([...this.#channels].map((channel) => end(channel, reason)));
  }

  /** Closes everything at once. */
  async close(reason: RpcError): Promise<void> {
    const { transport } = this.#parts;
    transport.cancelPending("ABORTED", "the env has shut down");
    // End each connection first, so that its last refusals still go out if the pipe takes them at once.
    for (const { connection } of this.#channels) void connection?.end(reason);
    await Promise.all([transport.closeAll(reason), this.#listener?.close()]);
  }

  #open(client: TransportClient, wasDialled: boolean): Channel {
    const channel = new Channel(client, wasDialled, this.#channels.size + 1, this);
    this.#channels.add(channel);
    client.pipe.unref();
    return channel;
  }
}

/** Closes a pipe whose peer has sent no message. A pipe that only fetches files never sends any, and may stay. */
function closeIfSilent(client: TransportClient): void {
  if (client.streamsServed > 0 || client.transfersInProgress > 0) return;
  client.close(new RpcError("CONNECT_FAILED", "The peer sent no message within connectTimeoutMs"));
}

/** Ends a pipe and waits for the peer to close its side, the only proof that it has read all that we wrote. */
async function end({ client, connection }: Channel, reason: RpcError): Promise<void> {
  const wasUsed = connection !== undefined || client.transfersInProgress > 0;
  const cancel = setDeadline(wasUsed ? Infinity : LINGER_MS, () => client.close(reason));
  await connection?.transmitter.flushed();
  await (connection ?? client).end(reason);
  cancel();
}
