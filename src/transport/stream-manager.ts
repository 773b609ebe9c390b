import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import type { TransportClient } from "./client.js";
import { ManagedBuffer, releaseQuietly } from "./managed-buffer.js";

type Found = ManagedBuffer | undefined;

/**
 * Finds what a peer asks for. Undefined means "not found", and the message of a thrown error goes to
 * the peer. A connection's requests are looked up one at a time, each when its turn to be sent comes.
 */
export interface StreamManager {
  openStream?(streamId: string, client: TransportClient): Found | Promise<Found>;
  getChunk?(streamId: bigint, chunkIndex: number, client: TransportClient): Found | Promise<Found>;
  /** Release here whatever was kept for this connection. */
  connectionTerminated?(client: TransportClient): void;
}

export interface OneForOneStreamManagerOptions {
  /** Registering more streams than this is refused. Default: 65,536. */
  readonly maxStreams?: number | undefined;
}

export interface RegisterStreamOptions {
  /** The stream is dropped when this connection closes. */
  readonly client?: TransportClient | undefined;
  /** A peer that authenticated under another app id is refused. */
  readonly appId?: string | undefined;
}

interface ChunkStream extends RegisterStreamOptions {
  /** The chunks yet to be fetched, in reverse order so that `pop` gives the next. */
  readonly remaining: ManagedBuffer[];
  nextIndex: number;
}

const buffersRule = rules.rule(
  "an array of ManagedBuffers",
  (value) => Array.isArray(value) && value.every((item) => item instanceof ManagedBuffer),
);

/** Serves lists of buffers as chunks: each once, in order. */
export class OneForOneStreamManager implements StreamManager {
  readonly #streams = new Map<bigint, ChunkStream>();
  readonly #idsByClient = new Map<TransportClient, Set<bigint>>();
  readonly #maxStreams: number;

  constructor(options: OneForOneStreamManagerOptions = {}) {
    checkOptions("OneForOneStreamManager", options, { maxStreams: rules.limit });
    this.#maxStreams = options.maxStreams ?? 65_536;
  }

  /** Streams that still have a chunk to fetch. */
  get streamCount(): number {
    return this.#streams.size;
  }

  /** Takes over the buffers, and returns the id to fetch them by. */
  registerStream(buffers: readonly ManagedBuffer[], options: RegisterStreamOptions = {}): bigint {
    checkOption("buffers", buffers, buffersRule);
    checkOptions("registerStream", options, { client: rules.object, appId: rules.string });
    const { client, appId } = options;
    if (this.#streams.size >= this.#maxStreams) {
      buffers.forEach(releaseQuietly);
      throw new RpcError("OVERLOADED", `There are already maxStreams (${this.#maxStreams}) streams`);
    }
    const id = unguessableId();
    this.#streams.set(id, { remaining: buffers.toReversed(), nextIndex: 0, client, appId });
    if (client) this.#idsByClient.set(client, (this.#idsByClient.get(client) ?? new Set<bigint>()).add(id));
    if (buffers.length === 0 || client?.isOpen === false) this.removeStream(id);
    return id;
  }

  /** Releases the chunks that were not fetched. */
  removeStream(streamId: bigint): void {
    const stream = this.#streams.get(streamId);
    if (!stream) return;
    this.#streams.delete(streamId);
    if (stream.client) {
      const ids = this.#idsByClient.get(stream.client);
      if (ids?.delete(streamId) && ids.size === 0) this.#idsByClient.delete(stream.client);
    }
    stream.remaining.forEach(releaseQuietly);
  }

  getChunk(streamId: bigint, chunkIndex: number, client: TransportClient): ManagedBuffer | undefined {
    const stream = this.#streams.get(streamId);
    if (!stream) throw new Error(`Requested chunk not available since streamId ${streamId} is closed`);
    const appId = client.identity?.appId;
    if (appId !== undefined && stream.appId !== undefined && appId !== stream.appId) {
      throw new Error(`Stream ${streamId} belongs to another application`);
    }
    if (chunkIndex !== stream.nextIndex) {
      throw new Error(`Received out-of-order chunk index ${chunkIndex} (expected ${stream.nextIndex})`);
    }
    stream.nextIndex++;
    const chunk = stream.remaining.pop();
    if (stream.remaining.length === 0) this.removeStream(streamId);
    return chunk;
  }

  /** A chunk can also be read as the stream `STREAMID_INDEX`, which needs no memory for its size. */
  openStream(streamId: string, client: TransportClient): ManagedBuffer | undefined {
    const [, id, index] = /^(\d{1,19})_(\d{1,10})$/.exec(streamId) ?? [];
    return id === undefined ? undefined : this.getChunk(BigInt(id), Number(index), client);
  }

  connectionTerminated(client: TransportClient): void {
    for (const id of this.#idsByClient.get(client) ?? []) this.removeStream(id);
  }
}

/** Makes a random stream id. Any connection may read any stream, so knowing one id must not reveal another. */
function unguessableId(): bigint {
  return process.getBuiltinModule("node:crypto").randomBytes(8).readBigUInt64BE() >> 1n;
}
