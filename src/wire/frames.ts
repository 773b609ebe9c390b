import type { ByteReader, ByteWriter } from "../common/bytes.js";
import { messageOf, RpcError } from "../common/errors.js";

// A frame is an i64 length (which counts itself), a type byte, the header's fields, and a payload
// that runs to the frame's end. StreamResponse and UploadStream are followed by a body of raw bytes.

export const FrameType = {
  ChunkFetchRequest: 0,
  ChunkFetchSuccess: 1,
  ChunkFetchFailure: 2,
  RpcRequest: 3,
  RpcResponse: 4,
  RpcFailure: 5,
  StreamRequest: 6,
  StreamResponse: 7,
  StreamFailure: 8,
  OneWayMessage: 9,
  UploadStream: 10,
  MergedBlockMetaRequest: 11,
  MergedBlockMetaSuccess: 12,
} as const;

export const LENGTH_BYTES = 8;
/** The longest frame that Spark reads. */
export const LONGEST_FRAME_BYTES = 2 ** 31 + 6;
export const RPC_HEADER_BYTES = 21;
export const ONE_WAY_HEADER_BYTES = 13;

/** A 64-bit request id as two 32-bit halves. Ids are only echoed, so they need no BigInt. */
export interface RequestId {
  readonly idHigh: number;
  readonly idLow: number;
}

export interface ChunkId {
  readonly streamId: bigint;
  readonly chunkIndex: number;
}

interface MergedBlockId {
  readonly appId: string;
  readonly shuffleId: number;
  readonly shuffleMergeId: number;
  readonly reduceId: number;
}

interface FieldsByType {
  ChunkFetchRequest: ChunkId;
  ChunkFetchSuccess: ChunkId;
  ChunkFetchFailure: ChunkId & { readonly error: string };
  RpcRequest: RequestId;
  RpcResponse: RequestId;
  RpcFailure: RequestId & { readonly error: string };
  StreamRequest: { readonly streamId: string };
  StreamResponse: { readonly streamId: string; readonly byteCount: number };
  StreamFailure: { readonly streamId: string; readonly error: string };
  OneWayMessage: unknown;
  UploadStream: RequestId & { readonly meta: Uint8Array; readonly byteCount: number };
  MergedBlockMetaRequest: RequestId & MergedBlockId;
  MergedBlockMetaSuccess: RequestId & { readonly numChunks: number };
}

export type FrameName = keyof typeof FrameType;

/** All of a frame but its payload. */
export type Header<Name extends FrameName = FrameName> = {
  [N in Name]: { readonly type: N } & FieldsByType[N];
}[Name];

/** Reads the fields that follow the type byte, and leaves `frame` at the payload. */
export function readHeader(type: number, frame: ByteReader): Header {
  try {
    return readFields(type, frame);
  } catch (error) {
    throw malformedFrame(type, messageOf(error));
  }
}

export function malformedFrame(type: number, problem: string): RpcError {
  return new RpcError("PROTOCOL_ERROR", `Malformed frame of type ${type}: ${problem}`);
}

function readFields(type: number, frame: ByteReader): Header {
  switch (type) {
    case FrameType.ChunkFetchRequest:
      return { type: "ChunkFetchRequest", ...readChunkId(frame) };
    case FrameType.ChunkFetchSuccess:
      return { type: "ChunkFetchSuccess", ...readChunkId(frame) };
    case FrameType.ChunkFetchFailure:
      return { type: "ChunkFetchFailure", ...readChunkId(frame), error: frame.string() };
    case FrameType.RpcRequest:
    case FrameType.RpcResponse: {
      const id = readRequestId(frame);
      skipPayloadSize(frame);
      return { type: type === FrameType.RpcRequest ? "RpcRequest" : "RpcResponse", ...id };
    }
    case FrameType.RpcFailure:
      return { type: "RpcFailure", ...readRequestId(frame), error: frame.string() };
    case FrameType.StreamRequest:
      return { type: "StreamRequest", streamId: frame.string() };
    case FrameType.StreamResponse:
      return { type: "StreamResponse", streamId: frame.string(), byteCount: readByteCount(frame) };
    case FrameType.StreamFailure:
      return { type: "StreamFailure", streamId: frame.string(), error: frame.string() };
    case FrameType.OneWayMessage:
      skipPayloadSize(frame);
      return { type: "OneWayMessage" };
    case FrameType.UploadStream:
      return {
        type: "UploadStream",
        ...readRequestId(frame),
        meta: frame.copy(frame.i32()),
        byteCount: readByteCount(frame),
      };
    case FrameType.MergedBlockMetaRequest:
      return {
        type: "MergedBlockMetaRequest",
        ...readRequestId(frame),
        appId: frame.string(),
        shuffleId: frame.i32(),
        shuffleMergeId: frame.i32(),
        reduceId: frame.i32(),
      };
    case FrameType.MergedBlockMetaSuccess:
      return { type: "MergedBlockMetaSuccess", ...readRequestId(frame), numChunks: frame.i32() };
    default:
      throw new Error("no such type exists");
  }
}

