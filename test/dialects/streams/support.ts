import { Readable } from "node:stream";
import { createEnv, deferred } from "../../support/envs.js";

export const KiB = 1024;
export const MiB = 1024 * KiB;

/** A server with these ask handlers and `ping`, and a client without a port. */
export async function serve(handlers, serverOptions = {}, clientOptions = serverOptions) {
  const server = await createEnv({ port: 0, ...serverOptions });
  const { uri } = server.setupEndpoint("service", { receiveAndReply: { ping: () => "pong", ...handlers } });
  const client = await createEnv(clientOptions);
  const ref = await client.setupEndpointRef(uri);
  const ask = (type, fields = {}, options = undefined) => ref.ask({ type, ...fields }, options);
  return { server, client, ref, ask };
}

export async function collect(stream) {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
}

/** The items of a stream that must fail, and its error. */
export async function untilFailure(stream) {
  const items = [];
  try {
    for await (const item of stream) items.push(item);
  } catch (error) {
    return { items, error };
  }
  throw new Error(`The stream ended cleanly after ${items.length} items`);
}

export async function* from(items) {
  yield* items;
}

/** Resolves on "close", which `once` would not after an error. It adds no error listener. */
export function closed(stream) {
  return stream.closed ? Promise.resolve() : new Promise((resolve) => stream.once("close", resolve));
}

/** Makes round trips until `measure` has stood still for many of them. */
export async function settled(ask, measure) {
  for (let last = -1, still = 0; still < 30; ) {
    await ask("ping");
    still = measure() === last ? still + 1 : 0;
    last = measure();
  }
  return measure();
}

export const range = (length) => Array.from({ length }, (_, i) => i);
export const silent = () => new Readable({ read() {} });

/** Counts what is pulled from it, and tells when it is stopped. Far longer than any test reads. */
export function counted(make = (i) => i, length = 10_000_000) {
  const stopped = deferred();
  const source = { pulled: 0, stopped: stopped.promise };
  source.stream = (async function* () {
    try {
      while (source.pulled < length) yield make(source.pulled++);
    } finally {
      stopped.resolve();
    }
  })();
  return source;
}
