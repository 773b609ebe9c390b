import { inspect } from "node:util";
import { describe, expect, test, vi } from "vitest";
import { RpcError } from "../../src/common/errors.js";
import { sharedSecret } from "../../src/security/index.js";
import { encodeSaslMessage } from "../../src/security/messages.js";
import { failure, handshake } from "./support.js";

const secret = "hunter2";
const sasl = { secret, mode: "sasl" };
const aes = { secret, mode: "aes-ctr" };
const caught = (promise) =>
  promise.then(
    () => expect.unreachable(),
    (error) => error,
  );

describe.each(["sasl", "aes-ctr", "aes-gcm"])("%s", (mode) => {
  const byApp = { mode, secret: async (appId) => ({ "app-1": secret, "app-2": "other" })[appId] };

  test.each([secret, "x".repeat(57), "x".repeat(500), "пароль 🔑"])(
    "accepts the right secret (%#)",
    async (secret) => {
      const { client, server } = await handshake({ secret, mode }, { secret, mode });
      for (const side of [client, server]) {
        expect(side.identity).toEqual({ appId: "sparkSaslUser", mode });
        expect(side.cipher === undefined).toBe(mode === "sasl");
      }
    },
  );

  test("a wrong secret is named, and neither secret is shown", async () => {
    const error = await caught(handshake({ secret: "hunter3", mode }, { secret, mode }));
    expect(error).toEqual(failure("AUTH_FAILED", /refused our secret.*spark\.authenticate\.secret/));
    expect(inspect(error, { depth: null })).not.toContain("hunter");
  });

  test("a secret is looked up by app id", async () => {
    const { server } = await handshake({ secret, mode, appId: "app-1" }, byApp);
    expect(server.identity.appId).toBe("app-1");
  });

  test.each(["app-2", "unknown"])("one app's secret does not open the app %j", async (appId) => {
    await expect(handshake({ secret, mode, appId }, byApp)).rejects.toEqual(
      failure("AUTH_FAILED", /refused our secret/),
    );
  });

  test("what a listener's lookup throws is kept from the peer", async () => {
    const error = await caught(
      handshake({ secret, mode }, { mode, secret: () => Promise.reject(new Error(secret)) }),
    );
    expect(error).toEqual(failure("AUTH_FAILED", /auth\.secret function threw/));
    expect(error.message).not.toContain(secret);
  });

  test("a dialler with no secret for its app sends nothing", async () => {
    const exchange = vi.fn();
    await expect(sharedSecret({ ...byApp, appId: "unknown" }).connect(exchange)).rejects.toEqual(
      failure("AUTH_FAILED", /no secret for app "unknown"/),
    );
    expect(exchange).not.toHaveBeenCalled();
  });

  test("a listener that replays an earlier success is not believed", async () => {
    const { messages } = await handshake({ secret, mode }, { secret, mode });
    const replay = (message, index) => (index === messages.length - 1 ? messages[index] : message);
    await expect(handshake({ secret, mode }, { secret, mode }, replay)).rejects.toEqual(
      failure("AUTH_FAILED", /could not prove/),
    );
  });

  test("an ordinary request is told that authentication is required, and ends the handshake", async () => {
    const { messages } = await handshake({ secret, mode }, { secret, mode });
    const step = sharedSecret({ secret, mode }).accept();
    await expect(step(Buffer.from([0, 0]))).rejects.toThrow(`authentication is required, in mode "${mode}"`);
    await expect(step(messages[0])).rejects.toThrow("out of turn");
  });

  test("nothing shows the secret when inspected", async () => {
    const everything = [sharedSecret({ secret, mode }), await handshake({ secret, mode }, { secret, mode })];
    expect(inspect(everything, { depth: null, showHidden: true })).not.toContain(secret);
  });
});

describe("SASL", () => {
  test("a response replayed on another connection is refused", async () => {
    const { messages } = await handshake(sasl, sasl);
    const step = sharedSecret(sasl).accept();
    await step(messages[0]);
    await expect(step(messages[2])).rejects.toThrow("Mismatched response");
  });

  test("the app id cannot change midway", async () => {
    const step = sharedSecret(sasl).accept();
    await step(encodeSaslMessage({ appId: "a", token: Buffer.alloc(0) }));
    await expect(step(encodeSaslMessage({ appId: "b", token: Buffer.alloc(0) }))).rejects.toThrow("app id");
  });

  test.each([1, 2])("a demand for SASL encryption in message %d is refused by name", async (at) => {
    const demand = (message, index) =>
      index === at
        ? Buffer.from(message.toString("latin1").replace(/(qop="?)auth/, "$1conf"), "latin1")
        : message;
    await expect(handshake(sasl, sasl, demand)).rejects.toEqual(failure("AUTH_FAILED", /SASL encryption/));
  });
});

describe("falling back from AES to SASL", () => {
  const lenient = { ...aes, saslFallback: true };

  test("is refused by default, on either side", async () => {
    await expect(handshake(aes, sasl)).rejects.toEqual(failure("AUTH_FAILED", /only SASL.*saslFallback/));
    await expect(handshake(sasl, aes)).rejects.toEqual(failure("AUTH_FAILED", /only the AES.*auth\.mode/));
  });

  test.each([
    [lenient, sasl, "sasl"],
    [sasl, lenient, "sasl"],
    [lenient, lenient, "aes-ctr"],
  ])("happens where it is allowed and needed (%#)", async (dialler, listener, mode) => {
    const { client, server } = await handshake(dialler, listener);
    expect([client.identity.mode, server.identity.mode]).toEqual([mode, mode]);
  });

  test.each([
    new RpcError("TIMEOUT", "No answer"),
    new RpcError("CONNECTION_CLOSED", "Closed"),
    new RpcError("REQUEST_FAILED", "Authentication failed."),
  ])("is not tried after $code", async (error) => {
    const exchange = vi.fn().mockRejectedValue(error);
    await expect(sharedSecret(lenient).connect(exchange)).rejects.toThrow(RpcError);
    expect(exchange).toHaveBeenCalledTimes(1);
  });
});

test.each([
  [undefined, /option auth: expected an object/],
  [{ secret }, /auth\.mode/],
  [{ mode: "sasl" }, /auth\.secret/],
  [{ mode: "sasl", secret: "" }, /auth\.secret/],
  [{ mode: "sasl", secret: 123456 }, /auth\.secret: expected \D*$/],
  [{ secret, mode: "aes" }, /auth\.mode/],
  [{ ...aes, engineVersion: 3 }, /engineVersion/],
  [{ ...aes, appId: "x".repeat(257) }, /appId/],
  [{ ...aes, fallback: true }, /Unknown option "fallback"/],
])("a bad option is refused by name (%#)", (options, message) => {
  expect(() => sharedSecret(options)).toThrow(failure("INVALID_OPTION", message));
});
