import type { ByteReader } from "../common/bytes.js";
import { messageOf, RpcError } from "../common/errors.js";
import { Queue } from "../common/queue.js";
import {
  FrameType,
  type Header,
  LONGEST_FRAME_BYTES,
  type RequestId,
  RPC_HEADER_BYTES,
} from "../wire/frames.js";
import type { ChannelListener, TransferRequest } from "./channel-listener.js";
import { asPayload, type FrameWriter } from "./frame-writer.js";
import type { BodyStream } from "./incoming-body.js";
import { ManagedBuffer, type OutgoingBody, releaseQuietly } from "./managed-buffer.js";
import type { Limits } from "./options.js";

/** @internal What the connections of one server count together. */
export interface TransferBudget {
  readonly limits: Limits;
  chunksBeingTransferred: number;
}

/** The longest stream id. It is limited so that a bounded queue of requests takes bounded memory. */
export const MAX_STREAM_ID_LENGTH = 4096;

/** @internal Takes every request of one connection: RPCs go on to its handler, and transfers are served here. */
export class TransportRequestHandler {
  streamsServed = 0;
  /** The listener that takes the RPCs. It is set before the first frame is read. */
  handler!: ChannelListener;
  readonly #budget: TransferBudget;
  readonly #writer: FrameWriter;
  /** The requests for chunks and streams. They are served one at a time, to keep their order and open one file. */
  readonly #transfers = new Queue<TransferRequest>();
  #uploads = 0;

  constructor(budget: TransferBudget, writer: FrameWriter) {
    this.#budget = budget;
    this.#writer = writer;
  }

  get transfersInProgress(): number {
    return this.#transfers.length;
  }

  rpc(idHigh: number, idLow: number, body: ByteReader): void {
    this.handler.request(idHigh, idLow, body);
  }

  oneWay(body: ByteReader): void {
    this.handler.oneWay(body);
  }

  /** Queues a request for a chunk or stream. Past a limit it throws, which closes the connection, as in Spark. */
  transfer(request: TransferRequest): void {
    const { limits, chunksBeingTransferred } = this.#budget;
    if (request.type === "StreamRequest" && request.streamId.length > MAX_STREAM_ID_LENGTH) {
      throw new RpcError("LIMIT_EXCEEDED", `A stream id is longer than ${MAX_STREAM_ID_LENGTH} characters`);
    }
    if (chunksBeingTransferred >= limits.maxChunksBeingTransferred) {
      throw overloaded("maxChunksBeingTransferred", limits.maxChunksBeingTransferred);
    }
    if (this.#transfers.length >= limits.maxQueuedTransfers) {
      throw overloaded("maxQueuedTransfers", limits.maxQueuedTransfers);
    }
    this.#budget.chunksBeingTransferred++;
    this.#transfers.push(request);
    if (this.#transfers.length === 1) void this.#serveQueue();
  }

  async upload(request: Header<"UploadStream">, body: BodyStream): Promise<void> {
    const { maxUploadsInProgress } = this.#budget.limits;
    const hasRoom = this.#uploads < maxUploadsInProgress;
    if (hasRoom) this.#uploads++;
    try {
      if (!this.handler.upload) throw new Error("This peer does not accept uploads");
      if (!hasRoom) throw overloaded("maxUploadsInProgress", maxUploadsInProgress);
      const reply = await this.handler.upload(Buffer.from(request.meta), body);
      this.#writer.rpc(FrameType.RpcResponse, request.idHigh, request.idLow, asPayload(reply));
    } catch (error) {
      this.#fail(request, error);
    } finally {
      if (hasRoom) this.#uploads--;
      body.destroy();
    }
  }

  async mergedBlockMeta(request: Header<"MergedBlockMetaRequest">): Promise<void> {
    const { type: _, idHigh, idLow, ...block } = request;
    try {
      if (!this.handler.mergedBlockMeta) throw new Error("This peer does not serve merged block metadata");
      const { numChunks, chunkBitmaps } = await this.handler.mergedBlockMeta(block);
      this.#writer.frame(
        { type: "MergedBlockMetaSuccess", idHigh, idLow, numChunks },
        asPayload(chunkBitmaps),
      );
    } catch (error) {
      this.#fail(request, error);
    }
  }

  connectionTerminated(): void {
    this.#budget.chunksBeingTransferred -= this.#transfers.takeAll().length;
  }

  #fail({ idHigh, idLow }: RequestId, error: unknown): void {
    this.#writer.frame({ type: "RpcFailure", idHigh, idLow, error: messageOf(error) });
  }

  async #serveQueue(): Promise<void> {
    for (let request = this.#transfers.peek(); request; request = this.#transfers.peek()) {
      await this.#serve(request);
      if (this.#transfers.shift()) this.#budget.chunksBeingTransferred--;
    }
  }

  async #serve(request: TransferRequest): Promise<void> {
    let buffer: ManagedBuffer | undefined;
    let isAnswered = false;
    try {
      buffer = await this.#find(request);
      await buffer.open(async (body) => {
        const header = successFor(request, body);
        isAnswered = true;
        if (await this.#writer.transfer(header, body)) this.streamsServed++;
      });
    } catch (error) {
      if (!isAnswered) this.#writer.frame(failureFor(request, error));
    }
    if (buffer) void releaseQuietly(buffer);
  }

  async #find(request: TransferRequest): Promise<ManagedBuffer> {
    const found = await this.handler.findTransfer?.(request);
    if (found instanceof ManagedBuffer) return found;
    if (found === undefined) throw new RpcError("STREAM_NOT_FOUND", "Not found");
    throw new Error("The stream manager returned something other than a ManagedBuffer");
  }
}

/** @internal */
export function overloaded(option: string, limit: number): RpcError {
  return new RpcError("OVERLOADED", `Refused, and safe to retry: ${option} (${limit}) was reached`);
}

function successFor(request: TransferRequest, { size }: OutgoingBody): Header {
  if (request.type === "StreamRequest") return { ...request, type: "StreamResponse", byteCount: size };
  if (size > LONGEST_FRAME_BYTES - RPC_HEADER_BYTES) {
    throw new Error(`A chunk of ${size} bytes does not fit in a frame. Read it as a stream`);
  }
  return { ...request, type: "ChunkFetchSuccess" };
}

function failureFor(request: TransferRequest, thrown: unknown): Header {
  const { code, syscall } = (thrown ?? {}) as NodeJS.ErrnoException;
  const isMissing = code === "STREAM_NOT_FOUND" || code === "ENOENT" || code === "ENOTDIR";
  // The message of a system error holds a local path, which is not the peer's business.
  const problem = syscall ? `The file could not be read (${code})` : messageOf(thrown);
  if (request.type === "StreamRequest") {
    const error = isMissing ? `Stream '${request.streamId}' was not found.` : problem;
    return { ...request, type: "StreamFailure", error };
  }
  const error = isMissing ? `Chunk '${request.streamId}_${request.chunkIndex}' was not found.` : problem;
  return { ...request, type: "ChunkFetchFailure", error };
}
