import type { ByteReader } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";
import { Queue } from "../common/queue.js";
import { quote } from "../common/text.js";
import type { ChunkId, Header } from "../wire/frames.js";
import type { RpcResponseCallback } from "./channel-listener.js";
import type { BodyStream } from "./incoming-body.js";
import { joinHalves, PendingTable } from "./pending-table.js";

/** @internal */
export interface StreamCallback extends Omit<RpcResponseCallback, "onResponse"> {
  readonly streamId: string;
  onStream(body: BodyStream): void;
}

/** @internal Pairs each answer with its request, and fails the requests that a closed connection leaves. */
export class TransportResponseHandler {
  readonly rpcs = new PendingTable<RpcResponseCallback>();
  // Most connections never fetch a chunk or a stream, so the tables for those are made on first use.
  #fetches: Map<string, RpcResponseCallback[]> | undefined;
  /** The requests for streams that await their answers, which come in the same order. */
  #streams: Queue<StreamCallback> | undefined;

  get outstandingTransfers(): number {
    return (this.#fetches?.size ?? 0) + (this.#streams?.length ?? 0);
  }

  addFetch(chunk: ChunkId, callback: RpcResponseCallback): void {
    this.#fetches ??= new Map();
    this.#fetches.set(keyOf(chunk), [...(this.#fetches.get(keyOf(chunk)) ?? []), callback]);
  }

  /** Removes `callback`, or else the oldest fetch of that chunk. */
  takeFetch(chunk: ChunkId, callback?: RpcResponseCallback): RpcResponseCallback | undefined {
    const callbacks = this.#fetches?.get(keyOf(chunk)) ?? [];
    const index = callback ? callbacks.indexOf(callback) : 0;
    const [taken] = index < 0 ? [] : callbacks.splice(index, 1);
    if (callbacks.length === 0) this.#fetches?.delete(keyOf(chunk));
    return taken;
  }

  addStream(callback: StreamCallback): void {
    this.#streams ??= new Queue();
    this.#streams.push(callback);
  }

  /** Passes a response to its request's callback. It is dropped if nobody awaits it, as after a timeout. */
  rpc(idHigh: number, idLow: number, body: ByteReader): void {
    this.takeRpc(idHigh, idLow)?.onResponse(body);
  }

  takeRpc(idHigh: number, idLow: number): RpcResponseCallback | undefined {
    return this.rpcs.take(joinHalves(idHigh, idLow));
  }

  takeStream(streamId: string): StreamCallback {
    const callback = this.#streams?.peek();
    if (callback?.streamId !== streamId) {
      throw new RpcError("PROTOCOL_ERROR", `The peer answered for stream ${quote(streamId)} out of turn`);
    }
    this.#streams?.shift();
    return callback;
  }

  mergedBlockMeta({ idHigh, idLow, numChunks }: Header<"MergedBlockMetaSuccess">, payload: ByteReader): void {
    const callback = this.takeRpc(idHigh, idLow);
    if (!callback?.onMergedBlockMeta) callback?.onFailure("The answer was merged block metadata");
    else callback.onMergedBlockMeta({ numChunks, chunkBitmaps: payload.copy(payload.remaining) });
  }

  failAll(reason: RpcError): void {
    const transfers = [...[...(this.#fetches?.values() ?? [])].flat(), ...(this.#streams?.takeAll() ?? [])];
    this.#fetches = undefined;
    for (const id of this.rpcs.ids()) this.rpcs.take(id)?.onClosed(reason);
    for (const callback of transfers) callback.onClosed(reason);
  }
}

function keyOf({ streamId, chunkIndex }: ChunkId): string {
  return `${streamId}_${chunkIndex}`;
}
