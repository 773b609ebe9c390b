import { onAbort } from "../common/abort-watch.js";
import type { RpcAddress } from "../common/address.js";
import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { messageOf, RpcError, type RpcErrorCode, withDelivery } from "../common/errors.js";
import { nextTick } from "../common/event-loop.js";
import { checkOption, rules } from "../common/options.js";
import { printable, quote } from "../common/text.js";
import { Waiters } from "../common/waiting.js";
import type { Pipe } from "../pipes/pipe.js";
import { FrameType, type RequestId } from "../wire/frames.js";
import type { PeerIdentity } from "./authenticator.js";
import { aborted, type CallOptions, call } from "./call.js";
import type { TransportChannelHandler } from "./channel-handler.js";
import type { MergedBlockMeta, MergedBlockMetaRequest, RpcResponseCallback } from "./channel-listener.js";
import { asPayload } from "./frame-writer.js";
import type { IncomingBody } from "./incoming-body.js";
import { ManagedBuffer, releaseQuietly } from "./managed-buffer.js";
import { bytesRule, checkFitsFrame, int32Rule, type Limits } from "./options.js";
import { highHalf } from "./pending-table.js";
import { MAX_STREAM_ID_LENGTH } from "./request-handler.js";

type Reject = (error: unknown) => void;

/** With this many bytes unsent, `send` asks its caller to slow down. */
const HIGH_WATER_BYTES = 1024 * 1024;
/** Stands in for the address of a pipe that has none. Users never see it, since only envs have such pipes. */
const NO_ADDRESS: RpcAddress = Object.freeze({ host: "", port: 0 });
const NOT_FOUND = /^(Stream|Chunk) '.*' was not found\.$/s;

const chunkStreamIdRule = rules.rule(
  "a bigint of 64 bits",
  (value) => typeof value === "bigint" && BigInt.asIntN(64, value) === value,
);
const streamIdRule = rules.rule(
  `well-formed text of at most ${MAX_STREAM_ID_LENGTH} characters`,
  (value) => typeof value === "string" && value.length <= MAX_STREAM_ID_LENGTH && value.isWellFormed(),
);

/** One end of a connection. Both ends have one, and either may send requests. */
export class TransportClient {
  /** The address that was dialled, or the one that an accepted socket came from. */
  readonly remoteAddress: RpcAddress;
  /** Who the peer proved to be, if TLS or authentication proved anything. */
  readonly identity: PeerIdentity | undefined;
  readonly #limits: Limits;
  readonly #handler: TransportChannelHandler;
  /** The latest upload, which the next waits for, so that only one file is open at a time. */
  #lastUpload: Promise<void> | undefined;
  readonly #drainWaiters = new Waiters();

  private constructor(channel: TransportChannelHandler, limits: Limits) {
    this.remoteAddress = channel.pipe.remoteAddress ?? NO_ADDRESS;
    this.identity = channel.identity;
    this.#limits = limits;
    this.#handler = channel;
  }

  /** @internal */
  static over(channel: TransportChannelHandler, limits: Limits): TransportClient {
    return new TransportClient(channel, limits);
  }

  /** @internal */
  get pipe(): Pipe {
    return this.#handler.pipe;
  }

  get isOpen(): boolean {
    return this.#handler.closeReason === undefined;
  }

  get bytesRead(): number {
    return this.#handler.bytesRead;
  }

  /** The bytes written so far, including frames that are still queued. */
  get bytesWritten(): number {
    return this.#handler.writer.bytesQueued;
  }

