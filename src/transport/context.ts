import type { RpcError } from "../common/errors.js";
import { IDLE_CHECKS_PER_TIMEOUT, type TransportChannelHandler } from "./channel-handler.js";
import type { FrameHandler } from "./frame-handler.js";
import { type Limits, limitsOf, type TransportOptions } from "./options.js";
import { type RpcHandler, toFrameHandler } from "./rpc-handler.js";

/** @internal What the connections of one server or one client factory share. */
export class TransportContext {
  readonly limits: Limits;
  readonly handler: FrameHandler;
  chunksBeingTransferred = 0;
  readonly #channels = new Set<TransportChannelHandler>();
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(options: TransportOptions, handler: RpcHandler | FrameHandler) {
    this.limits = limitsOf(options);
    this.handler = toFrameHandler(handler, this.limits);
  }

  add(channel: TransportChannelHandler): void {
    this.#channels.add(channel);
    if (this.#idleTimer || this.limits.connectionTimeoutMs === Number.POSITIVE_INFINITY) return;
    const period = Math.ceil(this.limits.connectionTimeoutMs / IDLE_CHECKS_PER_TIMEOUT);
    this.#idleTimer = setInterval(() => {
      for (const each of this.#channels) each.checkIdle();
    }, period).unref();
  }

  remove(channel: TransportChannelHandler): void {
    this.#channels.delete(channel);
    if (this.#channels.size > 0) return;
    clearInterval(this.#idleTimer);
    this.#idleTimer = undefined;
  }

  async closeAll(reason: RpcError): Promise<void> {
    const channels = [...this.#channels];
    for (const channel of channels) channel.close(reason);
    await Promise.all(channels.map((channel) => channel.socketClosed()));
  }
}
