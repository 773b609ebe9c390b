import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { RpcError } from "../../src/common/errors.js";
import { GcmCipher } from "../../src/security/gcm-cipher.js";
import { decodeSaslMessage, encodeSaslMessage } from "../../src/security/messages.js";
import { decrypt, frameLike, handshake } from "./support.js";

const settings = { seed: 2831, numRuns: 500 };

const INSERTS = ["7fffffff", "ffffffff", "00000000", "22", "5c", "2c", "3d", "20".repeat(3000)];
const edit = fc.record({
  at: fc.nat(),
  remove: fc.nat(5),
  insert: fc.oneof(
    fc.uint8Array({ maxLength: 4 }),
    fc.constantFrom(...INSERTS).map((hex) => Buffer.from(hex, "hex")),
  ),
});
const edits = fc.array(edit, { minLength: 1, maxLength: 3 });

function mutate(original, changes) {
  return changes.reduce((bytes, { at, remove, insert }) => {
    const start = at % (bytes.length + 1);
    return Buffer.concat([bytes.subarray(0, start), insert, bytes.subarray(start + remove)]);
  }, original);
}

/** Damages a SASL token and leaves its wrapping whole, so that the token's parser is reached. */
function mutateToken(message, changes) {
  const { appId, token } = decodeSaslMessage(message);
  return encodeSaslMessage({ appId, token: mutate(token, changes) });
}

describe("a damaged handshake message", () => {
  test.each([
    ["sasl", 0, mutate],
    ["sasl", 1, mutate],
    ["sasl", 2, mutate],
    ["sasl", 2, mutateToken],
    ["sasl", 3, mutate],
    ["aes-gcm", 0, mutate],
    ["aes-gcm", 1, mutate],
  ])(
    "%s, number %d, gives a typed error and never lets a wrong secret in (%#)",
    async (mode, index, damage) => {
      const property = fc.asyncProperty(edits, fc.boolean(), async (changes, isSecretRight) => {
        const dialler = { mode, secret: isSecretRight ? "right" : "wrong" };
        const alter = (message, at) => (at === index ? damage(message, changes) : message);
        const outcome = await handshake(dialler, { mode, secret: "right" }, alter).catch((error) => error);
        if (outcome instanceof Error)
          expect(outcome).toMatchObject({ name: "RpcError", code: "AUTH_FAILED" });
        else expect(isSecretRight).toBe(true);
      });
      await fc.assert(property, settings);
    },
  );
});

test("damaged GCM records give a typed error or wait for more, and never give other plaintext", () => {
  const keys = { key: Buffer.alloc(16, 1) };
  const sender = new GcmCipher(keys, "");
  const messages = [30, 5, 60].map(frameLike);
  const wire = Buffer.concat(messages.map((message) => sender.encrypt(message)));
  const property = fc.property(edits, (changes) => {
    let plain = Buffer.alloc(0);
    try {
      plain = decrypt(new GcmCipher(keys, ""), mutate(wire, changes));
    } catch (error) {
      expect(error).toBeInstanceOf(RpcError);
    }
    expect(plain).toEqual(Buffer.concat(messages).subarray(0, plain.length));
  });
  fc.assert(property, settings);
});
