import { forgetHandlerEnd, noteFrame } from "../common/arrival-clock.js";
import type { ByteReader } from "../common/bytes.js";
import { messageOf, RpcError } from "../common/errors.js";
import { setImmediate } from "../common/event-loop.js";
import type { Pipe, PipeReader } from "../pipes/pipe.js";
import { FrameDecoder, type FrameSink } from "../wire/frame-decoder.js";
import { FrameType, type Header, malformedFrame, readHeader, skipPayloadSize } from "../wire/frames.js";
import type { PeerIdentity, StreamCipher } from "./authenticator.js";
import type { ChannelListener } from "./channel-listener.js";
import { FrameWriter, type WriterEvents } from "./frame-writer.js";
import { objection, type ReadyPipe } from "./handshake.js";
import { BodyStream, type ReadControl } from "./incoming-body.js";
import { type TransferBudget, TransportRequestHandler } from "./request-handler.js";
import { TransportResponseHandler } from "./response-handler.js";

/** The size of a full socket read, after which libuv reads again at once, up to 32 times, before any timer runs. */
const FULL_READ_BYTES = 64 * 1024;
/** A read with fewer frames than this is mostly bulk data, which is quick to handle. */
const DENSE_READ_FRAMES = 128;

/** @internal One per pipe. Routes requests and responses, so that both ends can ask, and owns closing. */
export class TransportChannelHandler implements PipeReader, FrameSink, WriterEvents, ReadControl {
  readonly pipe: Pipe;
  readonly identity: PeerIdentity | undefined;
  readonly writer: FrameWriter;
  readonly requests: TransportRequestHandler;
  readonly responses = new TransportResponseHandler();
  bytesRead = 0;
  /** Why the connection is closing. It is set as soon as closing begins. */
  closeReason: RpcError | undefined;
  readonly #cipher: StreamCipher | undefined;
  readonly #wasDialled: boolean;
  readonly #onClosed: () => void;
  readonly #decoder: FrameDecoder;
  #listener: ChannelListener | undefined;
  #incoming: BodyStream | undefined;
  #isPaused = false;
  #isClosed = false;
  #framesInRead = 0;
  #isChunkLent = false;
  #endsAfterPeer = false;

  constructor(
    { pipe, identity, cipher, wasDialled }: ReadyPipe,
    budget: TransferBudget,
    onClosed: () => void,
  ) {
    const { maxFrameBytes, maxUnsentBytes } = budget.limits;
    this.pipe = pipe;
    this.identity = identity;
    this.#cipher = cipher;
    this.#wasDialled = wasDialled;
    this.#onClosed = onClosed;
    this.#decoder = new FrameDecoder(this, maxFrameBytes);
    this.writer = new FrameWriter(pipe, cipher, maxUnsentBytes, this);
    this.requests = new TransportRequestHandler(budget, this.writer);
  }