  /** Sends a request and waits for its reply. The peer's failure is a REQUEST_FAILED. */
  sendRpc(body: Uint8Array, options?: CallOptions): Promise<Buffer> {
    return call("The request", options, (resolve, reject) => {
      this.#checkSendable("body", body);
      const id = this.writeRpc(asPayload(body), this.#callback("REQUEST_FAILED", resolve, reject));
      return () => this.removeRpc(id);
    });
  }

  /** Sends a message that has no reply. False means: wait for `drained()`. Throws once closed. */
  send(body: Uint8Array): boolean {
    this.#checkSendable("body", body);
    this.writeOneWay(asPayload(body));
    return this.unsentBytes < HIGH_WATER_BYTES;
  }

  /** Resolves when all that was sent has left this process, or the connection has closed. */
  async drained(): Promise<void> {
    if (this.unsentBytes === 0) return;
    this.wantDrain();
    await this.#drainWaiters.wait();
  }

  /** Fetches one chunk into memory. It must fit in `maxFrameBytes`. */
  fetchChunk(streamId: bigint, chunkIndex: number, options?: CallOptions): Promise<Buffer> {
    return call("The chunk fetch", options, (resolve, reject) => {
      checkOption("streamId", streamId, chunkStreamIdRule);
      checkOption("chunkIndex", chunkIndex, int32Rule);
      this.#checkOpen();
      const chunk = { streamId, chunkIndex };
      const callback = this.#callback("STREAM_FAILED", resolve, reject);
      this.#handler.responses.addFetch(chunk, callback);
      this.#handler.writer.frame({ type: "ChunkFetchRequest", ...chunk });
      return () => this.#handler.responses.takeFetch(chunk, callback);
    });
  }

  /**
   * Opens a stream of any size. Whatever else the peer sends waits behind it, so read it or destroy it.
   * `timeoutMs` covers the opening, and `signal` the reading too.
   */
  stream(streamId: string, options?: CallOptions): Promise<IncomingBody> {
    return call("The stream", options, (resolve, reject) => {
      checkOption("streamId", streamId, streamIdRule);
      this.#checkOpen();
      const signal = options?.signal;
      let isWanted = true;
      this.#handler.responses.addStream({
        ...this.#callback("STREAM_FAILED", () => {}, reject),
        streamId,
        onStream(body) {
          if (!isWanted) return void body.destroy();
          if (signal) {
            const abort = (): void =>
              void body.destroy(aborted(`Stream ${quote(streamId)}`, signal, "handled"));
            body.once("close", onAbort(signal, abort));
          }
          resolve(body);
        },
      });
      this.#handler.writer.frame({ type: "StreamRequest", streamId });
      // A cancelled request stays in the queue, because streams are answered in order.
      return () => {
        isWanted = false;
      };
    });
  }

  /** Sends a body of any size, and waits for the reply. The body is not copied, and is released. */
  async uploadStream(
    meta: Uint8Array,
    body: ManagedBuffer | Uint8Array,
    options?: CallOptions,
  ): Promise<Buffer> {
    const buffer = body instanceof ManagedBuffer ? body : ManagedBuffer.fromBytes(body);
    let sent: Promise<void> | undefined;
    try {
      return await call("The upload", options, (resolve, reject) => {
        this.#checkSendable("meta", meta);
        const id = this.#handler.responses.rpcs.add(this.#callback("REQUEST_FAILED", resolve, reject));
        const header = { type: "UploadStream", ...halvesOf(id), meta: Buffer.from(meta) } as const;
        let isWanted = true;
        const upload = async (): Promise<void> => {
          if (!isWanted || !this.isOpen) return;
          await buffer.open(async (bytes) => {
            await this.#handler.writer.transfer({ ...header, byteCount: bytes.size }, bytes);
          });
        };
        sent = Promise.resolve(this.#lastUpload)
          .then(upload)
          .catch((cause) => {
            this.removeRpc(id);
            reject(
              new RpcError("STREAM_FAILED", `The upload cannot be read: ${messageOf(cause)}`, { cause }),
            );
          });
        this.#lastUpload = sent;
        return () => {
          isWanted = false;
          this.removeRpc(id);
        };
      });
    } finally {
      void Promise.resolve(sent).then(() => releaseQuietly(buffer));
    }
  }

  /** Asks a shuffle service how a merged block is divided into chunks. */
  fetchMergedBlockMeta(request: MergedBlockMetaRequest, options?: CallOptions): Promise<MergedBlockMeta> {
    return call("The request", options, (resolve, reject) => {
      const { appId, shuffleId, shuffleMergeId, reduceId } = request;
      const numbers = { shuffleId, shuffleMergeId, reduceId };
      checkOption("appId", appId, rules.string);
      for (const [name, value] of Object.entries(numbers)) checkOption(name, value, int32Rule);
      this.#checkOpen();
      const wrongKind = (): void =>
        reject(
          new RpcError("PROTOCOL_ERROR", "The answer was not merged block metadata", { delivery: "unknown" }),
        );
      const callback = { ...this.#callback("REQUEST_FAILED", wrongKind, reject), onMergedBlockMeta: resolve };
      const id = this.#handler.responses.rpcs.add(callback);
      this.#handler.writer.frame({ type: "MergedBlockMetaRequest", ...halvesOf(id), appId, ...numbers });
      return () => this.removeRpc(id);
    });
  }

  /** Closes at once. Outstanding calls fail with `reason`, and what is unsent is dropped. */
  close(reason?: RpcError): void {
    this.#handler.close(
      reason ?? new RpcError("CONNECTION_CLOSED", `The connection with ${this.pipe.label} was closed here`),
    );
  }

  /** @internal Writes a request, and returns its id. Like the other writes, it may take a large body's memory. */
  writeRpc(body: ByteWriter, callback: RpcResponseCallback): number {
    const id = this.addRpc(callback);
    if (this.isOpen) this.writeFrame(FrameType.RpcRequest, highHalf(id), id | 0, body);
    return id;
  }

  /** @internal Returns the id for a request that the caller writes itself, if the connection is open. */
  addRpc(callback: RpcResponseCallback): number {
    const { responses, closeReason } = this.#handler;
    const id = responses.rpcs.add(callback);
    if (closeReason !== undefined) this.#failSoon(id, closeReason);
    return id;
  }

  /** @internal Writes a request, a response or a one-way message. */
  writeFrame(type: number, idHigh: number, idLow: number, body: ByteWriter): void {
    this.#handler.writer.rpc(type, idHigh, idLow, body);
  }

  /** @internal Like `writeFrame`, for a body of `head` and then `bytes`. `bytes` must never change afterwards. */
  writeSharedFrame(
    type: number,
    idHigh: number,
    idLow: number,
    head: ByteWriter | undefined,
    bytes: Buffer,
  ): void {
    this.#handler.writer.shared(type, idHigh, idLow, head, bytes);
  }

  /** @internal Handles a request, a response or a one-way message that arrived in fragments. */
  receiveFrame(type: number, idHigh: number, idLow: number, body: ByteReader): void {
    this.#handler.rpc(type, idHigh, idLow, body);
  }

  /** @internal */
  removeRpc(id: number): void {
    this.#handler.responses.rpcs.take(id);
  }

  /** @internal */
  writeOneWay(body: ByteWriter): void {
    this.writeFrame(FrameType.OneWayMessage, 0, 0, body);
  }

  /** @internal */
  writeResponse(idHigh: number, idLow: number, body: ByteWriter): void {
    this.#handler.writer.rpc(FrameType.RpcResponse, idHigh, idLow, body);
  }

  /** @internal */
  writeFailure(idHigh: number, idLow: number, text: string): void {
    this.#handler.writer.frame({ type: "RpcFailure", idHigh, idLow, error: text });
  }

  /** @internal */
  get unsentBytes(): number {
    return this.#handler.writer.unsentBytes;
  }

  /** @internal */
  get maxUnsentBytes(): number {
    return this.#limits.maxUnsentBytes;
  }

  /** @internal */
  get outstandingRpcs(): number {
    return this.#handler.responses.rpcs.size;
  }

  /** @internal Chunks and streams that were sent in full. */
  get streamsServed(): number {
    return this.#handler.requests.streamsServed;
  }

  /** @internal Chunks and streams that are being served, awaited or received. */
  get transfersInProgress(): number {
    return this.#handler.transfersInProgress;
  }

  /** @internal Why the connection closed. It is set once `isOpen` is false. */
  get closeReason(): RpcError | undefined {
    return this.#handler.closeReason;
  }

  /** @internal Asks for one call of the listener's `drained`. */
  wantDrain(): void {
    this.#handler.writer.wantDrain();
  }

  /** @internal */
  wakeDrainWaiters(): void {
    this.#drainWaiters.wake();
  }

  /** @internal Sends what is queued, then FIN, and resolves when the pipe has closed. */
  end(reason: RpcError): Promise<void> {
    return this.#handler.end(reason);
  }

  /** @internal Like `end`, but answers can still be written until the peer has closed its half. */
  endAfterPeer(reason: RpcError): Promise<void> {
    return this.#handler.endAfterPeer(reason);
  }

  #failSoon(id: number, reason: RpcError): void {
    nextTick(() => this.#handler.responses.rpcs.take(id)?.onClosed(reason));
  }

  #checkOpen(): void {
    const reason = this.#handler.closeReason;
    if (reason) throw withDelivery(reason, "not-handled");
  }

  #checkSendable(name: string, bytes: Uint8Array): void {
    checkOption(name, bytes, bytesRule);
    checkFitsFrame(bytes, this.#limits);
    this.#checkOpen();
  }

  #callback(failureCode: RpcErrorCode, resolve: (body: Buffer) => void, reject: Reject): RpcResponseCallback {
    return {
      onResponse: (body) => resolve(body.copy(body.remaining)),
      onFailure: (text) => {
        const code =
          failureCode === "STREAM_FAILED" && NOT_FOUND.test(text) ? "STREAM_NOT_FOUND" : failureCode;
        const message = `${this.pipe.label} answered: ${printable(text)}`;
        reject(new RpcError(code, message, { delivery: "unknown" }));
      },
      onClosed: (reason) => reject(withDelivery(reason, "unknown")),
    };
  }
}

function halvesOf(id: number): RequestId {
  return { idHigh: highHalf(id), idLow: id | 0 };
}
