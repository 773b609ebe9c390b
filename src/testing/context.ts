import { setMaxListeners } from "node:events";
import { RpcError } from "../common/errors.js";
import { checkOption, rules } from "../common/options.js";
import type { Context } from "../index.js";

/**
 * A context for calling a handler or a hook directly. Its `stop()` fires its `draining`.
 *
 * @param given Fields to use in place of the defaults. `self` and `env` have none, and throw if they are read.
 * @example
 * const context = testContext({ metadata: { user: "ada" } });
 * expect(counter().receiveAndReply.add({ n: 2 }, context)).toBe(2);
 */
export function testContext<P = unknown>(given: Partial<Context<P>> = {}): Context<P> {
  checkOption("fields for testContext", given, rules.object);
  const draining = new AbortController();
  const { signal } = new AbortController();
  const context = {
    sender: { id: "test-sender", address: undefined },
    identity: undefined,
    metadata: {},
    remainingMs: Infinity,
    signal,
    draining: draining.signal,
    stop: () => draining.abort(),
    ...given,
  } satisfies Omit<Context<P>, "self" | "env">;
  setMaxListeners(0, draining.signal, signal);
  for (const name of ["self", "env"] as const) {
    if (given[name]) continue;
    const get = (): never => {
      throw new RpcError("INVALID_OPTION", `The handler reads context.${name}: pass one to testContext`);
    };
    Object.defineProperty(context, name, { get, enumerable: false });
  }
  return context as Context<P>;
}
