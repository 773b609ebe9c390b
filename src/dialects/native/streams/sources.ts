import { RpcError } from "../../../common/errors.js";
import {
  guardStream,
  IS_COMMITTED,
  type ItemSink,
  isReadable,
  isWebStream,
  PUSH_TO,
  type Pushing,
  type StreamGate,
} from "../../../common/reply-streams.js";
import { ReceivedStream } from "./incoming.js";

/** Any kind of stream, as its sender uses it. Nothing is read before the first `next`. */
export interface Source {
  /** Whether chunk boundaries mean nothing, so that chunks may be cut. */
  readonly isBytes: boolean;
  next(): Promise<IteratorResult<unknown>>;
  /** Replaces `next` for a stream that pushes its items to a sink. */
  pushTo?(sink: ItemSink): Promise<IteratorResult<unknown>>;
  /** Stops the source. Where the kind of stream allows, this takes effect even while `next` is waiting. */
  stop(reason: RpcError): unknown;
}

/** Takes a stream's place in one attempt of a call that may go again. */
export class StandIn implements AsyncIterable<unknown> {
  readonly source: Source;

  constructor(source: Source) {
    this.source = source;
  }

  [Symbol.asyncIterator](): AsyncIterator<unknown> {
    return this.source;
  }
}

/** The streams that can be read only once, and that a connection has taken. */
const taken = new WeakSet<object>();

/** Whether a value is an async iterable, which includes Node's and the web's streams. */
export function isStream(value: object): boolean {
  return typeof (value as Partial<AsyncIterable<unknown>>)[Symbol.asyncIterator] === "function";
}

function isIterator(stream: object): stream is AsyncIterator<unknown> {
  return typeof (stream as Partial<AsyncIterator<unknown>>).next === "function";
}

export function takeStream(stream: object, gate?: StreamGate): Source {
  if (taken.has(stream) || (isWebStream(stream) && stream.locked)) {
    throw new RpcError(
      "UNENCODABLE",
      "This stream was already sent or has a reader. It can be read only once",
    );
  }
  const canRestart = !isReadable(stream) && !isWebStream(stream) && !isIterator(stream);
  if (!canRestart || stream instanceof ReceivedStream) taken.add(stream);
  return gate && !(IS_COMMITTED in stream) ? gated(sourceOf(stream), gate) : sourceOf(stream);
}

/** Wraps a source so that each item, end or error waits for the key's commits. A failed commit stops the source. */
function gated(source: Source, gate: StreamGate): Source {
  const pass = (): Promise<void> | undefined =>
    gate.wait()?.catch((reason: RpcError) => {
      void quietly(() => source.stop(reason));
      throw reason;
    });
  return {
    isBytes: source.isBytes,
    next: async () => {
      try {
        return await source.next();
      } finally {
        await pass();
      }
    },
    stop: (reason) => source.stop(reason),
  };
}

export function giveBack(stream: object): void {
  taken.delete(stream);
}

/** Stops a stream that will never be sent or read, unless another message carries it. */
export function releaseStream(stream: object, reason: RpcError): void {
  if (!taken.has(stream)) void quietly(() => sourceOf(stream).stop(reason));
}

/** Releases a stream that a failed handler was sent, unless the handler began to read it or passed it on. */
export function releaseIfUnread(value: unknown): void {
  if (!(value instanceof ReceivedStream) || ReceivedStream.isStarted(value)) return;
  releaseStream(
    value,
    new RpcError("ABORTED", "The stream was released: its handler failed without reading it"),
  );
}

/** Runs the user's clean-up and ignores its failure, since nobody is left to tell. */
export async function quietly(cleanUp: () => unknown): Promise<void> {
  try {
    await cleanUp();
  } catch {}
}

function sourceOf(stream: object): Source {
  if (stream instanceof StandIn) return stream.source;
  if (isWebStream(stream)) return webSource(stream);
  const source = iterableSource(stream as AsyncIterable<unknown>);
  if (stream instanceof ReceivedStream) {
    return { ...source, stop: (reason) => ReceivedStream.release(stream, reason) };
  }
  if (PUSH_TO in stream) return { ...source, pushTo: (sink) => (stream as Pushing)[PUSH_TO](sink) };
  if (!isReadable(stream)) return source;
  guardStream(stream);
  return { ...source, isBytes: !stream.readableObjectMode, stop: (reason) => stream.destroy(reason) };
}

function webSource(stream: ReadableStream<unknown>): Source {
  let reader: ReadableStreamDefaultReader<unknown> | undefined;
  return {
    isBytes: false,
    next: () => {
      reader ??= stream.getReader();
      return reader.read() as Promise<IteratorResult<unknown>>;
    },
    stop: (reason) => (reader ?? stream).cancel(reason),
  };
}

function iterableSource(stream: AsyncIterable<unknown>): Source {
  let iterator: AsyncIterator<unknown> | undefined;
  return {
    isBytes: false,
    next: () => {
      iterator ??= stream[Symbol.asyncIterator]();
      return iterator.next();
    },
    stop: () => (iterator ?? (isIterator(stream) ? stream : undefined))?.return?.(),
  };
}
