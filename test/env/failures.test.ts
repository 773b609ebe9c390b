import { detached, methods } from "flintwire";
import { describe, expect, onTestFinished, test } from "vitest";
import { connectedPair, createEnv, failureOf, recorder } from "../support/envs.js";

const fail = () => {
  throw new Error("Out of stock");
};
const shop = { receiveAndReply: { hang: () => detached(new Promise(() => {})), fail, ping() {} } };

async function priceTheBasket(ref, type, options?) {
  await methods(ref)[type]({}, options);
}

describe("a failed ask names its endpoint and type, and leads to the code that awaits it", () => {
  const expectExplained = async (failing, code, type) => {
    const error = await failureOf(failing);
    expect(error.code).toBe(code);
    expect(error.message.split(` (ask "${type}" to "it")`)).toEqual([expect.any(String), ""]);
    expect(error.stack).toMatch(/priceTheBasket .*failures\.test\.ts/);
  };

  test.each([
    ["with no interceptor", {}],
    ["through an interceptor", { interceptors: [{ outgoing: (_, next) => next() }] }],
  ])("%s", async (_, options) => {
    const { ref, local, server, client } = await connectedPair(shop, { server: options, client: options });
    const group = client.groupRef("it", [server.address]);
    await priceTheBasket(group, "ping");
    for (const each of [ref, local, group]) {
      await expectExplained(priceTheBasket(each, "hang", { timeoutMs: 10 }), "TIMEOUT", "hang");
      await expectExplained(priceTheBasket(each, "hang", { signal: AbortSignal.abort() }), "ABORTED", "hang");
      await expectExplained(priceTheBasket(each, "other"), "UNSUPPORTED_MESSAGE", "other");
    }
  });

  test("when many share one cause", async () => {
    const { server, client, local } = await connectedPair(shop);
    await server.shutdown();
    const ref = (await createEnv()).endpointRef(local.uri);
    const group = client.groupRef("it", [server.address]);
    await Promise.all([
      ...["a", "b"].map((type) => expectExplained(priceTheBasket(ref, type), "CONNECT_FAILED", type)),
      expectExplained(priceTheBasket(group, "c"), "NO_READY_MEMBER", "c"),
    ]);
  });

  test("and a handler's error keeps its message and its own frames", async () => {
    const { ref, local } = await connectedPair(shop);
    for (const each of [ref, local]) {
      const { message, stack } = await failureOf(priceTheBasket(each, "fail"));
      expect(message).toBe("Out of stock");
      expect(stack).toMatch(/at .*fail .*\n {4}at ask "fail" to "it"\n.*priceTheBasket/s);
    }
  });

  test("even if it is frozen, or thrown again and again", async () => {
    const [shared, frozen] = [new Error("shared"), Object.freeze(new Error("frozen"))];
    const ref = (await createEnv()).setupEndpoint("it", {
      receiveAndReply: (error) => Promise.reject(error),
    });
    for (const error of [shared, shared, frozen]) expect(await failureOf(ref.ask(error))).toBe(error);
    expect(shared.stack.match(/at ask to "it"/g)).toHaveLength(1);
  });
});

describe("an error that nobody gets", () => {
  /** Runs `endpoint`, and gives the warnings that came before that of a later endpoint. */
  async function warningsOf(endpoint, options = {}) {
    const warnings = recorder();
    const listener = (warning) => warning.code === "FLINTWIRE_UNHANDLED_ERROR" && warnings.push(warning);
    process.on("warning", listener);
    onTestFinished(() => void process.off("warning", listener));
    const env = await createEnv(options);
    const ref = env.setupEndpoint("it", endpoint);
    for (const n of [1, 2]) ref.send(n);
    await ref.ask(3).catch(() => {});
    await env.shutdown();
    (await createEnv()).setupEndpoint("last", { onStart: fail });
    while (!warnings.items.at(-1)?.message.includes("last")) await warnings.reach(warnings.items.length + 1);
    return warnings.items.slice(0, -1);
  }

  test.each([{ receive: fail }, { onStart: fail, receive() {} }])("is a warning, once", async (endpoint) => {
    expect(await warningsOf(endpoint)).toMatchObject([
      { message: 'Endpoint "it" threw: Out of stock', detail: expect.stringContaining("failures.test.ts") },
    ]);
  });

  const logger = { debug() {}, warn() {}, error() {} };
  const untilStopped = ({ signal }) =>
    detached(new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason))));

  test.each([
    ["a caller gets it", { receiveAndReply: fail, receive() {} }, {}],
    ["onError gets it", { receive: fail, onError() {} }, {}],
    ["a logger gets it", { receive: fail }, { logger }],
    ["warnings are off", { receive: fail }, { emitWarnings: false }],
    ["a hook only ended on its signal", { onStart: untilStopped, receive() {} }, {}],
  ])("is no warning if %s", async (_, endpoint, options) => {
    expect(await warningsOf(endpoint, options)).toEqual([]);
  });
});
