import { AsyncResource } from "node:async_hooks";
import type { Readable } from "node:stream";
import type { CallScope } from "./call-scope.js";
import { ifPossible, RpcError } from "./errors.js";
import { hasMethod } from "./options.js";
import type { AnyFunction } from "./ref.js";

// A local caller gets a reply's streams themselves. These functions make them act as remote ones do.

type Result = Promise<IteratorResult<unknown>>;
type Advance = () => Result;
type Ended = (wasLeft: boolean) => void;

/** Holds back what a stream has produced. `wait` gives nothing if the way is clear, and rejects if it never will be. */
export interface StreamGate {
  wait(): Promise<void> | undefined;
}

/** Marks a stream whose items need not wait at a gate, because they are committed already. */
export const IS_COMMITTED: unique symbol = Symbol("flintwire.isCommitted");

/** Takes items that many streams share, and that never change. */
export interface ItemSink {
  /** Returns whether there is room for another item. */
  take(item: object): boolean;
}

export const PUSH_TO: unique symbol = Symbol("flintwire.pushTo");

/** A stream that can give its items without a promise for each, which would cost more than sending them. */
export interface Pushing {
  /** Resolves when the sink has no more room, or the stream is done. */
  [PUSH_TO](sink: ItemSink): Promise<IteratorResult<unknown>>;
}

const DONE: IteratorResult<unknown> = Object.freeze({ done: true, value: undefined });
const NONE: readonly object[] = [];

/** A handler may return one `Readable` many times, and it must not gather a listener or a wrapper for each. */
const watched = new WeakSet<object>();
const scoped = new WeakSet<object>();

function ignore(): void {}

function isStream(value: unknown): value is AsyncIterable<unknown> {
  return typeof value === "object" && hasMethod(value, Symbol.asyncIterator);
}

// A Readable is known by its methods, so that those of other realms and of the readable-stream package count.
export function isReadable(stream: object): stream is Readable {
  const { pipe, destroy, on } = stream as Partial<Readable>;
  return typeof pipe === "function" && typeof destroy === "function" && typeof on === "function";
}

export function isWebStream(stream: object): stream is ReadableStream<unknown> {
  return typeof (stream as Partial<ReadableStream>).getReader === "function";
}

/** Keeps the error of a stream that waits to be read from crashing the process. Its reader still gets it. */
export function guardStream(stream: object): void {
  if (isReadable(stream)) stream.removeListener("error", ignore).on("error", ignore);
}

export function readerLeft(): RpcError {
  return new RpcError("ABORTED", "The stream's reader has left", { delivery: "unknown" });
}

function override(stream: object, name: PropertyKey, value: AnyFunction): void {
  Object.defineProperty(stream, name, { value, configurable: true, writable: true });
}

/** Reads an object's own field without running a getter. */
function fieldOf(value: object, key: string): unknown {
  return Object.getOwnPropertyDescriptor(value, key)?.value;
}

/** The streams that a reply is, or has as its own fields. To look deeper would cost as much as encoding it. */
export function streamsOf(reply: unknown): readonly object[] {
  if (typeof reply !== "object" || reply === null) return NONE;
  if (isStream(reply)) return [reply];
  if (Symbol.iterator in reply) return NONE;
  let streams = NONE;
  for (const key of Object.keys(reply)) {
    const field = fieldOf(reply, key);
    if (isStream(field)) streams = [...streams, field];
  }
  return streams;
}

/** Has `around` take each step of a generator, which stays the same object. False for any other stream. */
export function aroundSteps(stream: object, around: (step: Advance, isLeaving: boolean) => Result): boolean {
  if (Reflect.get(stream, Symbol.toStringTag) !== "AsyncGenerator" || !Object.isExtensible(stream))
    return false;
  for (const name of ["next", "return", "throw"] as const) {
    const step = (stream as AsyncGenerator)[name];
    override(stream, name, (given?: unknown) => around(() => step.call(stream, given), name !== "next"));
  }
  return true;
}

/** Has a generator or a `Readable` make its items, and clean up, in `scope`. */
export function produceIn(scope: CallScope, stream: object): void {
  if (aroundSteps(stream, (step) => scope.run(step)) || !isReadable(stream) || scoped.has(stream)) return;
  scoped.add(stream);
  // These are the two methods that a Readable's author writes. Around `read`, the reader's listeners would run in the scope too.
  const { _read: read, _destroy: destroy } = stream;
  stream._read = (size) => scope.run(() => read.call(stream, size));
  stream._destroy = (error, done) => {
    const doneOutside = AsyncResource.bind(done);
    scope.run(() => destroy.call(stream, error, doneOutside));
  };
}

