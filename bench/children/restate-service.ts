import { once } from "node:events";
import { createServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { createEndpointHandler, type ObjectContext, object } from "@restatedev/restate-sdk";
import { HOST } from "../contestants/contestant.js";

// The SDK needs this, which Node has from 22 on.
(Promise as { withResolvers?: unknown }).withResolvers ??= () => {
  const resolvers = {};
  const promise = new Promise((resolve, reject) => Object.assign(resolvers, { resolve, reject }));
  return { promise, ...resolvers };
};

const counter = object({
  name: "counter",
  handlers: {
    async increment(context: ObjectContext) {
      const count = ((await context.get<number>("count")) ?? 0) + 1;
      context.set("count", count);
      return count;
    },
  },
});

/** Serves the handlers that Restate's server calls, and gives the port. By default each call logs two lines. */
export async function serve(): Promise<number> {
  const server = createServer(createEndpointHandler({ services: [counter], logger() {} }));
  await once(server.listen(0, HOST), "listening");
  return (server.address() as AddressInfo).port;
}

export { postWhenReady } from "./post.js";
