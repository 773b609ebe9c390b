import { types } from "node:util";
import type { ByteReader } from "../common/bytes.js";
import { contain } from "../common/callbacks.js";
import { messageOf, type RpcError } from "../common/errors.js";
import { checkOption, rules } from "../common/options.js";
import type {
  ChannelListener,
  MergedBlockMeta,
  MergedBlockMetaRequest,
  TransferRequest,
} from "./channel-listener.js";
import type { TransportClient } from "./client.js";
import type { OpenChannel } from "./context.js";
import { asPayload } from "./frame-writer.js";
import type { IncomingBody } from "./incoming-body.js";
import type { ManagedBuffer } from "./managed-buffer.js";
import { bytesRule, checkFitsFrame, int32Rule, type Limits } from "./options.js";
import { overloaded } from "./request-handler.js";
import type { StreamManager } from "./stream-manager.js";

/**
 * Serves what a peer sends, on either end of a connection. A request whose method is missing, throws
 * or rejects gets a failure with the error's message, and the connection lives on.
 */
export interface RpcHandler {
  /** Handles a request, and returns its reply. If that is a promise, the next request starts without waiting for it. */
  receive?(client: TransportClient, message: Buffer): Uint8Array | Promise<Uint8Array>;
  /** Handles a message that has no reply. Default: `receive`, with its reply dropped. */
  receiveOneWay?(client: TransportClient, message: Buffer): unknown;
  /** Reads an upload and returns the reply. What is unread by then is dropped. */
  receiveStream?(client: TransportClient, meta: Buffer, body: IncomingBody): Uint8Array | Promise<Uint8Array>;
  receiveMergedBlockMeta?(
    client: TransportClient,
    request: MergedBlockMetaRequest,
  ): MergedBlockMeta | Promise<MergedBlockMeta>;
  readonly streamManager?: StreamManager | undefined;
  /** Called when a connection has passed TLS and authentication. */
  channelActive?(client: TransportClient): unknown;
  channelInactive?(client: TransportClient, reason: RpcError): unknown;
  /** Called when a server's socket closes before it has passed TLS and authentication. */
  handshakeFailed?(reason: RpcError): unknown;
  /** Gets the errors that no peer awaits: those of one-way messages and of the two channel hooks. */
  exceptionCaught?(client: TransportClient, error: unknown): unknown;
}

const RECEIVERS = ["receive", "receiveOneWay", "receiveStream", "receiveMergedBlockMeta"] as const;
const HOOKS = ["channelActive", "channelInactive", "exceptionCaught", "handshakeFailed"] as const;

/** @internal */
export function channelsFor(handler: RpcHandler, limits: Limits): OpenChannel {
  for (const name of [...RECEIVERS, ...HOOKS]) {
    if (handler[name] !== undefined) checkOption(`handler.${name}`, handler[name], rules.function);
  }
  return (client) => new RpcHandlerListener(handler, client, limits);
}

class RpcHandlerListener implements ChannelListener {
  readonly #handler: RpcHandler;
  readonly #client: TransportClient;
  readonly #limits: Limits;
  #inProgress = 0;

  constructor(handler: RpcHandler, client: TransportClient, limits: Limits) {
    this.#handler = handler;
    this.#client = client;
    this.#limits = limits;
    this.#unawaited(() => handler.channelActive?.(client));
  }

  request(idHigh: number, idLow: number, body: ByteReader): void {
    const client = this.#client;
    const succeed = (reply: unknown): void =>
      client.writeResponse(idHigh, idLow, asPayload(this.#checked(reply)));
    const fail = (error: unknown): void => client.writeFailure(idHigh, idLow, messageOf(error));
    try {
      const reply = this.#counted(() => this.#receive(body.copy(body.remaining)));
      if (types.isPromise(reply)) reply.then(succeed).catch(fail);
      else succeed(reply);
    } catch (error) {
      fail(error);
    }
  }

  oneWay(body: ByteReader): void {
    const handler = this.#handler;
    const message = body.copy(body.remaining);
    this.#unawaited(() =>
      this.#counted(() =>
        handler.receiveOneWay ? handler.receiveOneWay(this.#client, message) : this.#receive(message),
      ),
    );
  }

  async findTransfer(request: TransferRequest): Promise<ManagedBuffer | undefined> {
    const manager = this.#handler.streamManager;
    return request.type === "StreamRequest"
      ? manager?.openStream?.(request.streamId, this.#client)
      : manager?.getChunk?.(request.streamId, request.chunkIndex, this.#client);
  }

  async upload(meta: Buffer, body: IncomingBody): Promise<Uint8Array> {
    if (!this.#handler.receiveStream) throw new Error("This peer does not accept uploads");
    return this.#checked(await this.#handler.receiveStream(this.#client, meta, body));
  }

  async mergedBlockMeta(request: MergedBlockMetaRequest): Promise<MergedBlockMeta> {
    const meta = await this.#counted(() => this.#handler.receiveMergedBlockMeta?.(this.#client, request));
    if (!meta) throw new Error("This peer does not serve merged block metadata");
    checkOption("numChunks", meta.numChunks, int32Rule);
    this.#checked(meta.chunkBitmaps);
    return meta;
  }

  drained(): void {
    this.#client.wakeDrainWaiters();
  }

  closed(reason: RpcError): void {
    contain(() => this.#handler.streamManager?.connectionTerminated?.(this.#client));
    this.#client.wakeDrainWaiters();
    this.#unawaited(() => this.#handler.channelInactive?.(this.#client, reason));
  }

  #receive(message: Buffer): Uint8Array | Promise<Uint8Array> {
    if (!this.#handler.receive) throw new Error("This peer does not accept RPCs");
    return this.#handler.receive(this.#client, message);
  }

  /** Runs a handler, unless too many of their promises are still unsettled. */
  #counted<T>(run: () => T): T {
    const { maxRequestsInProgress } = this.#limits;
    if (this.#inProgress >= maxRequestsInProgress)
      throw overloaded("maxRequestsInProgress", maxRequestsInProgress);
    const result = run();
    if (types.isPromise(result)) {
      this.#inProgress++;
      const settled = (): void => void this.#inProgress--;
      result.then(settled, settled);
    }
    return result;
  }

  #checked(reply: unknown): Uint8Array {
    checkOption("reply", reply, bytesRule);
    checkFitsFrame(reply as Uint8Array, this.#limits);
    return reply as Uint8Array;
  }

  #unawaited(run: () => unknown): void {
    contain(run, (error) => contain(() => this.#handler.exceptionCaught?.(this.#client, error)));
  }
}
