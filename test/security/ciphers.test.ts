import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { RpcError } from "../../src/common/errors.js";
import { GcmCipher } from "../../src/security/gcm-cipher.js";
import { decrypt, failure, frameLike, handshake } from "./support.js";

const SETTINGS = ["aes-ctr", "aes-gcm"].flatMap((mode) =>
  [1, 2].map((engineVersion) => ({ mode, engineVersion })),
);
const SEGMENT = 32_752;

async function ciphers(dialler, listener = dialler) {
  const { client, server } = await handshake({ secret: "s", ...dialler }, { secret: "s", ...listener });
  return [client.cipher, server.cipher];
}

function errorOf(action) {
  try {
    action();
  } catch (error) {
    return error;
  }
  return expect.unreachable();
}

describe.each(SETTINGS)("$mode, version $engineVersion", (settings) => {
  test("three messages arrive joined, then byte by byte, both ways", async () => {
    const pair = await ciphers(settings);
    const messages = [20, 1, 300].map(frameLike);
    for (const [from, to] of [pair, pair.toReversed()]) {
      const wire = () => Buffer.concat(messages.map((message) => from.encrypt(message)));
      expect(decrypt(to, wire())).toEqual(Buffer.concat(messages));
      expect(decrypt(to, ...[...wire()].map((byte) => Buffer.of(byte)))).toEqual(Buffer.concat(messages));
    }
  });

  test("writes of any size arrive through reads of any size, in a reused buffer", async () => {
    const [from, to] = await ciphers(settings);
    const nearSegments = fc.tuple(fc.nat(2), fc.integer({ min: -41, max: 41 }));
    const size = nearSegments.map(([segments, offset]) => Math.abs(segments * SEGMENT + offset));
    const property = fc.property(
      fc.array(size, { maxLength: 4 }),
      fc.integer({ min: 7, max: 70_000 }),
      (sizes, step) => {
        const messages = [8, ...sizes].map(frameLike);
        const wire = Buffer.concat(messages.map((message) => from.encrypt(message)));
        const reused = Buffer.alloc(step);
        const plain = [];
        for (let at = 0; at < wire.length; at += step)
          plain.push(decrypt(to, reused.subarray(0, wire.copy(reused, 0, at))));
        return Buffer.concat(plain).equals(Buffer.concat(messages));
      },
    );
    fc.assert(property, { seed: 5, numRuns: 40 });
  });

  test.each(SETTINGS.filter((other) => other !== settings))(
    "both sides name the settings when the listener has $mode, version $engineVersion",
    async (other) => {
      const [dialler, listener] = await ciphers(settings, other);
      const advice = /auth\.mode.*auth\.engineVersion/;
      const noise = errorOf(() => decrypt(listener, dialler.encrypt(frameLike(60))));
      expect(listener.explain(noise).message).toMatch(advice);
      expect(dialler.explain(new RpcError("CONNECTION_CLOSED", "Closed")).message).toMatch(advice);
    },
  );

  test("a close after a good exchange is not blamed on the settings", async () => {
    const [dialler, listener] = await ciphers(settings);
    decrypt(listener, dialler.encrypt(frameLike(60)));
    decrypt(dialler, listener.encrypt(frameLike(60)));
    const reason = new RpcError("CONNECTION_CLOSED", "Closed");
    expect(dialler.explain(reason)).toBe(reason);
    expect(listener.explain(reason)).toBe(reason);
  });
});

describe("GCM", () => {
  const gcm = { mode: "aes-gcm", engineVersion: 2 };

  test("no flipped bit lets any plaintext through", async () => {
    for (let at = 0; at < 32 + 10 + 16; at++) {
      const [from, to] = await ciphers(gcm);
      const wire = from.encrypt(frameLike(10));
      wire[at] ^= 1 << (at % 8);
      // More follows, since a length that grew is noticed only when that much has come.
      const more = Buffer.alloc(2 * SEGMENT);
      const read = () => to.decrypt(Buffer.concat([wire, more]), () => expect.unreachable());
      expect(errorOf(read)).toEqual(failure("PROTOCOL_ERROR", /damaged or altered/));
    }
  });

  test("segments cannot change places", async () => {
    const [from, to] = await ciphers(gcm);
    const wire = from.encrypt(frameLike(3 * SEGMENT));
    const second = wire.subarray(32 + 32_768, 32 + 2 * 32_768);
    expect(() => decrypt(to, wire.subarray(0, 32), second)).toThrow("integrity");
  });

  test("a long record is handed on a segment at a time, not held", async () => {
    const [from, to] = await ciphers(gcm);
    const wire = from.encrypt(frameLike(10 * SEGMENT));
    expect(decrypt(to, wire.subarray(0, -1)).length).toBe(9 * SEGMENT);
  });

  test("no two records share a salt and a nonce prefix, and the salt is renewed", () => {
    const [from, to, fresh] = [1, 2, 3].map(() => new GcmCipher({ key: Buffer.alloc(16, 1) }, ""));
    const records = Array.from({ length: 2 ** 16 + 2 }, () => from.encrypt(Buffer.of(7)));
    const distinct = (end) => new Set(records.map((record) => record.toString("hex", 9, end))).size;
    expect(distinct(32)).toBe(records.length);
    expect(distinct(25)).toBe(2);
    expect(decrypt(to, ...records.slice(-4))).toEqual(Buffer.alloc(4, 7));
    expect(decrypt(fresh, records.at(-1))).toEqual(Buffer.of(7));
  });

  test("silence after our second record names Spark's fault, and silence after many does not", async () => {
    const [dialler, listener] = await ciphers(gcm);
    const silence = new RpcError("PEER_UNRESPONSIVE", "Silent");
    const exchange = () =>
      decrypt(dialler, listener.encrypt(decrypt(listener, dialler.encrypt(frameLike(9)))));
    exchange();
    expect(dialler.explain(silence)).toBe(silence);
    dialler.encrypt(frameLike(9));
    expect(dialler.explain(silence)).toEqual(failure("PEER_UNRESPONSIVE", /only the first AES-GCM record/));
    for (let i = 0; i < 10; i++) exchange();
    expect(dialler.explain(silence)).toBe(silence);
  });
});
