import crypto from "node:crypto";
import { readFileSync } from "node:fs";
import { afterEach, describe, expect, test, vi } from "vitest";
import { RpcError } from "../../src/common/errors.js";
import { GcmCipher } from "../../src/security/gcm-cipher.js";
import { sharedSecret } from "../../src/security/index.js";
import { decrypt, failure } from "./support.js";

const vectors = JSON.parse(readFileSync(new URL("../vectors/auth.json", import.meta.url), "utf8"));
const named = (pattern) => vectors.filter(({ name }) => pattern.test(name));
const hex = (text) => Buffer.from(text, "hex");
const bodyOf = (frame) => hex(frame).subarray(21);
const aesOptions = ({ secret, cipher, version }) => ({
  secret,
  mode: `aes-${cipher.toLowerCase()}`,
  engineVersion: version,
});

/** Replays the random values of a recording, in the order that they are drawn. */
function nextRandom(...values) {
  const randomBytes = vi.spyOn(crypto, "randomBytes");
  for (const value of values) randomBytes.mockReturnValueOnce(value);
}
afterEach(() => vi.restoreAllMocks());

describe("as the client of a recorded Spark", () => {
  test.each(named(/^sasl/))("$name", async ({ secret, nonce, cnonce, rspauth, frames }) => {
    const [recorded] = named(/^sasl$/);
    const challenge = bodyOf(recorded.frames[1]).toString().replace(recorded.nonce, nonce);
    const exchange = vi.fn();
    exchange.mockResolvedValueOnce(Buffer.from(challenge));
    exchange.mockResolvedValueOnce(Buffer.from(`rspauth=${rspauth}`));
    nextRandom(Buffer.from(cnonce, "base64"));

    const result = await sharedSecret({ secret, mode: "sasl" }).connect(exchange);
    expect(exchange.mock.calls).toEqual([[bodyOf(frames[0])], [bodyOf(frames[2])]]);
    expect(result).toEqual({ identity: { appId: "sparkSaslUser", mode: "sasl" } });
  });

  test.each(named(/^aes-/))("$name", async (vector) => {
    const exchange = vi.fn().mockResolvedValue(hex(vector.response));
    nextRandom(hex(vector.clientPrivateKey), hex(vector.clientSalt), hex(vector.clientGcmIv));

    const { cipher } = await sharedSecret(aesOptions(vector)).connect(exchange);
    expect(exchange.mock.calls).toEqual([[hex(vector.challenge)]]);
    for (const { requestPlain, requestWire, replyPlain, replyWire } of vector.exchanges) {
      const saltAndPrefix = hex(requestWire).subarray(9, 16 + hex(vector.sessionKey).length);
      if (vector.cipher === "GCM") nextRandom(saltAndPrefix);
      expect(cipher.encrypt(hex(requestPlain))).toEqual(hex(requestWire));
      expect(decrypt(cipher, hex(replyWire))).toEqual(hex(replyPlain));
    }
  });

  test.each([
    ["reject-sasl-secret", "sasl", /refused our secret/],
    ["reject-aes-secret", "aes-ctr", /refused our secret/],
    ["reject-no-fallback", "sasl", /only the AES handshake/],
    ["reject-unauthenticated", "aes-ctr", /only SASL/],
  ])("%s is explained", async (name, mode, cause) => {
    const refusal = new RpcError("REQUEST_FAILED", bodyOf(named(RegExp(name))[0].hex).toString());
    const connecting = sharedSecret({ secret: "s3cret", mode }).connect(() => Promise.reject(refusal));
    await expect(connecting).rejects.toEqual(failure("AUTH_FAILED", cause));
  });
});

describe("as the server of a recorded Spark", () => {
  test.each(named(/^server-sasl/))("$name", async ({ secret, frames, rspauth }) => {
    nextRandom(Buffer.from("server-nonce"));
    const step = sharedSecret({ secret, mode: "sasl" }).accept();
    expect((await step(bodyOf(frames[0]))).result).toBeUndefined();
    expect(await step(bodyOf(frames[1]))).toEqual({
      reply: Buffer.from(`rspauth=${rspauth}`),
      result: { identity: { appId: "sparkSaslUser", mode: "sasl" } },
    });
  });

  test.each(named(/^server-aes/))("$name", async (vector) => {
    nextRandom(hex(vector.serverPrivateKey), hex(vector.serverSalt), hex(vector.serverGcmIv));
    const { reply, result } = await sharedSecret(aesOptions(vector)).accept()(hex(vector.challenge));
    expect(reply).toEqual(hex(vector.response));
    expect(decrypt(result.cipher, hex(vector.requestWire))).toEqual(hex(vector.requestPlain));
  });
});

test("Spark's GCM record of two segments is read, and written back byte for byte", () => {
  const [{ sessionKey, wire, plainSha256 }] = named(/^gcm-two-segments$/);
  const cipher = new GcmCipher({ key: hex(sessionKey) }, "");
  const plain = decrypt(cipher, hex(wire));
  expect(crypto.createHash("sha256").update(plain).digest("hex")).toBe(plainSha256);
  nextRandom(hex(wire).subarray(9, 32));
  expect(cipher.encrypt(plain).toString("hex")).toBe(wire);
});
