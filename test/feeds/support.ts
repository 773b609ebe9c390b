import { once } from "node:events";
import { serve } from "@hono/node-server";
import { RpcError } from "flintwire";
import { onTestFinished } from "vitest";
import { deferred, recorder } from "../support/envs.js";

/** Entries in an array, and an endpoint that keeps the convention of a feed. Several envs may serve it. */
export function arrayFeed(...values) {
  let changed = deferred();
  const feed = {
    /** The `after` of each ask, and a mark for each stream that has been stopped. */
    asks: recorder(),
    stops: recorder(),
    pulled: 0,
    forgotten: 0,
    append(...more) {
      for (const value of more) values.push(value);
      changed.resolve();
      changed = deferred();
    },
    /** Has every stream that waits for an entry throw. */
    fail(error) {
      changed.promise.catch(() => {});
      changed.reject(error);
      changed = deferred();
    },
    endpoint: { receiveAndReply: { watch } },
  };
  function checkKept(after) {
    if (after < feed.forgotten || after > values.length)
      throw new RpcError("POSITION_UNAVAILABLE", `Position ${after} is not kept`);
  }
  function watch(message, { signal }) {
    feed.asks.push(message.after);
    const { after = feed.forgotten } = message;
    checkKept(after);
    return entriesAfter(
      after,
      once(signal, "abort").then(() => feed.stops.push(after)),
      signal,
    );
  }
  async function* entriesAfter(after, stopped, signal) {
    for (let position = after + 1; ; position++) {
      while (position > values.length && !signal.aborted) await Promise.race([changed.promise, stopped]);
      if (signal.aborted) return;
      checkKept(position - 1);
      feed.pulled++;
      yield { position, value: values[position - 1] };
    }
  }
  return feed;
}

/** The next `count` entries of a follower, which stays open. */
export async function take(follower, count) {
  const entries = [];
  while (entries.length < count) entries.push((await follower.next()).value);
  return entries;
}

/** Serves a function from Request to Response on loopback, until the test ends. */
export async function httpServer(fetch) {
  const server = serve({ fetch, hostname: "127.0.0.1", port: 0, overrideGlobalObjects: false });
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const { port } = server.address();
  return { server, port, url: `http://127.0.0.1:${port}/` };
}

/** Reads a body by its blocks, which blank lines separate. `next` gives nothing at the end. */
export function blocksOf(response) {
  const reader = response.body.getReader();
  const decoder = new TextDecoder();
  let text = "";
  return {
    cancel: () => reader.cancel(),
    async next() {
      while (!text.includes("\n\n")) {
        const { done, value } = await reader.read();
        if (done) return undefined;
        text += decoder.decode(value, { stream: true });
      }
      const block = text.slice(0, text.indexOf("\n\n"));
      text = text.slice(block.length + 2);
      return block;
    },
  };
}
