import type { ByteReader } from "../common/bytes.js";
import type { RpcError } from "../common/errors.js";
import type { Header } from "../wire/frames.js";
import type { IncomingBody } from "./incoming-body.js";
import type { ManagedBuffer } from "./managed-buffer.js";

/** Names one merged block of a push-based shuffle. */
export interface MergedBlockMetaRequest {
  readonly appId: string;
  readonly shuffleId: number;
  readonly shuffleMergeId: number;
  readonly reduceId: number;
}

export interface MergedBlockMeta {
  readonly numChunks: number;
  /** One serialized bitmap of map indexes per chunk. */
  readonly chunkBitmaps: Uint8Array;
}

export type TransferRequest = Header<"ChunkFetchRequest" | "StreamRequest">;

/**
 * The RPC handler of one channel, in a form that copies nothing: a ByteReader is valid only
 * during the call. If a method throws, its connection closes with that error.
 */
export interface ChannelListener {
  request(idHigh: number, idLow: number, body: ByteReader): void;
  oneWay(body: ByteReader): void;
  findTransfer?(request: TransferRequest): ManagedBuffer | undefined | Promise<ManagedBuffer | undefined>;
  upload?(meta: Buffer, body: IncomingBody): Promise<Uint8Array>;
  mergedBlockMeta?(request: MergedBlockMetaRequest): Promise<MergedBlockMeta>;
  /** Called after `wantDrain()`, once nothing is left unsent. */
  drained(): void;
  /** Called exactly once, after the outstanding requests were failed. */
  closed(reason: RpcError): void;
}

/** Takes the outcome of one request. At most one method is called, once. */
export interface RpcResponseCallback {
  onResponse(body: ByteReader): void;
  onMergedBlockMeta?(meta: MergedBlockMeta): void;
  onFailure(text: string): void;
  onClosed(reason: RpcError): void;
}
