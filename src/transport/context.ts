import type { RpcError } from "../common/errors.js";
import { SilenceWatch } from "../common/silence.js";
import type { OpeningPipe } from "../pipes/pipe.js";
import type { Authenticator } from "./authenticator.js";
import { TransportChannelHandler } from "./channel-handler.js";
import type { ChannelListener } from "./channel-listener.js";
import { TransportClient } from "./client.js";
import type { ReadyPipe } from "./handshake.js";
import { type IdleRule, idleRule } from "./idle-rule.js";
import { type Limits, limitsOf, type TransportOptions } from "./options.js";
import { PendingConnection } from "./pending-connection.js";

// The transport speaks Spark's frames over a pipe. It pairs answers with requests, moves bodies of any
// size, and knows nothing of endpoints.

/** @internal Called once TLS and authentication are done, before any frame. */
export type OpenChannel = (client: TransportClient) => ChannelListener;

/** @internal */
export interface PendingClient {
  readonly pending: PendingConnection;
  readonly client: Promise<TransportClient>;
}

/** @internal Turns pipes into connections, and owns them until they close. */
export class TransportContext {
  readonly limits: Limits;
  chunksBeingTransferred = 0;
  readonly #auth: Authenticator | undefined;
  readonly #pending = new Set<PendingConnection>();
  readonly #channels = new Set<TransportChannelHandler>();
  readonly #idle: SilenceWatch<TransportChannelHandler>;

  constructor(options: TransportOptions, idle?: IdleRule) {
    this.limits = limitsOf(options);
    this.#idle = new SilenceWatch(idle ?? idleRule(this.limits.connectionTimeoutMs));
    this.#auth = options.auth;
  }

  /** Takes a pipe through its opening and authentication. The side that dialled proves itself first. */
  open(opening: OpeningPipe, wasDialled: boolean, openChannel: OpenChannel): PendingClient {
    const pending = new PendingConnection(opening, wasDialled, this.#auth, this.limits.connectTimeoutMs);
    this.#pending.add(pending);
    const start = async (): Promise<TransportClient> => {
      const ready = await pending.ready.finally(() => this.#pending.delete(pending));
      if (pending.cancelReason) throw pending.cancelReason;
      return this.start(ready, openChannel);
    };
    return { pending, client: start() };
  }

  start(ready: ReadyPipe, openChannel: OpenChannel): TransportClient {
    const channel = new TransportChannelHandler(ready, this, () => {
      this.#channels.delete(channel);
      this.#idle.delete(channel);
    });
    const client = TransportClient.over(channel, this.limits);
    this.#channels.add(channel);
    this.#idle.add(channel);
    channel.start(() => openChannel(client), ready.unread);
    return client;
  }

  /** Gives up on the pipes that are not yet connections. */
  cancelPending(code: RpcError["code"], why: string): void {
    for (const pending of this.#pending) pending.cancel(pending.failure(code, why));
  }

  async closeAll(reason: RpcError): Promise<void> {
    const channels = [...this.#channels];
    for (const channel of channels) channel.close(reason);
    await Promise.all(channels.map(({ pipe }) => pipe.closed()));
  }
}
