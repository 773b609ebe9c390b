import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { TransportClientFactory, TransportServer } from "../../src/transport.js";
import { collector } from "../wire/support.js";

export const MIB = 1024 * 1024;
export const bytes = (text) => Buffer.from(text);
export const echo = { receive: (_client, message) => message };
export const never = () => new Promise(() => {});
export const nextTurn = () => new Promise((resolve) => setImmediate(resolve));
export const eventually = (check) => vi.waitFor(check, { timeout: 30_000, interval: 5 });

export function deferred() {
  let resolve: (value?: unknown) => void;
  const promise = new Promise((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

/** What a promise rejects with. */
export const failureOf = (promise) =>
  promise.then(
    () => Promise.reject(new Error("Expected a rejection")),
    (error) => error,
  );

export async function serve(handler, options = {}) {
  const server = await TransportServer.listen({ port: 0, handler, ...options });
  onTestFinished(() => server.close());
  return server;
}

export function factoryWith(options = {}) {
  const factory = new TransportClientFactory(options);
  onTestFinished(() => factory.close());
  return factory;
}

export const dial = ({ address }, options = {}) => factoryWith(options).createClient(address);

/** A client of a new server, with the server's end of the connection and the reason that it closes for. */
export async function connected(handler, serverOptions = {}, clientOptions = {}) {
  const [accepted, inactive] = [deferred(), deferred()];
  const hooks = { channelActive: accepted.resolve, channelInactive: (_, reason) => inactive.resolve(reason) };
  const server = await serve({ ...hooks, ...handler }, serverOptions);
  const client = await dial(server, clientOptions);
  return { server, client, reverse: await accepted.promise, serverReason: inactive.promise };
}

/** A plain TCP server, to play a peer that misbehaves. */
export async function mockServer(onSocket) {
  const sockets = [];
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.push(socket.on("error", () => {}));
    onSocket(socket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return { address: { host: "127.0.0.1", port: server.address().port }, sockets };
}

/** Gathers the frames that arrive on a plain socket. */
export function framesOf(socket) {
  const { decoder, messages } = collector();
  socket.on("data", (chunk) => decoder.push(chunk));
  return {
    messages,
    closed: new Promise((resolve) => socket.once("close", resolve)),
    async received(count) {
      while (messages.length < count) await once(socket, "data");
      return messages;
    },
  };
}

export async function rawClient({ address }) {
  const socket = connect({ ...address, noDelay: true }).on("error", () => {});
  onTestFinished(() => void socket.destroy());
  await once(socket, "connect");
  return { socket, ...framesOf(socket) };
}

/** A client whose peer is a plain socket in the test's hands. */
export async function clientOfMock(options = {}) {
  const accepted = deferred();
  const client = await dial(await mockServer(accepted.resolve), options);
  const socket = await accepted.promise;
  return { client, socket, ...framesOf(socket) };
}

export async function tempFile(content) {
  const folder = await mkdtemp(join(tmpdir(), "flintwire-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const path = join(folder, "data");
  await writeFile(path, content);
  return path;
}

/** Waits until a count has grown and then stood still for many turns, as it does under back-pressure. */
export async function stalled(count) {
  for (let last = 0, still = 0; still < 20; last = count()) {
    await new Promise((resolve) => setTimeout(resolve, 5));
    still = last > 0 && count() === last ? still + 1 : 0;
  }
  return count();
}
