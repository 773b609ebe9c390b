import { type ByteReader, ByteWriter } from "../common/bytes.js";
import { messageOf, RpcError } from "../common/errors.js";
import { printable } from "../common/text.js";
import { Waiters } from "../common/waiting.js";
import type { Pipe, PipeReader } from "../pipes/pipe.js";
import { FrameDecoder } from "../wire/frame-decoder.js";
import { type Header, readHeader, writeHeader } from "../wire/frames.js";
import type { Authenticator, AuthResult, PeerIdentity, StreamCipher } from "./authenticator.js";

// The handshake runs on the bare pipe, a frame at a time. No handler, stream manager or
// TransportClient exists for a connection until it is over, so no frame can get round it.

const MAX_REQUEST_BYTES = 4096;
/** The largest handshake reply. It is far above a request's limit, since a JVM's refusal is a whole stack trace. */
const MAX_REPLY_BYTES = 64 * 1024;
const MAX_STEPS = 8;
const MAX_RETRIES = 2;
const AUTH_REQUIRED = "Authentication is required: set the `auth` option, or spark.authenticate on a JVM";

interface Frame {
  readonly header: Header;
  readonly payload: Buffer;
}

/** A pipe that has passed TLS and authentication. */
export interface ReadyPipe {
  readonly pipe: Pipe;
  readonly wasDialled: boolean;
  readonly identity?: PeerIdentity | undefined;
  readonly cipher?: StreamCipher | undefined;
  /** What arrived behind the handshake's last frame. */
  readonly unread?: Buffer | undefined;
}

export async function authenticate(
  pipe: Pipe,
  wasDialled: boolean,
  auth: Authenticator | undefined,
): Promise<ReadyPipe> {
  const { certificate } = pipe;
  if (!auth) return { pipe, wasDialled, identity: certificate && { certificate } };
  const frames = new HandshakeFrames(pipe, wasDialled);
  const { identity, cipher } = await (wasDialled ? authenticateAsClient : authenticateAsServer)(frames, auth);
  const unread = frames.finish();
  return {
    pipe,
    wasDialled,
    identity: certificate ? { ...identity, certificate } : identity,
    cipher,
    unread,
  };
}

/**
 * The frame that a listener sends to a peer whose TLS or cipher settings differ. The peer cannot decrypt it, and
 * so learns of the mismatch. A bare hang-up would look like a restart.
 */
export function objection({ message }: RpcError): Header {
  return { type: "RpcFailure", idHigh: -1, idLow: -1, error: message };
}

function authenticateAsClient(frames: HandshakeFrames, auth: Authenticator): Promise<AuthResult> {
  let lastId = 0;
  const exchange = async (request: Buffer): Promise<Buffer> => {
    const id = ++lastId;
    frames.write({ type: "RpcRequest", idHigh: 0, idLow: id }, request);
    const { header, payload } = await frames.read(MAX_REPLY_BYTES);
    if (header.type === "RpcResponse" && header.idLow === id) return payload;
    if (header.type === "RpcFailure") throw new RpcError("REQUEST_FAILED", printable(header.error, 4000));
    throw new RpcError("AUTH_FAILED", `The peer sent a stray ${header.type}. It may not have \`auth\` set`);
  };
  return auth.connect(exchange);
}

async function authenticateAsServer(frames: HandshakeFrames, auth: Authenticator): Promise<AuthResult> {
  const step = auth.accept();
  let retries = 0;
  let refusal: unknown;
  for (let steps = 0; steps < MAX_STEPS; steps++) {
    const { header, payload } = await frames.read(MAX_REQUEST_BYTES).catch((error: unknown) => {
      // If the peer hangs up after we refused it, report the refusal as the cause.
      throw refusal && error instanceof RpcError && error.code === "CONNECTION_CLOSED" ? refusal : error;
    });
    refusal = undefined;
    if (header.type !== "RpcRequest") return refuse(frames, header, AUTH_REQUIRED);
    try {
      const { reply, result } = await step(payload);
      // A frame that came before our reply was sent before the peer knew that it had authenticated, so refuse it.
      if (frames.hasUnread) throw new Error(`${AUTH_REQUIRED}. Await each reply`);
      frames.write({ ...header, type: "RpcResponse" }, reply);
      if (result) return result;
    } catch (error) {
      const isRetryable = (error as { retryable?: unknown } | undefined)?.retryable === true;
      if (!isRetryable || ++retries > MAX_RETRIES) return refuse(frames, header, messageOf(error));
      refusal = error;
      frames.write({ ...header, type: "RpcFailure", error: messageOf(error) });
    }
  }
  throw new RpcError("AUTH_FAILED", `The handshake took more than ${MAX_STEPS} steps`);
}

