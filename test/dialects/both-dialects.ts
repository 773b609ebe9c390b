import { lookup } from "node:dns";
import { describe } from "vitest";
import { connectedPair, createEnv, deferred, mockServer, recorder } from "../support/envs.js";

/** Runs a suite once for each dialect, with `env` and `pair` that make envs which speak it. */
export function inBothDialects(suite) {
  describe.each(["native", "spark"])("in the %s dialect", (dialect) => {
    const forced = dialect === "spark" ? { dialect } : {};
    suite({
      dialect,
      env: (options) => createEnv({ ...forced, ...options }),
      pair: (endpoint, { server, client } = {}) =>
        connectedPair(endpoint, { server: { ...forced, ...server }, client: { ...forced, ...client } }),
    });
  });
}

export const echo = { receiveAndReply: (message) => message };

export const never = () => new Promise(() => {});

/** A `lookup` option that gives every name these addresses. */
export function resolvingTo(...addresses) {
  const found = addresses.map((address) => ({ address, family: address.includes(":") ? 6 : 4 }));
  return (_host, _options, done) => setImmediate(done, null, found);
}

/** A `lookup` option that holds each dial until `release()`, and then gives loopback. */
export function heldDials() {
  const gate = deferred();
  const dials = recorder();
  return {
    dials,
    release: gate.resolve,
    lookup(host, options, done) {
      dials.push(host);
      gate.promise.then(() => lookup("127.0.0.1", options, done));
    },
  };
}

/** A loopback port that was ours a moment ago, and that nothing listens on. */
export async function closedPort() {
  const { port, close } = await mockServer(() => {});
  await close();
  return port;
}

/** An endpoint that records its lifecycle and network events. */
export function watcher() {
  const events = recorder();
  const endpoint = {
    receiveAndReply: (message) => message,
    onConnected: (peer) => events.push({ event: "connected", peer }),
    onDisconnected: (peer, reason) => events.push({ event: "disconnected", peer, reason }),
    onNetworkError: (peer, reason) => events.push({ event: "networkError", peer, reason }),
    onStop: () => events.push({ event: "stop" }),
  };
  return { endpoint, events, names: () => events.items.map(({ event }) => event) };
}