function readRequestId(frame: ByteReader): RequestId {
  return { idHigh: frame.i32(), idLow: frame.i32() };
}

function readChunkId(frame: ByteReader): ChunkId {
  return { streamId: frame.i64(), chunkIndex: frame.i32() };
}

/** Skips the payload's size, which repeats what the frame's length says. Spark ignores it too. */
export function skipPayloadSize(frame: ByteReader): void {
  frame.skip(4);
}

function readByteCount(frame: ByteReader): number {
  const count = frame.i64();
  if (count < 0n || count > Number.MAX_SAFE_INTEGER) throw new Error(`it claims a body of ${count} bytes`);
  return Number(count);
}

/** Writes a frame up to its payload, of which the caller then writes `payloadBytes`. */
export function writeHeader(out: ByteWriter, header: Header, payloadBytes = 0): void {
  const start = out.skip(LENGTH_BYTES);
  out.u8(FrameType[header.type]);
  writeFields(out, header, payloadBytes);
  setLength(out.view, start, out.position - start + payloadBytes);
}

function writeFields(out: ByteWriter, header: Header, payloadBytes: number): void {
  if ("idHigh" in header) {
    out.i32(header.idHigh);
    out.i32(header.idLow);
  } else if ("chunkIndex" in header) {
    out.i64(header.streamId);
    out.i32(header.chunkIndex);
  } else if ("streamId" in header) {
    out.string(header.streamId);
  }
  switch (header.type) {
    case "RpcRequest":
    case "RpcResponse":
    case "OneWayMessage":
      out.i32(payloadBytes);
      break;
    case "ChunkFetchFailure":
    case "RpcFailure":
    case "StreamFailure":
      out.string(header.error);
      break;
    case "StreamResponse":
      out.i64(BigInt(header.byteCount));
      break;
    case "UploadStream":
      out.i32(header.meta.length);
      out.raw(header.meta);
      out.i64(BigInt(header.byteCount));
      break;
    case "MergedBlockMetaRequest":
      out.string(header.appId);
      out.i32(header.shuffleId);
      out.i32(header.shuffleMergeId);
      out.i32(header.reduceId);
      break;
    case "MergedBlockMetaSuccess":
      out.i32(header.numChunks);
      break;
  }
}

/** {@link writeHeader} for an RpcRequest, an RpcResponse or a OneWayMessage, with no object to allocate. */
export function writeRpcHeader(
  out: ByteWriter,
  type: number,
  idHigh: number,
  idLow: number,
  payloadBytes: number,
): void {
  if (type === FrameType.OneWayMessage) {
    writeOneWayHeader(out, payloadBytes);
    return;
  }
  const at = out.skip(RPC_HEADER_BYTES);
  const view = out.view;
  setLength(view, at, RPC_HEADER_BYTES + payloadBytes);
  view.setUint8(at + 8, type);
  view.setInt32(at + 9, idHigh);
  view.setInt32(at + 13, idLow);
  view.setInt32(at + 17, payloadBytes);
}

/** {@link writeHeader} for a OneWayMessage, with no object to allocate. */
export function writeOneWayHeader(out: ByteWriter, payloadBytes: number): void {
  const at = out.skip(ONE_WAY_HEADER_BYTES);
  const view = out.view;
  setLength(view, at, ONE_WAY_HEADER_BYTES + payloadBytes);
  view.setUint8(at + 8, FrameType.OneWayMessage);
  view.setInt32(at + 9, payloadBytes);
}

/** Writes a frame's 64-bit length. Every valid length fits in the low 32 bits. */
function setLength(view: DataView, at: number, length: number): void {
  view.setUint32(at, 0);
  view.setUint32(at + 4, length);
}
