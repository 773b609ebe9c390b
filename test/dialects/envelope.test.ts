import { describe, expect, it } from "vitest";
import { parseAddress } from "../../src/common/address.js";
import { ByteReader, ByteWriter } from "../../src/common/bytes.js";
import { ERROR_CODES, RpcError } from "../../src/common/errors.js";
import { readEnvelope, writeEnvelope } from "../../src/dialects/spark/envelope.js";
import { formatRefusal, parseFailure } from "../../src/dialects/spark/failures.js";
import { decode } from "../wire/support.js";
import { java, recorded, vectorsOf } from "./raw-peer.js";

/** The sender, receiver, name and content that each vector's `about` describes. */
const ENVELOPES = {
  "envelope.full": ["driver.example:7001", "worker.example:7002", "Worker", "hi"],
  "envelope.noAddresses": ["", "", "a\0\u00e9\u20ac\u{1f600}", null],
  "envelope.ipv6": ["[::1]:7001", "[::1]:7002", "e", "hi"],
};

const FAILURES = {
  "rpc.stoppedEndpoint.reply": ["ENDPOINT_NOT_FOUND", /^There is no endpoint named "stoppable"$/],
  "rpc.unknownEndpoint.reply": ["ENDPOINT_NOT_FOUND", /^There is no endpoint named "nobody"$/],
  "rpc.uidMismatch.reply": [
    "UID_MISMATCH",
    /\$CheckExistence was sent with UID 0, but the peer's has UID -?\d{10,}$/,
  ],
  "rpc.unknownClass.reply": ["UNDECODABLE", /ClassNotFoundException: no\.Such$/],
  "rpc.notJava.reply": ["UNDECODABLE", /invalid stream header: 6A756E6B$/],
  "rpc.envStopped.reply": ["ENV_STOPPED", /peer's RpcEnv/],
};

/** Checks both directions, and returns the content that follows the envelope. */
function expectEnvelope(body, from, to, name) {
  const sender = parseAddress(from);
  const reader = new ByteReader(body);
  expect(readEnvelope(reader)).toEqual({ sender, name });
  const writer = new ByteWriter(8);
  writeEnvelope(writer, sender, { name, address: parseAddress(to) });
  expect(writer.toBuffer()).toEqual(body.subarray(0, reader.position));
  return body.subarray(reader.position);
}

describe.each(["3.5.5", "4.1.2"])("recorded from Spark %s", (version) => {
  const all = vectorsOf(version);
  const rpc = (type) => all.filter(({ name, about }) => name.startsWith("rpc.") && type.test(about));

  it.each(all.filter(({ name }) => name.startsWith("envelope.")))(
    "$name is read and written back",
    ({ name, hex }) => {
      const [from, to, endpoint, content] = ENVELOPES[name];
      const payload = expectEnvelope(Buffer.from(hex, "hex"), from, to, endpoint);
      expect(java.decode(payload)).toBe(content);
      expect(java.encode(content)).toEqual(payload);
    },
  );

  it.each(rpc(/^(RpcRequest|OneWayMessage)/))(
    "$name has the envelope that it describes",
    ({ about, hex }) => {
      const [, from = "", to = "", name] =
        /(?:no sender address|sender (\S+)), (?:no receiver address|receiver (\S+)), name '([^']+)'/.exec(
          about,
        );
      expectEnvelope(decode(Buffer.from(hex, "hex"))[0].data, from, to, name);
    },
  );

  it.each(rpc(/^RpcFailure/))("$name becomes an error that is safe to retry", ({ name }) => {
    const [code, message] = FAILURES[name];
    expect(parseFailure(recorded(version, name).header.error)).toMatchObject({
      code,
      delivery: "not-handled",
      message: expect.stringMatching(message),
    });
  });

  it("an envelope that is cut short anywhere is refused", () => {
    const body = Buffer.from(all.find(({ name }) => name === "envelope.full").hex, "hex");
    for (let length = 0; length < body.indexOf("aced0005", "hex"); length++) {
      expect(() => readEnvelope(new ByteReader(body.subarray(0, length)))).toThrow(RpcError);
    }
  });
});

describe("a failure's text", () => {
  it("keeps the code and delivery of each of our own errors", () => {
    for (const code of ERROR_CODES) {
      for (const delivery of ["not-handled", "unknown", "handled"]) {
        const text = formatRefusal("it", new RpcError(code, "why", { delivery }));
        expect(parseFailure(text)).toMatchObject({ code, delivery });
      }
    }
  });

  it("is not called safe to retry when it is unknown, and only its first line is shown", () => {
    const error = parseFailure("java.lang.OutOfMemoryError: \u001b[2Jheap\n\tat somewhere");
    expect(error).toMatchObject({ code: "REQUEST_FAILED", delivery: "unknown" });
    expect(error.message).toMatch(/^[ -~]*OutOfMemoryError[ -~]*heap$/);
  });
});