async function refuse(frames: HandshakeFrames, request: Header, error: string): Promise<never> {
  const failure = failureFor(request, error);
  if (failure) await frames.endWith(failure);
  throw new RpcError("AUTH_FAILED", error);
}

function failureFor(request: Header, error: string): Header | undefined {
  switch (request.type) {
    case "RpcRequest":
    case "UploadStream":
    case "MergedBlockMetaRequest":
      return { type: "RpcFailure", idHigh: request.idHigh, idLow: request.idLow, error };
    case "ChunkFetchRequest":
      return { ...request, type: "ChunkFetchFailure", error };
    case "StreamRequest":
      return { ...request, type: "StreamFailure", error };
    default:
      return undefined;
  }
}

/** Reads and writes single frames on a bare pipe. What follows a frame is left alone: it may be encrypted. */
class HandshakeFrames implements PipeReader {
  readonly #pipe: Pipe;
  readonly #wasDialled: boolean;
  readonly #changed = new Waiters();
  #unread: Buffer | undefined;
  #endReason: RpcError | undefined;

  constructor(pipe: Pipe, wasDialled: boolean) {
    this.#pipe = pipe;
    this.#wasDialled = wasDialled;
    pipe.read(this);
  }

  get hasUnread(): boolean {
    return this.#unread !== undefined;
  }

  data(chunk: Buffer): void {
    this.#unread = Buffer.concat(this.#unread ? [this.#unread, chunk] : [chunk]);
    this.#pipe.pause();
    this.#changed.wake();
  }

  ended(reason: RpcError): void {
    this.#endReason = reason;
    this.#changed.wake();
  }

  write(header: Header, payload?: Buffer): void {
    const out = new ByteWriter(256);
    writeHeader(out, header, payload?.length);
    if (payload) out.raw(payload);
    this.#pipe.write(out.toBuffer());
  }

  /** Writes a last frame, and reads until the peer closes. Closing with bytes unread would reset the socket. */
  async endWith(header: Header): Promise<void> {
    this.write(header);
    this.#pipe.end();
    this.#pipe.read({ data() {}, ended() {} });
    await this.#pipe.closed();
  }

  async read(maxBytes: number): Promise<Frame> {
    let found: Frame | undefined;
    const frame = (type: number, bytes: ByteReader): void => {
      found = { header: readHeader(type, bytes), payload: bytes.copy(bytes.remaining) };
      decoder.stop();
    };
    const decoder = new FrameDecoder({ frame, body() {} }, maxBytes);
    while (!found) {
      const chunk = this.#unread;
      if (!chunk && this.#endReason) throw this.#endReason;
      if (chunk) await this.#decode(decoder, chunk, maxBytes);
      else await this.#changed.wait();
    }
    return found;
  }

  /** Stops reading, and returns what is left for the connection. */
  finish(): Buffer | undefined {
    if (this.#endReason && !this.#unread) throw this.#endReason;
    this.#pipe.pause();
    return this.#unread;
  }

  async #decode(decoder: FrameDecoder, chunk: Buffer, maxBytes: number): Promise<void> {
    try {
      const used = decoder.push(chunk);
      this.#unread = used < chunk.length ? chunk.subarray(used) : undefined;
      if (!this.#unread) this.#pipe.resume();
    } catch (failure) {
      if (!(failure instanceof RpcError)) throw failure;
      if (failure.code === "TLS_FAILED" && !this.#wasDialled) await this.endWith(objection(failure));
      if (failure.code !== "LIMIT_EXCEEDED") throw failure;
      const text = `The peer sent more than ${maxBytes} bytes in a frame before authenticating`;
      throw new RpcError("AUTH_FAILED", text);
    }
  }
}
