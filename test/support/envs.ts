import { fork } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { RpcEnv } from "flintwire";
import { onTestFinished } from "vitest";

/** An env that is shut down when the test ends. */
export async function createEnv(options = {}) {
  const env = await RpcEnv.create(options);
  onTestFinished(async () => void (await env.shutdown({ timeoutMs: 200 })));
  return env;
}

export const uriOf = (name, { host = "127.0.0.1", port }) => `spark://${name}@${host}:${port}`;

/** A server with `endpoint` under the name "it", a client, and the client's ref to it. */
export async function connectedPair(endpoint, { server: serverOptions, client: clientOptions } = {}) {
  const server = await createEnv({ port: 0, ...serverOptions });
  const local = server.setupEndpoint("it", endpoint);
  const client = await createEnv(clientOptions);
  return { server, client, local, ref: await client.setupEndpointRef(local.uri) };
}

export function deferred() {
  const result = {};
  result.promise = new Promise((resolve, reject) => Object.assign(result, { resolve, reject }));
  return result;
}

/** A list that a test can wait on: `await log.reach(3)` gives the items once there are three. */
export function recorder() {
  const items = [];
  let changed = deferred();
  return {
    items,
    push(item) {
      items.push(item);
      changed.resolve();
      changed = deferred();
    },
    async reach(count) {
      while (items.length < count) await changed.promise;
      return items;
    },
  };
}

/** What a promise rejects with. It throws if the promise resolves. */
export function failureOf(promise) {
  return promise.then(
    (value) => Promise.reject(new Error(`Expected a failure, got ${String(value)}`)),
    (error) => error,
  );
}

/** A plain TCP server on loopback, closed with its sockets when the test ends. */
export async function mockServer(onSocket, port = 0) {
  const sockets = recorder();
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.push(socket.on("error", () => {}));
    onSocket(socket);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  const close = () => {
    for (const socket of sockets.items) socket.destroy();
    return new Promise((resolve) => server.close(resolve));
  };
  onTestFinished(async () => void (await close()));
  return { port: server.address().port, sockets, close };
}

/** Forwards to `target.port`. `stall` stops the links that are open without closing them; `cut` resets them. */
export async function proxyTo(target) {
  const links = [];
  const proxy = await mockServer((near) => {
    const far = connect({ host: "127.0.0.1", port: target.port, noDelay: true }).on("error", () => {});
    near.pipe(far).pipe(near);
    near.on("close", () => far.end());
    far.on("close", () => near.end());
    links.push({ near, far });
  });
  const each = (act) => {
    for (const { near, far } of links) act(near, far);
  };
  onTestFinished(() => each((_, far) => far.destroy()));
  return {
    ...proxy,
    links,
    stall: () => each((near, far) => [near.unpipe(far).pause(), far.unpipe(near).pause()]),
    resume: () => each((near, far) => near.pipe(far).pipe(near)),
    cut: () => each((...sockets) => sockets.map((socket) => socket.destroyed || socket.resetAndDestroy())),
  };
}

/** Runs a fixture, and kills it when the test ends. `messages` records what it passes to `process.send`. */
export function startChild(url, args = [], options = {}) {
  const child = fork(url, args.map(String), { execArgv: [], ...options });
  const messages = recorder();
  child.on("message", messages.push);
  onTestFinished(() => void child.kill("SIGKILL"));
  return { child, messages, exited: once(child, "exit") };
}