/** Aborts `handler` once the reply's streams are over, if the reader left any of them early. */
export function whenReaderLeaves(reply: unknown, handler: { abort(reason: RpcError): void }): void {
  const streams = streamsOf(reply);
  if (streams.length === 0) return;
  const open = new Set<object>();
  let wasAnyLeft = false;
  for (const stream of streams) {
    const isWatched = watchEnd(stream, (wasLeft) => {
      if (!open.delete(stream)) return;
      wasAnyLeft ||= wasLeft;
      if (wasAnyLeft && open.size === 0) handler.abort(readerLeft());
    });
    if (isWatched) open.add(stream);
  }
}

function watchEnd(stream: object, ended: Ended): boolean {
  if (!isReadable(stream) && !isWebStream(stream)) return watchGenerator(stream, ended);
  if (watched.has(stream) || !Object.isExtensible(stream)) return false;
  watched.add(stream);
  if (isReadable(stream)) watchReadable(stream, ended);
  else watchWebStream(stream, ended);
  return true;
}

function watchReadable(stream: Readable, ended: Ended): void {
  const { destroy, [Symbol.asyncIterator]: iterate } = stream;
  // "close" would come too late: a Readable made from a generator closes only when that has stopped waiting.
  override(stream, "destroy", (...given: [Error?]) => {
    destroy.apply(stream, given);
    ended(!stream.readableEnded);
    return stream;
  });
  // Wrap the Readable's iterator in a generator, since only a generator can be watched and newer Nodes give none.
  async function* read(): AsyncGenerator<unknown> {
    yield* iterate.call(stream);
  }
  override(stream, Symbol.asyncIterator, () => {
    const iterator = read();
    watchGenerator(iterator, (wasLeft) => wasLeft && stream.destroy());
    return iterator;
  });
}

/** Watches for a web stream's reader to leave. Its own iterator would cancel only after the read in progress. */
function watchWebStream(stream: ReadableStream<unknown>, ended: Ended): void {
  override(stream, Symbol.asyncIterator, () => {
    const reader = stream.getReader();
    async function* read(): AsyncGenerator<unknown> {
      try {
        for (let item = await reader.read(); !item.done; item = await reader.read()) yield item.value;
      } finally {
        reader.releaseLock();
      }
    }
    const iterator = read();
    watchGenerator(iterator, (wasLeft) => {
      if (wasLeft) reader.cancel(readerLeft()).catch(ignore);
      ended(wasLeft);
    });
    return iterator;
  });
}

/** A generator takes `return` only at its next `yield`, so a reader that leaves during a read does not wait for that. */
function watchGenerator(stream: object, ended: Ended): boolean {
  const reads = new Set<(result: IteratorResult<unknown>) => void>();
  return aroundSteps(stream, (step, isLeaving) => {
    const result = step();
    if (isLeaving) {
      ended(true);
      if (reads.size === 0) return result;
      result.catch(ignore);
      for (const resolve of reads) resolve(DONE);
      return Promise.resolve(DONE);
    }
    return new Promise((resolve, reject) => {
      reads.add(resolve);
      result.then(
        (item) => {
          reads.delete(resolve);
          if (item.done) ended(false);
          resolve(item);
        },
        (thrown: unknown) => {
          reads.delete(resolve);
          ended(false);
          reject(thrown);
        },
      );
    });
  });
}

/** Stops the streams, at any depth, of a reply that nobody will get. */
export function stopStreamsIn(reply: unknown, reason: RpcError): void {
  const found = new Set([reply]);
  for (const value of found) {
    if (typeof value !== "object" || value === null) continue;
    ifPossible(() => {
      if (isStream(value)) stop(value, reason).catch(ignore);
      else for (const part of partsOf(value)) found.add(part);
    });
  }
}

/** The values inside an array, a collection or a plain object. A class instance's streams are no part of a reply. */
function partsOf(value: object): Iterable<unknown> {
  if (Array.isArray(value) || value instanceof Set || value instanceof Map) return value.values();
  const prototype: object | null = Object.getPrototypeOf(value);
  const isPlain = prototype === null || Object.getPrototypeOf(prototype) === null;
  return isPlain ? Object.keys(value).map((key) => fieldOf(value, key)) : NONE;
}

async function stop(stream: AsyncIterable<unknown>, reason: RpcError): Promise<void> {
  guardStream(stream);
  if (isReadable(stream)) stream.destroy(reason);
  else if (isWebStream(stream)) await stream.cancel(reason);
  else await stream[Symbol.asyncIterator]().return?.();
}
