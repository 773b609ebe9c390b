import type { ByteReader } from "../common/bytes.js";
import type { RpcError } from "../common/errors.js";
import type { TransportClient } from "./client.js";
import type { IncomingBody } from "./incoming-body.js";
import type { MergedBlockMeta, MergedBlockMetaRequest } from "./rpc-handler.js";
import type { StreamManager } from "./stream-manager.js";

// The allocation-free form of a handler. A ByteReader given to a callback is valid only during the call.

/** @internal */
export interface FrameHandler {
  readonly streamManager?: StreamManager | undefined;
  /** Called once TLS and authentication are done, before any frame. */
  open(client: TransportClient): ChannelListener;
  /** An accepted socket closed before TLS and authentication were done. */
  handshakeFailed?(reason: RpcError): void;
}

/** @internal If a method throws, its connection closes with that error. */
export interface ChannelListener {
  request(idHigh: number, idLow: number, body: ByteReader): void;
  oneWay(body: ByteReader): void;
  upload?(meta: Buffer, body: IncomingBody): Promise<Uint8Array>;
  mergedBlockMeta?(request: MergedBlockMetaRequest): Promise<MergedBlockMeta>;
  /** Follows `wantDrain()`, once nothing is left unsent. */
  drained(): void;
  /** Called exactly once, after the outstanding requests were failed. */
  closed(reason: RpcError): void;
}

/** @internal At most one method is called, once. */
export interface RpcResponseCallback {
  onResponse(body: ByteReader): void;
  onMergedBlockMeta?(meta: MergedBlockMeta): void;
  onFailure(text: string): void;
  onClosed(reason: RpcError): void;
}