  get transfersInProgress(): number {
    return this.requests.transfersInProgress + this.responses.outstandingTransfers + (this.#incoming ? 1 : 0);
  }

  /**
   * The bytes moved either way, or undefined unless we await the peer. We never await a peer while reading is
   * paused.
   */
  get trafficWhileWaiting(): number | undefined {
    const owed = this.responses.rpcs.size + this.responses.outstandingTransfers;
    const isMidway =
      this.#incoming !== undefined || this.#decoder.isMidFrame || this.closeReason !== undefined;
    if (this.#isPaused || !(owed > 0 || isMidway)) return undefined;
    return this.bytesRead + this.writer.bytesQueued + this.writer.bytesSent;
  }

  start(open: () => ChannelListener, unread: Buffer | undefined): void {
    try {
      this.requests.handler = this.#listener = open();
    } catch (error) {
      this.#fail(error);
    }
    // The connection may have closed during `open`, before there was a listener to tell.
    if (this.#isClosed) this.#listener?.closed(this.closeReason as RpcError);
    else if (unread) this.data(unread);
    this.pipe.read(this);
    if (this.#isPaused) this.pipe.pause();
  }

  get keepsChunks(): boolean {
    return this.#incoming !== undefined;
  }

  data(chunk: Buffer, isLent = false): void {
    this.#isChunkLent = isLent && !this.#cipher;
    this.bytesRead += chunk.length;
    this.#framesInRead = 0;
    forgetHandlerEnd();
    this.writer.hold();
    try {
      if (this.#cipher)
        this.#cipher.decrypt(isLent ? Buffer.from(chunk) : chunk, (plain) => this.#decoder.push(plain));
      else this.#decoder.push(chunk);
    } catch (error) {
      if (this.#isMismatch(error)) this.writer.frame(objection(error));
      // Send the answers to the frames before the bad one, which were handled.
      this.writer.flush();
      this.#fail(error);
    }
    this.writer.flush();
    if (chunk.length >= FULL_READ_BYTES && this.#framesInRead >= DENSE_READ_FRAMES) this.#yieldTurn();
  }

  ended(reason: RpcError): void {
    const close = (): void => this.close(this.closeReason ?? reason);
    // Send our last answers before closing, since a peer that has closed its half still reads.
    if (this.#endsAfterPeer && !reason.cause && this.writer.unsentBytes > 0)
      void this.end(reason).then(close);
    else close();
  }

  frame(type: number, frame: ByteReader): void {
    this.#framesInRead++;
    noteFrame();
    if (type === FrameType.RpcRequest || type === FrameType.RpcResponse) {
      if (frame.remaining < 12) throw malformedFrame(type, "it is shorter than its header");
      const idAt = frame.skip(8);
      skipPayloadSize(frame);
      this.rpc(type, frame.view.getInt32(idAt), frame.view.getInt32(idAt + 4), frame);
    } else if (type === FrameType.OneWayMessage) {
      if (frame.remaining < 4) throw malformedFrame(type, "it is shorter than its header");
      skipPayloadSize(frame);
      this.requests.oneWay(frame);
    } else {
      this.#route(readHeader(type, frame), frame);
    }
  }

  rpc(type: number, idHigh: number, idLow: number, body: ByteReader): void {
    if (type === FrameType.RpcRequest) this.requests.rpc(idHigh, idLow, body);
    else if (type === FrameType.RpcResponse) this.responses.rpc(idHigh, idLow, body);
    else this.requests.oneWay(body);
  }

  body(piece: Buffer, isLast: boolean): void {
    const body = this.#incoming;
    if (isLast) this.#incoming = undefined;
    body?.receive(this.#isChunkLent ? Buffer.from(piece) : piece, isLast);
  }

  drained(): void {
    try {
      this.#listener?.drained();
    } catch (error) {
      this.#fail(error);
    }
  }

  pauseReading(): void {
    this.#isPaused = true;
    this.pipe.pause();
  }

  resumeReading(): void {
    if (!this.#isPaused) return;
    this.#isPaused = false;
    this.pipe.resume();
  }

  /** Sends what is queued, and closes our half. Frames are still read until the peer closes its half. */
  end(reason: RpcError): Promise<void> {
    this.closeReason ??= reason;
    this.writer.end();
    return this.pipe.closed();
  }

  endAfterPeer(reason: RpcError): Promise<void> {
    this.closeReason ??= reason;
    this.#endsAfterPeer = true;
    this.writer.flush();
    return this.pipe.closed();
  }

  close(reason: RpcError): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    const explained = this.#cipher?.explain(reason) ?? reason;
    this.closeReason = explained;
    this.#decoder.stop();
    this.writer.close();
    this.pipe.destroy();
    this.#onClosed();
    this.#incoming?.cutShort(explained);
    this.#incoming = undefined;
    this.responses.failAll(explained);
    this.requests.connectionTerminated();
    this.#listener?.closed(explained);
  }

  /** Pauses reading for one turn of the event loop, since a burst costs less in the pipe than in a queue. */
  #yieldTurn(): void {
    this.pipe.pause();
    setImmediate(() => {
      if (!this.#isPaused) this.pipe.resume();
    });
  }

  #isMismatch(error: unknown): error is RpcError {
    if (this.#wasDialled || this.writer.bytesQueued > 0 || !(error instanceof RpcError)) return false;
    return this.#cipher !== undefined || error.code === "TLS_FAILED";
  }

  #route(header: Header, payload: ByteReader): void {
    switch (header.type) {
      case "ChunkFetchRequest":
      case "StreamRequest":
        this.requests.transfer(header);
        break;
      case "UploadStream":
        void this.requests.upload(header, this.#expectBody(header.byteCount));
        break;
      case "MergedBlockMetaRequest":
        void this.requests.mergedBlockMeta(header);
        break;
      case "RpcFailure":
        this.responses.takeRpc(header.idHigh, header.idLow)?.onFailure(header.error);
        break;
      case "ChunkFetchSuccess":
        this.responses.takeFetch(header)?.onResponse(payload);
        break;
      case "ChunkFetchFailure":
        this.responses.takeFetch(header)?.onFailure(header.error);
        break;
      case "StreamResponse":
        this.responses.takeStream(header.streamId).onStream(this.#expectBody(header.byteCount));
        break;
      case "StreamFailure":
        this.responses.takeStream(header.streamId).onFailure(header.error);
        break;
      case "MergedBlockMetaSuccess":
        this.responses.mergedBlockMeta(header, payload);
        break;
    }
  }

  #expectBody(byteCount: number): BodyStream {
    const body = new BodyStream(byteCount, this);
    if (byteCount > 0) this.#incoming = body;
    this.#decoder.expectBody(byteCount);
    return body;
  }

  #fail(cause: unknown): void {
    if (cause instanceof RpcError) this.close(cause);
    else
      this.close(
        new RpcError("PROTOCOL_ERROR", `A frame could not be handled: ${messageOf(cause)}`, { cause }),
      );
  }
}
