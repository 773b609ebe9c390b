import { type ByteReader, ByteWriter } from "../common/bytes.js";
import { messageOf, RpcError } from "../common/errors.js";
import { printable } from "../common/text.js";
import { FrameDecoder } from "../wire/frame-decoder.js";
import { type Header, readHeader, writeHeader } from "../wire/frames.js";
import type { Authenticator, AuthResult } from "./authenticator.js";
import { objection } from "./link.js";
import type { PendingConnection } from "./pending-connection.js";

// The handshake runs on the bare socket, a frame at a time. No handler, stream manager or
// TransportClient exists for a connection until it is over, so no frame can get round it.

const MAX_REQUEST_BYTES = 4096;
/** A JVM's refusal is a whole stack trace. */
const MAX_REPLY_BYTES = 64 * 1024;
const MAX_STEPS = 8;
const MAX_RETRIES = 2;
const AUTH_REQUIRED = "Authentication is required: set the `auth` option, or spark.authenticate on a JVM";

interface Frame {
  readonly header: Header;
  readonly payload: Buffer;
}

export function authenticateAsClient(
  connection: PendingConnection,
  auth: Authenticator,
): Promise<AuthResult> {
  let lastId = 0;
  const exchange = async (request: Buffer): Promise<Buffer> => {
    const id = ++lastId;
    writeFrame(connection, { type: "RpcRequest", idHigh: 0, idLow: id }, request);
    const { header, payload } = await readFrame(connection, MAX_REPLY_BYTES);
    if (header.type === "RpcResponse" && header.idLow === id) return payload;
    if (header.type === "RpcFailure") throw new RpcError("REQUEST_FAILED", printable(header.error, 4000));
    throw new RpcError("AUTH_FAILED", `The peer sent a stray ${header.type}. It may not have \`auth\` set`);
  };
  return connection.unlessCancelled(auth.connect(exchange));
}

export async function authenticateAsServer(
  connection: PendingConnection,
  auth: Authenticator,
): Promise<AuthResult> {
  const step = auth.accept();
  let retries = 0;
  let refusal: unknown;
  for (let steps = 0; steps < MAX_STEPS; steps++) {
    const { header, payload } = await readFrame(connection, MAX_REQUEST_BYTES).catch((error: unknown) => {
      // A peer that leaves rather than retries was turned away by that refusal.
      throw refusal && error instanceof RpcError && error.code === "CONNECTION_CLOSED" ? refusal : error;
    });
    refusal = undefined;
    if (header.type !== "RpcRequest") return refuse(connection, header, AUTH_REQUIRED);
    try {
      const { reply, result } = await connection.unlessCancelled(step(payload));
      // What was sent ahead of our reply was sent before the peer could know that it had passed.
      if (connection.socket.readableLength > 0) throw new Error(`${AUTH_REQUIRED}. Await each reply`);
      writeFrame(connection, { ...header, type: "RpcResponse" }, reply);
      if (result) return result;
    } catch (error) {
      if (connection.cancelReason) throw connection.cancelReason;
      const isRetryable = (error as { retryable?: unknown } | undefined)?.retryable === true;
      if (!isRetryable || ++retries > MAX_RETRIES) return refuse(connection, header, messageOf(error));
      refusal = error;
      writeFrame(connection, { ...header, type: "RpcFailure", error: messageOf(error) });
    }
  }
  throw new RpcError("AUTH_FAILED", `The handshake took more than ${MAX_STEPS} steps`);
}

async function refuse(connection: PendingConnection, request: Header, error: string): Promise<never> {
  const failure = failureFor(request, error);
  if (failure) await connection.endWith(encodeFrame(failure));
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

function writeFrame({ socket }: PendingConnection, header: Header, payload?: Buffer): void {
  socket.write(encodeFrame(header, payload));
}

function encodeFrame(header: Header, payload?: Buffer): Buffer {
  const out = new ByteWriter(256);
  writeHeader(out, header, payload?.length);
  if (payload) out.raw(payload);
  return out.toBuffer();
}

/** Leaves the socket paused, with whatever followed the frame still in it: that may be encrypted. */
async function readFrame(connection: PendingConnection, maxBytes: number): Promise<Frame> {
  const { socket } = connection;
  let found: Frame | undefined;
  let failure: unknown;
  const frame = (type: number, bytes: ByteReader): void => {
    found = { header: readHeader(type, bytes), payload: bytes.copy(bytes.remaining) };
    decoder.stop();
  };
  const decoder = new FrameDecoder({ frame, body() {} }, maxBytes);
  const read = (chunk: Buffer): void => {
    socket.pause();
    try {
      const used = decoder.push(chunk);
      if (used < chunk.length) socket.unshift(chunk.subarray(used));
    } catch (error) {
      failure = error;
    }
  };
  while (!found && !failure) {
    socket.once("data", read).resume();
    await connection.event("data");
  }
  if (found) return found;
  if (!connection.wasDialled && failure instanceof RpcError && failure.code === "TLS_FAILED") {
    await connection.endWith(encodeFrame(objection(failure)));
  }
  if (!(failure instanceof RpcError && failure.code === "LIMIT_EXCEEDED")) throw failure;
  throw new RpcError(
    "AUTH_FAILED",
    `The peer sent more than ${maxBytes} bytes in a frame before authenticating`,
  );
}
